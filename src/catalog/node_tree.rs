//! Reads a `pg_node_tree`: the text in which catalogs keep expressions, such as a publication's row filter.
//!
//! Fields go by name, since each major adds some. Nothing here knows any kind of node but `CONST`.
//!
//! PostgreSQL's counterpart: nodes/read.c.

use std::str::FromStr;

use crate::base::{Malformed, Oid};

/// Deeper than PostgreSQL can go with its default `max_stack_depth`. Whoever walks a tree recurses, on a deep stack.
const MAX_DEPTH: usize = 20_000;
const BAD: Malformed = Malformed("an expression in the catalog is not a well-formed node tree");

/// The value of a field, or a whole tree.
#[derive(Debug, PartialEq)]
pub(crate) enum Tree<'a> {
    /// `<>`: no node, or an empty list.
    Null,
    /// A number, a Boolean or a name, with its backslashes.
    Word(&'a [u8]),
    Node(Node<'a>),
    List(Vec<Tree<'a>>),
    /// `4 [ 1 0 0 0 0 0 0 0 ]`: a by-value datum is written at the width of a pointer, whatever its length.
    Bytes(Vec<u8>),
}

/// `{KIND :name value ...}`
#[derive(Debug, PartialEq)]
pub(crate) struct Node<'a> {
    /// In capitals, such as `OPEXPR`.
    pub kind: &'a str,
    fields: Vec<(&'a [u8], Tree<'a>)>,
}

impl<'a> Tree<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self, Malformed> {
        let mut tokens = Tokens(text);
        let tree = tokens.tree(0)?;
        if tokens.0.trim_ascii().is_empty() { Ok(tree) } else { Err(BAD) }
    }

    pub fn node(&self) -> Result<&Node<'a>, Malformed> {
        if let Self::Node(node) = self { Ok(node) } else { Err(BAD) }
    }
}

impl<'a> Node<'a> {
    pub fn field(&self, name: &str) -> Result<&Tree<'a>, Malformed> {
        self.fields.iter().find(|(known, _)| *known == name.as_bytes()).map(|(_, value)| value).ok_or(BAD)
    }

    /// A field that is a number or a Boolean.
    pub fn scalar<T: FromStr>(&self, name: &str) -> Result<T, Malformed> {
        if let Tree::Word(word) = self.field(name)? { scalar(word) } else { Err(BAD) }
    }

    pub fn oid(&self, name: &str) -> Result<Oid, Malformed> {
        self.scalar(name).map(Oid)
    }

    pub fn child(&self, name: &str) -> Result<&Self, Malformed> {
        self.field(name)?.node()
    }

    /// A field that is a list of nodes.
    pub fn children(&self, name: &str) -> Result<Vec<&Self>, Malformed> {
        match self.field(name)? {
            Tree::Null => Ok(Vec::new()),
            Tree::List(items) => items.iter().map(Tree::node).collect(),
            _ => Err(BAD),
        }
    }

    /// The value of a `CONST` as a type's printer takes it, without a length header. `None` is SQL's NULL.
    pub fn datum(&self) -> Result<Option<&[u8]>, Malformed> {
        let bytes = match self.field("constvalue")? {
            Tree::Null => return Ok(None),
            Tree::Bytes(bytes) => bytes,
            _ => return Err(BAD),
        };
        let datum = match (self.scalar::<i16>("constlen")?, bytes.first()) {
            (-1, Some(header)) if header & 3 == 0 => bytes.get(4..),
            (-1, Some(header)) if header & 1 == 1 && *header != 1 => bytes.get(1..),
            (-2, _) => Some(&bytes[..]),
            (len, _) => usize::try_from(len).ok().and_then(|len| bytes.get(..len)),
        };
        datum.map(Some).ok_or(BAD)
    }
}

fn scalar<T: FromStr>(word: &[u8]) -> Result<T, Malformed> {
    str::from_utf8(word).ok().and_then(|word| word.parse().ok()).ok_or(BAD)
}

#[derive(Clone, Copy)]
struct Tokens<'a>(&'a [u8]);

impl<'a> Tokens<'a> {
    fn token(&mut self) -> Result<&'a [u8], Malformed> {
        self.0 = self.0.trim_ascii_start();
        let mut len = 0;
        while let Some(byte) = self.0.get(len).filter(|byte| !b" \n\t(){}".contains(byte)) {
            len += if *byte == b'\\' { 2 } else { 1 };
        }
        self.0.split_off(..len.max(1)).ok_or(BAD)
    }

    /// Takes the next token if it is `expected`.
    fn accept(&mut self, expected: &[u8]) -> bool {
        let mut ahead = *self;
        let is_next = ahead.token() == Ok(expected);
        if is_next {
            *self = ahead;
        }
        is_next
    }

    fn tree(&mut self, depth: usize) -> Result<Tree<'a>, Malformed> {
        if depth > MAX_DEPTH {
            return Err(Malformed("an expression in the catalog is nested too deeply"));
        }
        Ok(match self.token()? {
            b"<>" => Tree::Null,
            b")" | b"}" => return Err(BAD),
            b"{" => {
                let (kind, mut fields) = (str::from_utf8(self.token()?).map_err(|_| BAD)?, Vec::new());
                while !self.accept(b"}") {
                    fields.push((self.token()?.strip_prefix(b":").ok_or(BAD)?, self.tree(depth + 1)?));
                }
                Tree::Node(Node { kind, fields })
            }
            b"(" => {
                let mut items = Vec::new();
                while !self.accept(b")") {
                    items.push(self.tree(depth + 1)?);
                }
                Tree::List(items)
            }
            _ if self.accept(b"[") => {
                let mut bytes = Vec::new();
                while !self.accept(b"]") {
                    // Each is a C `char`, which is signed on some machines.
                    bytes.push(scalar::<i16>(self.token()?)? as u8);
                }
                Tree::Bytes(bytes)
            }
            word => Tree::Word(word),
        })
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) mod tests {
    use super::*;
    use crate::base::fuzz::fuzz;
    use crate::base::with_deep_stack;

    /// The deepest tree that is read, of a constant within nodes that have these beginnings and ends.
    pub fn deepest(start: &str, end: &str) -> Vec<u8> {
        let depth = MAX_DEPTH / (1 + start.matches('(').count()) - 1;
        let constant = "{CONST :consttype 16 :consttypmod -1 :constlen 1 :constvalue <>}";
        [&start.repeat(depth), constant, &end.repeat(depth)].concat().into()
    }

    /// Fuzzes trees as text, and then only in their numbers, which leaves them well formed.
    pub fn fuzz_trees(trees: &[&[u8]], rounds: u64, mut read: impl FnMut(&[u8]) -> bool) {
        fuzz(trees, rounds, |_, tree| read(tree));
        let words = |index: usize| trees[index].split(|&byte| byte == b' ');
        let numbers = |index| words(index).filter_map(|word| scalar::<i32>(word).ok()).flat_map(i32::to_le_bytes);
        let samples: Vec<Vec<u8>> = (0..trees.len()).map(|index| numbers(index).collect()).collect();
        fuzz(&samples, rounds, |index, bytes| {
            let mut numbers = bytes.as_chunks().0.iter().map(|number| i32::from_le_bytes(*number).to_string());
            let mut next = |word| scalar::<i32>(word).ok().and_then(|_| numbers.next()).map(String::into_bytes);
            read(&words(index).map(|word| next(word).unwrap_or_else(|| word.to_vec())).collect::<Vec<_>>().join(&b' '))
        });
    }

    const CALL: &[u8] =
        br"{FUNCEXPR :funcid 870 :name a\ \(b :none <> :args ({CONST :constlen -1 :constvalue 6 [ 24 0 0 0 -61 169 ]}
        {CONST :constlen 2 :constvalue 2 [ -1 -1 -1 -1 -1 -1 -1 -1 ]} {CONST :constlen 4 :constvalue <>})}";

    #[test]
    fn fields_are_found_by_name_and_constants_lose_their_headers() -> Result<(), Malformed> {
        let tree = Tree::parse(CALL)?;
        let call = tree.node()?;
        assert_eq!((call.kind, call.oid("funcid")?, call.children("none")?.len()), ("FUNCEXPR", Oid(870), 0));
        let datums: Result<Vec<_>, _> = call.children("args")?.into_iter().map(Node::datum).collect();
        assert_eq!(datums?, [Some("é".as_bytes()), Some(&[255, 255]), None]);
        Ok(())
    }

    #[test]
    fn a_tree_that_is_cut_short_or_too_deep_is_an_error() {
        assert!((0..CALL.len()).all(|len| Tree::parse(&CALL[..len]).is_err()));
        let is_read = |depth: usize| Tree::parse(["(".repeat(depth), ")".repeat(depth)].concat().as_bytes()).is_ok();
        assert_eq!(with_deep_stack(|| [MAX_DEPTH, 10 * MAX_DEPTH].map(is_read)).unwrap(), [true, false]);
    }
}
