//! The harnesses are beside their parsers, in walrow's own source: `fuzzed!` names the target of each.

/// Makes the binary a fuzzer of the harnesses that have its name.
#[macro_export]
macro_rules! target {
    () => {
        const NAME: &str = env!("CARGO_BIN_NAME");
        thread_local! {
            static TARGET: walrow::FuzzTarget =
                walrow::FuzzTarget::start(NAME, &std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(NAME));
        }
        // The samples have to be in the corpus before libFuzzer reads it.
        libfuzzer_sys::fuzz_target!(init: TARGET.with(|_| ()), |input: &[u8]| TARGET.with(|target| target.feed(input)));
    };
}
