//! The PostgreSQL sink.

use super::*;

fn target() -> Database {
    Cluster::shared(majors()[0]).database()
}

#[test]
fn every_kind_of_value_and_name_arrives_by_snapshot_and_by_change() {
    let source = source(
        r#"CREATE SCHEMA "a ""b"; CREATE TYPE "a ""b".e AS ENUM ('x''y', '\'); CREATE DOMAIN d AS "a ""b".e[];
           CREATE TYPE pair AS (a int, e "a ""b".e); CREATE TYPE span AS RANGE (subtype = float8);
           CREATE TABLE "a ""b"."T;1" (k text COLLATE "C" PRIMARY KEY, "c'1" char(4), bits bit(3), v varchar(5), n numeric, f float8, m money,
               at timestamptz, i interval, x xml, j json, b bytea, pt point, d d, p pair[], s span, r regclass, g int GENERATED ALWAYS AS (length(k)) STORED);
           CREATE TABLE keyless AS TABLE "a ""b"."T;1"; CREATE TABLE nothing ();"#,
    );
    let add = |key: &str| {
        source.query(&format!(
            r#"INSERT INTO "a ""b"."T;1" VALUES (E'{key}\\.\n\t', 'a', '101', 'é', 1.500, '-0', 12.34, '2026-01-01 01:02:03.4+05', '-1 day 2 hours',
                   '<a> b</a>', '{{"a":  1}}', '\x005c', '(1,2)', '{{x''y}}', ARRAY[(1, '\')::pair, NULL], '[1,2.5)', 'pg_class');
               INSERT INTO "a ""b"."T;1" (k) VALUES ('{key}'); INSERT INTO keyless TABLE "a ""b"."T;1"; INSERT INTO nothing DEFAULT VALUES"#
        ))
    };
    let (target, tables) = (target(), [r#""a ""b"."T;1""#, "keyless"]);
    target.query(&format!(
        "ALTER DATABASE {0} SET DateStyle = 'SQL, DMY'; ALTER DATABASE {0} SET search_path = ''",
        target.name
    ));
    let replica = Pipeline::to(&source, &target, &["--snapshot"]);
    add("one");
    replica.catch_up();
    add("two");
    replica.catch_up();
    source.query(
        r#"UPDATE "a ""b"."T;1" SET v = 'new'; UPDATE "a ""b"."T;1" SET k = k || '+' WHERE n > 0; UPDATE keyless SET n = 1.5 WHERE n > 0;
           DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless WHERE k = 'one'); DELETE FROM nothing WHERE ctid = '(0,1)';
           ALTER TYPE pair ADD ATTRIBUTE c text; ALTER TYPE pair DROP ATTRIBUTE a; ALTER SCHEMA "a ""b" RENAME TO c;
           ALTER TABLE keyless ALTER v TYPE text; UPDATE keyless SET v = 'longer than five'; ALTER SCHEMA c RENAME TO "a ""b""#,
    );
    replica.catch_up();
    target.query(&format!("ALTER DATABASE {} RESET ALL", target.name));
    assert_equal(&source, &target, &tables);
    assert_eq!(target.query("SELECT count(*) FROM nothing"), "1");
}

#[test]
fn a_table_keeps_its_parent_when_that_is_renamed_later_in_the_transaction() {
    let source = source(
        "CREATE TABLE a (id int) PARTITION BY LIST (id); CREATE TABLE a1 PARTITION OF a FOR VALUES IN (1);
         CREATE TABLE b (id int) PARTITION BY LIST (id); CREATE SCHEMA elsewhere; CREATE TABLE c (id int)",
    );
    let target = target();
    let replica = Pipeline::to(&source, &target, &["--snapshot"]);
    replica.catch_up();
    let tables =
        "SELECT c.oid::regclass::text, inhparent::regclass FROM pg_class c LEFT JOIN pg_inherits ON inhrelid = c.oid
         WHERE relname ~ '^[a-d][0-9]?$' ORDER BY 1";
    for transaction in [
        "CREATE TABLE b1 PARTITION OF b FOR VALUES IN (1); INSERT INTO b VALUES (1); ALTER TABLE b SET SCHEMA elsewhere",
        "ALTER TABLE a ADD n int; INSERT INTO a VALUES (1, 1); ALTER TABLE a RENAME TO a8; INSERT INTO a8 VALUES (1, 2);
         ALTER TABLE a8 RENAME TO a9",
        "CREATE TABLE c1 () INHERITS (c); INSERT INTO c1 VALUES (1); ALTER TABLE c RENAME TO d; CREATE TABLE c (id int)",
    ] {
        source.query(&format!("BEGIN; {transaction}; COMMIT"));
        replica.catch_up();
        assert_eq!(target.query(tables), source.query(tables), "{transaction}");
    }
    assert_equal(&source, &target, &["a9", "elsewhere.b", "c", "d"]);
}

#[test]
fn a_target_that_was_made_beforehand_keeps_its_own_and_fires_nothing() {
    const SCHEMA: &str = "
        CREATE TABLE owner (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE, size int GENERATED ALWAYS AS (length(name)) STORED);
        CREATE TABLE pet (id serial PRIMARY KEY, owner int REFERENCES owner ON DELETE CASCADE);
        CREATE TABLE seat (n int PRIMARY KEY DEFERRABLE, who text); CREATE TABLE audit (what text); CREATE SEQUENCE ticket;
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT OR UPDATE ON owner FOR EACH ROW EXECUTE FUNCTION note();
        ALTER TABLE owner ENABLE ALWAYS TRIGGER note;";
    let (source, target) = (source(SCHEMA), target());
    target.query(&format!("{SCHEMA} ALTER TABLE pet ADD own text DEFAULT 'new'"));
    source.query("INSERT INTO owner (name) VALUES ('a'), ('b'), ('c'); INSERT INTO pet (owner) VALUES (1), (3); INSERT INTO seat VALUES (1, 'a'), (2, 'b')");
    let replica = Pipeline::to(&source, &target, &["--snapshot"]);
    replica.catch_up();
    target.query("UPDATE pet SET own = 'kept'");
    source.query(
        "UPDATE owner SET name = '-' WHERE id = 1; UPDATE owner SET name = 'a' WHERE id = 2; UPDATE owner SET name = 'b' WHERE id = 1;
         UPDATE owner SET id = DEFAULT WHERE id = 2; DELETE FROM owner WHERE id = 3; UPDATE pet SET id = 50; UPDATE seat SET n = n + 1;
         SELECT setval('ticket', 1000); ALTER TABLE owner ADD born date DEFAULT '2000-01-01'",
    );
    replica.catch_up();
    assert_equal(&source, &target, &["owner", "seat", "audit"]);
    assert_eq!(target.query("TABLE pet; SELECT tgenabled FROM pg_trigger WHERE tgname = 'note'"), "50|1|kept\nA");
    assert_eq!(
        target.query("SELECT nextval('ticket'), nextval('pet_id_seq') > 50, nextval('owner_id_seq') > 4"),
        "1001|t|t"
    );
    source.query("TRUNCATE owner CASCADE");
    replica.catch_up();
    assert_equal(&source, &target, &["owner", "pet"]);
}

#[test]
fn the_tables_that_it_makes_can_take_over_and_need_no_superuser() {
    let source = source(
        "CREATE TABLE a (id serial PRIMARY KEY, note text NOT NULL DEFAULT 'none'); INSERT INTO a (note) VALUES ('x'), ('y');
         CREATE TABLE h (id bigint GENERATED BY DEFAULT AS IDENTITY (INCREMENT -1) PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE h0 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 0); CREATE TABLE h1 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE TABLE l (k text) PARTITION BY LIST (lower(k)); CREATE TABLE l0 PARTITION OF l FOR VALUES IN ('a', NULL); CREATE TABLE l1 PARTITION OF l DEFAULT;
         CREATE TABLE old (id int); CREATE TABLE young (more int) INHERITS (old); INSERT INTO young VALUES (1, 2);
         INSERT INTO h SELECT FROM generate_series(1, 5); INSERT INTO l VALUES ('A'), ('b'), (NULL)",
    );
    let target = target();
    let role = format!("owner_of_{}", target.name);
    target.query(&format!("CREATE ROLE {role} LOGIN; ALTER DATABASE {} OWNER TO {role}", target.name));
    let replica = Pipeline::new(&source, &format!("{}&user={role}", url(&target)), &["--snapshot"]);
    let log = replica.catch_up();
    source.query(
        "CREATE TABLE b (id int GENERATED ALWAYS AS IDENTITY, n int); INSERT INTO b (n) VALUES (1); ALTER TABLE b ADD PRIMARY KEY (id);
         INSERT INTO a (note) SELECT 'z' FROM generate_series(1, 100); DELETE FROM a WHERE id > 50;
         ALTER TABLE old DROP id, ADD id int DEFAULT 3; ALTER TABLE old RENAME id TO n",
    );
    let log = log + &replica.catch_up();
    assert!(!log.contains("warn"), "{log}");
    assert_equal(&source, &target, &["a", "b", "h", "h0", "l", "l1", "old", "young"]);
    let taken_over = "INSERT INTO a DEFAULT VALUES RETURNING id > 102, note; INSERT INTO b (n) VALUES (2) RETURNING id > 1;
                      INSERT INTO h DEFAULT VALUES RETURNING id < -5; SELECT count(*) FROM pg_constraint WHERE contype = 'p' AND conrelid::regclass::text IN ('a', 'b', 'h', 'h0')";
    assert_eq!(target.query(taken_over), "t|none\nt\nt\n4");
}

#[test]
fn a_refused_row_is_named_and_its_transaction_can_be_skipped() {
    let (source, target) =
        (source("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE other (id int)"), target());
    let replica = Pipeline::to(&source, &target, &["--snapshot"]);
    replica.catch_up();
    target.query("ALTER TABLE t ADD CONSTRAINT small CHECK (n < 100)");
    source.query("INSERT INTO t SELECT g, 0 FROM generate_series(1, 500) g");
    let xid = source.query("BEGIN; INSERT INTO other VALUES (1); UPDATE t SET n = CASE id WHEN 321 THEN 100 ELSE 1 END; SELECT txid_current(); COMMIT");
    source.query("INSERT INTO t VALUES (0, 0)");
    replica.up_to_now().fails(1, &["an update of public.t with (id) = (321)", "small", &format!("--skip-xid {xid}")]);
    let counts = "SELECT count(*), sum(n), (SELECT count(*) FROM other) FROM t";
    assert_eq!(target.query(counts), "500|0|0");

    let log = replica.up_to_now().args(["--skip-xid", &xid]).exits(0).1;
    assert!(log.contains(&format!("501 changes to rows; they are in state/skipped-{xid}.sql")), "{log}");
    assert_eq!(target.query(counts), "501|0|0");
    target.query("ALTER TABLE t DROP CONSTRAINT small");
    target.query(&fs::read_to_string(replica.root.join(format!("state/skipped-{xid}.sql"))).unwrap());
    assert_equal(&source, &target, &["t", "other"]);

    // A subscription would pass over this one.
    target.query("DELETE FROM t WHERE id = 7");
    source.query("UPDATE t SET n = 2 WHERE id < 10");
    replica.up_to_now().fails(1, &["(id) = (7)", "no such row", "walrow snapshot --table public.t"]);
    replica.walrow("snapshot").args(["--table", "t"]).fails(0, &["stays in the state folder"]);
    replica.catch_up();
    assert_equal(&source, &target, &["t"]);
}

#[test]
fn a_reader_sees_only_whole_transactions_while_the_target_restarts() {
    let source = source(
        "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (n int, pad text); INSERT INTO a VALUES (1, 0)",
    );
    let target = Cluster::builder(majors()[0]).start().database();
    let replica = Pipeline::to(&source, &target, &["--snapshot", "--memory", "1MB"]);
    replica.catch_up();
    let mut running = replica.spawn();
    running.until_logged("streaming");
    for round in 1..=6 {
        source.query("BEGIN; INSERT INTO b SELECT 1, repeat('x', 100) FROM generate_series(1, 5000); UPDATE a SET n = n + 5000; COMMIT");
        if round % 3 == 0 {
            target.cluster.crash();
            target.cluster.start();
        }
        running.until("the transaction", |_| {
            let seen = target.query("SELECT n, n = (SELECT count(*) FROM b) FROM a");
            assert!(seen.ends_with("|t"), "{seen}");
            seen == format!("{}|t", 5000 * round)
        });
    }
    running.terminate();
}

#[test]
fn a_target_that_is_not_the_states_or_has_rows_is_refused() {
    let (source, target, other) = (source("CREATE TABLE t (id int); INSERT INTO t VALUES (1)"), target(), target());
    Pipeline::to(&source, &source, &[]).up_to_now().fails(2, &["the database that is followed"]);
    Pipeline::to(&source, &target, &["-f", "sql"]).up_to_now().fails(2, &["no --format"]);
    let unreachable = Pipeline::new(&source, "postgresql://me:hunter2@127.0.0.1:1/app", &[])
        .up_to_now()
        .fails(1, &["cannot connect"]);
    assert!(!unreachable.contains("hunter2"));

    let replica = Pipeline::to(&source, &target, &["--snapshot"]);
    replica.catch_up();
    Pipeline::to(&source, &target, &["--snapshot"]).up_to_now().fails(1, &["public.t", "has rows already"]);
    Pipeline { root: replica.root.clone(), ..Pipeline::to(&source, &other, &[]) }
        .up_to_now()
        .fails(1, &["another database"]);
    target.query("UPDATE walrow.position SET lsn = '0/1'");
    replica.up_to_now().fails(1, &["has been restored"]);
    assert_equal(&source, &target, &["t"]);
}

#[test]
fn text_is_converted_to_the_targets_encoding() {
    let cluster = Cluster::builder(*majors().last().unwrap()).start();
    let (source, target) = (Database::create(&cluster, "ENCODING 'LATIN1' LOCALE 'C'"), target());
    source.query("CREATE TABLE été (clé text PRIMARY KEY, n int); INSERT INTO été VALUES ('à', 1)");
    let replica = Pipeline::to(&source, &target, &["--snapshot"]);
    replica.catch_up();
    source.query("UPDATE été SET n = 2; INSERT INTO été VALUES ('ü', 3); ALTER TABLE été RENAME n TO ñ");
    replica.catch_up();
    assert_eq!(target.query("SELECT clé, ñ FROM été ORDER BY 2"), "à|2\nü|3");
}

#[test]
fn it_makes_more_tables_than_one_transaction_could_lock() {
    let make = |range: &str| {
        format!(
            "SELECT format('CREATE TABLE t%s (id serial PRIMARY KEY, note text); INSERT INTO t%1$s (note) VALUES (%1$L)', g) FROM generate_series({range}) g \\gexec"
        )
    };
    let source = source(&make("1, 450"));
    let target = Cluster::builder(majors()[0])
        .conf("max_connections = 20")
        .conf("max_locks_per_transaction = 32")
        .start()
        .database();
    let replica = Pipeline::to(&source, &target, &["--snapshot"]);
    replica.catch_up();
    source.query(&make("451, 900"));
    replica.catch_up();
    assert_eq!(
        target.query("SELECT count(*) FROM pg_index WHERE indisprimary AND indrelid::regclass::text ~ '^t[0-9]'"),
        "900"
    );
    assert_equal(&source, &target, &["t1", "t450", "t900"]);
}

#[test]
fn other_hidden_columns_have_every_table_copied_again() {
    let source = source(
        "CREATE TABLE p (id int PRIMARY KEY, a int, b int) PARTITION BY LIST (id); CREATE TABLE p0 PARTITION OF p DEFAULT;
         CREATE TABLE t (LIKE p); INSERT INTO p VALUES (1, 2, 3); INSERT INTO t TABLE p",
    );
    let (target, hiding) = (target(), ["--snapshot", "--exclude-column", "a"]);
    let first = Pipeline::to(&source, &target, &hiding);
    first.catch_up();
    let second =
        Pipeline { root: first.root.clone(), ..Pipeline::to(&source, &target, &["--snapshot", "--mask-column", "b"]) };
    second.up_to_now().fails(1, &["--exclude-column was a", "--reconfigure"]);
    second.up_to_now().arg("--reconfigure").bytes();
    assert_eq!(target.query("SELECT id, a, length(b) FROM p; SELECT id, a, length(b) FROM t"), "1|2|64\n1|2|64");
}
