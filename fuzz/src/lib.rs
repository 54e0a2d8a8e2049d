//! The harnesses are beside their parsers, in walrow's own source: `fuzzed!` names the target of each.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use walrow::FuzzTarget;

/// Starts a target's harnesses, and adds their samples to its corpus.
pub fn start(name: &str) -> FuzzTarget {
    // Rust's own `main` would have done this. libFuzzer's lets a write to a closed socket end the process.
    static IS_CAUGHT: AtomicBool = AtomicBool::new(false);
    signal_hook::flag::register(signal_hook::consts::SIGPIPE, &IS_CAUGHT).expect("SIGPIPE can be caught");
    FuzzTarget::start(name, &Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name))
}

/// Makes the binary a fuzzer of the harnesses that have its name.
#[macro_export]
macro_rules! target {
    () => {
        thread_local! {
            static TARGET: walrow::FuzzTarget = $crate::start(env!("CARGO_BIN_NAME"));
        }
        // The samples have to be in the corpus before libFuzzer reads it.
        libfuzzer_sys::fuzz_target!(init: TARGET.with(|_| ()), |input: &[u8]| TARGET.with(|target| target.feed(input)));
    };
}
