//! Random values of each family of types go through a real server, whose text and binary are the expected values.

mod built_in;
mod encodings;
mod extensions;
mod grammar;
mod names;
mod settings;

use std::fmt::Write;

use crate::support::recording::Recording;
use crate::support::{Cluster, Random};

/// A type, the first major that has it, and templates of its input. One that starts with `=` is an SQL expression.
type Sample = (&'static str, u8, &'static [&'static str]);

/// Inserts what the server accepts, which must be a fair share, and then the same values in arrays and composites.
const FILL: &str = "
CREATE PROCEDURE fill(target text, type text, expressions text[]) LANGUAGE plpgsql AS $$
DECLARE expression text; accepted int := 0; problem text;
BEGIN
    FOREACH expression IN ARRAY expressions LOOP
        BEGIN
            EXECUTE format('INSERT INTO %s VALUES ((%s)::%s)', target, expression, type);
            accepted := accepted + 1;
        EXCEPTION WHEN OTHERS THEN problem := SQLERRM;
        END;
    END LOOP;
    ASSERT accepted > cardinality(expressions) / 4, format('%s: %s', type, problem);
    EXECUTE format('INSERT INTO %1$s_nested (r) SELECT ARRAY[t, t] FROM %1$s t LIMIT 20', target);
    IF type NOT LIKE '%[]' THEN
        EXECUTE format('INSERT INTO %1$s_nested (a[1], a[3]) SELECT v, v FROM %1$s LIMIT 20', target);
    END IF;
END $$;
";

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Plays `setup`, and then records `count` random values of each type that the server has.
fn record(pg: &Cluster, setup: &str, samples: &[Sample], count: usize) -> Recording {
    let (mut tables, mut calls) = (String::new(), String::new());
    let mut random = Random::new(pg.major.into());
    for (index, (name, _, templates)) in samples.iter().enumerate().filter(|(_, sample)| sample.1 <= pg.major) {
        let expressions = templates.iter().cycle().take(count).map(|template| match template.strip_prefix('=') {
            Some(expression) => literal(&grammar::expand(expression, &mut random)),
            None => literal(&literal(&grammar::expand(template, &mut random))),
        });
        let list = expressions.collect::<Vec<_>>().join(",");
        writeln!(tables, "CREATE TABLE t{index} (v {name}); CREATE TABLE t{index}_nested (r t{index}[], a {name}[]);")
            .unwrap();
        writeln!(calls, "CALL fill('t{index}', {}, ARRAY[{list}]);", literal(name)).unwrap();
    }
    let quiet = "SET client_min_messages = error;";
    pg.record(&format!("{setup}{FILL}{tables}CREATE PUBLICATION everything FOR ALL TABLES;\n-- start\n{quiet}{calls}"))
}

/// Compares the text, and the binary on the majors whose pgoutput can send it.
#[track_caller]
fn assert_same_forms(wal: &Recording, settings: &[&str]) {
    wal.assert_same_with("test_decoding", &[], settings, &[]);
    if wal.database.cluster.major >= 14 {
        wal.assert_same_with("pgoutput", &["binary"], settings, &[]);
    }
}

#[track_caller]
fn check(setup: &str, samples: &[Sample], count: usize) {
    for pg in Cluster::each_major() {
        assert_same_forms(&record(&pg, setup, samples, count), &[]);
    }
}
