//! The boolean queries `tsquery`, `ltxtquery` and `query_int`, which list an operator, then its right operand, then
//! its left.
//!
//! That is the order of the text read from its end, so the text is written backwards and then turned around.

use super::{MAX_VALUE_DEPTH, Printed, ValueError, digits, malformed};

/// From the loosest binding to the tightest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operator {
    Or,
    And,
    Phrase,
    Not,
}

impl Operator {
    /// As the extensions store it.
    pub fn from_symbol(symbol: i32) -> Self {
        match symbol as u8 {
            b'!' => Self::Not,
            b'|' => Self::Or,
            _ => Self::And,
        }
    }
}

/// Where an operator stands: under which other, and whether on its right.
type Place = Option<(Operator, bool)>;

/// The extensions put parentheses around every "or" but the outermost, and around whatever is negated.
pub(super) fn extension_parentheses(operator: Operator, place: Place) -> bool {
    place.is_some_and(|(parent, _)| parent == Operator::Not || operator == Operator::Or)
}

/// Yields the next item: an operator with its distance, or `None` after appending an operand's text.
pub(super) type Items<'a> = dyn FnMut(&mut Vec<u8>) -> Result<Option<(Operator, i16)>, ValueError> + 'a;

pub(super) fn write(items: &mut Items<'_>, parentheses: fn(Operator, Place) -> bool, out: &mut Vec<u8>) -> Printed {
    let start = out.len();
    Backwards { items, parentheses, out }.item(None, 0)?;
    out[start..].reverse();
    Ok(())
}

struct Backwards<'a, 'b> {
    items: &'a mut Items<'b>,
    parentheses: fn(Operator, Place) -> bool,
    out: &'a mut Vec<u8>,
}

impl Backwards<'_, '_> {
    fn put(&mut self, text: &str) {
        self.out.extend(text.bytes().rev());
    }

    fn item(&mut self, place: Place, depth: usize) -> Printed {
        if depth > 2 * MAX_VALUE_DEPTH {
            return malformed("a query is nested too deeply");
        }
        let start = self.out.len();
        let Some((operator, distance)) = (self.items)(self.out)? else {
            self.out[start..].reverse();
            return Ok(());
        };
        let is_enclosed = (self.parentheses)(operator, place);
        self.put(if is_enclosed { " )" } else { "" });
        self.item(Some((operator, true)), depth + 1)?;
        self.operator(operator, distance);
        if operator != Operator::Not {
            self.item(Some((operator, false)), depth + 1)?;
        }
        self.put(if is_enclosed { "( " } else { "" });
        Ok(())
    }

    fn operator(&mut self, operator: Operator, distance: i16) {
        match operator {
            Operator::Or => self.put(" | "),
            Operator::And => self.put(" & "),
            Operator::Not => self.put("!"),
            Operator::Phrase if distance == 1 => self.put(" <-> "),
            Operator::Phrase => {
                self.put("> ");
                let start = self.out.len();
                digits::signed(distance, self.out);
                self.out[start..].reverse();
                self.put(" <");
            }
        }
    }
}
