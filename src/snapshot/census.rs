//! The tables that a database has at one moment, and which of them a follower's options choose.

use crate::base::{Lsn, Oid, Xid, lock};
use crate::catalog::{Class, Seed, SharedStore, View};
use crate::decode::{Describer, is_logged};
use crate::output::Request;
use crate::run::filter::TableFilter;
use crate::run::{Error, Options, TablePattern, inputs};

pub(crate) struct Census {
    pub(super) store: SharedStore,
    pub describer: Describer,
}

impl Census {
    /// `selected` are the tables that `--table` matched at the first start, if that has been.
    pub fn new(seed: Seed, options: &Options, selected: Option<&[Oid]>) -> Result<Self, Error> {
        let describer = Describer::new(options, &Request::default(), &seed, &inputs::session(&seed, options)?);
        Ok(Self::with(seed, describer, options, selected))
    }

    pub(super) fn with(seed: Seed, mut describer: Describer, options: &Options, selected: Option<&[Oid]>) -> Self {
        if let (Some(selected), Some(ledger)) = (selected, &options.ledger) {
            describer.filter.pin(selected, &lock(ledger));
        }
        Self { store: SharedStore::new(seed, Lsn::MAX), describer }
    }

    pub fn look<T>(&self, look: impl FnOnce(&View<'_>) -> T) -> T {
        look(&View::new(&self.store.read(), Xid::INVALID, Lsn::MAX))
    }

    /// The users' tables that `filter` selects, partitioned ones too, oldest first.
    fn chosen_by(&self, filter: &TableFilter) -> Vec<Oid> {
        let mut chosen: Vec<_> = self.look(|view| {
            let is_users = |it: &&Class| it.relkind != b'm' && it.oid >= Oid::FIRST_NORMAL && is_logged(it);
            let all = view.all::<Class>().filter(is_users).filter(|it| it.relrewrite == Oid::INVALID);
            all.filter(|class| filter.selects(class, view, &self.describer.session)).map(|class| class.oid).collect()
        });
        chosen.sort_unstable();
        chosen
    }

    /// Those that are followed.
    pub fn followed(&self) -> Vec<Oid> {
        self.chosen_by(&self.describer.filter)
    }

    /// Those that a pattern names, with their partitions.
    pub fn named(&self, pattern: &TablePattern) -> Vec<Oid> {
        self.chosen_by(&TableFilter::by_name(std::slice::from_ref(pattern)))
    }

    pub fn name(&self, table: Oid) -> String {
        self.look(|view| view.get::<Class>(table).map_or_else(|| table.to_string(), |class| view.qualified_name(class)))
    }

    /// Fails if a pattern of `--table` names none.
    pub fn check_matched(&self) -> Result<(), Error> {
        let unmatched = self.look(|view| self.describer.filter.unmatched(view, &self.describer.session).cloned());
        unmatched.map_or(Ok(()), |pattern| Err(Error::NoSuchTable { pattern: pattern.to_string() }))
    }
}
