//! `--merge` and `--conflicts`.

use std::fs;

use super::{Accident, SIZES, default_server};
use crate::support::{Run, majors, scratch};

#[test]
fn a_column_goes_back_if_it_still_has_the_accidents_value() {
    let majors = majors();
    for cluster in [majors[0], majors[majors.len() - 1]].map(default_server) {
        for (size, mode) in SIZES.into_iter().flat_map(|size| [(size, "--merge"), (size, "--keep-triggers")]) {
            let accident = Accident::on(
                &cluster,
                &format!(
                    "CREATE TABLE t (id int PRIMARY KEY, price numeric, j json, stock int); CREATE TABLE bare (a int, b int);
                     INSERT INTO t SELECT i, i, to_json(i), 0 FROM generate_series(1, 5 + {size}) i; INSERT INTO bare VALUES (1, 1)"
                ),
                "UPDATE t SET price = 0, j = NULL; UPDATE bare SET a = 0;",
            );
            accident.database.query(
                "UPDATE t SET stock = 9; UPDATE t SET price = 0.0 WHERE id = 2; UPDATE t SET price = 7, j = '[]' WHERE id = 3;
                 DELETE FROM t WHERE id = 4; UPDATE bare SET b = 2",
            );
            accident.assert_fails(&[], &["has changed since"]);
            let file = scratch("conflicts").join("it's `a` :file\\é.csv");
            let flags =
                [&["--merge", mode][usize::from(mode == "--merge")..], &["--conflicts", file.to_str().unwrap()]]
                    .concat();
            let (said, warnings) = accident.apply(&flags).exits(0);
            assert!(
                said.ends_with(b"Rows skipped: 3\n") && warnings.contains("only part of public.t (2)"),
                "{warnings}"
            );
            let left = "SELECT * FROM t WHERE price <> id OR j::text IS DISTINCT FROM id::text OR stock <> 9 ORDER BY id; TABLE bare";
            assert_eq!(accident.database.query(left), "2|0.0|2|9\n3|7|[]|9\n0|2");

            let listed = accident.database.query(&format!(
                "CREATE TEMP TABLE c (name text, change text, before jsonb, after jsonb, reason text);
                 COPY c FROM stdin (FORMAT csv, HEADER);\n{}\\.\n
                 SELECT name, change, before, after->>'price', reason LIKE '%: price' FROM c ORDER BY name, before->>'id'",
                fs::read_to_string(file).unwrap()
            ));
            let row = |id, is_part| {
                format!(r#"public.t|update|{{"j": "{id}", "id": "{id}", "price": "{id}", "stock": "0"}}|0|{is_part}"#)
            };
            let expected =
                [r#"public.bare|update|{"a": "1", "b": "1"}||f"#.into(), row(2, 't'), row(3, 'f'), row(4, 'f')];
            assert_eq!(listed, expected.join("\n"), "{size} {mode}");
        }
    }
}

#[test]
fn inserts_and_deletes_that_are_left_alone_are_listed() {
    for size in SIZES {
        let accident = Accident::new(
            &format!(
                "CREATE TABLE t (id int PRIMARY KEY, b bool); INSERT INTO t SELECT generate_series(1, {size}), true"
            ),
            &format!("DELETE FROM t; INSERT INTO t SELECT -generate_series(1, {size});"),
        );
        accident.database.query("INSERT INTO t VALUES (1, false); UPDATE t SET b = true WHERE id = -1");
        let file = scratch("conflicts").join("c.csv");
        accident.apply(&["--conflicts", file.to_str().unwrap()]).exits(0);
        let listed = fs::read_to_string(file).unwrap().replace(['"', ' '], "");
        let expected = "table,change,before,after,reason\npublic.t,insert,,{id:-1,b:null},ithaschangedsince\npublic.t,delete,{id:1,b:t},,duplicate";
        assert!(listed.starts_with(expected) && listed.lines().count() == 3, "{listed}");
    }
}

#[test]
fn a_changed_key_is_merged_and_a_condition_narrows_the_undo() {
    let accident = Accident::new(
        "CREATE TABLE t (id int PRIMARY KEY, tenant int, n int); INSERT INTO t SELECT i, i % 2, 0 FROM generate_series(1, 4) i",
        "UPDATE t SET id = id + 10;",
    );
    accident.database.query("UPDATE t SET n = 1");
    accident.apply(&["--merge", "--where=tenant = 1"]).bytes();
    assert_eq!(
        accident.database.query("SELECT string_agg(id || ':' || n, ' ' ORDER BY id) FROM t"),
        "1:1 3:1 12:1 14:1"
    );
}
