//! Pages of the WAL, of a table's file and of an increment.

#![no_main]

walrow_fuzz::target!();
