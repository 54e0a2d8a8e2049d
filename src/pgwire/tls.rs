//! The client's side of TLS, with libpq's rules for which certificates to trust and to present.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme, version};

use super::certificate::Certificate;
use super::{ConnectionError, Fault, Settings, SslMode, Values, Wire};

pub(super) const SSL_REQUEST: u32 = 1234 << 16 | 5679;

/// RFC 8446's `rsa_pss_pss_*`, which rustls does not name, each with the scheme that does the same for a plain RSA key.
const PSS_KEY_SCHEMES: [(SignatureScheme, SignatureScheme); 3] = [
    (SignatureScheme::Unknown(0x0809), SignatureScheme::RSA_PSS_SHA256),
    (SignatureScheme::Unknown(0x080A), SignatureScheme::RSA_PSS_SHA384),
    (SignatureScheme::Unknown(0x080B), SignatureScheme::RSA_PSS_SHA512),
];

/// How to start TLS. Its files are read once, for all hosts.
pub(super) struct Tls {
    config: Arc<ClientConfig>,
    /// Whether to skip the SSLRequest, as servers allow since 17.
    direct: bool,
    is_required: bool,
}

impl Tls {
    pub fn new(settings: &Settings) -> Result<Self, ConnectionError> {
        let values = &settings.values;
        let provider = provider();
        let names = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
        let least = values.choice("ssl_min_protocol_version", &names)?.unwrap_or(2);
        let most = values.choice("ssl_max_protocol_version", &names[2..])?.unwrap_or(3);
        let versions = [(2, &version::TLS12), (3, &version::TLS13)].into_iter();
        let versions: Vec<_> = versions.filter(|(minor, _)| (least..=most).contains(minor)).map(|v| v.1).collect();
        let no_version = |_| {
            ConnectionError::settings("ssl_min_protocol_version is above ssl_max_protocol_version", "leave one out")
        };
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions);
        let builder = builder.map_err(no_version)?.dangerous();
        let builder = builder.with_custom_certificate_verifier(Arc::new(Verifier::new(settings, &provider)?));
        let mut config = match identity(values, &provider)? {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = values.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true);
        config.resumption = rustls::client::Resumption::disabled();
        let (direct, is_required) = (values.is_tls_direct()?, settings.ssl_mode >= SslMode::Require);
        Ok(Self { config: Arc::new(config), direct, is_required })
    }

    /// Negotiates TLS on a new connection. If the server declines and `sslmode` allows that, the wire stays in the clear.
    pub fn start(&self, wire: &mut Wire, host: &str) -> Result<(), Fault> {
        if !self.direct {
            wire.send(None, &[&SSL_REQUEST.to_be_bytes()])?;
            wire.flush()?;
            match wire.receive_byte()? {
                b'S' => {}
                b'N' if self.is_required => {
                    return Err(Fault::handshake(
                        "sslmode demands TLS, but the server does not offer it",
                        "set ssl = on in the server's configuration, or use sslmode=prefer on a network that you trust",
                    ));
                }
                b'N' => return Ok(()),
                other => return Err(Fault::unexpected(other)),
            }
        }
        let remedy = "name the server in host by its DNS name or IP address";
        let name =
            ServerName::try_from(host.to_owned()).map_err(|error| Fault::handshake(error.to_string(), remedy))?;
        let session = rustls::ClientConnection::new(self.config.clone(), name).map_err(|error| explain(&error))?;
        wire.start_tls(session.into())?;
        if self.direct && wire.tls().is_none_or(|session| session.alpn_protocol().is_none()) {
            let cause = "the server does not confirm PostgreSQL's protocol for sslnegotiation=direct";
            return Err(Fault::handshake(cause, "leave sslnegotiation out"));
        }
        Ok(())
    }
}

pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// The hash of the server's certificate to which SCRAM binds, if the wire has TLS and the hash is defined.
pub(super) fn end_point(wire: &Wire) -> Option<Vec<u8>> {
    let der = wire.tls()?.peer_certificates()?.first()?;
    Some(aws_lc_rs::digest::digest(Certificate::parse(der).ok()?.binding_hash()?, der).as_ref().to_vec())
}

pub(super) fn explain(error: &Error) -> Fault {
    use CertificateError::*;
    let remedy = match error {
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "put a name from the server's certificate in host (and its address in hostaddr, if need be)"
        }
        Error::InvalidCertificate(UnknownIssuer) => "name the authority that signed it in sslrootcert",
        Error::InvalidCertificate(UnknownRevocationStatus) => "put a list from each authority of the chain in sslcrl",
        Error::InvalidCertificate(Revoked) => "give the server a new certificate",
        Error::InvalidCertificate(_) => {
            "check sslrootcert, and that the server's certificate is current and of version 3"
        }
        _ => {
            "check sslcert and sslkey, and the server's log. walrow speaks TLS 1.2 and 1.3, with RSA of 2048 bits or more, \
             ECDSA or Ed25519 keys; on a network that you trust, sslmode=disable does without"
        }
    };
    let is_distrusted = matches!(
        error,
        Error::InvalidCertificate(UnknownIssuer | UnknownRevocationStatus | Revoked | Expired | ExpiredContext { .. })
    );
    Fault::Tls { cause: format!("TLS failed: {error}"), remedy, is_distrusted }
}

pub(super) fn bad_file(keyword: &str, path: &Path, problem: impl std::fmt::Display) -> ConnectionError {
    let cause = format!("{} ({keyword}) cannot be used: {problem}", path.display());
    ConnectionError::settings(cause, format!("name a readable, unencrypted PEM file in {keyword}"))
}

/// A file that is named must exist; one in its usual place need not.
fn optional_file(values: &Values, keyword: &str, in_home: &str) -> Option<PathBuf> {
    values.path(keyword, in_home).filter(|path| values.text(keyword).is_some() || path.exists())
}

/// At least one item.
pub(super) fn read_pem<T: PemObject>(keyword: &str, path: &Path) -> Result<Vec<T>, ConnectionError> {
    match T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<T>, _>>) {
        Ok(items) if items.is_empty() => Err(bad_file(keyword, path, "it holds nothing of that kind")),
        items => items.map_err(|error| bad_file(keyword, path, error)),
    }
}

pub(super) fn read_key(keyword: &str, path: &Path) -> Result<PrivateKeyDer<'static>, ConnectionError> {
    let metadata = fs::metadata(path).map_err(|error| bad_file(keyword, path, error))?;
    // Root may share a key with a group, which is how system-wide keys are handed out.
    if metadata.mode() & if metadata.uid() == 0 { 0o037 } else { 0o077 } != 0 {
        let cause = format!("others have access to the private key {}", path.display());
        return Err(ConnectionError::settings(cause, "chmod 600 it"));
    }
    // The parser's errors can quote the key's lines.
    PrivateKeyDer::from_pem_file(path)
        .map_err(|_| bad_file(keyword, path, "no private key in the clear can be read from it"))
}

/// The client's certificate, if it has one.
fn identity(values: &Values, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, ConnectionError> {
    let wanted = values.choice("sslcertmode", &[("disable", false), ("allow", true)])?.unwrap_or(true);
    let Some(path) = optional_file(values, "sslcert", ".postgresql/postgresql.crt").filter(|_| wanted) else {
        return Ok(None);
    };
    let chain = read_pem("sslcert", &path)?;
    let path = values.path("sslkey", ".postgresql/postgresql.key").unwrap_or_default();
    let key = read_key("sslkey", &path)?;
    let key = provider.key_provider.load_private_key(key).map_err(|error| bad_file("sslkey", &path, error))?;
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// Checks as much of the server's certificate as `sslmode` asks for.
#[derive(Debug)]
struct Verifier {
    /// Present whenever there are roots: libpq then checks the chain in every mode.
    chain: Option<Arc<WebPkiServerVerifier>>,
    /// For what webpki refuses and libpq accepts: a server's certificate that is itself a root, or is of version 1.
    /// Empty if there are revocation lists, which only webpki applies.
    roots: Vec<CertificateDer<'static>>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(settings: &Settings, provider: &Arc<CryptoProvider>) -> Result<Self, ConnectionError> {
        let values = &settings.values;
        let roots = match optional_file(values, "sslrootcert", ".postgresql/root.crt") {
            Some(path) if path == Path::new("system") => Some(rustls_native_certs::load_native_certs().certs),
            Some(path) => Some(read_pem("sslrootcert", &path)?),
            None if settings.ssl_mode < SslMode::VerifyCa => None,
            None => {
                return Err(ConnectionError::settings(
                    "sslmode asks to verify the server, but there is no ~/.postgresql/root.crt",
                    "name the authority's certificate in sslrootcert, or use sslrootcert=system",
                ));
            }
        };
        let (mut chain, mut unrevoked) = (None, Vec::new());
        if let Some(roots) = roots {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let lists = revocation_lists(values)?;
            if lists.is_empty() {
                unrevoked = roots;
            }
            let builder = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
            chain = Some(builder.with_crls(lists).enforce_revocation_expiration().build().map_err(|error| {
                ConnectionError::settings(error.to_string(), "check the files in sslrootcert and sslcrl")
            })?);
        }
        let check_name = settings.ssl_mode == SslMode::VerifyFull;
        Ok(Self { chain, roots: unrevoked, check_name, algorithms: provider.signature_verification_algorithms })
    }
}

fn revocation_lists(values: &Values) -> Result<Vec<CertificateRevocationListDer<'static>>, ConnectionError> {
    let mut lists = Vec::new();
    if let Some(path) = optional_file(values, "sslcrl", ".postgresql/root.crl") {
        lists = read_pem("sslcrl", &path)?;
    }
    if let Some(folder) = values.text("sslcrldir").map(Path::new) {
        let unreadable = |error| bad_file("sslcrldir", folder, error);
        for entry in fs::read_dir(folder).map_err(unreadable)? {
            let path = entry.map_err(unreadable)?.path();
            // `openssl rehash` names each list HASH.r0, HASH.r1 and so on.
            let number = path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
            if number.is_some_and(|number| number.parse::<u32>().is_ok()) {
                lists.extend(read_pem("sslcrldir", &path)?);
            }
        }
        if lists.is_empty() {
            let cause = format!("{} (sslcrldir) has no revocation list", folder.display());
            return Err(ConnectionError::settings(cause, "run `openssl rehash` on it"));
        }
    }
    Ok(lists)
}

fn parse(der: &[u8]) -> Result<Certificate, Error> {
    Certificate::parse(der).map_err(|_| CertificateError::BadEncoding.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        let certificate = parse(der)?;
        let issued = |root: &CertificateDer<'_>| {
            parse(root).is_ok_and(|root| certificate.is_issued_by(&root, self.algorithms.all))
        };
        if self.roots.contains(der) || (certificate.is_version_1() && self.roots.iter().any(issued)) {
            if !certificate.is_current(Duration::from_secs(now.as_secs())) {
                return Err(CertificateError::Expired.into());
            }
        } else {
            match chain.verify_server_cert(der, intermediates, name, ocsp, now) {
                // The name is checked last, so the chain is sound. libpq's rule for names is applied below.
                Ok(_) | Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })) => {}
                // A root of the right name, but with another key.
                Err(Error::InvalidCertificate(CertificateError::BadSignature)) => {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                Err(error) => return Err(error),
            }
        }
        if self.check_name && !certificate.is_for(&name.to_str()) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    /// Checks the handshake's signature by the bare key, whatever the certificate's version.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let twin = PSS_KEY_SCHEMES.iter().find(|(own, _)| *own == signature.scheme);
        let wanted = twin.map_or(signature.scheme, |(_, twin)| *twin);
        let algorithms = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == wanted);
        let valid = parse(der)?.signed(message, signature.signature(), algorithms.map_or(&[], |found| found.1));
        valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let is_pss_key = PSS_KEY_SCHEMES.iter().any(|(own, _)| *own == signature.scheme);
        if is_pss_key || parse(der).is_ok_and(|it| it.is_version_1()) {
            return self.verify_tls12_signature(message, der, signature);
        }
        rustls::crypto::verify_tls13_signature(message, der, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes().into_iter().chain(PSS_KEY_SCHEMES.map(|(own, _)| own)).collect()
    }
}
