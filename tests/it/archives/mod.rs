//! However the segments are stored, the output is the server's own, or else an error that names the file.

mod archivers;
#[cfg(feature = "s3")]
mod needs_seaweedfs;
mod restore_command;
mod upgrade;

use std::fs;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use walrow::Lsn;

use crate::support::compare::assert_same_output;
use crate::support::files::{name, write};
use crate::support::process::command;
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, Seed, majors, scratch, walrow};

const SEGMENT_SIZE: u64 = 1 << 20;

/// Several segments, one ended by a switch, with DDL, and a transaction that spans them all.
const SCRIPT: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, note text);
    -- on long
    BEGIN; INSERT INTO parcel VALUES (0, 'first in, last out');
    -- on main
    INSERT INTO parcel SELECT n, repeat(md5(n::text), 40) FROM generate_series(1, 1500) n;
    SELECT pg_switch_wal();
    CREATE TABLE label (id int);
    INSERT INTO label VALUES (1);
    CHECKPOINT;
    UPDATE parcel SET note = upper(note) WHERE id BETWEEN 1 AND 900;
    -- on long
    COMMIT;
    -- on main
    ALTER TABLE parcel ADD grams int DEFAULT 250;
    DELETE FROM parcel WHERE id % 7 = 0;
";

/// A recording's WAL, apart from its cluster.
struct Log {
    /// From the range's lead-in to its end, by name.
    segments: Vec<(String, Vec<u8>)>,
    catalog: PathBuf,
    from: Lsn,
    to: Lsn,
    expected: Vec<u8>,
}

static LOG: LazyLock<Log> = LazyLock::new(|| Log::of(&record(&cluster(&[]))));

fn cluster(conf: &[&str]) -> Cluster {
    let builder = Cluster::builder(*majors().last().unwrap()).initdb("--wal-segsize=1");
    conf.iter().fold(builder, |builder, line| builder.conf(line)).start()
}

fn record(cluster: &Cluster) -> Recording {
    Case::new(SCRIPT).seeds(&[Seed::Before]).record_in(cluster.database())
}

fn segment_name(lsn: Lsn) -> String {
    format!("0000000100000000{:08X}", lsn.0 / SEGMENT_SIZE)
}

impl Log {
    fn of(recording: &Recording) -> Self {
        let (Recording { from, to, .. }, catalog) = (recording, scratch("catalog").join("saved"));
        fs::copy(recording.catalog(), &catalog).unwrap();
        let names = (from.0 / SEGMENT_SIZE - 1..=to.0 / SEGMENT_SIZE).map(|n| segment_name(Lsn(n * SEGMENT_SIZE)));
        let read = |name: String| Some((name.clone(), fs::read(recording.database.cluster.wal().join(name)).ok()?));
        let segments: Vec<_> = names.filter_map(read).collect();
        assert!(segments.len() >= 5);
        Self { segments, catalog, from: *from, to: *to, expected: recording.server("test_decoding", &[]) }
    }

    /// A new folder with each segment as a plain file, and their paths.
    fn plain(&self) -> (PathBuf, Vec<PathBuf>) {
        let folder = scratch("archive");
        let files = self.segments.iter().map(|(name, bytes)| write(&folder.join(name), bytes)).collect();
        (folder, files)
    }

    /// To the end of the WAL, so that one which ends early in silence shows.
    fn decode(&self, places: &[impl AsRef<Path>]) -> Command {
        let mut decode = walrow();
        decode.arg("decode").args(places.iter().map(AsRef::as_ref)).arg("--catalog").arg(&self.catalog);
        decode.args(["-f", "test_decoding", "--from", &self.from.to_string()]);
        decode
    }

    #[track_caller]
    fn assert_output(&self, decode: &mut Command) {
        assert_same_output(&format!("{decode:?}"), "test_decoding", &self.expected, &decode.bytes());
    }

    #[track_caller]
    fn assert_in(&self, places: &[impl AsRef<Path>]) {
        self.assert_output(&mut self.decode(places));
    }
}

/// What a compressor prints for `bytes`.
fn packed(program: &str, bytes: &[u8]) -> Vec<u8> {
    crate::support::database::feed(command(program).args(["-c", "-1"]), bytes).bytes()
}

#[test]
fn each_compression_is_told_by_content_needs_compressors() {
    let endings = ["gz", "lz4", "zst", "bz2", "xz", "lzma", "br"];
    for (program, ending) in ["gzip", "lz4", "zstd", "bzip2", "xz", "lzma", "brotli"].into_iter().zip(endings) {
        let folder = scratch("archive");
        for (index, (name, bytes)) in LOG.segments.iter().enumerate() {
            let (name, bytes) = match index % 3 {
                0 => (name.clone(), packed(program, bytes)),
                1 if !["lzma", "br"].contains(&ending) => {
                    (format!("{name}.gz"), bytes.chunks(400_000).flat_map(|piece| packed(program, piece)).collect())
                }
                _ => (format!("{name}.{ending}"), packed(program, bytes)),
            };
            write(&folder.join(name), &bytes);
        }
        for jobs in ["1", "4"] {
            LOG.assert_output(LOG.decode(&[&folder]).args(["--jobs", jobs]));
        }
    }
}

#[test]
fn segments_are_found_in_nested_folders_through_links_and_among_stray_files() {
    let (root, outside) = (scratch("archive"), scratch("outside"));
    for (index, (name, bytes)) in LOG.segments.iter().enumerate() {
        match index % 3 {
            0 => drop(write(&root.join("a/b").join(name.to_lowercase()), bytes)),
            1 => drop(write(&outside.join(name), bytes)),
            _ => symlink(write(&outside.join(index.to_string()), bytes), root.join(name)).unwrap(),
        }
        for ending in [".done", ".00000028.backup", ".gz.tmp"] {
            write(&root.join(format!("archive_status/{name}{ending}")), b"stray");
        }
    }
    write(&root.join("backup/base.tar"), b"not worth a look");
    write(&root.join(segment_name(Lsn(99 * SEGMENT_SIZE))), b"");
    symlink(&outside, root.join("a/outside")).unwrap();
    symlink(&root, root.join("a/b/loop")).unwrap();
    symlink("nowhere", root.join("dangling")).unwrap();
    LOG.assert_in(&[root]);
}

#[test]
fn files_may_come_in_any_order_and_twice() {
    let (folder, mut files) = LOG.plain();
    files.reverse();
    LOG.assert_in(&files);
    LOG.assert_in(&[files[1].clone(), folder, LOG.plain().0]);
}

#[test]
fn a_recycled_partial_or_damaged_copy_never_shadows_a_good_one() {
    let (good, bad) = (scratch("archive"), scratch("archive"));
    for (index, (name, bytes)) in LOG.segments.iter().enumerate() {
        // The plain copy is the one that would be tried first.
        write(&good.join(format!("{name}.gz.partial")), &packed("gzip", bytes));
        let mut spoilt = bytes.clone();
        let is_last = index + 1 == LOG.segments.len();
        match index % 4 {
            _ if is_last => spoilt[(LOG.to.0 % SEGMENT_SIZE) as usize / 2..].fill(0),
            0 => spoilt[20_000..20_100].fill(0xFF),
            1 => spoilt.clone_from(&LOG.segments[0].1),
            2 => spoilt.truncate(30_000),
            _ => spoilt = packed("gzip", bytes)[..2000].to_vec(),
        }
        write(&bad.join(name), &spoilt);
    }
    LOG.assert_in(&[&good, &bad]);
    LOG.assert_in(&[&bad, &good]);
}

#[test]
fn old_records_in_recycled_segments_are_not_decoded_again() {
    let (folder, files) = LOG.plain();
    // The server overwrites a recycled segment page by page, and has others waiting.
    let (old, written) = (&LOG.segments[2].1, (LOG.to.0 % SEGMENT_SIZE).next_multiple_of(8192));
    let last = fs::File::options().write(true).open(files.last().unwrap()).unwrap();
    last.write_all_at(&old[written as usize..], written).unwrap();
    for ahead in [1, 2, 4] {
        write(&folder.join(segment_name(Lsn(LOG.to.0 + ahead * SEGMENT_SIZE))), old);
    }
    LOG.assert_in(&[&folder]);

    fs::write(&files[3], old).unwrap();
    LOG.decode(&[&folder]).fails(1, &[name(&files[3]), "carries the address"]);
}

#[test]
fn a_torn_tail_is_the_end_of_the_log_and_bad_bytes_before_good_ones_are_damage() {
    let (folder, files) = LOG.plain();
    let last = fs::File::options().write(true).open(files.last().unwrap()).unwrap();
    // The last record, a commit in another database, keeps its length and loses its rest.
    let end = LOG.to.0 % SEGMENT_SIZE;
    last.write_all_at(&[0; 4096], end + 8).unwrap();
    LOG.assert_in(&[&folder]);
    last.set_len(end + 6).unwrap();
    LOG.assert_in(&[&folder]);

    fs::File::options().write(true).open(&files[2]).unwrap().write_all_at(&[0; 64], 20_000).unwrap();
    LOG.decode(&[&folder]).fails(1, &[name(&files[2]), "this is damage"]);
}

#[test]
fn a_hole_names_the_missing_segment() {
    let (folder, files) = LOG.plain();
    fs::remove_file(&files[3]).unwrap();
    LOG.decode(&[&folder]).fails(1, &[name(&files[3]), "is missing", folder.to_str().unwrap()]);
}

#[test]
fn a_last_file_that_cannot_be_unpacked_is_an_error_and_not_the_end() {
    let (folder, files) = LOG.plain();
    let (last, (_, bytes)) = (files.last().unwrap(), LOG.segments.last().unwrap());
    fs::write(last, &packed("gzip", bytes)[..300]).unwrap();
    LOG.decode(&[&folder]).fails(1, &[name(last), "cannot be unpacked"]);

    LOG.decode(&[&folder]).arg("--skip-damage").fails(3, &[name(last), "cannot be unpacked"]);

    // Nor does a shorter copy beside it hide that.
    write(&last.with_extension("partial"), &bytes[..(LOG.to.0 % SEGMENT_SIZE) as usize / 2]);
    LOG.decode(&[&folder]).fails(1, &[name(last), "cannot be unpacked"]);

    fs::remove_file(last).unwrap();
    write(&last.with_extension("lzo"), b"\x89LZO\0\r\n");
    LOG.decode(&[&folder]).fails(1, &[name(last), "compressed in a way"]);
}

#[test]
fn the_wal_of_two_clusters_is_refused_by_the_name_of_the_file() {
    for index in [2, LOG.segments.len() - 1] {
        let (segment, mut bytes) = LOG.segments[index].clone();
        // In the system identifier.
        bytes[24] ^= 1;
        let (folder, files) = LOG.plain();
        let foreign = write(&folder.join("other").join(segment), &bytes);
        LOG.decode(&[&folder]).fails(1, &[foreign.to_str().unwrap(), "another cluster"]);
        fs::remove_file(&files[index]).unwrap();
        LOG.decode(&[&folder]).fails(1, &[foreign.to_str().unwrap(), "another cluster"]);
    }
}

#[test]
fn an_openpgp_archive_is_refused_as_encrypted() {
    let folder = scratch("archive");
    // The first bytes of a message for an RSA key, under a name that WAL-G gives.
    let file =
        write(&folder.join("wal_005").join(format!("{}.br", LOG.segments[0].0)), b"\xC1\xC0\x4C\x03keyid...\x01");
    LOG.decode(&[folder]).fails(1, &[name(&file), "is encrypted", "OpenPGP"]);
}

#[test]
fn a_tar_file_is_read_in_place_or_compressed() {
    let (folder, tars) = (LOG.plain().0, scratch("tars"));
    for (file, flags) in [("wal.tar", "-cf"), ("wal.tgz", "-czf"), ("backup/pg_wal.tar.gz", "-czf")] {
        command("tar").arg(flags).arg(write(&tars.join(file), b"")).arg("-C").arg(&folder).arg(".").bytes();
        LOG.assert_in(&[tars.join(file)]);
    }
    LOG.assert_in(&[tars]);
}

#[test]
fn a_tar_file_that_is_cut_short_is_an_error_and_not_the_end() {
    let (folder, tar) = (LOG.plain().0, scratch("tars").join("wal.tar"));
    let names = LOG.segments.iter().map(|(name, _)| name);
    let whole = command("tar").args(["--format=gnu", "-cf", "-", "-C"]).arg(folder).args(names).bytes();
    let three_members = 3 * (512 + SEGMENT_SIZE as usize);
    for len in [three_members, three_members + 20_000] {
        LOG.decode(&[write(&tar, &whole[..len])]).fails(1, &["wal.tar", "cut short"]);
    }
    LOG.decode(&[write(&tar, &packed("gzip", &whole[..three_members]))]).fails(1, &["wal.tar", "cut short"]);
}

#[test]
fn a_file_that_unpacks_to_far_more_than_it_should_is_refused() {
    let (folder, files) = LOG.plain();
    // Streams that are joined are read as one, so this is 10 GB.
    let filler = packed("gzip", &vec![b'#'; 10 << 20]).repeat(1000);
    write(&files[2], &[packed("gzip", &LOG.segments[2].1), filler.clone()].concat());
    LOG.decode(&[&folder]).fails(1, &[name(&files[2]), "holds too much"]);
    write(&folder.join("00000002.history.gz"), &filler);
    LOG.decode(&[&folder]).fails(1, &["00000002.history.gz", "holds too much"]);

    let mut header = tar::Header::new_gnu();
    header.set_path(&LOG.segments[0].0).unwrap();
    header.set_size(10 << 30);
    header.set_cksum();
    let tar = write(&scratch("tars").join("wal.tgz"), &[packed("gzip", header.as_bytes()), filler].concat());
    LOG.decode(&[tar]).fails(1, &["wal.tgz", "holds too much"]);
}

#[test]
fn a_data_directory_stands_for_its_pg_wal_whatever_its_path() {
    let data = scratch("archive").join("my data é");
    write(&data.join("PG_VERSION"), b"18\n");
    LOG.decode(&[&data]).fails(1, &["my data é: no WAL is there", "pg_wal"]);
    symlink(LOG.plain().0, data.join("pg_wal")).unwrap();
    // What lies elsewhere in it is not its log.
    write(&data.join("base/00000002.history"), b"not a history");
    LOG.assert_in(&[data]);
}

#[test]
fn an_unusable_temporary_folder_is_named_and_plain_files_need_none() {
    let (folder, files) = LOG.plain();
    LOG.assert_output(LOG.decode(&[&folder]).args(["--temp-dir", "/nonexistent"]));
    fs::write(&files[2], packed("gzip", &LOG.segments[2].1)).unwrap();
    LOG.decode(&[&folder]).args(["--temp-dir", "/nonexistent"]).fails(1, &["/nonexistent", "--temp-dir"]);
}

#[test]
fn a_temporary_folder_with_no_room_for_a_segment_will_do() {
    let (folder, files) = LOG.plain();
    files.iter().zip(&LOG.segments).for_each(|(file, (_, bytes))| fs::write(file, packed("gzip", bytes)).unwrap());
    let (decode, mut cramped) = (LOG.decode(&[&folder]), command("sh"));
    cramped.args(["-c", r#"trap '' XFSZ && ulimit -f 600 && exec "$@""#, "sh"]);
    LOG.assert_output(cramped.arg(decode.get_program()).args(decode.get_args()));
}
