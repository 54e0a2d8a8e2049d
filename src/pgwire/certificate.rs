//! The few fields of an X.509 certificate that libpq's rules need and rustls does not expose.
//!
//! Chains are webpki's job. It refuses version 1 certificates, which are what `openssl x509 -req` long made by
//! default, so one link, from such a certificate straight to a root, can be checked here.

use std::net::IpAddr;
use std::time::Duration;

use aws_lc_rs::digest;
use rustls::pki_types::SignatureVerificationAlgorithm;
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner, Version};
use x509_cert::der::oid::db::{rfc4519, rfc5912};
use x509_cert::der::{self, Any, AnyRef, Decode, Encode, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::spki::{AlgorithmIdentifierOwned, ObjectIdentifier};

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

/// `Raw`, since OpenSSL does not insist on RFC 5280's rules for serial numbers and times.
pub(super) struct Certificate(CertificateInner<Raw>);

impl Certificate {
    pub fn parse(der: &[u8]) -> der::Result<Self> {
        CertificateInner::from_der(der).map(Self)
    }

    fn fields(&self) -> &TbsCertificateInner<Raw> {
        self.0.tbs_certificate()
    }

    pub fn is_version_1(&self) -> bool {
        self.fields().version() == Version::V1 && self.fields().extensions().is_none()
    }

    /// `now` counts from 1970.
    pub fn is_current(&self, now: Duration) -> bool {
        let validity = self.fields().validity();
        (validity.not_before.to_unix_duration()..=validity.not_after.to_unix_duration()).contains(&now)
    }

    /// Whether this certificate's key made `signature`, by one of `algorithms`.
    pub fn signed(&self, message: &[u8], signature: &[u8], algorithms: Algorithms<'_>) -> bool {
        let info = self.fields().subject_public_key_info();
        // An RSA key that is reserved for PSS has another label, and the same numbers.
        let kind = match info.algorithm.oid {
            rfc5912::ID_RSASSA_PSS => {
                &AlgorithmIdentifierOwned { oid: rfc5912::RSA_ENCRYPTION, parameters: Some(Any::null()) }
            }
            _ => &info.algorithm,
        };
        let key = info.subject_public_key.raw_bytes();
        let mut fitting = algorithms.iter().filter(|algorithm| is_named(kind, &algorithm.public_key_alg_id()));
        fitting.any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
    }

    pub fn is_issued_by(&self, root: &Self, algorithms: Algorithms<'_>) -> bool {
        let mut named = algorithms.to_vec();
        named.retain(|algorithm| is_named(self.fields().signature(), &algorithm.signature_alg_id()));
        self.fields().issuer() == root.fields().subject()
            && self.fields().to_der().is_ok_and(|fields| root.signed(&fields, self.0.signature().raw_bytes(), &named))
    }

    /// libpq's rule: any alternative name, or the common name if none of them is of the host's kind.
    pub fn is_for(&self, host: &str) -> bool {
        let address = host.parse().ok().map(|address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        });
        let Ok(extension) = self.fields().get_extension::<SubjectAltName>() else { return false };
        let (mut names, mut addresses) = (Vec::new(), Vec::new());
        for name in extension.iter().flat_map(|(_, SubjectAltName(names))| names) {
            match name {
                GeneralName::DnsName(name) => names.push(name.as_bytes()),
                GeneralName::IpAddress(octets) => addresses.push(octets.as_bytes()),
                _ => {}
            }
        }
        let own_kind = if address.is_some() { &addresses } else { &names };
        if own_kind.is_empty() {
            let common_name = self.fields().subject().iter().find(|part| part.oid == rfc4519::COMMON_NAME);
            names.extend(common_name.map(|name| name.value.value()));
        }
        names.iter().any(|pattern| name_matches(pattern, host))
            || address.is_some_and(|address| addresses.contains(&&address[..]))
    }

    /// The hash for `tls-server-end-point`: the signature's own, but SHA-256 in place of MD5 and SHA-1 (RFC 5929).
    pub fn binding_hash(&self) -> Option<&'static digest::Algorithm> {
        use rfc5912::*;
        const ECDSA_WITH_SHA_1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.1");
        let algorithm = self.0.signature_algorithm();
        match if algorithm.oid == ID_RSASSA_PSS { pss_hash(algorithm.parameters.as_ref()?)? } else { algorithm.oid } {
            MD_5_WITH_RSA_ENCRYPTION | SHA_1_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_1 | ID_SHA_1 => Some(&digest::SHA256),
            SHA_224_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_224 | ID_SHA_224 => Some(&digest::SHA224),
            SHA_256_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_256 | ID_SHA_256 => Some(&digest::SHA256),
            SHA_384_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_384 | ID_SHA_384 => Some(&digest::SHA384),
            SHA_512_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_512 | ID_SHA_512 => Some(&digest::SHA512),
            _ => None,
        }
    }
}

/// rustls names an algorithm by the content of its identifier, without the header.
fn is_named(algorithm: &AlgorithmIdentifierOwned, content: &[u8]) -> bool {
    Any::encode_from(algorithm).is_ok_and(|algorithm| algorithm.value() == content)
}

/// Field 0 of `RSASSA-PSS-params`, which is SHA-1 if it is left out (RFC 4055).
fn pss_hash(parameters: &Any) -> Option<ObjectIdentifier> {
    let fields: Vec<AnyRef<'_>> = parameters.decode_as().ok()?;
    match fields.first().filter(|field| field.tag().number().value() == 0) {
        Some(field) => Some(AlgorithmIdentifierOwned::from_der(field.value()).ok()?.oid),
        None => Some(rfc5912::ID_SHA_1),
    }
}

/// A leading `*.` stands for exactly one label.
fn name_matches(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => !label.is_empty() && domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    #[test]
    fn a_wildcard_stands_for_one_label() {
        assert!(name_matches(b"*.Example.test", "db.example.test"));
        for host in ["example.test", ".example.test", "a.db.example.test", "db.example.test.other"] {
            assert!(!name_matches(b"*.example.test", host), "{host}");
        }
    }

    fuzzed!(protocol: a_damaged_certificate_is_refused_or_fails_its_signature);
    fn a_damaged_certificate_is_refused_or_fails_its_signature() {
        let sound = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/certificate.der")).unwrap();
        let (root, algorithms) =
            (Certificate::parse(&sound).unwrap(), super::super::tls::provider().signature_verification_algorithms.all);
        assert!(root.is_issued_by(&root, algorithms));
        fuzz(&[&sound], 1000, |_, der| {
            let Ok(certificate) = Certificate::parse(der) else { return false };
            assert!(certificate.fields() == root.fields() || !certificate.is_issued_by(&root, algorithms));
            certificate.is_for("db.example.test")
                && certificate.is_for("127.0.0.1")
                && certificate.binding_hash().is_some()
        });
    }
}
