//! What can be known of a collation without the server's locale library.

use super::{Outcome, Problem};
use crate::base::{Malformed, Oid};
use crate::catalog::{Collation, Database, View};
use crate::types::Session;

const DEFAULT: Oid = Oid(100);
const PLAIN: [&str; 2] = ["C", "POSIX"];
/// Built-in collations that order by code point, as the bytes of UTF-8 do.
const BY_CODE_POINT: [&str; 3] = ["ucs_basic", "pg_c_utf8", "pg_unicode_fast"];
/// How the names of locales begin in which `i` and `I` are not each other's case.
const DOTLESS: [&str; 6] = ["tr", "tur", "az", "crh", "ku", "tt"];

/// A deterministic collation: texts are equal when their bytes are.
#[derive(Clone)]
pub(super) struct Rules {
    /// For messages.
    name: String,
    is_bytewise: bool,
    /// The locale that maps case.
    ctype: String,
}

impl Rules {
    pub fn of(collation: Oid, view: &View<'_>, session: &Session) -> Outcome<Self> {
        match collation {
            Oid::INVALID => {
                Ok(Self { name: "an undetermined collation".into(), is_bytewise: false, ctype: String::new() })
            }
            DEFAULT => {
                Ok(Self::of_database(view.get(session.database).ok_or(Malformed("the catalog lacks the database"))?))
            }
            _ => {
                let row = view.get::<Collation>(collation).ok_or(Malformed("the catalog lacks a collation"))?;
                let name = row.collname.to_string();
                // Only a built-in collation's name tells its locale.
                if !row.collisdeterministic || collation >= Oid::FIRST_NORMAL {
                    return Err(Problem::Unsupported(format!("the user-defined or nondeterministic collation {name}")));
                }
                let is_bytewise = PLAIN.contains(&&*name) || BY_CODE_POINT.contains(&&*name);
                Ok(Self { name: format!("the collation {name}"), is_bytewise, ctype: name })
            }
        }
    }

    fn of_database(row: &Database) -> Self {
        let locale = format!("{}{}", row.daticulocale, row.datlocale);
        let (order, ctype) = match row.datlocprovider {
            b'b' | b'i' => (locale.clone(), locale),
            _ => (row.datcollate.to_string(), row.datctype.to_string()),
        };
        let is_icu = row.datlocprovider == b'i';
        Self {
            name: format!("the database's collation {order}"),
            is_bytewise: row.datlocprovider == b'b' || !is_icu && PLAIN.contains(&&*order),
            ctype: if is_icu && PLAIN.contains(&&*ctype) { "und".into() } else { ctype },
        }
    }

    /// Fails unless text is ordered by its bytes.
    pub fn check_order(&self) -> Outcome<()> {
        let unsupported = || Problem::Unsupported(format!("an ordering of text by {}", self.name));
        self.is_bytewise.then_some(()).ok_or_else(unsupported)
    }

    /// Fails unless mapping the case of ASCII letters is all that the collation would do to `text`.
    pub fn check_case(&self, text: &[u8]) -> Outcome<()> {
        let is_dotless =
            |start: &&str| self.ctype.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
        let what = if PLAIN.contains(&&*self.ctype) {
            return Ok(());
        } else if !text.is_ascii() {
            "text that is not ASCII"
        } else if self.ctype.is_empty() || DOTLESS.iter().any(is_dotless) && memchr::memchr2(b'i', b'I', text).is_some()
        {
            "the letter i"
        } else {
            return Ok(());
        };
        Err(Problem::Unsupported(format!("the case mapping of {what} under {}", self.name)))
    }
}
