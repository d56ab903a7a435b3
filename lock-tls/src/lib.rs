#![doc = include_str!("../README.md")]

mod verifier;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use rustls;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore};

use crate::verifier::{Trusted, Verifier};

/// A setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot set up TLS: {0}")]
pub struct Error(String);

/// PEM text, which may be a secret.
pub struct Pem {
    /// The setting that gave it, for errors.
    pub source: &'static str,
    /// The text.
    pub text: Vec<u8>,
}

/// Whose certificates are accepted.
pub enum Trust {
    /// Any at all, so anyone on the path can pose as the server.
    Anyone,
    /// Those that the system's authorities have signed.
    System,
    /// These, and those that they have signed.
    Named(Pem),
}

/// How a client shakes hands.
pub struct Settings {
    /// Whose certificates are accepted.
    pub trust: Trust,
    /// Whether a trusted certificate must also name the host.
    pub checks_name: bool,
    /// Hosts that it may name in place of the one that was dialled.
    pub other_names: Vec<String>,
    /// The client's certificate and its unencrypted key.
    pub identity: Option<[Pem; 2]>,
    /// The `x` of TLS 1.x.
    pub versions: RangeInclusive<u8>,
}

impl Settings {
    /// Checks the host's name, presents no certificate, and allows TLS 1.2 and 1.3.
    pub fn trusting(trust: Trust) -> Self {
        Self { trust, checks_name: true, other_names: Vec::new(), identity: None, versions: 2..=3 }
    }

    /// Makes rustls's settings.
    ///
    /// # Errors
    /// There is no authority to trust, or the identity or the versions cannot be used.
    pub fn into_config(self) -> Result<ClientConfig, Error> {
        #[allow(deprecated, reason = "ring needs no C toolchain beyond cc")]
        let provider = CryptoProvider::get_default()
            .map_or_else(|| Arc::new(rustls::crypto::ring::default_provider()), Arc::clone);
        let other_names = self.other_names.into_iter().map(ServerName::try_from);
        let verifier = Verifier {
            algorithms: provider.signature_verification_algorithms,
            trusted: self.trust.load()?,
            checks_name: self.checks_name,
            other_names: other_names.flatten().collect(),
        };
        let versions = [(3, &TLS13), (2, &TLS12)].into_iter();
        let versions = versions.filter(|(minor, _)| self.versions.contains(minor));
        let versions: Vec<_> = versions.map(|(_, version)| version).collect();
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|error| Error(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some([certificate, key]) = self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let secret = PrivateKeyDer::from_pem_slice(&key.text)
            .map_err(|_| key.error("it must be an unencrypted key in PEM form"))?;
        builder.with_client_auth_cert(certificate.certificates()?, secret).map_err(|error| {
            Error(format!("cannot use {} with {}: {error}", certificate.source, key.source))
        })
    }
}

impl Trust {
    fn load(self) -> Result<Option<Trusted>, Error> {
        let (source, authorities, named) = match self {
            Self::Anyone => return Ok(None),
            Self::System => {
                ("the system's store", rustls_native_certs::load_native_certs().certs, Vec::new())
            }
            Self::Named(pem) => (pem.source, pem.certificates()?, pem.certificates()?),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        if roots.is_empty() {
            return Err(Error(format!(
                "found no certificate authority in {source}; name a file that has one in PEM form"
            )));
        }
        Ok(Some(Trusted { roots, named }))
    }
}

impl Pem {
    /// Reads a file.
    ///
    /// # Errors
    /// It cannot be read.
    pub fn read(source: &'static str, path: &std::path::Path) -> Result<Self, Error> {
        let text =
            std::fs::read(path).map_err(|error| Error(format!("cannot read {source}: {error}")))?;
        Ok(Self { source, text })
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let certificates = CertificateDer::pem_slice_iter(&self.text).collect::<Result<_, _>>();
        certificates.map_err(|_| self.error("it must hold certificates in PEM form"))
    }

    fn error(&self, why: impl Display) -> Error {
        Error(format!("cannot read {}: {why}", self.source))
    }
}
