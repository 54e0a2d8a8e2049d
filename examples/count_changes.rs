//! Counts the row changes of each table, and shows the last value written to its first column.
//!
//! ```sh
//! cargo run --example count_changes -- sample/wal sample/catalog
//! ```

use std::collections::BTreeMap;
use std::error::Error;

use walrow::{Decoder, Event, Options, Value};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let (Some(wal), Some(catalog)) = (arguments.next(), arguments.next()) else {
        return Err("usage: count_changes WAL CATALOG".into());
    };
    let mut options = Options::default();
    options.wal.push(wal.into());
    options.catalog = Some(catalog.into());

    let mut tables = BTreeMap::<String, (u64, Vec<u8>)>::new();
    let report = Decoder::open(options)?.for_each(|_transaction, event| {
        if let Event::Row(change) = event {
            let (count, last) = tables.entry(change.relation.to_string()).or_default();
            *count += 1;
            if let Some(Value::Datum(datum)) = change.new.map(|row| row.get(0)) {
                last.clear();
                datum.text(last)?;
            }
        }
        Ok(())
    })?;

    for (table, (count, last)) in &tables {
        println!("{table}: {count} changes, last {}", String::from_utf8_lossy(last));
    }
    for loss in &report.losses {
        eprintln!("incomplete: {loss}");
    }
    Ok(())
}
