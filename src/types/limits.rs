//! How large and how deep a value may be. `docs/limits.md` states these.

use super::{Printed, malformed};

/// Of a `jsonb`, a `jsonpath` or a geometry: deeper than PostgreSQL can parse with its default `max_stack_depth`.
pub(super) const MAX_VALUE_DEPTH: usize = 40_000;

/// Of types made of types. Quotes double at each level of a composite's text, so 30 of those already make 1 GB.
pub(crate) const MAX_TYPE_DEPTH: usize = 1000;

/// `MaxAllocSize`, which no value exceeds in any of its forms. The unit tests reach a smaller one sooner, and the fuzzer's
/// keeps all of a value's forms together within what it lets a parser allocate.
pub(crate) const MAX_VALUE_SIZE: usize = cfg_select! {
    fuzzing => 1 << 18,
    test => 1 << 20,
    _ => (1 << 30) - 1,
};

/// Stops a container's text where PostgreSQL does. A small datum can have an enormous one, since quotes double at each
/// level, members may be compressed, and six bytes hold a number of 131,072 digits.
#[inline]
pub(super) fn check_size(len: usize) -> Printed {
    if len > MAX_VALUE_SIZE { malformed("a value's text or binary form is longer than 1 GB") } else { Ok(()) }
}
