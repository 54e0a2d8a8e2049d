//! Many connections interleave DML, savepoints, DDL, prepares and aborts, at random.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Case, Random, Run, Seed, majors};

const CONNECTIONS: usize = 6;

/// One connection's state. Each alters only its own table and writes only its own rows, so none waits for another.
#[derive(Default)]
struct Connection {
    is_open: bool,
    savepoints: usize,
    prepared: Option<String>,
}

fn statement(random: &mut Random, own: usize, step: usize) -> String {
    let (table, id) =
        (if random.one_in(2) { "shared".into() } else { format!("own{own}") }, own * 1000 + random.below(25));
    let text = match random.below(12) {
        0 => format!("noise({}, {step})", 80 + random.below(200)),
        1 => format!("repeat('c{step}', 2000)"),
        _ => format!("'v{step}'"),
    };
    match random.below(24) {
        0..=8 => format!(
            "INSERT INTO {table} (id, v) SELECT g, {text} FROM generate_series({id}, {id} + 4) g ON CONFLICT (id) DO UPDATE SET n = {step}"
        ),
        9..=11 => format!("UPDATE {table} SET v = {text} WHERE id BETWEEN {id} AND {id} + 3"),
        12..=13 => format!("UPDATE {table} SET id = -{step} WHERE id = {id}"),
        14..=16 => format!("DELETE FROM {table} WHERE id BETWEEN {id} AND {id} + 2"),
        17 => format!("ALTER TABLE own{own} ADD c{step} int DEFAULT {step}, DROP IF EXISTS spare, ADD spare text"),
        18 => format!("ALTER TABLE own{own} ALTER n TYPE {}", random.pick(&["int", "bigint", "numeric"])),
        19 => format!("ALTER TABLE own{own} REPLICA IDENTITY {}", random.pick(&["FULL", "DEFAULT"])),
        20 => format!(
            "CREATE TABLE made{step} AS SELECT {text} v; ALTER TABLE made{step} RENAME v TO w; INSERT INTO made{step} VALUES ('w')"
        ),
        21 => format!("TRUNCATE own{own}"),
        _ => format!("SELECT pg_logical_emit_message({}, 'm', '{step}')", random.one_in(2)),
    }
}

fn script(random: &mut Random, steps: usize) -> String {
    let mut script = String::from(
        "CREATE TABLE shared (id int PRIMARY KEY, n int, v text);
         CREATE FUNCTION noise(n int, seed int) RETURNS text LANGUAGE sql AS $$ SELECT string_agg(md5((g * seed)::text), '') FROM generate_series(1, n) g $$;\n",
    );
    script.extend((0..CONNECTIONS).map(|own| format!("CREATE TABLE own{own} (LIKE shared INCLUDING ALL);\n")));
    script += "-- start\n";
    let mut connections: [Connection; CONNECTIONS] = Default::default();
    for step in 1..=steps + CONNECTIONS {
        let is_last = step > steps;
        let own = if is_last { step - steps - 1 } else { random.below(CONNECTIONS) };
        let connection = &mut connections[own];
        let sql = match if is_last { 0 } else { random.below(30) } {
            _ if connection.prepared.is_some() => format!(
                "{} PREPARED '{}'",
                random.pick(&["COMMIT", "COMMIT", "ROLLBACK"]),
                connection.prepared.take().unwrap()
            ),
            _ if !connection.is_open && random.one_in(10) => "CHECKPOINT".into(),
            _ if !connection.is_open && !is_last => {
                (connection.is_open, connection.savepoints) = (true, 0);
                format!("BEGIN; {}", statement(random, own, step))
            }
            ending @ 0..=3 => {
                connection.is_open = false;
                connection.prepared = (ending == 3).then(|| format!("p{step}"));
                ["COMMIT".into(), "COMMIT".into(), "ROLLBACK".into(), format!("PREPARE TRANSACTION 'p{step}'")][ending]
                    .clone()
            }
            4..=8 => {
                connection.savepoints += 1;
                format!("SAVEPOINT s{}; {}", connection.savepoints, statement(random, own, step))
            }
            9..=12 if connection.savepoints > 0 => {
                let (savepoint, is_released) = (1 + random.below(connection.savepoints), random.one_in(2));
                connection.savepoints = savepoint - usize::from(is_released);
                format!("{} s{savepoint}", if is_released { "RELEASE" } else { "ROLLBACK TO" })
            }
            _ => statement(random, own, step),
        };
        script += &format!("-- on c{own}\n{sql};\n");
    }
    script
}

/// What a consumer of `json` has applied in the end, in order. The log's own LSNs identify each change.
pub fn reassembled(output: &str) -> Vec<String> {
    let (mut applied, mut open) = (Vec::new(), BTreeMap::<u64, Vec<(u64, String)>>::new());
    for line in output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (xid, subxid) = (line["xid"].as_u64().unwrap(), line["subxid"].as_u64());
        let change = format!("{} {} {} {}", line["op"], line["table"], line["old"], line["new"]);
        match (line["op"].as_str().unwrap(), subxid) {
            ("commit", _) => applied.extend(open.remove(&xid).unwrap().into_iter().map(|(_, change)| change)),
            ("abort", Some(subxid)) => open.entry(xid).or_default().retain(|(of, _)| *of != subxid && subxid != xid),
            (_, Some(subxid)) => open.entry(xid).or_default().push((subxid, change)),
            (_, None) => applied.push(change),
        }
    }
    applied
}

#[test]
fn the_output_is_the_servers_at_any_jobs_and_memory_and_after_streaming() {
    for major in majors() {
        let wal =
            Case::new(&script(&mut Random::new(major.into()), 500)).seeds(&[Seed::Live, Seed::Before]).record(major);
        wal.assert_same_with("test_decoding", &[], &[], &["--jobs=1", "--memory=16kB"]);
        wal.assert_same_with("test_decoding", &[], &[], &["--jobs=5"]);
        if major >= 14 {
            let json = |streaming| {
                let mut decode =
                    wal.decode(Seed::Live, "json", &["include-schema-changes=off", "include-messages=off", streaming]);
                decode.args(["--stream-threshold=3kB", "--memory=8kB"]).text()
            };
            let streamed = json("stream-changes=on");
            assert!(streamed.contains(r#""op":"abort""#));
            assert_eq!(reassembled(&streamed), reassembled(&json("stream-changes=off")), "on {major}");
        }
    }
}
