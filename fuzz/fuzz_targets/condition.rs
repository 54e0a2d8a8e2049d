//! `--where`, as it is parsed, bound to a table and evaluated.

#![no_main]

walrow_fuzz::target!();
