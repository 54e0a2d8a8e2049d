//! The file sink with `-f parquet`. Types and readers are tested in `tests/python`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use walrow::arrow_array::cast::AsArray;

use super::kills::Load;
use super::{Follow, own_database};
use crate::support::{Run, walrow};

fn files(sink: &Path) -> Vec<PathBuf> {
    let entries =
        |folder: &Path| Vec::from_iter(fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path()));
    let tables = entries(sink).into_iter().filter(|it| !it.file_name().unwrap().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<_> = tables.flat_map(|table| entries(&table)).collect();
    files.sort();
    files
}

/// Each row's folder, position, operation and note, in the order of the files. It fails on a file that is not whole.
fn rows(sink: &Path) -> Vec<[String; 4]> {
    let mut rows = Vec::new();
    for file in files(sink) {
        let table = file.parent().unwrap().file_name().unwrap().to_str().unwrap();
        for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(&file).unwrap()).unwrap().build().unwrap() {
            let batch = batch.unwrap();
            let text = |name, row| batch[name].as_string::<i32>().value(row).to_owned();
            let row = |row| [table.into(), text("_position", row), text("_op", row), text("note", row)];
            rows.extend((0..batch.num_rows()).map(row));
        }
    }
    rows
}

#[test]
fn after_many_kills_the_files_have_each_change_once_and_in_order() {
    let database = own_database("");
    let (conninfo, load) = (database.conninfo(), Load::new(&database, 4));
    let from = database.cluster.flushed_lsn().to_string();
    let follow = Follow::new(&conninfo, &["--from", &from, "-f", "parquet", "--rotate-size=4kB", "--rotate-every=1s"]);
    let sink = follow.root.join("sink");
    load.kill_often_with(&follow, 30, |text| rows(&sink).iter().any(|[.., note]| note == text));
    assert!(files(&sink).len() > 10, "no run that was killed got anywhere");
    follow.up_to_now(&database.cluster).bytes();

    let lines = walrow().args(["decode", "-d", &conninfo, "--from", &from, "-o", "include-schema-changes=off"]).text();
    let row = |line: &str| {
        let change: serde_json::Value = serde_json::from_str(line).unwrap();
        let [table, position, op, note] =
            [&change["table"], &change["position"], &change["op"], &change["new"]["note"]]
                .map(|it| it.as_str().unwrap_or_default().to_owned());
        [format!("public.{table}"), position, op, note]
    };
    let mut expected: Vec<_> = lines.lines().map(row).collect();
    expected.sort_by(|a, b| a[0].cmp(&b[0]));
    assert!(rows(&sink) == expected);
    assert!(follow.files().iter().all(|table| table.to_str().unwrap().contains("/public.")));
}

#[test]
fn a_file_that_the_state_lists_is_moved_by_the_next_run_and_any_other_is_dropped() {
    let database = own_database("");
    let follow = Follow::new(&database.conninfo(), &["-f", "parquet"]);
    let sink = follow.root.join("sink");
    follow.up_to_now(&database.cluster).bytes();
    database.query("INSERT INTO parcel (note) VALUES ('one')");
    // The file cannot be moved, after the state has been saved.
    fs::write(sink.join("public.parcel"), "").unwrap();
    follow.up_to_now(&database.cluster).fails(1, &["public.parcel"]);
    fs::remove_file(sink.join("public.parcel")).unwrap();
    fs::write(follow.files()[0].join("2.tmp"), "half a file").unwrap();
    database.query("INSERT INTO parcel (note) VALUES ('two')");
    follow.up_to_now(&database.cluster).bytes();
    assert_eq!(Vec::from_iter(rows(&sink).into_iter().map(|[.., note]| note)), ["one", "two"]);

    fs::remove_dir_all(follow.state()).unwrap();
    follow.up_to_now(&database.cluster).fails(1, &["another state folder"]);
    for refused in [["--two-phase", "--sink=file:other"], ["--old-rows", "--sink=stdout"]] {
        let mut command = walrow();
        command.current_dir(&follow.root).args(["follow", "--state=other state", "-f", "parquet"]);
        command.args(["-d", &database.conninfo()]).args(refused).fails(2, &["parquet"]);
    }
}
