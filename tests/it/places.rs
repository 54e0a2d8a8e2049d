//! Where walrow writes, and who can read it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::support::process::command;
use crate::support::{Cluster, Run, Seed, majors, scratch, walrow};

/// Each file's name, size and time of change.
fn listing(folder: &Path) -> String {
    command("ls").args(["-lAR", "--full-time"]).arg(folder).text()
}

#[test]
fn nothing_is_written_inside_a_data_directory_or_an_archive() {
    let cluster = Cluster::builder(*majors().last().unwrap()).start();
    let wal = cluster.record("CREATE TABLE t AS SELECT g, md5(g::text) FROM generate_series(1, 5000) g; DELETE FROM t");
    cluster.stop();
    let (data, outside) = (cluster.data(), scratch("out side"));
    let archive = outside.join("an archive");
    command("cp").arg("-R").arg(cluster.wal()).arg(&archive).bytes();
    symlink(data.join("base"), outside.join("link")).unwrap();
    symlink(archive.join("new"), outside.join("dangling")).unwrap();
    let before = [listing(&data), listing(&archive)];

    let run = |words: &str, place: &Path| {
        let mut run = walrow();
        run.current_dir(&outside).args(words.split(' ')).arg(place).arg(&archive);
        if words.contains("--state") {
            run.args(["-d", &cluster.conninfo("postgres")]);
        } else {
            run.arg("--pgdata").arg(&data).args(["--database", &wal.database.name]);
        }
        run
    };
    let inside = [data.join("x"), data.join("pg_wal/a/b"), archive.join("x"), "link/x".into()];
    for words in [
        "decode --output",
        "log --output",
        "undo --table t --output",
        "inspect --output",
        "decode --temp-dir",
        "catalog save",
        "follow --state",
        "serve --state",
        "slot create s --state",
    ] {
        for place in &inside {
            run(words, place).fails(2, &["will not write there", "remedy"]);
        }
    }
    run("decode --output", Path::new("dangling")).fails(2, &["one of the inputs"]);
    run("follow --state state --sink", Path::new("file:an archive/changes")).fails(2, &["one of the inputs"]);

    run("undo --table t --memory 100kB --output", &data.join("../undo.sql"))
        .arg(format!("--from={}", wal.from))
        .bytes();
    assert!(fs::read_to_string(cluster.root().join("undo.sql")).unwrap().contains("c4ca4238a0b923820dcc509a6f75849b"));
    run("catalog save", Path::new("a catalog")).bytes();
    assert_eq!([listing(&data), listing(&archive)], before);
}

#[test]
fn an_input_is_not_overwritten_and_an_output_is_made_private() {
    let (wal, folder) = (Cluster::newest().record("CREATE TABLE t AS SELECT 1"), scratch("output"));
    let (catalog, output) = (folder.join("catalog"), folder.join("output"));
    walrow().args(["catalog", "save"]).arg(&catalog).args(["-d", &wal.database.conninfo()]).bytes();
    wal.decode(Seed::Live, "json", &[])
        .arg("--catalog")
        .arg(&catalog)
        .arg("--output")
        .arg(&catalog)
        .fails(2, &["one of the inputs"]);

    fs::write(&output, "x".repeat(10_000)).unwrap();
    fs::set_permissions(&output, Permissions::from_mode(0o644)).unwrap();
    wal.decode(Seed::Live, "json", &[]).arg("--output").arg(&output).bytes();
    assert_eq!(fs::read(&output).unwrap(), wal.walrow("json", &[]));
    assert_eq!(output.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_url_is_refused_wherever_a_local_path_is_wanted() {
    let folder = scratch("urls");
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("sample");
    let run = |words: &str, url: &str| {
        let mut run = walrow();
        run.current_dir(&folder).args(words.split(' ').map(|word| match word {
            "URL" => url.into(),
            "NOWHERE" => format!("host={}", folder.display()).into(),
            "wal" | "saved" => sample.join(word.replace("saved", "catalog")),
            word => word.replace("URL", url).into(),
        }));
        run
    };
    for words in [
        "decode wal --catalog saved --output URL",
        "undo wal --catalog saved --table products --output URL",
        "decode wal --catalog saved --temp-dir URL",
        "decode wal --catalog URL",
        "catalog save URL --catalog saved",
        "follow -d NOWHERE --state URL",
        "follow -d NOWHERE --state state --sink file:URL",
        "serve -d NOWHERE --state URL",
        "serve -d NOWHERE --state state --tls-cert URL --tls-key key",
        "status --state URL",
        "slot list --state URL",
        "slot drop s --state URL",
        "man URL",
    ] {
        run(words, "s3://bucket/key").fails(2, &["s3://", "local path", "aws s3 cp"]);
    }
    for words in ["decode wal --catalog saved --old-rows --backup URL", "inspect --pgdata URL"] {
        run(words, "ftp://host/key").fails(2, &["ftp://", "local path", "aws s3 cp"]);
    }
    for (url, remedy) in [("ftp://b/wal", "s3://"), ("file:///wal", "leave out"), ("postgres://me:hunter2@db", "-d")] {
        let error = run("decode URL --catalog saved", url).fails(2, &["local path", remedy]);
        assert!(!error.contains("hunter2"));
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
