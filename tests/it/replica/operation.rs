//! An archive alone, several databases, the configuration file, and files that are closed by time.

use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int);";

#[test]
fn an_archive_and_a_catalog_are_enough_through_ddl_and_a_failover() {
    let (archive, root) = (scratch("archive"), scratch("follow"));
    let source = Cluster::builder(*majors().last().unwrap())
        .wal_level("replica")
        .initdb("--wal-segsize=1")
        .conf("archive_mode = on")
        .start()
        .database();
    source.cluster.archive_with([format!("cp %p {0}/%f.new && mv {0}/%f.new {0}/%f", archive.display())]);
    source.query(&format!("{TABLE} CHECKPOINT"));
    let standby = source.cluster.standby();
    source.query("COMMENT ON TABLE t IS 'not archived yet'");
    walrow().current_dir(&root).args(["catalog", "save", "app.catalog", "-d", &source.conninfo()]).bytes();
    let pipeline = Pipeline {
        root,
        ..Pipeline::to_files(&source, &["--catalog", "app.catalog", "--rewrites", "rows", archive.to_str().unwrap()])
    };
    let spawn = || Logged::spawn(pipeline.walrow("follow").args(&pipeline.arguments));
    let mut running = spawn();
    running.until("a note", |running| running.log().contains("waiting for the archive"));
    for (turn, sql) in [
        "INSERT INTO t VALUES (1, 1)",
        "ALTER TABLE t ALTER n TYPE text USING n + 1; CHECKPOINT",
        "UPDATE t SET n = 'x'",
    ]
    .iter()
    .enumerate()
    {
        source.query(&format!("{sql}; INSERT INTO t (id) VALUES (10 + {turn})"));
        source.cluster.archive_all();
        running.until("the row", |_| String::from_utf8_lossy(&pipeline.output()).contains(&format!(r#""id":1{turn}"#)));
        drop(running);
        running = spawn();
    }
    standby.catch_up(&source.cluster);
    source.cluster.crash();
    standby.promote();
    let promoted = Database { cluster: standby, name: source.name.clone() };
    promoted.query("INSERT INTO t VALUES (99, 'after')");
    promoted.cluster.archive_all();
    running.until("the row", |_| String::from_utf8_lossy(&pipeline.output()).contains("after\"}"));
    running.terminate();
    assert_eq!(Mirror::of(&pipeline.output()).rows("public.t"), rows(&promoted, "t"));
}

#[test]
fn several_databases_share_a_stream_and_a_slot() {
    let one = source(&format!("{TABLE} INSERT INTO t VALUES (1, 1)"));
    let two = one.cluster.database();
    two.query(&format!("{TABLE} INSERT INTO t VALUES (2, 2)"));
    let target = Cluster::builder(majors()[0]).start();
    target.query(&format!("CREATE DATABASE {}", one.name));
    target.query(&format!("CREATE DATABASE {}", two.name));
    let targets = [&one, &two].map(|it| Database { cluster: target.clone(), name: it.name.clone() });
    let both = ["--snapshot", "--database", &one.name, "--database", &two.name];
    let (files, lines) =
        (Pipeline::to_files(&one, &[&both[..], &["--slot", "both"]].concat()), Pipeline::new(&one, "stdout", &both));
    let replica = Pipeline::to(&one, &targets[0], &both);
    replica.catch_up();
    let mut printed = lines.up_to_now().bytes();
    let mut running = files.spawn();
    running.until("both", |running| running.log().matches(r#""event":"streaming""#).count() >= 2);
    one.query("UPDATE t SET n = 11");
    two.query("UPDATE t SET n = 22");
    files.walrow("snapshot").args(["--table", "t"]).fails(2, &["--database"]);
    files.walrow("snapshot").args(["--table", "t", "--wait", "--database", &two.name]).bytes();
    running.until("one stream", |_| one.query("SELECT count(*) FROM pg_stat_replication") == "1");
    running.terminate();
    files.catch_up();
    replica.catch_up();
    printed.extend(lines.up_to_now().bytes());
    for (source, target) in [&one, &two].into_iter().zip(&targets) {
        let own = files::files(&files.root.join("sink").join(&source.name))
            .iter()
            .flat_map(|it| fs::read(it).unwrap())
            .collect::<Vec<_>>();
        assert_eq!(Mirror::of(&own).rows("public.t"), rows(source, "t"));
        assert_eq!(
            outline(&Vec::from_iter(parse(&printed).into_iter().filter(|it| it["database"] == *source.name))),
            "read t, update t"
        );
        assert_equal(source, target, &["t"]);
    }
    assert_eq!(one.query("SELECT slot_name FROM pg_replication_slots WHERE slot_name LIKE 'both%'"), "both");
    assert_eq!(parse(&files.walrow("status").arg("--json").bytes()).len(), 2);
    Pipeline { root: files.root.clone(), ..Pipeline::to_files(&one, &[]) }.up_to_now().fails(1, &["other databases"]);
}

#[test]
fn a_configuration_file_has_the_flags_and_the_command_line_outranks_it() {
    let source =
        source(&format!("{TABLE} CREATE TABLE u (id int); INSERT INTO t VALUES (1, 1); INSERT INTO u VALUES (2)"));
    let clean = format!(
        "# A comment\ndbname = \"{}\"\nstate = \"state\"\nsink = \"file:sink\"\nsnapshot = true\nold-rows = false\njobs = 1\n\
         table = [\"t\"]\nrotate_every = \"5min\"\n\n[option]\ninclude-transactions = true\n",
        source.conninfo()
    );
    let run = |text: &[u8], arguments: &[&str]| {
        let (pipeline, mut command) = (Pipeline::to_files(&source, &[]), walrow());
        fs::write(pipeline.root.join("walrow.toml"), text).unwrap();
        command.current_dir(&pipeline.root).args(arguments).args(["--config", "walrow.toml"]);
        (pipeline, command)
    };
    let windows = format!("\u{feff}{}", clean.replace('\n', " \r\n").replace("snapshot", "Snapshot"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (text, table, more) in
        [(clean.as_bytes(), "t", &[][..]), (windows.as_bytes(), "t", &[]), (&utf16, "u", &["--table", "u"])]
    {
        let (pipeline, mut follow) = run(text, &[&["follow", "--to", "0/1"], more].concat());
        follow.bytes();
        assert_eq!(outline(&parse(&pipeline.output())), format!("begin null, read {table}, commit null"));
        let status =
            &parse(&walrow().current_dir(&pipeline.root).args(["status", "--json", "--config=walrow.toml"]).bytes())[0];
        assert_eq!(
            (&status["running"], &status["lag_bytes"], &status["options"]["table"]),
            (&json!(false), &json!(0), &json!(table))
        );
    }
    for (text, words) in [
        ("tabel = \"t\"", "tabel is no option"),
        ("snapshot = \"yes\"", "snapshot takes true or false"),
        ("state = [\"a\"]", "state takes one string"),
        ("old_rows = true\nold-rows = true", "set twice"),
        ("\nsink = postgresql://me:hunter2@host", "line 2"),
    ] {
        assert!(!run(text.as_bytes(), &["follow"]).1.fails(2, &["walrow.toml", words]).contains("hunter2"));
    }
}

#[test]
fn a_file_is_closed_by_its_age_though_nothing_more_comes() {
    let source = source(TABLE);
    let pipeline = Pipeline::to_files(&source, &["--rotate-every", "300ms"]);
    let mut running = pipeline.spawn();
    running.until_logged("streaming");
    for id in 1..=2 {
        source.query(&format!("INSERT INTO t VALUES ({id}, 0)"));
        running.until("the next file", |_| files::files(&pipeline.root.join("sink")).len() > id);
    }
    drop(running);
    pipeline.catch_up();
    let sizes = files::files(&pipeline.root.join("sink")).into_iter().map(|file| files::size(&file) > 0);
    assert_eq!(Vec::from_iter(sizes), [true, true, false]);
    pipeline.assert_mirrors(&["public.t"]);
}
