//! What people type: connection strings and files, URLs, times, patterns and settings.

#![no_main]

walrow_fuzz::target!();
