//! Summaries of the WAL, behind a good checksum.

#![no_main]

walrow_fuzz::target!();
