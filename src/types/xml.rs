//! `xml`. It is stored as it was typed, and on the way out its declaration is rewritten, or left out if it says
//! nothing but the defaults.

use super::{Context, Encoding, Printed};

/// Takes ` name="value"` off the front of `rest`.
fn attribute<'a>(name: &str, rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    rest.first().filter(|byte| byte.is_ascii_whitespace())?;
    let after_name = rest.trim_ascii_start().strip_prefix(name.as_bytes())?;
    let (&quote, value) = after_name.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start().split_first()?;
    let len = memchr::memchr(quote, value).filter(|_| matches!(quote, b'"' | b'\''))?;
    *rest = &value[len + 1..];
    Some(&value[..len])
}

/// Takes the declaration off the front, and returns its version and what it says of `standalone`.
fn declaration<'a>(xml: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let mut rest = xml.strip_prefix(b"<?xml")?;
    let version = attribute("version", &mut rest)?;
    attribute("encoding", &mut rest);
    let standalone = attribute("standalone", &mut rest);
    *xml = rest.trim_ascii_start().strip_prefix(b"?>")?;
    Some((version, standalone))
}

fn write(mut body: &[u8], encoding: Encoding, out: &mut Vec<u8>) {
    let (version, standalone) = declaration(&mut body).unwrap_or((b"1.0", None));
    let encoding = (encoding != Encoding::UTF8 && encoding != Encoding::SQL_ASCII).then(|| encoding.name().as_bytes());
    if version == b"1.0" && encoding.is_none() && standalone.is_none() {
        return out.extend_from_slice(body.strip_prefix(b"\n").unwrap_or(body));
    }
    out.extend_from_slice(b"<?xml");
    for (name, value) in [(" version=\"", Some(version)), (" encoding=\"", encoding), (" standalone=\"", standalone)] {
        if let Some(value) = value {
            out.extend(name.as_bytes().iter().chain(value).chain(b"\""));
        }
    }
    out.extend_from_slice(b"?>");
    out.extend_from_slice(body);
}

pub(super) fn text(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    write(datum, Encoding::UTF8, out);
    Ok(())
}

pub(super) fn binary(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let start = out.len();
    write(datum, cx.session.client_encoding(), out);
    cx.session.to_client(out, start)
}
