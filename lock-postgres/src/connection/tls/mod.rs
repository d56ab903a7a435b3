//! Makes rustls's settings for a handshake.

mod verifier;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use lock_core::BackendError;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore};

use self::verifier::{Trusted, Verifier};
use super::encryption::{Handshake, Trust};

pub(crate) fn config(handshake: &Handshake) -> Result<ClientConfig, BackendError> {
    // The program's own, if it has installed one. None is installed for it.
    #[allow(deprecated, reason = "ring needs no C toolchain beyond cc")]
    let provider = CryptoProvider::get_default()
        .map_or_else(|| Arc::new(rustls::crypto::ring::default_provider()), Arc::clone);
    let algorithms = provider.signature_verification_algorithms;
    let versions = [(3, &TLS13), (2, &TLS12)].into_iter();
    let versions = versions.filter(|(minor, _)| handshake.versions.contains(minor));
    let versions: Vec<_> = versions.map(|(_, version)| version).collect();
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_protocol_versions(&versions).map_err(refusal)?;
    let trusted = match &handshake.trust {
        Trust::Anyone => None,
        Trust::System => {
            let roots =
                roots(rustls_native_certs::load_native_certs().certs, "the system's store")?;
            Some(Trusted { roots, named: Vec::new() })
        }
        Trust::File { path, source } => {
            let named = certificates(path, source)?;
            Some(Trusted { roots: roots(named.clone(), source)?, named })
        }
    };
    let verifier = Verifier { algorithms, trusted, checks_name: handshake.checks_name };
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match &handshake.identity {
        None => builder.with_no_client_auth(),
        Some([certificate, key]) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|error| {
                refusal(format!("cannot read sslkey, which must be unencrypted PEM: {error}"))
            })?;
            builder
                .with_client_auth_cert(certificates(certificate, "sslcert")?, key)
                .map_err(|error| refusal(format!("cannot use sslcert with sslkey: {error}")))?
        }
    };
    config.enable_sni = handshake.sends_name;
    // `sslnegotiation=direct` needs it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn certificates(path: &Path, source: &str) -> Result<Vec<CertificateDer<'static>>, BackendError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| refusal(format!("cannot read {source}: {error}")))
}

fn roots(certificates: Vec<CertificateDer>, source: &str) -> Result<RootCertStore, BackendError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(refusal(format!(
            "found no certificate authority in {source}; name a PEM file with sslrootcert"
        )));
    }
    Ok(roots)
}

fn refusal(problem: impl Display) -> BackendError {
    BackendError::refused(format!("cannot set up TLS: {problem}"))
}
