//! What a state folder refuses.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{Follow, ask_judge, own_database, status_of};
use crate::support::process::command;
use crate::support::{Cluster, Run, scratch, walrow};

#[test]
fn a_state_serves_one_process_one_database_and_one_shape() {
    let database = own_database("");
    let (cluster, conninfo) = (&database.cluster, database.conninfo());
    let follow = Follow::judged(&database, &conninfo, &[]);
    let mut running = follow.spawn();
    database.query("INSERT INTO parcel (note) VALUES ('one')");
    running.until("the row", |_| follow.has("'one'"));
    follow.command().fails(1, &["the state is in use"]);
    running.terminate();
    for path in [follow.state(), follow.state().join("state"), follow.root.join("sink"), follow.files().remove(0)] {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }

    let with =
        |conninfo: &str, arguments: &[&str]| Follow { root: follow.root.clone(), ..Follow::new(conninfo, arguments) };
    let same = ["-f", "test_decoding"];
    let other = Cluster::builder(cluster.major).fresh().start();
    with(&other.conninfo("postgres"), &same).command().fails(1, &["another cluster"]);
    with(&cluster.conninfo("postgres"), &same).command().fails(1, &["another database", &database.name]);
    with(&conninfo, &[]).command().fails(1, &["--format was test_decoding, and is now json", "--reconfigure"]);
    follow
        .command()
        .args(["--table", "parcel", "--set", "TimeZone=Asia/Tokyo"])
        .fails(1, &["--table was", "--set was"]);
    follow.assert_is(&ask_judge(&database));

    database.query("INSERT INTO parcel (note) VALUES ('two')");
    with(&conninfo, &["--reconfigure", "--from=0/1"])
        .up_to_now(cluster)
        .fails(2, &["cannot be combined", "new --state"]);
    with(&conninfo, &["--reconfigure"]).up_to_now(cluster).bytes();
    assert!(follow.has("'one'") && follow.has(r#""two""#) && !follow.has(r#""one""#));
}

#[test]
fn files_that_do_not_go_with_the_state_are_left_alone() {
    let database = own_database("");
    let follow = Follow::judged(&database, &database.conninfo(), &[]);
    database.query("INSERT INTO parcel (note) VALUES ('one')");
    follow.up_to_now(&database.cluster).bytes();

    let (file, whole, aside) = (follow.files().remove(0), follow.output(), follow.root.join("aside"));
    fs::write(&file, &whole[..10]).unwrap();
    follow.command().fails(1, &["now has 10"]);
    fs::write(&file, &whole).unwrap();
    fs::rename(follow.state(), &aside).unwrap();
    follow.command().fails(1, &["another state folder"]);
    assert_eq!(follow.output(), whole);
}

#[test]
fn paths_may_have_spaces_and_each_new_folder_is_private() {
    let (database, root) = (own_database(""), scratch("follow"));
    database.query("INSERT INTO parcel (note) VALUES ('one')");
    let mut follow = walrow();
    follow
        .args(["follow", "--snapshot", "-d", &database.conninfo(), "--to", "0/1", "--state"])
        .arg(root.join("a b/my state"));
    follow.arg(format!("--sink=file://{}/a b/my%20rows", root.display())).bytes();
    let file = fs::read_dir(root.join("a b/my rows")).unwrap().next().unwrap().unwrap().path();
    assert!(fs::read_to_string(file).unwrap().contains(r#""one""#) && root.join("a b/my state/state").exists());
    assert_eq!(command("find").arg(root.join("a b")).args(["-perm", "/077"]).text(), "");
}

#[test]
fn wrong_usage_is_refused_before_anything_is_made() {
    let state = scratch("state").join("new");
    let nowhere = format!("host={}", scratch("no-server").display());
    let follow = |arguments: &[&str], words| {
        _ = walrow().args(["follow", "--state"]).arg(&state).args(arguments).fails(2, words)
    };
    follow(&[], &["-d"]);
    follow(&["-d", &nowhere, "--sink", "pigeon:loft"], &["file:DIR"]);
    follow(&["-d", &nowhere, "--slot", "../up"], &["--slot"]);
    assert!(!state.exists());
    walrow().args(["status", "--state"]).arg(&state).fails(1, &["there is no state"]);
}

#[test]
fn a_state_of_format_version_1_still_resumes_and_damage_to_it_is_noticed() {
    assert_resumes("follow-v1", &[]);
}

/// Its ledger has the table `orders`, which `walrow snapshot` added.
#[test]
fn a_state_of_format_version_2_still_resumes_with_the_tables_that_were_added() {
    assert_resumes("follow-v2", &["--table", "products"]);
}

fn assert_resumes(fixture: &str, arguments: &[&str]) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture);
    let (root, saved) = (scratch("follow"), fs::read(fixture.join("state")).unwrap());
    let expected = fs::read_to_string(fixture.join("expected.txt")).unwrap();
    let (to, rows) = expected.split_once('\n').unwrap();
    fs::write(root.join("state"), &saved).unwrap();
    assert_eq!(status_of(&root, "format"), "test_decoding");

    // With no server to be had, the WAL comes from the archive.
    let mut follow = walrow();
    follow
        .args(["follow", "-f", "test_decoding", "--to", to, "-d", &format!("host={}", root.display())])
        .args(arguments);
    assert_eq!(String::from_utf8(follow.arg(fixture.join("wal")).arg("--state").arg(&root).bytes()).unwrap(), rows);

    for (at, words) in [(0, "does not start as"), (14, "checksum"), (saved.len() / 2, "checksum")] {
        let mut damaged = saved.clone();
        damaged[at] ^= 1;
        fs::write(root.join("state"), &damaged).unwrap();
        follow.fails(1, &[root.join("state").to_str().unwrap(), words, "restore it from a backup"]);
        assert!(fs::read(root.join("state")).unwrap() == damaged);
    }
}
