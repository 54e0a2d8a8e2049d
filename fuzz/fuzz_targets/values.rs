//! Datums of each type, as text, JSON and binary.

#![no_main]

walrow_fuzz::target!();
