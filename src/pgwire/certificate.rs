//! The few fields of an X.509 certificate that libpq's rules need and rustls does not expose.
//!
//! Chains are webpki's job. It refuses version 1 certificates, which are what `openssl x509 -req` long made by
//! default, so one link, from such a certificate straight to a root, can be checked here.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ring::digest;
use rustls::pki_types::SignatureVerificationAlgorithm;

use crate::base::{Cursor, Malformed};

const UTC_TIME: u8 = 0x17;
const VERSION: u8 = 0xA0;
const EXTENSIONS: u8 = 0xA3;
const DNS_NAME: u8 = 0x82;
const IP_ADDRESS: u8 = 0x87;
const COMMON_NAME: &[u8] = &[0x55, 4, 3];
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 29, 17];

pub(super) struct Certificate<'a> {
    pub is_version_1: bool,
    /// In seconds since 1970.
    pub validity: RangeInclusive<i64>,
    signed: &'a [u8],
    signature: &'a [u8],
    signature_algorithm: Element<'a>,
    key: &'a [u8],
    key_algorithm: &'a [u8],
    issuer: &'a [u8],
    subject: &'a [u8],
    common_name: Option<&'a [u8]>,
    alternative_names: Vec<Element<'a>>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self, Malformed> {
        let whole = Element::read(&mut Cursor::new(der))?;
        let signed = whole.child(0)?;
        let has_version = signed.child(0)?.tag == VERSION;
        let fields = &signed.children()?[usize::from(has_version)..];
        let [_serial, algorithm, issuer, validity, subject, public_key, optional @ ..] = fields else {
            return Err(Malformed::SHORT);
        };
        let mut common_name = None;
        for set in subject.children()? {
            common_name = common_name.or(set.find(COMMON_NAME)?.map(|name| name.content));
        }
        let mut alternative_names = Vec::new();
        if let Some(extensions) = optional.iter().find(|field| field.tag == EXTENSIONS)
            && let Some(names) = extensions.child(0)?.find(SUBJECT_ALT_NAME)?
        {
            alternative_names = names.child(0)?.children()?;
        }
        Ok(Self {
            is_version_1: !has_version && optional.is_empty(),
            validity: validity.child(0)?.time()?..=validity.child(1)?.time()?,
            signed: signed.whole,
            signature: whole.child(2)?.bits()?,
            signature_algorithm: *algorithm,
            key: public_key.child(1)?.bits()?,
            key_algorithm: public_key.child(0)?.content,
            issuer: issuer.content,
            subject: subject.content,
            common_name,
            alternative_names,
        })
    }

    /// Whether this certificate's key made `signature`, by one of `algorithms`.
    pub fn signed(&self, message: &[u8], signature: &[u8], algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        let mut fitting = algorithms.iter().filter(|algorithm| *algorithm.public_key_alg_id() == *self.key_algorithm);
        fitting.any(|algorithm| algorithm.verify_signature(self.key, message, signature).is_ok())
    }

    pub fn is_issued_by(&self, root: &Certificate<'_>, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        let mut named = algorithms.to_vec();
        named.retain(|algorithm| *algorithm.signature_alg_id() == *self.signature_algorithm.content);
        self.issuer == root.subject && root.signed(self.signed, self.signature, &named)
    }

    /// libpq's rule: any alternative name, or the common name if none of them is of the host's kind.
    pub fn is_for(&self, host: &str) -> bool {
        let address = host.parse().ok().map(|address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        });
        let named = |kind| self.alternative_names.iter().filter(move |name| name.tag == kind).map(|name| name.content);
        let own_kind = if address.is_some() { IP_ADDRESS } else { DNS_NAME };
        let common_name = self.common_name.filter(|_| named(own_kind).next().is_none());
        named(DNS_NAME).chain(common_name).any(|pattern| name_matches(pattern, host))
            || named(IP_ADDRESS).any(|octets| Some(octets) == address.as_deref())
    }

    /// The hash for `tls-server-end-point`: the signature's own, but no weaker than SHA-256.
    pub fn binding_hash(&self) -> Option<&'static digest::Algorithm> {
        const RSA: &[u8] = &[0x2A, 0x86, 0x48, 0x86, 0xF7, 0x0D, 1, 1];
        const ECDSA: &[u8] = &[0x2A, 0x86, 0x48, 0xCE, 0x3D, 4];
        let oid = self.signature_algorithm.child(0).ok()?.content;
        match (oid.strip_prefix(RSA), oid.strip_prefix(ECDSA)) {
            (Some([4 | 5 | 11]), _) | (_, Some([1] | [3, 2])) => Some(&digest::SHA256),
            (Some([12]), _) | (_, Some([3, 3])) => Some(&digest::SHA384),
            (Some([13]), _) | (_, Some([3, 4])) => Some(&digest::SHA512),
            _ => None,
        }
    }
}

/// A leading `*.` stands for exactly one label.
fn name_matches(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => !label.is_empty() && domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

/// One DER value.
#[derive(Clone, Copy)]
struct Element<'a> {
    tag: u8,
    content: &'a [u8],
    whole: &'a [u8],
}

impl<'a> Element<'a> {
    fn read(bytes: &mut Cursor<'a>) -> Result<Self, Malformed> {
        let start = bytes.rest();
        let tag = bytes.u8()?;
        let len = match bytes.u8()? {
            short @ ..=0x7F => short.into(),
            long @ 0x81..=0x83 => bytes.take((long & 3).into())?.iter().fold(0, |len, &b| len << 8 | usize::from(b)),
            _ => return Err(Malformed("a DER length is out of range")),
        };
        let content = bytes.take(len)?;
        Ok(Self { tag, content, whole: &start[..start.len() - bytes.rest().len()] })
    }

    fn children(self) -> Result<Vec<Self>, Malformed> {
        let mut content = Cursor::new(self.content);
        let mut children = Vec::new();
        while !content.is_empty() {
            children.push(Self::read(&mut content)?);
        }
        Ok(children)
    }

    fn child(self, index: usize) -> Result<Self, Malformed> {
        self.children()?.get(index).copied().ok_or(Malformed::SHORT)
    }

    /// In a list of sequences that each start with an identifier and end with a value, the value for `oid`.
    fn find(self, oid: &[u8]) -> Result<Option<Self>, Malformed> {
        for entry in self.children()? {
            if let [identifier, .., value] = entry.children()?[..]
                && identifier.content == oid
            {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn bits(self) -> Result<&'a [u8], Malformed> {
        self.content.strip_prefix(&[0]).ok_or(Malformed("a bit string does not fill its bytes"))
    }

    fn time(self) -> Result<i64, Malformed> {
        let century: &[u8] = match (self.tag, self.content) {
            (UTC_TIME, [b'5'..=b'9', ..]) => b"19",
            (UTC_TIME, _) => b"20",
            _ => b"",
        };
        let time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%SZ", [century, self.content].concat());
        let time = time.map_err(|_| Malformed("a certificate's time is malformed"))?;
        Ok(time.duration_since(jiff::civil::date(1970, 1, 1).into()).as_secs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label() {
        assert!(name_matches(b"*.Example.test", "db.example.test"));
        for host in ["example.test", ".example.test", "a.db.example.test", "db.example.test.other"] {
            assert!(!name_matches(b"*.example.test", host), "{host}");
        }
    }

    #[test]
    fn a_damaged_certificate_is_refused_or_fails_its_signature() {
        let sound = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/certificate.der")).unwrap();
        let (root, algorithms) =
            (Certificate::parse(&sound).unwrap(), super::super::tls::provider().signature_verification_algorithms.all);
        assert!(root.is_issued_by(&root, algorithms));
        crate::base::fuzz::fuzz(&[&sound], 1000, |_, der| {
            let Ok(certificate) = Certificate::parse(der) else { return false };
            assert!(certificate.signed == root.signed || !certificate.is_issued_by(&root, algorithms));
            certificate.is_for("db.example.test")
                && certificate.is_for("127.0.0.1")
                && certificate.binding_hash().is_some()
        });
    }
}
