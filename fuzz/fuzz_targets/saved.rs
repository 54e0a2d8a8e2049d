//! What walrow saves: catalogs, states, slots and the marks of sinks.

#![no_main]

walrow_fuzz::target!();
