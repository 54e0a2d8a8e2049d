//! The `walrow` command. It uses only what the library exports.

mod cli;

/// Page faults are much of the cost of buffering a large transaction, and this allocator asks for huge pages.
#[cfg(not(feature = "python"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let status = cli::main(std::env::args_os().collect());
    _ = std::io::Write::flush(&mut std::io::stdout());
    // The allocator's exit handler would give back its memory piece by piece.
    signal_hook::low_level::exit(status)
}
