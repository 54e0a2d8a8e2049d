//! Row filters. None is evaluated: a table that has one is refused.

use super::table::Tuple;
use crate::catalog::rows::{Publication, PublicationRel};
use crate::catalog::{Relation, View};
use crate::rows::PrintError;
use crate::types::Session;

pub(super) enum Filter {}

impl Filter {
    pub fn new(
        _: &[(&Publication, &PublicationRel)],
        _: &Relation,
        _: &Relation,
        _: &View<'_>,
        _: &Session,
    ) -> Result<Self, PrintError> {
        Err(PrintError::new("the table is published with a row filter", "name a publication without one"))
    }

    pub fn passes(&self, _: Tuple<'_>) -> Result<bool, PrintError> {
        match *self {}
    }
}
