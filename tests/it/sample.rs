//! The bundled sample, with no server behind it.

use std::process::Command;

use crate::support::database::feed;
use crate::support::{Cluster, Run, walrow};

fn on_sample(arguments: &[&str]) -> Command {
    let mut command = walrow();
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments).args(["sample/wal", "--catalog", "sample/catalog"]);
    command
}

#[test]
fn the_sample_decodes() {
    let changes = on_sample(&["decode"]).text();
    assert_eq!(changes.lines().count(), 28);
    assert!(changes.contains(r#""new":{"id":5,"name":"Baker's scale","price":"9.99","stock":24}"#));
}

#[test]
fn the_samples_accidents_are_found_and_undone_without_a_warning() {
    let (log, warnings) = on_sample(&["log", "--largest", "--limit", "2"]).exits(0);
    let log = String::from_utf8(log).unwrap();
    assert_eq!(warnings, "");
    let database = Cluster::newest().database();
    let (shop, accident) = (include_str!("../../sample/shop.sql"), include_str!("../../sample/accident.sql"));
    database.play(&format!("{shop}{accident}"));
    for line in log.lines().skip(3) {
        let (script, warnings) = on_sample(&["undo", "--xid", line.split_whitespace().nth(2).unwrap()]).exits(0);
        assert_eq!(warnings, "");
        feed(&mut database.cluster.psql(&database.name), script).bytes();
    }
    let state = "SELECT sum(price) FROM products; SELECT count(*) FROM orders; SELECT count(*) FROM order_items";
    assert_eq!(database.query(state), "170.04\n5\n8");
}

#[test]
fn what_people_type_works_or_is_explained() {
    let rows = |arguments: &[&str]| {
        on_sample(&[&["decode"], arguments].concat()).env("TZ", "Europe/Oslo").text().lines().count()
    };
    let log = on_sample(&["log", "--table=products", "--op=UPDATE", "--largest", "--limit=1"]).text();
    let &[date, time, _, lsn, ..] = &log.lines().last().unwrap().split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{log}")
    };
    let utc = time.strip_suffix("+00").unwrap();
    let in_zone = |zone| format!("{date}T{utc}Z").parse::<jiff::Timestamp>().unwrap().in_tz(zone).unwrap();
    let in_log_of = |zone| in_zone(zone).strftime("%Y-%m-%d %H:%M:%S%.f %Z").to_string();
    let local = in_zone("Europe/Oslo").datetime();
    for from in [
        format!(" {lsn} "),
        format!("00000000/0{}", lsn[2..].to_lowercase()),
        format!("{date} {time}"),
        format!("{date}T{utc}Z"),
        format!("{date}t{utc}z"),
        format!("{date}  {utc} utc"),
        format!("{date} {utc} +00:00"),
        format!("{local}"),
        format!("{} {}", local.strftime("%Y-%-m-%-d"), local.strftime("%-I:%M:%S%.f %p")),
        in_log_of("Europe/Berlin"),
        in_log_of("America/Los_Angeles"),
        format!("{} {} Europe/Oslo", local.date(), local.time()),
    ] {
        assert_eq!(rows(&["--from", &from]), 21, "{from}");
    }
    for table in ["Products", "PUBLIC.products", "\"public\".\"products\"", " products ", "prod*"] {
        for memory in ["64MB", "64m", "1 GiB"] {
            assert_eq!(rows(&["--table", table, "--memory", memory, "-f", "JSON"]), 8, "{table} {memory}");
        }
    }
    on_sample(&["decode", "--table=\"Products\""]).fails(1, &["matches no table", "remedy"]);
    on_sample(&["decode", "--from=01/02/2026"]).fails(2, &["neither an LSN"]);
    on_sample(&["decode", "--from=2026-10-25 02:30"]).env("TZ", "Europe/Oslo").fails(2, &["ambiguous", "offset"]);
    on_sample(&["decode", "--from=2025-12-25 09:11 CST"]).fails(2, &["ambiguous", "-06 or", "+08"]);
    for from in ["yesterday 14:00", "0:00"] {
        let status = on_sample(&["decode", "--from", from]).output().unwrap().status.code();
        // Whether the sample reaches that far depends on the day.
        assert!(matches!(status, Some(0 | 1 | 3)), "{from}");
    }
    on_sample(&["decode", "--memory=1,5GB"]).fails(2, &["such as 64MB"]);
    on_sample(&["decode", "--memory=64"]).fails(2, &["unit"]);
}
