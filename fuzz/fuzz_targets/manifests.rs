//! What describes a backup or an archive: manifests, block maps, labels, histories, names and tar headers.

#![no_main]

walrow_fuzz::target!();
