//! Hidden columns, untouched values, and partitions that are named after their roots.

use super::*;

const PEOPLE: &str = "
    CREATE TABLE person (email text PRIMARY KEY, name text, ssn text NOT NULL, born date) PARTITION BY HASH (email);
    CREATE TABLE person_0 PARTITION OF person FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE visit (email text, born int); CREATE TABLE secret (x text);
    INSERT INTO person VALUES ('hush@a', 'Ann', 'hush1', '1990-01-02'); INSERT INTO visit VALUES ('hush@a', 1); INSERT INTO secret VALUES ('hush')";
const HIDING: [&str; 9] = [
    "--snapshot",
    "--exclude-column",
    "person.ssn",
    "--mask-column",
    "email",
    "--mask-column",
    "Public.Person.Born",
    "--exclude-table",
    "secret",
];
const CHANGES: [&str; 2] = [
    "INSERT INTO person VALUES ('hush@b', 'Bob', 'hush2', NULL); UPDATE person SET email = 'hush@c' WHERE name = 'Ann'; DELETE FROM visit;
     ALTER TABLE person RENAME ssn TO number; ALTER TABLE person RENAME email TO address; ALTER TABLE person RENAME TO human; ALTER TABLE secret RENAME TO open; CHECKPOINT",
    "UPDATE human SET number = 'hush3'; DELETE FROM human WHERE name = 'Bob'; ALTER TABLE human ALTER number SET DEFAULT 'hush4';
     ALTER TABLE human ALTER address SET DEFAULT 'hush5'; INSERT INTO open VALUES ('hush'); CHECKPOINT",
];

#[test]
fn what_is_hidden_stays_hidden_in_every_format_through_renames_and_restarts() {
    let (source, target) = (source(PEOPLE), Cluster::newest().database());
    let formats = ["json", "test_decoding", "wal2json", "debezium", "sql", "pgoutput"];
    let pipelines =
        formats.map(|format| Pipeline::to_files(&source, &[&HIDING[..], &["--old-rows", "-f", format]].concat()));
    let replica = Pipeline::to(&source, &target, &HIDING);
    for sql in ["", CHANGES[0], "CHECKPOINT; INSERT INTO visit VALUES (NULL, 2)", CHANGES[1]] {
        source.query(sql);
        pipelines.iter().chain([&replica]).for_each(|pipeline| drop(pipeline.catch_up()));
    }
    for (pipeline, format) in pipelines.iter().zip(formats) {
        let output = String::from_utf8_lossy(&pipeline.output()).into_owned();
        // A hash may have any four digits.
        assert!(
            output.contains("Ann") && ["hush", "1990-", "ssn"].iter().all(|it| !output.contains(it)),
            "{format}: {output}"
        );
    }
    let events = parse(&pipelines[0].output());
    assert_eq!(events[0]["key"]["email"], events[1]["new"]["email"]);
    assert_eq!(Mirror::of(&pipelines[0].output()).rows("public.person_0").len(), 1);
    assert_eq!(
        target.query(
            "SELECT length(address), name, length(born), (SELECT count(*) FROM json_each(to_json(h))) FROM human h"
        ),
        "64|Ann|64|3"
    );
}

#[test]
fn a_mask_is_the_hmac_of_the_text_and_a_slip_in_a_name_is_refused() {
    let source = source("CREATE TABLE t (a text, b int)");
    let (from, key) = (source.cluster.flushed_lsn().to_string(), scratch("key").join("key"));
    source.query("INSERT INTO t VALUES ('what do ya want for nothing?', 1); ALTER TABLE t RENAME a TO c");
    let decode = |arguments: &[&str]| {
        let mut decode = walrow();
        decode.args(["decode", "-d", &source.conninfo(), "--from", &from]).args(arguments);
        decode
    };
    for (saved, column) in [("Jefe", "a"), ("\u{feff}\r\n Jefe \r\n", "t.c")] {
        fs::write(&key, saved).unwrap();
        let events = parse(&decode(&["--mask-column", column, "--mask-key-file"]).arg(&key).bytes());
        // The second case of RFC 4231.
        assert_eq!(
            events[0]["new"],
            json!({"a": "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843", "b": 1})
        );
    }
    decode(&["--mask-column", "b"]).fails(0, &["random key"]);
    decode(&["--exclude-column", "t.d"]).fails(2, &["--exclude-column t.d matches no column"]);
    Pipeline::to_files(&source, &["--mask-column", "t.d"])
        .up_to_now()
        .fails(2, &["--mask-column t.d matches no column"]);
    let early = Pipeline::to_files(&source, &["--exclude-column", "t.d*"]);
    early.up_to_now().fails(0, &["matches no column yet"]);
    source.query("ALTER TABLE t ADD d text DEFAULT 'hush'; UPDATE t SET b = 2");
    early.catch_up();
    assert_eq!(parse(&early.output()).last().unwrap()["new"].as_object().unwrap().len(), 2);
    assert!(!String::from_utf8_lossy(&early.output()).contains("hush"));
}

#[test]
fn untouched_values_come_from_the_log_or_else_from_the_server_if_they_are_still_there() {
    for level in ["replica", "logical"] {
        let source =
            Cluster::builder(*majors().last().unwrap()).wal_level(level).initdb("--wal-segsize=1").start().database();
        let body = |id: u32| format!("(SELECT string_agg(md5((g * {id})::text), '') FROM generate_series(1, 400) g)");
        source.query(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t VALUES (1, 0, {}), (2, 0, {})",
            body(1),
            body(2)
        ));
        source.query("SELECT pg_switch_wal(); CHECKPOINT; SELECT pg_switch_wal(); CHECKPOINT");
        let pipeline = Pipeline::to_files(&source, &["--fill-unchanged"]);
        pipeline.catch_up();
        source.query(&format!("INSERT INTO t VALUES (3, 0, {}); UPDATE t SET n = 1", body(3)));
        source.query("UPDATE t SET body = 'other' WHERE id > 1");
        pipeline.catch_up();
        let updates = parse(&pipeline.output()).into_iter().filter(|it| it["new"]["n"] == 1).take(3);
        let bodies: Vec<_> =
            updates.map(|it| it["new"]["body"].as_str().map(str::to_owned).ok_or(it["unchanged"].clone())).collect();
        let [one, three] = [1, 3].map(|id| Ok(source.query(&format!("SELECT {}", body(id)))));
        assert_eq!(bodies, [one, Err(json!(["body"])), three], "{level}");
    }
}

#[test]
fn every_format_can_name_a_partitions_rows_after_its_root() {
    let source = source(
        "CREATE TABLE root (id int PRIMARY KEY, note text) PARTITION BY RANGE (id); CREATE TABLE leaf (gone int, note text, id int NOT NULL);
         ALTER TABLE leaf DROP gone; ALTER TABLE root ATTACH PARTITION leaf DEFAULT; INSERT INTO root VALUES (1, 'one')",
    );
    let formats = ["json", "test_decoding", "wal2json", "debezium", "sql", "pgoutput"];
    let pipelines = formats.map(|format| Pipeline::to_files(&source, &["--snapshot", "--via-root", "-f", format]));
    for sql in [
        "",
        "INSERT INTO root VALUES (2, 'two'); UPDATE root SET id = 3 WHERE id = 1; DELETE FROM root WHERE id = 2; TRUNCATE root",
    ] {
        source.query(sql);
        pipelines.iter().for_each(|pipeline| drop(pipeline.catch_up()));
    }
    for (pipeline, format) in pipelines.iter().zip(formats) {
        let output = String::from_utf8_lossy(&pipeline.output()).into_owned();
        assert!(output.contains("root") && output.contains("two") && !output.contains("leaf"), "{format}: {output}");
    }
    assert!(
        String::from_utf8_lossy(&pipelines[1].output())
            .contains("public.root: UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:3 note[text]:'one'")
    );
    source.query("TRUNCATE leaf");
    assert!(pipelines[0].catch_up().contains("one of its partitions was truncated"));
}

#[test]
fn a_column_that_is_added_to_a_root_has_its_default_in_the_rows_of_its_partitions() {
    let (source, target) = (Cluster::newest().database(), Cluster::newest().database());
    source.query(
        "CREATE TABLE root (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE middle PARTITION OF root DEFAULT PARTITION BY RANGE (id); CREATE TABLE leaf PARTITION OF middle DEFAULT;
         INSERT INTO root VALUES (1)",
    );
    let options = ["--snapshot", "--via-root"];
    let (replica, json) = (Pipeline::to(&source, &target, &options), Pipeline::to_files(&source, &options));
    for sql in ["", "ALTER TABLE root ADD n int DEFAULT 92; INSERT INTO root VALUES (2, NULL)"] {
        source.query(sql);
        [&replica, &json].iter().for_each(|pipeline| drop(pipeline.catch_up()));
    }
    assert_eq!(target.query("TABLE root ORDER BY 1"), "1|92\n2|");
    json.assert_mirrors(&["public.root"]);
}
