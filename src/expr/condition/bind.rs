//! A condition's names to one table's columns, and its operands to common types.
//!
//! PostgreSQL's counterpart: parser/parse_expr.c.

use std::cmp::Ordering;

use super::RowCondition;
use super::literal::Sort;
use super::syntax::{Comparison, Term, Test};
use crate::base::{Cursor, Malformed, Map, Oid};
use crate::catalog::rows::Enum;
use crate::catalog::{Relation, View};
use crate::expr::function::midnight;
use crate::expr::text::unpadded;
use crate::expr::{Decimal, Expression, Function, Kind, Outcome, Problem, Rules, Scalar, Signature, Source, text};
use crate::types::{Context, Lookup, ObjectKind, base_type, type_name};

const DEFAULT_COLLATION: Oid = Oid(100);
const C_COLLATION: Oid = Oid(950);

pub(super) struct Binder<'a> {
    pub condition: &'a RowCondition,
    pub relation: &'a mut Relation,
    pub view: &'a View<'a>,
}

/// A term with what is known of it by itself.
struct Operand<'t> {
    value: Bound<'t>,
    sort: Option<Sort>,
}

enum Bound<'t> {
    Column { index: usize, base_type: Oid },
    Literal(&'t str),
    Null,
}

/// Operands of one type.
struct Unified {
    sort: Sort,
    operands: Vec<Expression>,
    collations: Vec<Oid>,
}

fn unary(
    operand: Expression,
    compute: impl Fn(&Scalar<'_>) -> Outcome<Scalar<'static>> + Send + Sync + 'static,
) -> Expression {
    Expression::Call(Box::new(move |[value, ..]| compute(value)), vec![operand]).folded()
}

fn order(left: &Scalar<'_>, right: &Scalar<'_>) -> Ordering {
    left.compare(right).unwrap_or(Ordering::Equal)
}

impl Binder<'_> {
    pub fn test(&mut self, test: &Test) -> Outcome<Expression> {
        Ok(match test {
            Test::Junction { decisive, operands } => {
                let operands = operands.iter().map(|operand| self.test(operand)).collect::<Outcome<_>>()?;
                Expression::Junction { decisive: *decisive, operands }
            }
            Test::Not(operand) => Expression::Not(Box::new(self.test(operand)?)),
            Test::Is(truth, operand) => Expression::Is(*truth, Box::new(self.test(operand)?)),
            Test::Holds(term) => self.unify([term], Some(Sort::Boolean), false)?.operands.remove(0),
            Test::IsNull(term) => match self.operand(term, &mut Vec::new())?.value {
                Bound::Column { index, .. } => Expression::IsNull(Box::new(self.column(index, Kind::Presence)?)),
                constant => Expression::Constant(Scalar::Bool(matches!(constant, Bound::Null))),
            },
            Test::Compare(comparison, terms) => self.compare(*comparison, terms.each_ref())?,
            Test::In(term, list) => self.is_in(term, list)?,
            Test::Like { ignores_case, operands } => self.like(*ignores_case, operands)?,
        })
    }

    fn compare(&mut self, comparison: Comparison, terms: [&Term; 2]) -> Outcome<Expression> {
        let unified = self.unify(terms, None, false)?;
        let wanted = match comparison {
            Comparison::Less => Ordering::Less,
            Comparison::Greater => Ordering::Greater,
            Comparison::Equal | Comparison::Distinct => Ordering::Equal,
        };
        let operands = self.comparable(unified, wanted.is_ne())?;
        let function: Function = Box::new(move |[left, right, _]| Ok(Scalar::Bool(left.compare(right)? == wanted)));
        Ok(match comparison {
            Comparison::Distinct => Expression::Distinct(function, operands.try_into().map_err(|_| Malformed::SHORT)?),
            _ => Expression::Call(function, operands),
        })
    }

    /// Two constants or more get one type with the term, and are searched. Any other item is compared with it alone.
    fn is_in(&mut self, term: &Term, list: &[Term]) -> Outcome<Expression> {
        let (mut constants, mut others): (Vec<_>, Vec<_>) = list.iter().partition(|it| matches!(it, Term::Literal(..)));
        if constants.len() < 2 {
            others.append(&mut constants);
        }
        let others = others.into_iter().map(|other| self.compare(Comparison::Equal, [term, other]));
        let mut operands = others.collect::<Outcome<Vec<_>>>()?;
        if !constants.is_empty() {
            let unified = self.unify([term].into_iter().chain(constants), None, true)?;
            let mut items = self.comparable(unified, false)?;
            let value = |item: &Expression| item.evaluate(None, &Scalar::Null).map(Scalar::into_owned);
            let mut sorted = items[1..].iter().map(value).collect::<Outcome<Vec<_>>>()?;
            sorted.sort_by(order);
            operands.push(unary(items.swap_remove(0), move |value| {
                Ok(Scalar::Bool(sorted.binary_search_by(|item| order(item, value)).is_ok()))
            }));
        }
        Ok(Expression::Junction { decisive: true, operands })
    }

    fn like(&mut self, ignores_case: bool, terms: &[Term]) -> Outcome<Expression> {
        // A `character(n)` keeps its padding here.
        let own = self.operand(&terms[0], &mut Vec::new())?.sort.filter(|&sort| sort == Sort::Padded);
        let Unified { mut operands, mut collations, .. } = self.unify(&terms[..1], own.or(Some(Sort::Text)), false)?;
        let pattern = self.unify(&terms[1..], Some(Sort::Text), false)?;
        collations.extend(pattern.collations);
        let (rules, encoding) = (self.rules(&collations)?, self.condition.session.encoding());
        let call = |symbol, operands| {
            let function = text::find(symbol, &Signature { result: Kind::Bool, rules: rules.clone(), encoding });
            Outcome::Ok(Expression::Call(function.ok_or(Malformed::SHORT)?, operands).folded())
        };
        match pattern.operands.len() {
            1 => operands.extend(pattern.operands),
            _ => operands.push(call("like_escape", pattern.operands)?),
        }
        call(if ignores_case { "texticlike" } else { "textlike" }, operands)
    }

    fn rules(&self, collations: &[Oid]) -> Outcome<Rules> {
        let mut own = collations.iter().copied().filter(|it| ![Oid::INVALID, DEFAULT_COLLATION].contains(it));
        let first = own.next().unwrap_or(DEFAULT_COLLATION);
        if own.any(|other| other != first) {
            return Err(Problem::Unsupported("columns of two collations together".into()));
        }
        Rules::of(first, self.view, &self.condition.session)
    }

    /// As values that [`Scalar::compare`] tells apart as the server would, and puts in its order if `is_ordered`.
    fn comparable(
        &self,
        Unified { sort, operands, collations }: Unified,
        is_ordered: bool,
    ) -> Outcome<Vec<Expression>> {
        if [Sort::Text, Sort::Padded].contains(&sort) {
            let rules = self.rules(&collations)?;
            if is_ordered {
                rules.check_order()?;
            }
        }
        let mut ranks = Map::default();
        if let (Sort::Enum(oid), true) = (sort, is_ordered) {
            ranks.extend(self.labels(oid).into_iter().rev().map(|row| (row.oid, row.enumsortorder.get())));
            if ranks.len() > 1 && ranks.values().all(|&rank| rank == 0.0) {
                return Err(Problem::Unsupported("the order of an enum whose saved catalog lacks it".into()));
            }
        }
        let convert = |operand| match sort {
            Sort::Padded => unary(operand, |text| Ok(unpadded(text.bytes()?).to_vec().into())),
            Sort::Enum(_) if is_ordered => {
                let ranks = ranks.clone();
                unary(operand, move |value| {
                    let rank = ranks.get(&Oid(Cursor::new(value.bytes()?).u32()?));
                    Ok(Scalar::Float((*rank.ok_or(Malformed("the catalog lacks an enum's value"))?).into()))
                })
            }
            _ => operand,
        };
        Ok(operands.into_iter().map(convert).collect())
    }

    /// Those of this moment, and then those of the seed.
    fn labels(&self, enum_type: Oid) -> Vec<&Enum> {
        let mut labels = self.view.members::<Enum>(enum_type);
        labels.extend(self.condition.labels_now.iter().filter(|row| row.enumtypid == enum_type));
        labels
    }

    /// Gives terms the type `wanted`, or else one that they have in common.
    fn unify<'t>(
        &mut self,
        terms: impl IntoIterator<Item = &'t Term>,
        wanted: Option<Sort>,
        is_list: bool,
    ) -> Outcome<Unified> {
        let (mut explicit, mut collations, mut sort) = (Vec::new(), Vec::new(), wanted);
        let operands = terms.into_iter().map(|term| self.operand(term, &mut explicit)).collect::<Outcome<Vec<_>>>()?;
        for operand in &operands {
            if let Bound::Column { index, base_type } = operand.value {
                let attribute = &self.relation.columns[index].attribute;
                collations.push(attribute.attcollation);
                if operand.sort.is_none() {
                    let (mut name, context) =
                        (Vec::new(), Context { session: &self.condition.session, lookup: self.view });
                    type_name(base_type, None, &context, &mut name)?;
                    let name = String::from_utf8_lossy(&name);
                    return Err(Problem::Unsupported(format!(
                        "a value of column {}, of type {name}",
                        attribute.attname
                    )));
                }
            }
            let Some(own) = operand.sort else { continue };
            let other = sort.unwrap_or(own);
            sort = Some(match other.common(own) {
                // No operator takes a `real` and another number, so both become doubles. A list stays `real`.
                Some(Sort::Real) if own != other && !is_list => Sort::Double,
                Some(common) => common,
                None => return Err(Problem::Unsupported(format!("{} in the place of {}", own.name(), other.name()))),
            });
        }
        // A column that is yet to be added has no type.
        let has_null = operands.iter().any(|operand| matches!(operand.value, Bound::Null));
        if sort.is_none() && has_null {
            explicit.push(C_COLLATION);
        }
        let sort = sort.unwrap_or(Sort::Text);
        let operands = operands.into_iter().map(|operand| self.cast(operand, sort)).collect::<Outcome<_>>()?;
        Ok(Unified { sort, operands, collations: if explicit.is_empty() { collations } else { explicit } })
    }

    fn cast(&self, Operand { value, sort }: Operand<'_>, to: Sort) -> Outcome<Expression> {
        let (from, RowCondition { session, zone, .. }) = (sort.unwrap_or(to), self.condition);
        let encoded = |text: &str| {
            let lacks = || Problem::Invalid(format!("has '{text}', which the database's encoding cannot hold"));
            session.from_utf8(text).ok_or_else(lacks)
        };
        let value = match (value, from) {
            (Bound::Null, _) => return Ok(Expression::Constant(Scalar::Null)),
            (Bound::Column { index, base_type }, _) => self.column(index, Kind::of(base_type, self.view))?,
            (Bound::Literal(text), Sort::Text | Sort::Padded) => Expression::Constant(encoded(text)?.into()),
            (Bound::Literal(text), Sort::Enum(oid)) => {
                let (label, labels) = (encoded(text)?, self.labels(oid));
                let known = labels.iter().find(|row| *row.enumlabel == *label);
                let known =
                    known.ok_or_else(|| Problem::Invalid(format!("has '{text}', which is no label of that enum")))?;
                Expression::Constant(known.oid.0.to_le_bytes().to_vec().into())
            }
            (Bound::Literal(text), Sort::Date | Sort::Timestamp) if to == Sort::Timestamptz => {
                let day = text.trim().split_once([' ', 'T', 't']).filter(|_| from == Sort::Date);
                let local = day.map_or(text, |(day, _)| day);
                // It reads with no zone given only if it has one, which its own type would pass over.
                if local.contains(':') && to.read(local, None).is_ok() {
                    return Err(Problem::Unsupported("a zone in a constant of type timestamp".into()));
                }
                return to.read(local, zone.as_ref()).map(Expression::Constant).map_err(Problem::Invalid);
            }
            (Bound::Literal(text), _) => {
                Expression::Constant(from.read(text, zone.as_ref()).map_err(Problem::Invalid)?)
            }
        };
        Ok(match (from, to) {
            _ if from == to => value,
            (Sort::Real, Sort::Double) => value,
            (Sort::Integer, Sort::Numeric) => unary(value, |it| Ok(Decimal::from(it.int()?).into())),
            (Sort::Integer, Sort::Real) => unary(value, |it| Ok(Scalar::Float((it.int()? as f32).into()))),
            (Sort::Integer, Sort::Double) => unary(value, |it| Ok(Scalar::Float(it.int()? as f64))),
            (Sort::Numeric, Sort::Real) => unary(value, |it| Ok(Scalar::Float(it.numeric()?.parse::<f32>()?.into()))),
            (Sort::Numeric, Sort::Double) => unary(value, |it| Ok(Scalar::Float(it.numeric()?.parse()?))),
            (Sort::Date, Sort::Timestamp) => unary(value, |it| Ok(Scalar::Int(midnight(it.int()?)))),
            _ => return Err(Problem::Unsupported(format!("a column of type {} as {}", from.name(), to.name()))),
        })
    }

    fn column(&self, index: usize, kind: Kind) -> Outcome<Expression> {
        let column = &self.relation.columns[index];
        Ok(Expression::Column {
            source: Source::of(column, self.relation)?,
            kind,
            name: column.attribute.attname.clone(),
        })
    }

    /// A COLLATE clause goes to `explicit`.
    fn operand<'t>(&mut self, term: &'t Term, explicit: &mut Vec<Oid>) -> Outcome<Operand<'t>> {
        let name = match term {
            Term::Column(name) => name,
            Term::Null => return Ok(Operand { value: Bound::Null, sort: None }),
            Term::Literal(text, kind) => {
                let sort = kind.as_deref().map(|kind| self.sort_named(kind)).transpose()?;
                return Ok(Operand { value: Bound::Literal(text), sort });
            }
            Term::Bytewise(inner) => {
                explicit.push(C_COLLATION);
                return self.operand(inner, explicit);
            }
        };
        let (columns, encoded) = (&self.relation.columns, self.condition.session.from_utf8(name).unwrap_or_default());
        let now = self.condition.columns_now.get(&(self.relation.oid(), encoded.clone())).copied();
        let index = columns.iter().position(|column| column.name() == encoded);
        let Some(index) = index.or_else(|| columns.iter().position(|column| Some(column.attribute.attnum) == now))
        else {
            let names: Vec<_> = columns.iter().take(30).map(|column| column.attribute.attname.to_string()).collect();
            let lacks = format!("names column {name}, which {} lacks; it has {}", self.relation, names.join(", "));
            return now.map(|_| Operand { value: Bound::Null, sort: None }).ok_or(Problem::Invalid(lacks));
        };
        let column = &mut self.relation.columns[index];
        if column.is_virtual() {
            return Err(Problem::Unsupported(format!("the virtual column {name}")));
        }
        column.is_tested = true;
        let base = base_type(column.type_oid(), self.view).ok_or(Malformed("the catalog lacks a column's type"))?;
        let (base_type, entry) = (base.oid, base.entry);
        let sort = if entry.kind == b'e' { Some(Sort::Enum(base_type)) } else { Sort::of(base_type) };
        Ok(Operand { value: Bound::Column { index, base_type }, sort })
    }

    fn sort_named(&self, name: &str) -> Outcome<Sort> {
        let is_enum = |oid: &Oid| self.view.type_entry(*oid).is_some_and(|entry| entry.kind == b'e');
        let only_enum = || {
            let named = self.view.objects_named(ObjectKind::Type, name.as_bytes());
            if let [only] = &named[..] { Some(only.oid).filter(is_enum).map(Sort::Enum) } else { None }
        };
        Sort::named(name).or_else(only_enum).ok_or_else(|| Problem::Unsupported(format!("a cast to {name}")))
    }
}
