//! `--summary` with `--every` and `--top`.

use serde_json::Value;

use crate::support::{Cluster, Run};
use crate::undo::{Accident, newest};

#[test]
fn each_interval_has_its_volume_and_its_largest_tables() {
    let accident = Accident::on(
        &Cluster::builder(newest().major).start(),
        "CREATE TABLE early (n int); CREATE TABLE late (n int); CREATE TABLE small (n int)",
        "INSERT INTO early SELECT generate_series(1, 1000); SELECT pg_sleep(2.1);
         BEGIN; INSERT INTO small VALUES (1); INSERT INTO late SELECT generate_series(1, 3000); COMMIT;",
    );
    let summary =
        |flags: &[&str]| accident.command("inspect", &[&["--summary=table", "--kind=insert"], flags].concat());
    let lines = summary(&["--every", "1 Second", "--top=1", "--json"]).text();
    let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let brief = |line: &Value| {
        let name = if line["by"] == "time" { &line["parts"][0]["name"] } else { &line["name"] };
        format!("{} {} {}", line["by"].as_str().unwrap(), name.as_str().unwrap(), line["records"])
    };
    let expected = [
        "time public.early 1000",
        "time public.late 3001",
        "table public.late 3000",
        "table 2 more 1001",
        "total total 4001",
    ];
    assert_eq!(lines.iter().map(brief).collect::<Vec<_>>(), expected);

    let chart = summary(&["--every=1s"]).text();
    let bars: Vec<_> = chart.lines().map(|line| line.matches('█').count()).filter(|&length| length > 0).collect();
    assert_eq!(bars[..2], [8, 24], "{chart}");
    summary(&["--every=5"]).fails(2, &["with its unit"]);
    accident.command("inspect", &["--top=3"]).fails(2, &["--summary"]);
}
