//! Tuples, and the expressions that the catalogs store.

#![no_main]

walrow_fuzz::target!();
