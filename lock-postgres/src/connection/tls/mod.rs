//! Makes rustls's settings for a handshake.

mod unverified;

use std::fmt::Display;
use std::sync::Arc;

use lock_core::BackendError;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore};

use self::unverified::AnyCertificate;
use super::encryption::{Handshake, Trust};

pub(crate) fn config(handshake: &Handshake) -> Result<ClientConfig, BackendError> {
    // The process-wide default provider is ambiguous when a build has two.
    #[allow(deprecated, reason = "ring needs no C toolchain beyond cc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let versions = [(3, &TLS13), (2, &TLS12)].into_iter();
    let versions = versions.filter(|(minor, _)| handshake.versions.contains(minor));
    let versions: Vec<_> = versions.map(|(_, version)| version).collect();
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_protocol_versions(&versions).map_err(refusal)?;
    let builder = match &handshake.trust {
        Trust::Anyone => builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms))),
        Trust::System => {
            let certificates = rustls_native_certs::load_native_certs().certs;
            builder.with_root_certificates(roots(certificates, "the system's store")?)
        }
        Trust::File { path, source } => {
            let certificates = CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .map_err(|error| refusal(format!("cannot read {source}: {error}")))?;
            builder.with_root_certificates(roots(certificates, source)?)
        }
    };
    let mut config = builder.with_no_client_auth();
    config.enable_sni = handshake.sends_name;
    // `sslnegotiation=direct` needs it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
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
