//! Every major, where the other tests run on a few: the differential cases, and what is particular to one.
//!
//! As in [`walrow::Major`], 5 and 6 stand for 9.5 and 9.6.

#[path = "differential.rs"]
mod differential_needs_all_majors;
#[path = "nineteen.rs"]
mod nineteen_needs_all_majors;
#[path = "old.rs"]
mod old_needs_all_majors;
mod recorded;

use serde_json::Value;

/// The `op` of each change to rows.
fn outline(lines: &str) -> String {
    let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows = events.filter(|it| ["insert", "update", "delete", "truncate"].contains(&it["op"].as_str().unwrap()));
    Vec::from_iter(rows.map(|it| it["op"].as_str().unwrap().to_owned())).join(" ")
}
