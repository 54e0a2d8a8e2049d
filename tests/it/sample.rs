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
