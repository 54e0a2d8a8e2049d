//! Values that refer to the catalog: the `reg*` family and `aclitem`. An OID that names nothing prints as a number.

use super::{Context, Object, ObjectKind, Printed, ValueError, digits, escape, names, type_name};
use crate::base::{Cursor, Oid};

/// The object that the datum names. If there is none, this has printed the value.
fn find(kind: ObjectKind, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Result<Option<Object>, ValueError> {
    let oid = Oid(Cursor::new(datum).u32()?);
    let object = cx.lookup.object(kind, oid);
    match object {
        // A dash could be an operator's name.
        None if oid == Oid::INVALID && kind != ObjectKind::Operator => out.push(b'-'),
        None => digits::unsigned(oid.0, out),
        Some(_) => {}
    }
    Ok(object)
}

/// For the kinds that a name alone identifies.
pub(super) fn named(kind: ObjectKind, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    match find(kind, datum, cx, out)? {
        Some(object) if kind == ObjectKind::Type => type_name(object.oid, None, cx, out),
        Some(object) => names::object_name(kind, &object, cx, out),
        None => Ok(()),
    }
}

fn routine_name(kind: ObjectKind, routine: &Object, is_found: bool, cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    if !is_found {
        names::qualifier(routine, cx, out)?;
    }
    match kind {
        ObjectKind::Operator => out.extend_from_slice(&routine.name),
        _ => cx.session.quote_identifier(&routine.name, out),
    }
    Ok(())
}

/// `regproc` and `regoper`: qualified also if the name is overloaded.
pub(super) fn routine(kind: ObjectKind, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let Some(routine) = find(kind, datum, cx, out)? else { return Ok(()) };
    if cx.session.is_read_back_here && cx.lookup.objects_named(kind, &routine.name).len() > 1 {
        digits::unsigned(routine.oid.0, out);
        return Ok(());
    }
    let rivals = names::on_path(kind, &routine.name, cx);
    let is_found = rivals.first().is_some_and(|first| first.oid == routine.oid)
        && rivals.iter().all(|rival| rival.arguments == routine.arguments);
    routine_name(kind, &routine, is_found, cx, out)
}

/// `regprocedure` and `regoperator`.
pub(super) fn signature(kind: ObjectKind, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let Some(routine) = find(kind, datum, cx, out)? else { return Ok(()) };
    routine_name(kind, &routine, names::is_visible(kind, &routine, cx), cx, out)?;
    out.push(b'(');
    for (index, &argument) in routine.arguments.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        match argument {
            Oid::INVALID => out.extend_from_slice(b"NONE"),
            _ => type_name(argument, None, cx, out)?,
        }
    }
    out.push(b')');
    Ok(())
}

fn role(oid: Oid, cx: &Context<'_>, out: &mut Vec<u8>) {
    let Some(Object { name, .. }) = cx.lookup.object(ObjectKind::Role, oid) else {
        return digits::unsigned(oid.0, out);
    };
    let start = out.len();
    out.extend_from_slice(&name);
    if !name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        escape::identifier(out, start);
    }
}

/// `grantee=privileges/grantor`, with a star after each privilege that may be passed on.
pub(super) fn aclitem(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    let (grantee, grantor) = (Oid(data.u32()?), Oid(data.u32()?));
    let is_wide = cx.session.major().since(16);
    let mut mask = || if is_wide { data.u32() } else { data.u16().map(u32::from) };
    let (privileges, options) = (mask()?, mask()?);
    // No grantee means PUBLIC.
    if grantee != Oid::INVALID {
        role(grantee, cx, out);
    }
    out.push(b'=');
    for (bit, letter) in "arwdDxtXUCTcsAm".bytes().enumerate() {
        out.extend((privileges >> bit & 1 != 0).then_some(letter));
        out.extend((options >> bit & 1 != 0).then_some(b'*'));
    }
    out.push(b'/');
    role(grantor, cx, out);
    Ok(())
}
