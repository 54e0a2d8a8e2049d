//! `walrow inspect`, judged by pg_waldump, by the server's own page images, and by what SQL says of the same rows.

mod bytes;
mod intervals;
mod rows;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::{Cluster, Run, majors, walrow};

/// The WAL of `workload.sql` at `wal_level=replica`, in a cluster that has stopped.
struct Workload {
    cluster: Cluster,
    catalog: PathBuf,
    from: String,
    to: String,
    /// `ctid|xmin|xmax|id|note` of the table `small` at the end.
    small: String,
    small_file: String,
}

static WORKLOADS: LazyLock<Vec<Workload>> = LazyLock::new(|| majors().into_iter().map(Workload::run).collect());

impl Workload {
    fn run(major: u8) -> Self {
        let builder = Cluster::builder(major).wal_level("replica").conf("wal_consistency_checking = 'heap,heap2'");
        let cluster =
            builder.conf(&format!("wal_compression = {}", if major.is_multiple_of(2) { "on" } else { "off" })).start();
        let database = cluster.database();
        let from = cluster.query("CHECKPOINT; SELECT redo_lsn FROM pg_control_checkpoint()");
        database.play(include_str!("workload.sql"));
        let catalog = cluster.root().join("inspect.catalog");
        walrow().args(["catalog", "save"]).arg(&catalog).args(["-d", &database.conninfo()]).bytes();
        let small = database.query("SELECT ctid, xmin, xmax, * FROM small ORDER BY 1");
        let small_file = database.query("SELECT pg_relation_filenode('small')");
        let to = cluster.flushed_lsn().to_string();
        drop(database);
        cluster.stop();
        // pg_waldump takes the segment size from whichever file it lists first, even a blank one made ahead of need.
        for path in std::fs::read_dir(cluster.wal()).unwrap().map(|entry| entry.unwrap().path()) {
            if std::fs::read(&path).is_ok_and(|bytes| bytes.starts_with(&[0, 0])) {
                std::fs::remove_file(path).unwrap();
            }
        }
        Self { cluster, catalog, from, to, small, small_file }
    }

    /// With no catalog.
    fn bare(&self) -> Command {
        println!("PostgreSQL {}", self.cluster.major);
        let mut command = walrow();
        command.arg("inspect").arg(self.cluster.wal()).args(["--from", &self.from, "--to", &self.to]);
        command
    }

    fn named(&self) -> Command {
        let mut command = self.bare();
        command.arg("--catalog").arg(&self.catalog);
        command
    }

    fn waldump(&self, arguments: &[&str]) -> String {
        let mut command = self.cluster.command("pg_waldump");
        command.arg("-p").arg(self.cluster.wal()).args(["-s", &self.from, "-e", &self.to]).args(arguments);
        String::from_utf8_lossy(&command.bytes()).into_owned()
    }
}

fn parse(output: &[u8]) -> Vec<Value> {
    let lines = str::from_utf8(output).unwrap().lines();
    lines.map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

#[track_caller]
fn objects(command: &mut Command) -> Vec<Value> {
    parse(&command.arg("--json").bytes())
}

fn items<'a>(object: &'a Value, name: &str) -> &'a [Value] {
    object[name].as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

#[test]
fn the_summary_agrees_with_pg_waldump() {
    for wal in &*WORKLOADS {
        let mut expected = BTreeMap::<String, [u64; 3]>::new();
        for line in wal.waldump(&["--stats=record"]).lines().filter(|line| line.contains('/') && line.contains('(')) {
            // Each number is followed by a percentage in brackets.
            let words: Vec<_> = line.split(['(', ')']).step_by(2).flat_map(str::split_whitespace).collect();
            let sums = expected.entry(words[0].into()).or_default();
            (0..3).for_each(|nth| sums[nth] += words[nth + 1].parse::<u64>().unwrap());
        }
        let lines = objects(wal.named().arg("--summary"));
        let numbers =
            |line: &Value| ["records", "record_bytes", "image_bytes"].map(|name| line[name].as_u64().unwrap());
        let by = |by: &'static str| lines.iter().filter(move |line| line["by"] == by);
        assert!(expected.len() > 35, "{expected:?}");
        assert_eq!(by("kind").map(|line| (text(&line["name"]), numbers(line))).collect::<BTreeMap<_, _>>(), expected);
        for grouping in ["table", "images", "total"] {
            for nth in 0..3 {
                let total: u64 = expected.values().map(|sums| sums[nth]).sum();
                assert_eq!(by(grouping).map(|line| numbers(line)[nth]).sum::<u64>(), total, "{grouping}");
            }
        }
        let parcel = by("table").find(|line| line["name"] == "public.parcel").unwrap();
        let parts: Vec<_> = items(parcel, "parts").iter().map(|part| text(&part["name"])).collect();
        assert!(parts.len() == 4 && parts.contains(&"public.parcel_pkey".into()), "{parts:?}");
        let filtered = objects(wal.named().args(["--summary=kind", "--table", "parcel"]));
        assert_eq!(filtered.last().unwrap()["image_bytes"], parcel["image_bytes"]);
    }
}

/// The word after `label`, without punctuation.
fn after<'a>(line: &'a str, label: &str) -> Option<&'a str> {
    line.split_once(label)?.1.split([' ', ',', ';', ')', ':']).find(|word| !word.is_empty())
}

#[test]
fn each_record_has_the_header_the_blocks_and_the_fields_that_pg_waldump_prints() {
    // Ours, and the labels that pg_waldump has had for it.
    const FIELDS: [(&str, &str, &[&str]); 12] = [
        ("Heap/", "offnum", &[" off"]),
        ("Heap/HOT_UPDATE", "new_offnum", &["new off", "new_off"]),
        ("Heap/UPDATE", "old_xmax", &["old_xmax", " xmax"]),
        ("Heap2/MULTI_INSERT", "ntuples", &["ntuples", "INSERT+INIT", "INSERT"]),
        ("Btree/INSERT_LEAF", "offnum", &[" off"]),
        ("Btree/SPLIT_R", "level", &["level"]),
        ("Standby/RUNNING_XACTS", "oldest_running", &["oldestRunningXid"]),
        ("XLOG/CHECKPOINT_ONLINE", "next_oid", &["; oid"]),
        ("XLOG/CHECKPOINT_ONLINE", "oldest_active_xid", &["oldest running xid"]),
        ("MultiXact/CREATE_ID", "multi", &["CREATE_ID"]),
        ("Transaction/COMMIT_PREPARED", "prepared_xid", &["COMMIT_PREPARED"]),
        ("ReplicationOrigin/SET", "remote_lsn", &["; lsn"]),
    ];
    for wal in &*WORKLOADS {
        let (dump, records) = (wal.waldump(&[]).replace("two\nlines", ""), objects(wal.bare().arg("--hex=main")));
        assert_eq!(records.len(), dump.lines().count());
        let mut checked = BTreeSet::new();
        for (record, line) in records.iter().zip(dump.lines()) {
            let lsn = |text: &str| text.parse::<walrow::Lsn>().unwrap();
            assert_eq!(lsn(&text(&record["lsn"])), lsn(after(line, "lsn:").unwrap()));
            for (name, label) in [("rmgr", "rmgr:"), ("kind", "desc:"), ("xid", "tx:")] {
                assert_eq!(text(&record[name]), after(line, label).unwrap(), "{line}");
            }
            let blocks: Vec<_> = line.split("blkref #").skip(1).collect();
            assert_eq!(items(record, "blocks").len(), blocks.len(), "{line}");
            for (ours, theirs) in items(record, "blocks").iter().zip(blocks) {
                assert_eq!(text(&ours["file"]), after(theirs, "rel").unwrap());
                assert_eq!(text(&ours["fork"]), after(theirs, "fork").unwrap_or("main"));
                assert_eq!(text(&ours["number"]), after(theirs, "blk").unwrap());
                let apply = theirs.contains("FPW").then(|| !theirs.contains("verification"));
                assert_eq!(ours["image"]["apply"].as_bool(), apply, "{line}");
            }
            let kind = format!("{}/{}", text(&record["rmgr"]), text(&record["kind"]));
            for (nth, (prefix, name, labels)) in FIELDS.iter().enumerate() {
                if let Some(ours) = record["fields"].get(name).filter(|_| kind.starts_with(prefix)) {
                    let theirs = labels.iter().find_map(|label| after(line, label));
                    let theirs = theirs.map(|it| if name.ends_with("lsn") { lsn(it).to_string() } else { it.into() });
                    assert_eq!(Some(text(ours)), theirs, "{name} in {line}");
                    checked.insert(nth);
                }
            }
        }
        assert_eq!(checked.len(), FIELDS.len(), "{checked:?}");
        let fields = |kind: &str| &records.iter().find(|record| record["kind"] == kind).unwrap()["fields"];
        assert_eq!(fields("PREPARE")["gid"], "a \"gid\"");
        assert_eq!(fields("RESTORE_POINT")["name"], "two\nlines");
        assert_eq!(fields("MESSAGE")["content"], json!({"hex": "ff0a"}));
    }
}

#[test]
fn redo_gives_every_tuple_that_the_server_logged_for_checking() {
    for wal in &*WORKLOADS {
        let totals = &objects(wal.bare().arg("--check"))[0];
        assert_eq!(&objects(wal.bare().args(["--check", "--memory", "64kB"]))[0], totals);
        assert!(totals["tuples_compared"].as_u64().unwrap() > 2000, "{totals}");
        assert_eq!((&totals["different"], &totals["unknown"]), (&json!(0), &json!(0)));

        // Each of these is in a record whose images were all withheld.
        let mut seen = BTreeSet::new();
        for record in objects(wal.bare().args(["--rmgr", "heap,heap2"])) {
            if items(&record, "blocks").iter().all(|block| block["fork"] != "main" || block["image"]["apply"] == false)
            {
                let (kind, fields) = (text(&record["kind"]), &record["fields"]);
                let flags = ["flags", "old_infobits"].iter().flat_map(|name| items(fields, name));
                seen.extend(flags.map(|flag| format!("{kind} {}", text(flag))));
                seen.extend(
                    ["redirected", "dead", "unused", "frozen"]
                        .map(String::from)
                        .into_iter()
                        .filter(|name| fields.get(name).is_some()),
                );
                seen.insert(format!(
                    "{kind} {}",
                    items(fields, "infobits").iter().map(text).collect::<Vec<_>>().join("+")
                ));
                seen.insert(format!("{kind} on {} pages", items(&record, "blocks").len()));
            }
        }
        let wanted = "INSERT IS_SPECULATIVE,HEAP_CONFIRM ,DELETE IS_SUPER,DELETE IS_PARTITION_MOVE,MULTI_INSERT ,INPLACE ,\
            HOT_UPDATE PREFIX_FROM_OLD,HOT_UPDATE SUFFIX_FROM_OLD,HOT_UPDATE IS_MULTI,UPDATE KEYS_UPDATED,UPDATE on 2 pages,\
            LOCK LOCK_ONLY+KEYSHR_LOCK,LOCK LOCK_ONLY+EXCL_LOCK+KEYSHR_LOCK,LOCK LOCK_ONLY+EXCL_LOCK,\
            LOCK LOCK_ONLY+EXCL_LOCK+KEYS_UPDATED,LOCK IS_MULTI+LOCK_ONLY+EXCL_LOCK+KEYSHR_LOCK,LOCK IS_MULTI+EXCL_LOCK,\
            LOCK_UPDATED LOCK_ONLY+KEYSHR_LOCK,redirected,dead,unused,frozen";
        wanted.split(',').for_each(|wanted| assert!(seen.contains(wanted), "no {wanted} in {seen:#?}"));
    }
}

#[test]
fn a_check_that_compares_nothing_fails() {
    WORKLOADS[0]
        .bare()
        .args(["--check", "--rmgr", "Btree"])
        .fails(1, &["compared no tuple", "wal_consistency_checking"]);
}

#[test]
fn a_pages_history_ends_in_what_the_server_has_there() {
    for wal in &*WORKLOADS {
        let records = objects(wal.named().args(["--page", "small:0"]));
        let (mut page, mut changes) = (BTreeMap::new(), Vec::new());
        for tuple in records.iter().flat_map(|record| items(record, "tuples")) {
            let (offset, now) = (tuple["offset"].as_u64().unwrap(), &tuple["after"]);
            changes.push(format!("{} {offset}", text(&tuple["change"])));
            let line =
                [&now["ctid"], &now["xmin"], &now["xmax"], &now["values"]["id"], &now["values"]["note"]].map(text);
            page.insert(offset, now.is_object().then(|| line.join("|")));
        }
        assert_eq!(page.into_values().flatten().collect::<Vec<_>>().join("\n"), wal.small);
        let vacuum = changes.drain(6..changes.len() - 1).collect::<BTreeSet<_>>();
        assert_eq!(changes.join(","), "inserted 1,inserted 2,inserted 3,updated 1,new_version 4,deleted 2,locked 3");
        assert_eq!(Vec::from_iter(vacuum).join(","), "dead 2,frozen 3,frozen 4,redirected 1,unused 2");
        let locked = &records.last().unwrap()["tuples"][0];
        let (before, after) = (text(&locked["before"]["infomask"]), text(&locked["after"]["infomask"]));
        assert!(!before.contains("LOCK") && after.contains(r#""XMAX_KEYSHR_LOCK","XMAX_EXCL_LOCK","XMAX_LOCK_ONLY""#));

        let by_number = objects(wal.bare().args(["--page", &format!("{}:0", wal.small_file)]));
        let lsns = |records: &[Value]| records.iter().map(|record| text(&record["lsn"])).collect::<Vec<_>>();
        assert_eq!(lsns(&by_number), lsns(&records));
    }
}

#[test]
fn filters_choose_the_same_records_as_a_search_of_all() {
    let wal = WORKLOADS.last().unwrap();
    let all = objects(&mut wal.named());
    let prepared = &all.iter().find(|record| record["kind"] == "PREPARE").unwrap()["fields"];
    let (top, subxid) = (&prepared["prepared_xid"], &prepared["subxids"][0]);
    let small = format!("/{}", wal.small_file);
    let expect = |arguments: &[&str], is_wanted: &dyn Fn(&Value) -> bool| {
        let expected: Vec<_> = all.iter().filter(|record| is_wanted(record)).cloned().collect();
        assert!(!expected.is_empty() && objects(wal.named().args(arguments)) == expected, "{arguments:?}");
    };
    expect(&["--rmgr", "gin,11"], &|record| record["rmgr"] == "Gin" || record["rmgr"] == "Btree");
    expect(&["--kind", "heap/insert"], &|record| {
        record["rmgr"] == "Heap" && text(&record["kind"]).starts_with("INSERT")
    });
    expect(&["--kind", "delete", "--table", "crate"], &|record| {
        record["kind"] == "DELETE" && record["table"] == "public.crate_left"
    });
    expect(&["--xid", &text(top)], &|record| {
        [top, subxid].contains(&&record["xid"]) || &record["fields"]["prepared_xid"] == top
    });
    expect(&["--table", &wal.small_file], &|record| {
        [&record["blocks"][0]["file"], &record["fields"]["file"]].iter().any(|file| text(file).ends_with(&small))
    });
    assert_eq!(objects(wal.named().args(["--limit", "3"])), all[..3]);

    // An LSN need not be a record's, and rows still come from the pages before it.
    let nth = all
        .iter()
        .position(|record| record["fields"].get("prefix").is_some() && record["table"] == "public.parcel")
        .unwrap();
    let from = walrow::Lsn(text(&all[nth - 1]["lsn"]).parse::<walrow::Lsn>().unwrap().0 + 1).to_string();
    let mut command = walrow();
    command.arg("inspect").arg(wal.cluster.wal()).arg("--catalog").arg(&wal.catalog);
    assert_eq!(objects(command.args(["--from", &from, "--to", &text(&all[nth + 2]["lsn"])])), all[nth..nth + 2]);

    wal.bare().args(["--rmgr", "heap3"]).fails(2, &["heap3", "Heap2"]);
    wal.bare().args(["--kind", "upsert"]).fails(2, &["upsert"]);
    wal.bare().args(["--table", "parcel"]).fails(2, &["parcel", "file number"]);
    wal.bare().args(["--page", "parcel"]).fails(2, &["TABLE:BLOCK"]);
    wal.named().args(["--table", "parcels"]).fails(1, &["parcels matches no table"]);
}
