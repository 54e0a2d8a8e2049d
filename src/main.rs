//! The `walrow` command.

fn main() {}
