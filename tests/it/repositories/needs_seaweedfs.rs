//! Repositories in a bucket. pgBackRest speaks to a store only over TLS, so its files are copied there.

use std::process::Command;
use std::sync::atomic::Ordering;

use super::needs_pgbackrest::{ENCRYPTED_BLOCKS, PASSPHRASE};
use super::wal_g::PREFIX;
use super::{Moment, archiving, at_once, filled, story};
use crate::export::assert_tables;
use crate::support::files::{entries, name, size};
use crate::support::installation::program;
use crate::support::pgbackrest::PgBackRest;
use crate::support::process::command;
use crate::support::store::{Store, reach_s3, without_accounts};
use crate::support::{Run, majors, scratch};
use crate::verify::{report, verify};

pub fn in_s3(mut client: Command) -> Command {
    reach_s3(&mut client, Store::shared().port);
    client
}

#[test]
fn an_encrypted_repository_of_block_increments_is_read_from_s3_needs_pgbackrest() {
    let url = Store::shared().upload(&ENCRYPTED_BLOCKS.tool.root, "pgbackrest");
    let (label, moment) = ENCRYPTED_BLOCKS.last();
    moment.assert_from(in_s3(moment.export(&url)).env(PASSPHRASE, "word"), label);
    let one = format!("{url}/backup/app/{}", ENCRYPTED_BLOCKS.rounds[1].0);
    assert_tables(in_s3(moment.command()).args(["--backup", &one]).env(PASSPHRASE, "word"), &moment.tables);
    assert_eq!(report(in_s3(verify(&url)).env(PASSPHRASE, "word"), 0)["backups"][3]["files"], "checked");
}

#[test]
fn a_table_that_is_a_hundredth_of_a_backup_costs_under_a_tenth_of_it_needs_pgbackrest() {
    let database = archiving(PgBackRest::major()).start().database();
    database.cluster.archive_with(["true".into()]);
    let rows = "SELECT g AS id, sha512(int4send(g)) || sha512(int4send(-g)) AS noise FROM generate_series";
    database.query(&format!("CREATE TABLE part AS {rows}(1, 3000) g; CREATE TABLE rest AS {rows}(1, 297000) g"));
    database.cluster.archive_all();
    let tool = PgBackRest::create(&database.cluster, "compress-type=zst repo1-bundle=y repo1-block=y");
    database.cluster.archive_with([tool.archive_command()]);
    tool.backup("full");
    database.query("DELETE FROM part WHERE id % 500 = 1");
    tool.backup("incr");
    database.query("DELETE FROM part WHERE id = 2; DROP TABLE rest");
    let moment = Moment::now(&database);
    database.cluster.archive_all();

    let (url, (port, sent)) = (Store::shared().upload(&tool.root, "hundredth"), Store::shared().counting_relay());
    assert_tables(reach_s3(moment.export(url).arg("--table=part"), port), &moment.tables);
    let (sent, whole) = (sent.load(Ordering::Relaxed) as u64, size(&tool.backups()));
    assert!(whole / 200 < sent && sent < whole / 10, "{sent} bytes were read of {whole}");
}

#[test]
fn what_barman_cloud_uploads_is_read_in_each_compression_and_across_split_tar_files_needs_barman() {
    let (store, database) = (Store::shared(), filled(archiving(*majors().last().unwrap())));
    let (cluster, endpoint) = (&database.cluster, format!("--endpoint-url=http://127.0.0.1:{}", store.port));
    let barman = |tool: &str, packing: &str| {
        let mut barman = in_s3(command(program(&format!("barman/bin/barman-cloud-{tool}"))));
        barman.args((packing != "none").then(|| format!("--{packing}"))).under_server_account();
        barman.args([&endpoint, &format!("s3://bucket/cloud-{packing}"), "app"]).env("TMPDIR", scratch("parts"));
        barman
    };
    // The segments are uploaded afterwards, so that the server needs no keys.
    let (packings, archive) = (["snappy", "gzip", "none"], scratch("archive"));
    cluster.archive_with([super::copy_to(&archive)]);
    let back_up = |packing: &&str| {
        let mut backup = barman("backup", packing);
        backup.args(["--immediate-checkpoint", "--max-archive-size=1MB", "-U", "postgres", "-h"]).arg(cluster.root());
        backup.arg(format!("--port={}", cluster.port)).bytes()
    };
    let (_, moment) = story(&database, 1, |_| at_once(&packings, back_up)).remove(0);
    at_once(&packings, |packing| {
        entries(&archive).iter().for_each(|file| drop(barman("wal-archive", packing).arg(file).bytes()));
    });
    for (packing, server) in packings.into_iter().zip(["", "/app", "/app/"]) {
        let keys = store.keys(&format!("cloud-{packing}/app/base/"));
        assert!(keys.iter().any(|key| name(key.as_ref()).starts_with("data_0001.tar")), "{keys:?}");
        let (id, url) = (keys[0].split('/').nth(3).unwrap(), format!("s3://bucket/cloud-{packing}{server}"));
        moment.assert_from(&mut in_s3(moment.export(&url)), id);
        assert_eq!(report(&mut in_s3(verify(&url)), 0)["backups"][0]["recoverable"], true);
        let copy = store.download(&format!("cloud-{packing}/"));
        moment.assert_from(&mut moment.export(&copy), id);
        let first =
            entries(&copy.join("app/base").join(id)).into_iter().find(|file| name(file).starts_with("data.tar"));
        std::fs::remove_file(first.unwrap()).unwrap();
        moment.export(&copy).arg("--table=big").fails(1, &["data.tar", "missing"]);
    }
}

/// Google's XML API is S3's in all that walrow asks of it, and its emulators serve only the JSON one.
#[test]
fn a_wal_g_prefix_is_read_by_an_s3_and_by_a_gs_url() {
    let (store, (delta, moment)) = (Store::shared(), &PREFIX.rounds[2]);
    moment.assert_from(&mut in_s3(moment.export(store.upload(&PREFIX.root, "wal-g"))), delta);

    let account = serde_json::json!({
        "gcs_base_url": format!("http://127.0.0.1:{}", store.port), "disable_oauth": true,
        "client_email": "", "private_key": "", "private_key_id": "",
    });
    let export = |url: &str| {
        let mut export = moment.export(url);
        without_accounts(&mut export).env("GOOGLE_SERVICE_ACCOUNT_KEY", account.to_string());
        export
    };
    moment.assert_from(&mut export("gs://bucket/wal-g"), delta);
    export("gs://absent/wal-g").fails(1, &["gs://absent"]);
}
