//! The `walrow` command. It uses only what the library exports.

mod cli;

/// Page faults are much of the cost of buffering a large transaction, and this allocator asks for huge pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
