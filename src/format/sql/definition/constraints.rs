//! A table's keys, indexes, checks and foreign keys, which are made once it has its rows.

use super::{DEFAULT_COLLATION, ForeignKey, Maker};
use crate::base::{Malformed, Oid};
use crate::catalog::rows::{AccessMethod, Constraint, Opclass};
use crate::catalog::{Attribute, Class, Index, Tree, Var};
use crate::format::deparse::{Refusal, Writer};
use crate::format::sql::syntax::{identifier, join, sql};
use crate::rows::PrintError;

const LACKING: Malformed = Malformed("the catalog at hand does not have all of it");

fn deferral(constraint: &Constraint) -> &'static str {
    match (constraint.condeferrable, constraint.condeferred) {
        (true, true) => " DEFERRABLE INITIALLY DEFERRED",
        (true, false) => " DEFERRABLE",
        _ => "",
    }
}

fn validity(constraint: &Constraint) -> &'static str {
    if constraint.convalidated { "" } else { " NOT VALID" }
}

impl Maker<'_> {
    fn column(&self, table: Oid, number: i16) -> Result<&Attribute, Malformed> {
        self.view.members::<Attribute>(table).into_iter().find(|it| it.attnum == number).ok_or(LACKING)
    }

    /// ` (a, b)`
    fn columns(&self, table: Oid, numbers: &[i16]) -> Result<Vec<u8>, Malformed> {
        let names = numbers.iter().map(|&it| Ok(identifier(&self.column(table, it)?.attname, self.session)));
        Ok(sql!(" (", join(names.collect::<Result<Vec<_>, Malformed>>()?, ", "), ")"))
    }

    pub(super) fn indexes(&mut self) -> Result<(), PrintError> {
        let constraints = self.view.members::<Constraint>(self.relation.oid());
        for index in self.view.members::<Index>(self.relation.oid()) {
            let class = self.view.get::<Class>(index.indexrelid).ok_or(Malformed("the catalog lacks an index"))?;
            let constraint = constraints.iter().find(|it| it.conindid == class.oid && it.contype != b'f').copied();
            match self.index(index, class, constraint) {
                Ok(statement) => self.made.after.extend(statement),
                Err(why) => self.made.omissions.push(format!("index {}, since {why}", class.relname)),
            }
        }
        Ok(())
    }

    fn index(&self, index: &Index, class: &Class, constraint: Option<&Constraint>) -> Result<Vec<u8>, Refusal> {
        if index.indisexclusion {
            return Err(Malformed("it is an exclusion constraint").into());
        } else if !index.indisvalid {
            return Err(Malformed("it was not valid").into());
        }
        let (table, name) = (self.relation.oid(), identifier(&class.relname, self.session));
        let (keys, included) = index.indkey.split_at_checked(index.indnkeyatts as usize).ok_or(LACKING)?;
        let included = if included.is_empty() { Vec::new() } else { sql!(" INCLUDE", self.columns(table, included)?) };
        let nulls = if index.indnullsnotdistinct { " NULLS NOT DISTINCT" } else { "" };
        let named = |word: &str| if self.copy.is_none() { sql!(word, name, " ") } else { Vec::new() };
        let identity = match index.indisreplident && self.copy.is_none() {
            true => self.alter(&sql!("REPLICA IDENTITY USING INDEX ", name)),
            false => Vec::new(),
        };
        if index.indisprimary || constraint.is_some() {
            let kind = if index.indisprimary { "PRIMARY KEY" } else { "UNIQUE" };
            let deferral = constraint.map_or(if index.indimmediate { "" } else { " DEFERRABLE" }, deferral);
            let key = sql!(kind, nulls, self.columns(table, keys)?, included, deferral);
            return Ok(sql!(self.alter(&sql!("ADD ", named("CONSTRAINT "), key)), identity));
        }
        let method = identifier(&self.view.get::<AccessMethod>(class.relam).ok_or(LACKING)?.amname, self.session);
        let predicate = match &index.indpred {
            Var::Null => Vec::new(),
            tree => sql!(" WHERE ", Writer::new(table, self.view, self.session).stored(tree.datum())?),
        };
        let start = sql!("CREATE ", if index.indisunique { "UNIQUE " } else { "" }, "INDEX ", named(""), "ON ");
        let keys = sql!(" USING ", method, " (", self.index_keys(index, keys)?, ")");
        Ok(sql!(start, self.made.name, keys, included, nulls, predicate, ";\n", identity))
    }

    fn index_keys(&self, index: &Index, numbers: &[i16]) -> Result<Vec<u8>, Refusal> {
        /// By `indoption`.
        const ORDERS: [&str; 4] = ["", " DESC NULLS LAST", " NULLS FIRST", " DESC"];
        let trees = match index.indexprs.datum().map(Tree::parse).transpose()? {
            Some(Tree::List(trees)) => trees,
            _ => Vec::new(),
        };
        let (mut trees, mut keys) = (trees.iter(), Vec::new());
        let mut writer = Writer::new(index.indrelid, self.view, self.session);
        for (nth, &number) in numbers.iter().enumerate() {
            let (mut key, own_type, own_collation) = if number == 0 {
                (sql!("(", writer.node(trees.next().ok_or(LACKING)?.node()?)?, ")"), Oid::INVALID, DEFAULT_COLLATION)
            } else {
                let column = self.column(index.indrelid, number)?;
                (identifier(&column.attname, self.session), column.atttypid, column.attcollation)
            };
            if let Some(&collation) =
                index.indcollation.get(nth).filter(|it| ![Oid::INVALID, own_collation].contains(it))
            {
                key.extend(self.collate(collation)?);
            }
            let class = index.indclass.get(nth).and_then(|&oid| self.view.get::<Opclass>(oid)).ok_or(LACKING)?;
            if !class.opcdefault || class.opcintype != own_type {
                key.extend(sql!(" ", self.qualified(class.opcnamespace, &class.opcname)?));
            }
            keys.push(sql!(key, ORDERS[(*index.indoption.get(nth).ok_or(LACKING)? & 3) as usize]));
        }
        Ok(join(keys, ", "))
    }

    pub(super) fn constraints(&mut self) -> Result<(), PrintError> {
        let all = self.view.members::<Constraint>(self.relation.oid());
        for &it in &all {
            let add = sql!("ADD CONSTRAINT ", identifier(&it.conname, self.session));
            match it.contype {
                b'c' => match Writer::new(it.conrelid, self.view, self.session).stored(it.conbin.datum()) {
                    Ok(test) => {
                        let reach = if it.connoinherit { " NO INHERIT" } else { "" };
                        self.made.after.extend(self.alter(&sql!(add, " CHECK (", test, ")", reach, validity(it))));
                    }
                    Err(why) => self.made.omissions.push(format!("check {}, since {why}", it.conname)),
                },
                b'f' if it.conperiod => self.made.omissions.push(format!("foreign key {}", it.conname)),
                // One that refers to a partitioned table has a row for each partition too.
                b'f' if all.iter().all(|other| other.oid != it.conparentid) => {
                    let (what, statement) =
                        (format!("foreign key {}", it.conname), self.alter(&sql!(add, self.reference(it)?)));
                    self.made.foreign_keys.push(ForeignKey { what, referenced: it.confrelid, statement });
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn reference(&self, key: &Constraint) -> Result<Vec<u8>, Malformed> {
        let action = |event: &str, code| match code {
            b'r' => sql!(event, "RESTRICT"),
            b'c' => sql!(event, "CASCADE"),
            b'n' => sql!(event, "SET NULL"),
            b'd' => sql!(event, "SET DEFAULT"),
            _ => Vec::new(),
        };
        let other = self.view.get::<Class>(key.confrelid).ok_or(LACKING)?;
        let other = sql!(self.qualified(other.relnamespace, &other.relname)?, self.columns(other.oid, &key.confkey)?);
        let set =
            if key.confdelsetcols.is_empty() { Vec::new() } else { self.columns(key.conrelid, &key.confdelsetcols)? };
        let actions = sql!(action(" ON UPDATE ", key.confupdtype), action(" ON DELETE ", key.confdeltype), set);
        let rules =
            sql!(if key.confmatchtype == b'f' { " MATCH FULL" } else { "" }, actions, deferral(key), validity(key));
        Ok(sql!(" FOREIGN KEY", self.columns(key.conrelid, &key.conkey)?, " REFERENCES ", other, rules))
    }
}
