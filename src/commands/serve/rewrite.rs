//! Makes a client's SQL see `wal_level = logical`, and walrow's slots in place of the server's logical ones.

use std::ops::Range;

use super::SlotInfo;
use super::lexer::{Backslash, Token, tokens};
use crate::run::Error;

const VIEW: &str = "pg_replication_slots";
/// Each makes the text grow by all the slots.
const MAX_MENTIONS: usize = 64;
/// What may follow a table's name in FROM, other than its alias.
const CLAUSES: &str = "where join inner left right full cross natural on using group having window order limit offset \
                       fetch for union intersect except returning";

/// `None` if the text stays as it is.
pub(super) fn rewrite(
    sql: &[u8],
    backslash: Backslash,
    slots: impl Fn() -> Result<Vec<SlotInfo>, Error>,
) -> Result<Option<Vec<u8>>, Error> {
    let mentions = |word: &str| sql.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()));
    if !mentions("wal_level") && !mentions(VIEW) {
        return Ok(None);
    }
    let (mut rewritten, mut copied) = (Vec::new(), 0);
    let mut replace = |range: Range<usize>, text: &str| {
        rewritten.extend_from_slice(sql.get(copied..range.start).unwrap_or_default());
        rewritten.extend_from_slice(text.as_bytes());
        copied = range.end;
    };
    // The token in question is the last but one of a window.
    let edge = |at| (Token::Symbol(b';'), at..at);
    let mut window: [_; 5] = std::array::from_fn(|_| edge(0));
    let (mut subquery, mut mentions) = (None, 0);
    for next in tokens(sql, backslash).chain([edge(sql.len())]) {
        window.rotate_left(1);
        window[4] = next;
        let is = |index: usize, symbol| window[index].0 == Token::Symbol(symbol);
        let named = |index: usize, name: &str| window[index].0.name() == Some(name);
        // Where the name at `index` starts, with its schema.
        let start =
            |index: usize| if is(index - 1, b'.') && named(index - 2, "pg_catalog") { index - 2 } else { index };
        let before = start(3) - 1;
        if is(1, b';') && window[2].0.is_word("show") && named(3, "wal_level") && is(4, b';') {
            replace(window[2].1.start..window[3].1.end, "SELECT 'logical'::pg_catalog.text AS wal_level");
        } else if named(3, VIEW) && !is(4, b'.') && (is(before, b',') || named(before, "from") || named(before, "join"))
        {
            let is_clause = CLAUSES.split(' ').any(|word| window[4].0.is_word(word));
            let alias = if window[4].0.name().is_some() && !is_clause { "" } else { VIEW };
            mentions += 1;
            if mentions > MAX_MENTIONS {
                return Err(Error::Usage(format!("the query names {VIEW} more than {MAX_MENTIONS} times")));
            }
            let subquery = match &subquery {
                Some(known) => known,
                None => subquery.insert(view(&slots()?)),
            };
            replace(window[start(3)].1.start..window[3].1.end, &format!(" {subquery} {alias} "));
        }
    }
    Ok((copied > 0).then(|| [&rewritten, &sql[copied..]].concat()))
}

/// The columns come from the server's own view, whatever its major.
fn view(slots: &[SlotInfo]) -> String {
    let row = |slot: &SlotInfo| {
        let SlotInfo {
            name, plugin, database_oid, temporary, active, restart_lsn, confirmed_flush_lsn, failover, ..
        } = slot;
        let database: String = slot.database.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        let pid = slot.active_pid.map_or("null".into(), |pid| pid.to_string());
        let two_phase_at = slot.two_phase_at.map_or("null".into(), |lsn| format!("\"{lsn}\""));
        format!(
            r#"{{"slot_name":"{name}","plugin":"{plugin}","slot_type":"logical","datoid":{database_oid},
            "database":"{database}","temporary":{temporary},"active":{active},"active_pid":{pid},
            "restart_lsn":"{restart_lsn}","confirmed_flush_lsn":"{confirmed_flush_lsn}","wal_status":"reserved",
            "two_phase":{},"two_phase_at":{two_phase_at},"conflicting":false,"failover":{failover},"synced":false}}"#,
            slot.two_phase_at.is_some()
        )
    };
    let rows = text_constant(format!("[{}]", slots.iter().map(row).collect::<Vec<_>>().join(",")).as_bytes(), "UTF8");
    format!(
        "(SELECT * FROM pg_catalog.{VIEW} WHERE plugin IS NULL UNION ALL \
         SELECT * FROM pg_catalog.json_populate_recordset(NULL::pg_catalog.{VIEW}, {rows}::pg_catalog.json))"
    )
}

/// Text as an expression of hexadecimal digits, which mean the same in every encoding and under every rule for quoting.
pub(super) fn text_constant(text: &[u8], encoding: &str) -> String {
    format!("pg_catalog.convert_from(pg_catalog.decode('{}', 'hex'), '{encoding}')", hex::encode(text))
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fn rewritten(sql: &str) -> Option<String> {
        let text = rewrite(sql.as_bytes(), Backslash::Plain, || Ok(Vec::new())).unwrap()?;
        Some(String::from_utf8(text).unwrap().replace(&view(&[]), "(..)"))
    }

    #[test]
    fn only_the_view_and_the_setting_themselves_are_replaced() {
        assert_eq!(
            rewritten("select pg_replication_slots.* from pg_catalog.PG_replication_slots where 1=1").unwrap(),
            "select pg_replication_slots.* from  (..) pg_replication_slots  where 1=1"
        );
        assert_eq!(rewritten(r#"FROM t,"pg_replication_slots" s"#).unwrap(), "FROM t, (..)   s");
        assert_eq!(rewritten("a; Show WAL_level;b").unwrap(), "a; SELECT 'logical'::pg_catalog.text AS wal_level;b");
        for same in [
            "SELECT 'from pg_replication_slots', $$ from pg_replication_slots $$ -- from pg_replication_slots",
            r"SELECT E'\' from pg_replication_slots' /* ; show wal_level; */",
            "SELECT show wal_level FROM mine.pg_replication_slots",
        ] {
            assert_eq!(rewritten(same), None);
        }
    }

    fuzzed!(protocol: damaged_sql_is_passed_on_with_its_strings);
    fn damaged_sql_is_passed_on_with_its_strings() {
        let samples = [
            r#"SELECT 'a''b', $x$ $x$ FROM pg_catalog.pg_replication_slots, "pg_replication_slots" s /* c */"#,
            "SELECT E'\\''; SHOW wal_level; show wal_level",
        ];
        let strings = |sql: &[u8]| {
            Vec::from_iter(
                tokens(sql, Backslash::Plain).map(|(token, _)| token).filter(|token| matches!(token, Token::Text(_))),
            )
        };
        fuzz(&samples, 2000, |_, sql| {
            let Some(rewritten) = rewrite(sql, Backslash::Plain, || Ok(Vec::new())).unwrap() else { return false };
            let mut kept = strings(&rewritten).into_iter();
            assert!(strings(sql).iter().all(|string| kept.any(|other| other == *string)));
            true
        });
    }

    #[test]
    fn the_number_of_mentions_is_limited() {
        let naming = |times| format!("SELECT FROM {}", vec![VIEW; times].join(", "));
        assert_eq!(rewritten(&naming(64)).unwrap().matches("(..)").count(), 64);
        let error = rewrite(naming(65).as_bytes(), Backslash::Plain, || Ok(Vec::new())).unwrap_err().to_string();
        assert!(error.contains("more than 64 times"), "{error}");
    }
}
