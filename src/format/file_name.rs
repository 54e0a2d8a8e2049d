//! A table's name as that of a file or folder.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::types::Session;

/// What would make a name a path, or two names one.
const NOT_IN_A_FILE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'\\').add(b'.').add(b'%');

/// `SCHEMA.TABLE`.
pub(crate) fn file_stem(names: [&[u8]; 2], session: &Session) -> String {
    names.map(|name| file_name_part(&session.utf8_or_raw(name))).join(".")
}

/// Letters beyond ASCII stay as they are if they are UTF-8.
fn file_name_part(name: &[u8]) -> String {
    let escape = |bytes| percent_encode(bytes, NOT_IN_A_FILE_NAME).to_string();
    let mut part = String::new();
    for chunk in name.utf8_chunks() {
        for char in chunk.valid().chars() {
            part += &if char.is_ascii() {
                percent_encode(&[char as u8], NOT_IN_A_FILE_NAME).to_string()
            } else {
                char.into()
            };
        }
        part += &escape(chunk.invalid());
    }
    part
}
