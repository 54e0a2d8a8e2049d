//! Both sides of PostgreSQL's protocol, and requests for metrics.

#![no_main]

walrow_fuzz::target!();
