//! A prefix in WAL-G's layout. WAL-G itself did not write it: it is made here from the folders of `pg_basebackup`.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};
use walrow::Lsn;

use super::{Moment, archiving, base_backup, copy_to, filled, story};
use crate::export::assert_tables;
use crate::support::files::{copy_of, cut, entries, name, size, write};
use crate::support::installation::majors_since;
use crate::support::{Cluster, Run, scratch};
use crate::verify::{report, verify};

const PAGE: usize = 8192;
const PART_SIZE: usize = 4 << 20;

/// A member's name, and its bytes unless it is a folder.
type Member = (String, Option<Vec<u8>>);

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn write_tar(path: &Path, members: &[Member]) {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let (mut header, data) = (tar::Header::new_ustar(), bytes.as_deref().unwrap_or_default());
        // The library's own way refuses a leading slash.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(if bytes.is_some() { tar::EntryType::Regular } else { tar::EntryType::Directory });
        header.set_mode(0o700);
        header.set_size(data.len() as u64);
        header.set_cksum();
        tar.append(&header, data).unwrap();
    }
    write(path, &lz4(&tar.into_inner().unwrap()));
}

/// Through the links to tablespaces, whose files go under `/pg_tblspc/OID`.
fn members(folder: &Path, prefix: &str) -> Vec<Member> {
    let each = |path: PathBuf| {
        let name = format!("{prefix}/{}", name(&path));
        let inner = if path.is_dir() && name != "/pg_wal" { members(&path, &name) } else { Vec::new() };
        [(name, fs::read(&path).ok())].into_iter().chain(inner)
    };
    entries(folder).into_iter().flat_map(each).collect()
}

/// Only the main fork of a relation is stored by pages.
fn is_paged(name: &str, bytes: &[u8]) -> bool {
    let is_numbered = name.rsplit('/').next().unwrap().bytes().all(|byte| byte.is_ascii_digit());
    is_numbered && !bytes.is_empty() && (name.starts_with("/base/") || name.starts_with("/pg_tblspc/"))
}

/// The pages that are new, or were changed since a backup began.
fn increment(file: &[u8], since: u64) -> Vec<u8> {
    let half = |page: &[u8], at: usize| u64::from(u32::from_le_bytes(page[at..at + 4].try_into().unwrap()));
    let changed = (0u32..).zip(file.chunks(PAGE)).filter(|(_, page)| {
        let lsn = half(page, 0) << 32 | half(page, 4);
        lsn == 0 || lsn >= since
    });
    let (numbers, pages): (Vec<_>, Vec<_>) = changed.map(|(number, page)| (number.to_le_bytes(), page)).unzip();
    let (size, count) = ((file.len() as u64).to_le_bytes(), (pages.len() as u32).to_le_bytes());
    [&b"wi1\x55"[..], &size, &count, &numbers.concat(), &pages.concat()].concat()
}

struct Backup {
    name: String,
    sentinel: Value,
    files: BTreeMap<String, Option<Vec<u8>>>,
}

/// Takes a backup, as a delta if it has a parent, and stores it in the folder `backups`.
fn push(cluster: &Cluster, backups: &Path, parent: Option<&Backup>, with_metadata: bool) -> Backup {
    let now = || jiff::Timestamp::now().to_string();
    let (began, data, ended) = (now(), base_backup(cluster, &[]), now());
    let mut files = BTreeMap::from_iter(members(&data, ""));
    let mut take = |name: &str| files.remove(name).flatten().unwrap();
    let manifest: Value = serde_json::from_slice(&take("/backup_manifest")).unwrap();
    let (label, control) = (take("/backup_label"), take("/global/pg_control"));
    let lsn = |key: &str| manifest["WAL-Ranges"][0][key].as_str().unwrap().parse::<Lsn>().unwrap().0;
    let mut name = format!("base_0000000100000000{:08X}", lsn("Start-LSN") >> 20);
    let link = entries(&data.join("pg_tblspc")).remove(0);
    let (oid, location) = (self::name(&link), link.read_link().unwrap());
    let mut sentinel = json!({
        "LSN": lsn("Start-LSN"), "FinishLSN": lsn("End-LSN"), "PgVersion": u32::from(cluster.major) * 10_000,
        "SystemIdentifier": u64::from_le_bytes(control[..8].try_into().unwrap()),
        "UncompressedSize": size(&data), "CompressedSize": 0, "ChkpNum": null,
        "Spec": {"base_prefix": data, "tablespaces": [oid], oid: {"loc": location, "link": format!("pg_tblspc/{oid}")}},
        "Version": 2, "StartTime": began, "FinishTime": ended, "DateFmt": "%Y-%m-%dT%H:%M:%S.%fZ",
        "Hostname": "db", "DataDir": data, "IsPermanent": false,
    });
    if let Some(Backup { name: from, sentinel: earlier, .. }) = parent {
        name += &format!("_D_{}", &from[5..29]);
        sentinel["DeltaFrom"] = json!(from);
        sentinel["DeltaLSN"] = earlier["LSN"].clone();
        sentinel["DeltaFullName"] = json!(earlier["DeltaFullName"].as_str().unwrap_or(from));
        sentinel["DeltaCount"] = json!(earlier["DeltaCount"].as_u64().unwrap_or(0) + 1);
    }

    let (mut described, mut parts, mut filled) = (BTreeMap::new(), BTreeMap::<_, Vec<Member>>::new(), 0);
    for (name, bytes) in &files {
        let earlier = parent.and_then(|parent| parent.files.get(name)?.as_ref());
        let is_skipped = earlier.is_some() && earlier == bytes.as_ref();
        let paged = bytes.as_ref().filter(|bytes| earlier.is_some() && !is_skipped && is_paged(name, bytes));
        described.insert(
            name,
            json!({"IsIncremented": paged.is_some(), "IsSkipped": is_skipped, "MTime": began, "UpdatesCount": 0}),
        );
        if !is_skipped {
            let stored = paged.map(|file| increment(file, sentinel["DeltaLSN"].as_u64().unwrap())).or(bytes.clone());
            filled += stored.as_ref().map_or(0, Vec::len);
            let part = format!("part_{:03}.tar.lz4", 1 + filled / PART_SIZE);
            parts.entry(part).or_default().push((name.clone(), stored));
        }
    }
    for kind in ["IsIncremented", "IsSkipped"] {
        assert_eq!(described.values().any(|file| file[kind] == true), parent.is_some());
    }
    let map = format!("{oid} {}\n", location.display()).into_bytes();
    let labels = vec![("backup_label".into(), Some(label)), ("tablespace_map".into(), Some(map))];
    parts.insert("backup_label.tar.lz4".into(), labels);

    let folder = backups.join(&name);
    parts.iter().for_each(|(part, members)| write_tar(&folder.join("tar_partitions").join(part), members));
    write_tar(&folder.join("tar_partitions/pg_control.tar.lz4"), &[("/global/pg_control".into(), Some(control))]);
    if with_metadata {
        let sets = parts.iter().map(|(part, members)| (part, Vec::from_iter(members.iter().map(|(name, _)| name))));
        let metadata = json!({"Files": described, "TarFileSets": BTreeMap::from_iter(sets)});
        write(&folder.join("files_metadata.json"), metadata.to_string().as_bytes());
    } else {
        sentinel["FilesMetadataDisabled"] = json!(true);
    }
    write(&backups.join(format!("{name}_backup_stop_sentinel.json")), sentinel.to_string().as_bytes());
    Backup { name, sentinel, files }
}

pub struct Prefix {
    pub root: PathBuf,
    /// A full backup, two deltas and a full one with no list of its files, by name, and the moments after them.
    pub rounds: Vec<(String, Moment)>,
}

pub static PREFIX: LazyLock<Prefix> = LazyLock::new(|| {
    // The manifest, which tells where a backup ends, came with 13.
    let database = filled(archiving(*majors_since(13).last().unwrap()));
    let (root, archive, mut last) = (scratch("wal-g"), scratch("archive"), None);
    database.cluster.archive_with([copy_to(&archive)]);
    let rounds = story(&database, 4, |round| {
        let parent = last.take().filter(|_| round < 3);
        last.insert(push(&database.cluster, &root.join("basebackups_005"), parent.as_ref(), round < 3)).name.clone()
    });
    for file in entries(&archive) {
        write(&root.join(format!("wal_005/{}.lz4", name(&file))), &lz4(&fs::read(&file).unwrap()));
    }
    Prefix { root, rounds }
});

#[test]
fn full_backups_and_deltas_give_the_servers_rows() {
    for (name, moment) in &PREFIX.rounds {
        moment.assert_from(&mut moment.export(&PREFIX.root), name);
    }
    let (delta, moment) = (PREFIX.root.join("basebackups_005").join(&PREFIX.rounds[1].0), &PREFIX.rounds[3].1);
    assert_tables(moment.command().arg("--backup").arg(delta), &moment.tables);

    let report = report(&mut verify(&PREFIX.root), 0);
    assert!((0..4).all(|index| report["backups"][index]["recoverable"] == true), "{report}");
}

#[test]
fn an_unfinished_backup_is_passed_over_and_a_cut_part_or_a_missing_parent_is_named() {
    let root = copy_of(&PREFIX.root);
    let (backups, [full, parent, delta, newest]) =
        (root.join("basebackups_005"), [0, 1, 2, 3].map(|round| PREFIX.rounds[round].0.as_str()));
    let (sentinel, moment) = (|name| backups.join(format!("{name}_backup_stop_sentinel.json")), &PREFIX.rounds[3].1);
    fs::remove_file(sentinel(newest)).unwrap();
    moment.assert_from(&mut moment.export(&root), delta);

    let parts = entries(&backups.join(full).join("tar_partitions"));
    parts.iter().filter(|part| name(part).starts_with("part_")).for_each(|part| cut(part, size(part) / 2));
    moment.export(&root).arg("--table=big").fails(1, &[full, "part_0"]);

    fs::remove_file(sentinel(parent)).unwrap();
    fs::remove_dir_all(backups.join(parent)).unwrap();
    moment.export(&root).arg("--table=big").fails(1, &[parent]);
}
