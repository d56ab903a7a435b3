//! Whom a TLS connection trusts.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use lock_core::BackendError;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

/// Trusts the authorities in a PEM file, or else the system's.
pub(crate) fn trusting(authorities: Option<&Path>) -> Result<ClientConfig, BackendError> {
    let certificates = match authorities {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| refusal(format!("cannot read sslrootcert {path:?}: {error}")))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(refusal("found no certificate authority; name a PEM file with sslrootcert"));
    }
    // The process-wide default provider is ambiguous when a build has two.
    #[allow(deprecated, reason = "ring needs no C toolchain beyond cc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(refusal)?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    // `sslnegotiation=direct` needs it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn refusal(problem: impl Display) -> BackendError {
    BackendError::refused(format!("cannot set up TLS: {problem}"))
}
