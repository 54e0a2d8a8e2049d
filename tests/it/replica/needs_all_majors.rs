//! A move from an old major to a new one, under load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Pipeline, assert_equal};
use crate::support::Cluster;

#[test]
fn a_loaded_old_server_moves_to_18() {
    for (major, level) in [(6, "replica"), (5, "archive"), (10, "logical"), (11, "replica"), (19, "replica")] {
        let (source, target) =
            (Cluster::builder(major).wal_level(level).start().database(), Cluster::shared(18).database());
        source.query(
            "CREATE TYPE state AS ENUM ('open', 'paid');
             CREATE TABLE orders (id serial PRIMARY KEY, state state NOT NULL DEFAULT 'open', total numeric, note text);
             CREATE TABLE events (at timestamptz DEFAULT now(), what jsonb, weight float8) ;
             INSERT INTO orders (total, note) SELECT g / 7.0, repeat(md5(g::text), g % 100 * 3) FROM generate_series(1, 5000) g;
             CHECKPOINT",
        );
        let (pipeline, is_over) = (Pipeline::to(&source, &target, &["--snapshot"]), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut session = source.session();
                for round in (0..2000).take_while(|_| !is_over.load(Relaxed)) {
                    session.run(&format!(
                        "BEGIN; INSERT INTO orders (total) VALUES ({round});
                         UPDATE orders SET state = 'paid', total = total + 1 WHERE id % 997 = {round};
                         DELETE FROM orders WHERE id = {round} * 3;
                         INSERT INTO events (what, weight) VALUES ('[{round}]', {round} / 4.0); COMMIT"
                    ));
                }
            });
            pipeline.catch_up();
            source.query("ALTER TABLE orders ADD region text DEFAULT 'eu'; TRUNCATE events");
            pipeline.catch_up();
            is_over.store(true, Relaxed);
        });
        source.query("ALTER TABLE orders ALTER total TYPE bigint; INSERT INTO events (weight) VALUES (0.5)");
        pipeline.catch_up();
        assert_equal(&source, &target, &["orders", "events"]);
        let next: i64 = target.query("INSERT INTO orders DEFAULT VALUES RETURNING id").parse().unwrap();
        assert!(next > source.query("SELECT max(id) FROM orders").parse().unwrap(), "on {major}");
    }
}
