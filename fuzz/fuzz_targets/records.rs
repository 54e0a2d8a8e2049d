//! WAL records behind a good checksum, as they are parsed, described and redone.

#![no_main]

walrow_fuzz::target!();
