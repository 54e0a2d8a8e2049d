//! Random statements on tables with every kind of key, undone in each mode.

use std::fmt::Write;

use super::{Accident, MODES, default_server};
use crate::support::{Random, majors};

const TABLES: [(&str, &str); 5] = [
    ("keyed", ", PRIMARY KEY (id)"),
    ("twice", ", PRIMARY KEY (id), UNIQUE (a)"),
    ("late", ", PRIMARY KEY (id) DEFERRABLE"),
    ("apart", ", EXCLUDE (a WITH =) WHERE (b > 0)"),
    ("bare", ""),
];

fn statement(random: &mut Random) -> String {
    let (table, first) = (random.pick(&TABLES).0, random.range(0..120));
    let last = first + random.pick(&[0, 0, 3, 40, 120]);
    let (rows, shift) = (format!("id BETWEEN {first} AND {last}"), random.range(-3..4));
    let assignment = match random.below(9) {
        0 => return format!("DELETE FROM {table} WHERE {rows}"),
        1 | 2 => {
            return format!(
                "FOR i IN {first}..{last} LOOP BEGIN INSERT INTO {table} VALUES (i, i + {shift}, i % 3, NULL);
                 EXCEPTION WHEN integrity_constraint_violation THEN END; END LOOP"
            );
        }
        3 => format!("id = id + {shift}"),
        4 => format!("a = a + {shift}"),
        5 => format!("a = a + {shift} * (id % 2), id = id + 200 * (a % 3 / 2)"),
        6 => format!("b = (b + {shift}) % 3"),
        7 => "doc = CASE WHEN id % 5 = 0 AND tableoid = 'keyed'::regclass THEN repeat(md5(a::text), 100) ELSE b::text END".into(),
        _ => "b = 0, doc = NULL".into(),
    };
    // A row at a time, so that most succeed, and some only in this order.
    format!(
        "FOR tid IN SELECT ctid FROM {table} WHERE {rows} ORDER BY id * -({shift}) LOOP
             BEGIN UPDATE {table} SET {assignment} WHERE ctid = tid; EXCEPTION WHEN integrity_constraint_violation THEN END;
         END LOOP"
    )
}

#[test]
fn random_changes_are_undone() {
    for major in majors() {
        for (seed, flags) in (0..).zip(MODES) {
            let (mut random, mut setup, mut accident) =
                (Random::new(u64::from(major) * 10 + seed), String::new(), String::new());
            for (name, constraints) in TABLES {
                _ = write!(
                    setup,
                    "CREATE TABLE {name} (id int, a int, b int, doc text{constraints});
                     ALTER TABLE {name} ALTER doc SET STORAGE EXTERNAL;
                     INSERT INTO {name} SELECT i, i, i % 3 FROM generate_series(1, 100) i;"
                );
            }
            for _ in 0..40 {
                let body = [(); 2].map(|()| statement(&mut random)).join("; ");
                let end = if random.one_in(8) { "ROLLBACK" } else { "COMMIT" };
                let after = if random.one_in(15) { "VACUUM keyed, bare; CHECKPOINT;" } else { "" };
                _ = writeln!(accident, "BEGIN; DO $$ DECLARE tid tid; BEGIN {body}; END $$; {end}; {after}");
            }
            Accident::on(&default_server(major), &setup, &accident).assert_undone(flags);
        }
    }
}
