//! The library's own front door.

use walrow::{Decoder, Error, Event, FormatName, FormatOptions, Options, Value};

use crate::support::Cluster;

#[test]
fn the_library_writes_what_the_command_does_and_shows_typed_events() {
    let wal = Cluster::newest().record("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'one'), (2, NULL); DELETE FROM t WHERE id = 1");
    let open = || {
        let mut options = Options::default();
        options.wal.push(wal.database.cluster.wal());
        options.server = Some(wal.database.conninfo().parse().unwrap());
        (options.from, options.to) = (Some(wal.from.into()), Some(wal.to.into()));
        Decoder::open(options).unwrap()
    };
    let mut output = Vec::new();
    let report =
        open().write(&FormatOptions::new(FormatName::TestDecoding).with("include-xids=off"), &mut output).unwrap();
    assert_eq!(output, wal.server("test_decoding", &["include-xids=off"]));
    assert_eq!((report.from, report.to, report.stats.rows, report.losses), (wal.from, wal.to, 3, Vec::new()));

    let mut seen = Vec::new();
    let visited = open().for_each(|_, event| {
        let Event::Row(change) = event else { return Ok(()) };
        let mut line = format!("{:?} {}", change.action, change.relation).into_bytes();
        for value in change.new.or(change.old).unwrap().values() {
            line.push(b' ');
            match value {
                Value::Datum(datum) => datum.text(&mut line)?,
                Value::Null => line.extend(b"null"),
                Value::Unknown | Value::Unchanged => line.push(b'?'),
            }
        }
        seen.push(String::from_utf8(line)?);
        Ok(())
    });
    assert!(visited.is_ok());
    assert_eq!(seen, ["Insert public.t 1 one", "Insert public.t 2 null", "Delete public.t 1 ?"]);
    assert!(
        matches!(open().for_each(|_, _| Err("enough".into())), Err(Error::Visitor(error)) if error.to_string() == "enough")
    );
}
