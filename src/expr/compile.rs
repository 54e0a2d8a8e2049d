//! A node tree to an [`Expression`], refusing whatever has no exact counterpart here.

use super::function::{self, Function, Signature};
use super::{Expression, Kind, MISMATCH, Outcome, Problem, Rules, Scalar, Source};
use crate::base::{Malformed, Oid};
use crate::catalog::{Node, Operator, Proc, Relation, Tree, Type, View};
use crate::types::Session;

const BPCHAR: Oid = Oid(1042);

pub(super) struct Compiler<'a> {
    pub target: &'a Relation,
    pub relation: &'a Relation,
    pub view: &'a View<'a>,
    pub session: &'a Session,
}

fn negated_if(is_negated: bool, test: Expression) -> Expression {
    if is_negated { Expression::Not(Box::new(test)) } else { test }
}

impl Compiler<'_> {
    pub fn compile(&self, node: &Node<'_>) -> Outcome<Expression> {
        let operand = || self.compile(node.child("arg")?).map(Box::new);
        let operands = || self.list(node, "args");
        let pair = || operands()?.try_into().map_err(|_| Problem::from(MISMATCH));
        let predicate = || self.function(node, node.oid("opfuncid")?, Kind::Bool);
        let call = |function, result| {
            let function = self.function(node, node.oid(function)?, Kind::of(node.oid(result)?, self.view))?;
            Outcome::Ok(Expression::Call(function, operands()?))
        };
        let expression = match node.kind {
            "CONST" => {
                let kind = Kind::of(node.oid("consttype")?, self.view);
                Expression::Constant(node.datum()?.map_or(Ok(Scalar::Null), |datum| kind.read(datum))?.into_owned())
            }
            "VAR" => self.column(node.scalar("varattno")?)?,
            // A collation matters where it is used, and is named there.
            "RELABELTYPE" | "COLLATEEXPR" | "COLLATE" => return self.relabelled(node),
            "OPEXPR" => call("opfuncid", "opresulttype")?,
            "FUNCEXPR" => call("funcid", "funcresulttype")?,
            "DISTINCTEXPR" => Expression::Distinct(predicate()?, pair()?),
            "NULLIFEXPR" => Expression::NullIf(predicate()?, pair()?),
            "SCALARARRAYOPEXPR" => {
                Expression::Quantified { decisive: node.scalar("useOr")?, operator: predicate()?, operands: pair()? }
            }
            "ARRAYEXPR" if !node.scalar::<bool>("multidims")? => Expression::Array(self.list(node, "elements")?),
            "BOOLEXPR" => {
                let word = node.scalar::<String>("boolop")?;
                negated_if(word == "not", Expression::Junction { decisive: word == "or", operands: operands()? })
            }
            "NULLTEST" if !node.scalar::<bool>("argisrow")? => {
                negated_if(node.scalar::<u8>("nulltesttype")? == 1, Expression::IsNull(operand()?))
            }
            "BOOLEANTEST" => {
                // IS TRUE, IS NOT TRUE, IS FALSE, IS NOT FALSE, IS UNKNOWN, IS NOT UNKNOWN.
                let test = node.scalar::<u8>("booltesttype")?;
                negated_if(test % 2 == 1, Expression::Is((test < 4).then_some(test < 2), operand()?))
            }
            "CASEEXPR" | "CASE" => self.case(node)?,
            "CASETESTEXPR" => Expression::Subject,
            "COALESCEEXPR" | "COALESCE" => Expression::Coalesce(operands()?),
            "MINMAXEXPR" | "MINMAX" => Expression::Extreme(self.beats(node)?, operands()?),
            other => {
                return Err(Problem::Unsupported(match other {
                    "ARRAYEXPR" => "an ARRAY of several dimensions".into(),
                    "NULLTEST" | "ROWEXPR" | "ROW" | "ROWCOMPAREEXPR" | "ROWCOMPARE" => "a row value".into(),
                    _ => format!("an expression of kind {other}"),
                }));
            }
        };
        Ok(expression.folded())
    }

    fn list(&self, node: &Node<'_>, field: &str) -> Outcome<Vec<Expression>> {
        node.children(field)?.into_iter().map(|child| self.compile(child)).collect()
    }

    fn column(&self, number: i16) -> Outcome<Expression> {
        let Some(column) = self.target.columns.iter().find(|column| column.attribute.attnum == number) else {
            return Err(Problem::Unsupported("the whole row as a value".into()));
        };
        let name = column.attribute.attname.clone();
        if column.is_virtual() {
            return Err(Problem::Unsupported(format!("the virtual column {name}")));
        }
        let (source, kind) = (Source::of(column, self.relation)?, Kind::of(column.type_oid(), self.view));
        Ok(Expression::Column { source, kind, name })
    }

    /// The same bytes as another type, which is another value only between `integer`, `oid` and the `reg` types.
    fn relabelled(&self, node: &Node<'_>) -> Outcome<Expression> {
        let operand = self.compile(node.child("arg")?)?;
        let reinterpret: fn(i64) -> i64 = match node.oid("resulttype").map(|oid| Kind::of(oid, self.view)) {
            Ok(Kind::Oid) => |number| (number as u32).into(),
            Ok(Kind::Int4) => |number| (number as i32).into(),
            _ => return Ok(operand),
        };
        let function: Function = Box::new(move |[value, ..]| {
            let number = value.int().or_else(|_| Kind::Oid.read(value.bytes()?)?.int())?;
            Ok(Scalar::Int(reinterpret(number)))
        });
        Ok(Expression::Call(function, vec![operand]).folded())
    }

    fn case(&self, node: &Node<'_>) -> Outcome<Expression> {
        let subject = match node.field("arg")? {
            Tree::Null => None,
            subject => Some(Box::new(self.compile(subject.node()?)?)),
        };
        let branch = |when: &Node<'_>| Ok([self.compile(when.child("expr")?)?, self.compile(when.child("result")?)?]);
        let branches = node.children("args")?.into_iter().map(branch).collect::<Outcome<_>>()?;
        Ok(Expression::Case { subject, branches, otherwise: Box::new(self.compile(node.child("defresult")?)?) })
    }

    fn signature(&self, node: &Node<'_>, result: Kind) -> Outcome<Signature> {
        let rules = Rules::of(node.oid("inputcollid")?, self.view, self.session)?;
        Ok(Signature { result, rules, encoding: self.session.encoding() })
    }

    /// The ordering behind GREATEST or LEAST.
    fn beats(&self, node: &Node<'_>) -> Outcome<Function> {
        let (oid, order) = (node.oid("minmaxtype")?, if node.scalar::<u8>("op")? == 0 { "gt" } else { "lt" });
        let family = match Kind::of(oid, self.view) {
            Kind::Array(..) | Kind::Other => None,
            _ if oid == BPCHAR => Some("bpchar"),
            Kind::Text | Kind::Name => Some("text_"),
            // All others compare as they are.
            _ => Some("int8"),
        };
        let signature = self.signature(node, Kind::Bool)?;
        let function = family.and_then(|family| function::find(&format!("{family}{order}"), &signature));
        function.ok_or_else(|| Problem::Unsupported(format!("GREATEST or LEAST of type {}", self.type_name(oid))))?
    }

    fn function(&self, node: &Node<'_>, oid: Oid, result: Kind) -> Outcome<Function> {
        let row = self.view.get::<Proc>(oid).ok_or(Malformed("the catalog lacks a function that it calls"))?;
        // A function that is written in SQL has no symbol.
        let symbol =
            row.prosrc.datum().map_or_else(|| format!("{}()", row.proname), |symbol| symbol.escape_ascii().to_string());
        let signature = self.signature(node, result)?;
        let function = (oid < Oid::FIRST_NORMAL).then(|| function::find(&symbol, &signature)).flatten();
        function.ok_or_else(|| {
            let arguments = row.proargtypes.iter().map(|&oid| self.type_name(oid)).collect::<Vec<_>>().join(", ");
            Problem::Unsupported(match node.oid("opno").ok().and_then(|oid| self.view.get::<Operator>(oid)) {
                Some(operator) => format!("the operator {}({arguments})", operator.oprname),
                None => format!("the function {}({arguments})", row.proname),
            })
        })?
    }

    fn type_name(&self, oid: Oid) -> String {
        self.view.get::<Type>(oid).map_or_else(|| oid.to_string(), |row| row.typname.to_string())
    }
}
