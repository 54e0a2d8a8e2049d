//! SIGKILL at random moments, under a load with DDL, large transactions and prepared ones.

use std::thread;
use std::time::Duration;

use super::{Follow, ask_judge, database_on, own_database};
use crate::support::database::{Database, Session};
use crate::support::installation::majors_since;
use crate::support::{Random, Run, walrow};

/// Transactions that interleave, each in a table of its own so that none waits for another.
pub(super) struct Load {
    random: Random,
    /// Each with whether it is in a transaction.
    sessions: Vec<(Session, bool)>,
    main: Session,
    prepared: Vec<usize>,
    serial: usize,
}

impl Load {
    pub fn new(database: &Database, seed: u64) -> Self {
        let mut main = database.session();
        (0..2).for_each(|own| main.run(&format!("CREATE TABLE own{own} (id serial PRIMARY KEY, note text)")));
        let sessions = (0..2).map(|_| (database.session(), false)).collect();
        Self { random: Random::new(seed), sessions, main, prepared: Vec::new(), serial: 0 }
    }

    fn step(&mut self) {
        self.serial += 1;
        let (n, own) = (self.serial, self.random.below(2));
        let (session, is_open) = &mut self.sessions[own];
        let insert = |table: &str, rows| {
            format!("INSERT INTO {table} (note) SELECT repeat('{n} ', 40) FROM generate_series(1, {rows});")
        };
        let table = format!("own{own}");
        match self.random.below(20) {
            0..=7 if !std::mem::replace(is_open, true) => session.run(&format!("BEGIN; {}", insert(&table, 2))),
            0 => session.run(&insert(&table, 300)),
            1 => session.run(&format!("ALTER TABLE {table} ADD c{n} int DEFAULT {n}; {}", insert(&table, 1))),
            2 => session
                .run(&format!("SAVEPOINT s; ALTER TABLE {table} DROP note; ROLLBACK TO s; {}", insert(&table, 1))),
            choice @ 3..=7 => {
                *is_open = false;
                session.run(if choice == 3 { "ROLLBACK" } else { "COMMIT" });
            }
            8 | 9 if self.prepared.len() < 2 => {
                self.prepared.push(n);
                self.main.run(&format!(
                    "BEGIN; CREATE TABLE p{n} (note text); {} PREPARE TRANSACTION 'g{n}'",
                    insert(&format!("p{n}"), 20)
                ));
            }
            8..=12 if !self.prepared.is_empty() => {
                let verdict = if self.random.one_in(4) { "ROLLBACK" } else { "COMMIT" };
                self.main.run(&format!("{verdict} PREPARED 'g{}'", self.prepared.remove(0)));
            }
            13..=15 => self.main.run("CHECKPOINT"),
            16 => self.main.run(&format!("TRUNCATE parcel; ALTER TABLE parcel ADD c{n} text; {}", insert("parcel", 3))),
            17 if self.prepared.is_empty() && self.sessions.iter().all(|(_, is_open)| !is_open) => {
                self.main.run("VACUUM FULL pg_class, pg_namespace");
            }
            _ => self.main.run(&format!("{} UPDATE parcel SET note = 'u' WHERE id % 50 = 0", insert("parcel", 2))),
        }
    }

    fn finish(mut self) {
        self.sessions.iter_mut().for_each(|(session, _)| session.run("COMMIT"));
        self.prepared.iter().for_each(|n| self.main.run(&format!("COMMIT PREPARED 'g{n}'")));
    }

    fn kill_often(self, follow: &Follow, kills: usize) {
        self.kill_often_with(follow, kills, |note| follow.has(note));
    }

    /// Kills some runs as they start, and the others a moment after they have begun to stream. `has` looks for a note in
    /// the sink.
    pub fn kill_often_with(mut self, follow: &Follow, kills: usize, has: impl Fn(&str) -> bool) {
        for round in 0..kills {
            let mut running = follow.spawn();
            if !self.random.one_in(5) {
                running.until_logged("streaming");
            }
            // However slow the machine, some runs get to the end of the log.
            if round % 5 == 4 {
                self.main.run(&format!("INSERT INTO parcel (note) VALUES ('round {round}.')"));
                running.until("the row", |_| has(&format!("round {round}.")));
            }
            let delay = Duration::from_micros(self.random.below(60_000) as u64);
            thread::scope(|scope| {
                scope.spawn(move || {
                    thread::sleep(delay);
                    running.assert_alive();
                });
                (0..4).for_each(|_| self.step());
            });
        }
        self.finish();
    }
}

#[test]
fn after_a_hundred_kills_the_files_are_what_a_real_slot_gives() {
    let database = own_database("");
    let load = Load::new(&database, 1);
    let follow = Follow::judged(&database, &database.conninfo(), &["--rotate-size", "2kB", "--memory", "64kB"]);
    follow.up_to_now(&database.cluster).bytes();
    let first_restart = follow.status("restart_lsn");
    load.kill_often(&follow, 100);
    assert_ne!(follow.status("restart_lsn"), first_restart, "no run that was killed got anywhere");

    follow.up_to_now(&database.cluster).bytes();
    follow.assert_is(&ask_judge(&database));
    assert!(follow.files().len() > 5);
    for file in follow.files() {
        let text = std::fs::read_to_string(file).unwrap();
        assert!(text.starts_with("BEGIN") && text.lines().last().unwrap().starts_with("COMMIT"));
    }
}

#[test]
fn formats_that_remember_their_output_print_across_kills_what_decode_prints() {
    let streamed = "-f pgoutput -o proto_version=2 -o streaming=on --stream-threshold 16kB --two-phase";
    for (seed, shape) in [(2, "-f sql --two-phase"), (3, streamed)] {
        let database = database_on(*majors_since(15).last().unwrap(), "");
        let (cluster, conninfo, load) = (&database.cluster, database.conninfo(), Load::new(&database, seed));
        let from = cluster.flushed_lsn().to_string();
        let arguments: Vec<_> = shape.split(' ').chain(["--from", &from]).collect();
        let follow = Follow::new(&conninfo, &[&arguments[..], &["--rotate-size", "1kB"]].concat());
        load.kill_often(&follow, 20);
        assert!(follow.files().len() > 1, "no run that was killed got anywhere");

        follow.up_to_now(cluster).bytes();
        let expected = walrow().args(["decode", "-d", &conninfo]).args(arguments).bytes();
        // As lines, since the comparison for pgoutput overlooks a repeated Relation.
        follow.assert_is(&expected);
    }
}
