//! The printers that a program which uses the library supplies.

use std::fmt;
use std::sync::Arc;

use crate::base::Map;

pub(super) type Registered = Arc<dyn Fn(&[u8], &mut Vec<u8>) -> Result<(), String> + Send + Sync>;

/// Printers for types that walrow does not know, or whose text should be different.
#[derive(Clone, Default)]
pub struct Printers(Map<Vec<u8>, Registered>);

impl Printers {
    /// Prints every type whose output function has the C symbol `output_symbol` (its `pg_proc.prosrc`) with `printer`.
    ///
    /// The printer gets the stored value, decompressed and without its varlena header, and appends its text in the
    /// database's encoding. It must leave alone what the buffer already holds. An error stops the decoding.
    pub fn register(
        &mut self,
        output_symbol: &str,
        printer: impl Fn(&[u8], &mut Vec<u8>) -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.0.insert(output_symbol.into(), Arc::new(printer));
    }

    pub(super) fn get(&self, output_symbol: &[u8]) -> Option<&Registered> {
        self.0.get(output_symbol)
    }
}

impl fmt::Debug for Printers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys().map(|symbol| String::from_utf8_lossy(symbol))).finish()
    }
}
