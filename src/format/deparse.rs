//! An expression as `pg_get_expr` writes it, for those that defaults, checks and indexes commonly have.
//!
//! Invariant: anything else is refused by name, never approximated.
//!
//! PostgreSQL's counterpart: `get_rule_expr` in utils/adt/ruleutils.c.

use derive_more::{Display, From};

use super::sql::syntax::{identifier, string};
use crate::base::{Cursor, Malformed, Oid};
use crate::catalog::{AttrDefault, Attribute, Column, Node, Tree, View};
use crate::rows::PrintError;
use crate::types::{Context, Lookup, Object, ObjectKind, Session, Type, ValueError, escape, names, type_name};

/// The values of `CoercionForm`.
const CALL: u8 = 0;
const IMPLICIT_CAST: u8 = 2;
const SQL_SYNTAX: u8 = 3;

/// By `SQLValueFunctionOp`. The second of each pair has a precision.
const VALUE_FUNCTIONS: [&str; 15] = [
    "CURRENT_DATE",
    "CURRENT_TIME",
    "CURRENT_TIME",
    "CURRENT_TIMESTAMP",
    "CURRENT_TIMESTAMP",
    "LOCALTIME",
    "LOCALTIME",
    "LOCALTIMESTAMP",
    "LOCALTIMESTAMP",
    "CURRENT_ROLE",
    "CURRENT_USER",
    "USER",
    "SESSION_USER",
    "CURRENT_CATALOG",
    "CURRENT_SCHEMA",
];

/// Why an expression cannot be written.
#[derive(Display, From)]
pub(in crate::format) enum Refusal {
    Malformed(Malformed),
    Value(ValueError),
    #[display("it has {_0}, which walrow cannot write as SQL")]
    Unsupported(String),
}

type Written = Result<(), Refusal>;

fn unsupported(kind: &str) -> Refusal {
    Refusal::Unsupported(format!("an expression of kind {kind}"))
}

/// For wal2json, which has to have the server's very text.
pub(super) fn default_text(column: &Column, view: &View<'_>, session: &Session) -> Result<Vec<u8>, PrintError> {
    let mut writer = Writer { is_exact: true, ..Writer::new(Oid::INVALID, view, session) };
    writer.stored(default_of(column, view)).map_err(|why| {
        PrintError::new(
            format_args!("the default of column {} cannot be printed: {why}", column.attribute.attname),
            "leave out -o include-default, or leave out the table with -o filter-tables",
        )
    })
}

/// The tree of a column's default, or of its generation expression.
pub(super) fn default_of<'a>(column: &Column, view: &View<'a>) -> Option<&'a [u8]> {
    let defaults = view.members::<AttrDefault>(column.attribute.attrelid);
    defaults.into_iter().find(|row| row.adnum == column.attribute.attnum)?.adbin.datum()
}

pub(super) struct Writer<'a> {
    cx: Context<'a>,
    view: &'a View<'a>,
    /// Whose columns it may name.
    table: Oid,
    /// Whether to refuse what the server would lay out in another way.
    is_exact: bool,
    /// The relations that `regclass` constants have named. One that has a name here is given that.
    pub relations: Vec<(Oid, Option<Vec<u8>>)>,
    out: Vec<u8>,
}

impl<'a> Writer<'a> {
    pub fn new(table: Oid, view: &'a View<'a>, session: &'a Session) -> Self {
        Self {
            cx: Context { session, lookup: view },
            view,
            table,
            is_exact: false,
            relations: Vec::new(),
            out: Vec::new(),
        }
    }

    /// An expression as a catalog has it.
    pub fn stored(&mut self, tree: Option<&[u8]>) -> Result<Vec<u8>, Refusal> {
        self.node(Tree::parse(tree.ok_or(Malformed("the catalog at hand does not have it"))?)?.node()?)
    }

    pub fn node(&mut self, node: &Node<'_>) -> Result<Vec<u8>, Refusal> {
        self.out.clear();
        self.expression(node, false).map(|()| std::mem::take(&mut self.out))
    }

    /// A constant, with no cast.
    pub fn literal(&mut self, node: &Node<'_>) -> Result<Vec<u8>, Refusal> {
        self.out.clear();
        self.bare_constant(node).map(|_| std::mem::take(&mut self.out))
    }

    fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn object(&self, kind: ObjectKind, oid: Oid) -> Result<Object, Malformed> {
        self.view.object(kind, oid).ok_or(Malformed("the catalog lacks something that it names"))
    }

    /// Implicit casts are shown where they could decide which function or operator is meant.
    fn expression(&mut self, node: &Node<'_>, shows_casts: bool) -> Written {
        // Before 16, some kinds are written without their EXPR.
        match node.kind.strip_suffix("EXPR").unwrap_or(node.kind) {
            "CONST" => self.constant(node),
            "FUNC" => self.function(node, shows_casts),
            "OP" => self.operator(node, [" ", ")"]),
            "RELABELTYPE" => self.coercion(node, "relabelformat", shows_casts),
            "COERCEVIAIO" | "ARRAYCOERCE" => self.coercion(node, "coerceformat", shows_casts),
            "COERCETODOMAIN" => self.coercion(node, "coercionformat", shows_casts),
            "SQLVALUEFUNCTION" => {
                let name = VALUE_FUNCTIONS.get(node.scalar::<usize>("op")?);
                self.put(name.ok_or(Malformed("it has an unknown SQL value function"))?);
                if let precision @ 0.. = node.scalar::<i32>("typmod")? {
                    self.put(&format!("({precision})"));
                }
                Ok(())
            }
            "ARRAY" => {
                let elements = node.children("elements")?;
                self.list(["ARRAY[", ", ", "]"], &elements, true)?;
                if elements.is_empty() { self.label(node.oid("array_typeid")?, -1) } else { Ok(()) }
            }
            "COALESCE" => self.list(["COALESCE(", ", ", ")"], &node.children("args")?, true),
            "NULLIF" => self.list(["NULLIF(", ", ", ")"], &node.children("args")?, true),
            "MINMAX" => {
                let start = if node.scalar::<u8>("op")? == 0 { "GREATEST(" } else { "LEAST(" };
                self.list([start, ", ", ")"], &node.children("args")?, true)
            }
            "BOOL" => {
                let words = match node.field("boolop")? {
                    Tree::Word(b"and") => ["(", " AND ", ")"],
                    Tree::Word(b"or") => ["(", " OR ", ")"],
                    _ => ["(NOT ", "", ")"],
                };
                self.list(words, &node.children("args")?, false)
            }
            kind if self.is_exact => Err(unsupported(kind)),
            kind => self.condition(kind, node),
        }
    }

    /// What checks and indexes have, more than defaults do.
    fn condition(&mut self, kind: &str, node: &Node<'_>) -> Written {
        const TESTS: [&str; 6] = ["TRUE", "NOT TRUE", "FALSE", "NOT FALSE", "UNKNOWN", "NOT UNKNOWN"];
        match kind {
            "VAR" => {
                let (number, columns) = (node.scalar::<i16>("varattno")?, self.view.members::<Attribute>(self.table));
                let column = columns.iter().find(|it| it.attnum == number).ok_or_else(|| unsupported("whole row"))?;
                self.out.extend(identifier(&column.attname, self.cx.session));
                Ok(())
            }
            "NULLTEST" => {
                let end = if node.scalar::<u8>("nulltesttype")? == 0 { " IS NULL)" } else { " IS NOT NULL)" };
                self.list(["(", "", end], &[node.child("arg")?], true)
            }
            "BOOLEANTEST" => {
                let test = TESTS.get(node.scalar::<usize>("booltesttype")?).ok_or(Malformed::SHORT)?;
                self.list(["(", "", &format!(" IS {test})")], &[node.child("arg")?], false)
            }
            "DISTINCT" => self.list(["(", " IS DISTINCT FROM ", ")"], &node.children("args")?, true),
            "SCALARARRAYOP" => {
                self.operator(node, if node.scalar("useOr")? { [" ANY (", "))"] } else { [" ALL (", "))"] })
            }
            "COLLATE" => {
                self.list(["(", "", " COLLATE "], &[node.child("arg")?], true)?;
                let oid = node.oid("collOid").or_else(|_| node.oid("collation"))?;
                let collation = self.object(ObjectKind::Collation, oid)?;
                names::object_name(ObjectKind::Collation, &collation, &self.cx, &mut self.out)?;
                self.list(["", "", ")"], &[], false)
            }
            "CASE" => {
                let subject = node.child("arg").ok();
                self.list(["CASE ", "", ""], subject.as_slice(), true)?;
                for when in node.children("args")? {
                    // With a subject, the condition is an `=` that has a placeholder on its left.
                    let test = when.child("expr")?;
                    let value = subject.map(|_| test.children("args")).transpose()?.and_then(|mut it| it.pop());
                    self.list([" WHEN ", " THEN ", ""], &[value.unwrap_or(test), when.child("result")?], true)?;
                }
                self.list([" ELSE ", "", " END"], &[node.child("defresult")?], true)
            }
            _ => Err(unsupported(kind)),
        }
    }

    fn list(&mut self, [start, between, end]: [&str; 3], nodes: &[&Node<'_>], shows_casts: bool) -> Written {
        self.put(start);
        for (index, node) in nodes.iter().enumerate() {
            self.put(if index == 0 { "" } else { between });
            self.expression(node, shows_casts)?;
        }
        self.put(end);
        Ok(())
    }

    fn label(&mut self, type_oid: Oid, modifier: i32) -> Written {
        self.put("::");
        Ok(type_name(type_oid, Some(modifier), &self.cx, &mut self.out)?)
    }

    fn constant(&mut self, node: &Node<'_>) -> Written {
        if self.bare_constant(node)? { self.label(node.oid("consttype")?, node.scalar("consttypmod")?) } else { Ok(()) }
    }

    /// Returns whether the text needs a cast to be read as the same type.
    fn bare_constant(&mut self, node: &Node<'_>) -> Result<bool, Refusal> {
        let Some(datum) = node.datum()? else {
            self.put("NULL");
            return Ok(true);
        };
        let (type_oid, mut text) = (node.oid("consttype")?, Vec::new());
        const UNKNOWN: Oid = Oid(705);
        const REGCLASS: Oid = Oid(2205);
        let relation = Cursor::new(datum).u32().ok().map(Oid).filter(|_| type_oid == REGCLASS);
        let known = self.relations.iter().find(|(oid, _)| Some(*oid) == relation).cloned();
        self.relations.extend(relation.filter(|_| known.is_none()).map(|oid| (oid, None)));
        if let Some((_, Some(name))) = known {
            text = name;
        } else if type_oid == UNKNOWN {
            text.extend(datum.iter().take_while(|&&byte| byte != 0));
        } else {
            let data_type = Type::resolve(type_oid, self.view, self.cx.session)?;
            if data_type.unknown_type().is_some() {
                return Err(Refusal::Unsupported(format!("a constant of type {type_oid}")));
            }
            data_type.text(datum, &self.cx, &mut text)?;
        }
        let is_unsigned = text.first().is_some_and(u8::is_ascii_digit);
        let (word, needs_label) = match type_oid.0 {
            16 => (if text == b"t" { &b"true"[..] } else { b"false" }, false),
            23 if is_unsigned => (&text[..], false),
            1700 if is_unsigned && text.contains(&b'.') => (&text[..], node.scalar::<i32>("consttypmod")? >= 0),
            // A script may run where backslashes are escapes.
            _ if !self.is_exact => {
                string(&text, &mut self.out);
                (&b""[..], type_oid != UNKNOWN)
            }
            _ => {
                self.put("'");
                escape::with_doubled_apostrophes(&text, &mut self.out);
                (&b"'"[..], type_oid != UNKNOWN)
            }
        };
        self.out.extend_from_slice(word);
        Ok(needs_label)
    }

    fn coercion(&mut self, node: &Node<'_>, form: &str, shows_casts: bool) -> Written {
        if node.scalar::<u8>(form)? == IMPLICIT_CAST && !shows_casts {
            return self.expression(node.child("arg")?, false);
        }
        let modifier = if node.kind == "COERCEVIAIO" { -1 } else { node.scalar("resulttypmod")? };
        self.cast(node.child("arg")?, node.oid("resulttype")?, modifier)
    }

    fn cast(&mut self, argument: &Node<'_>, type_oid: Oid, modifier: i32) -> Written {
        // `'a'::varchar(3)` is stored as a constant with no limit, cast to one.
        let is_own_constant = argument.kind == "CONST" && argument.oid("consttype")? == type_oid;
        if is_own_constant && argument.scalar("consttypmod") == Ok(-1) {
            self.bare_constant(argument)?;
        } else {
            self.list(["(", "", ")"], &[argument], false)?;
        }
        self.label(type_oid, modifier)
    }

    fn function(&mut self, node: &Node<'_>, shows_casts: bool) -> Written {
        let arguments = node.children("args")?;
        match (node.scalar("funcformat")?, &arguments[..]) {
            (CALL, _) => {
                let function = self.object(ObjectKind::Function, node.oid("funcid")?)?;
                names::object_name(ObjectKind::Function, &function, &self.cx, &mut self.out)?;
                match arguments.split_last() {
                    Some((last, others)) if node.scalar("funcvariadic")? => {
                        self.list(["(", ", ", if others.is_empty() { "" } else { ", " }], others, true)?;
                        self.list(["VARIADIC ", "", ")"], &[last], true)
                    }
                    _ => self.list(["(", ", ", ")"], &arguments, true),
                }
            }
            (SQL_SYNTAX, _) => self.sql_syntax(&self.object(ObjectKind::Function, node.oid("funcid")?)?, &arguments),
            (IMPLICIT_CAST, [argument, ..]) if !shows_casts => self.expression(argument, false),
            (_, [argument, rest @ ..]) => {
                // A cast that applies a length or a precision takes it as its second argument.
                let modifier = rest.first().map(|node| node.datum()).transpose()?.flatten();
                let modifier = modifier.and_then(<[u8]>::first_chunk).map_or(-1, |bytes| i32::from_le_bytes(*bytes));
                self.cast(argument, node.oid("funcresulttype")?, modifier)
            }
            (_, []) => Err(Malformed("it has a cast of nothing").into()),
        }
    }

    /// A function that was written with keywords, which is remembered since 14.
    fn sql_syntax(&mut self, function: &Object, arguments: &[&Node<'_>]) -> Written {
        let name = String::from_utf8_lossy(&function.name);
        match (&*name, arguments) {
            ("timezone", &[zone, time]) => self.list(["(", " AT TIME ZONE ", ")"], &[time, zone], false),
            ("extract", &[field, time]) => {
                self.put("EXTRACT(");
                self.out.extend_from_slice(field.datum()?.unwrap_or_default());
                self.list([" FROM ", "", ")"], &[time], false)
            }
            ("substring", &[text, from, ref len @ ..]) if function.arguments.get(1) == Some(&Oid(23)) => {
                self.list(["SUBSTRING(", " FROM ", ""], &[text, from], false)?;
                self.list([if len.is_empty() { "" } else { " FOR " }, "", ")"], len, false)
            }
            _ if self.is_exact => Err(Refusal::Unsupported(format!("the SQL syntax for {name}"))),
            _ => {
                self.out.extend([&b"pg_catalog."[..], &identifier(&function.name, self.cx.session)].concat());
                self.list(["(", ", ", ")"], arguments, true)
            }
        }
    }

    /// Its right operand stands between `before` and `after`.
    fn operator(&mut self, node: &Node<'_>, [before, after]: [&str; 2]) -> Written {
        let (operator, arguments) = (self.object(ObjectKind::Operator, node.oid("opno")?)?, node.children("args")?);
        let (left, right) = arguments.split_at(usize::from(operator.arguments[0] != Oid::INVALID).min(arguments.len()));
        self.list(["(", "", if left.is_empty() { "" } else { " " }], left, true)?;
        let is_visible = names::is_visible(ObjectKind::Operator, &operator, &self.cx);
        if !is_visible {
            self.put("OPERATOR(");
            names::qualifier(&operator, &self.cx, &mut self.out)?;
        }
        self.out.extend_from_slice(&operator.name);
        self.put(if is_visible { "" } else { ")" });
        self.list([if right.is_empty() { "" } else { before }, "", after], right, true)
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::fuzzed;
    use crate::base::with_deep_stack;
    use crate::catalog::node_tree::tests::{deepest, fuzz_trees};
    use crate::catalog::samples::{SESSION, VIEW, table};

    fn is_written(tree: &[u8]) -> bool {
        Writer::new(Oid::INVALID, &VIEW, &SESSION).stored(Some(tree)).is_ok()
    }

    fuzzed!(tuples: a_damaged_default_is_written_or_refused);
    fn a_damaged_default_is_written_or_refused() {
        let defaults = VIEW.members::<AttrDefault>(table("parcel").0.oid());
        fuzz_trees(&defaults.iter().filter_map(|row| row.adbin.datum()).collect::<Vec<_>>(), 2000, is_written);
    }

    #[test]
    fn the_deepest_default_fits_the_stack() {
        let tree = deepest("{COERCEVIAIO :coerceformat 1 :resulttype 16 :arg ", "}");
        assert!(with_deep_stack(|| is_written(&tree)).unwrap());
    }
}
