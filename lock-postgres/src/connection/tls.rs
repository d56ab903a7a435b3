//! Makes rustls's settings for a handshake.

use lock_tls::rustls::ClientConfig;
use lock_tls::{Error, Pem, Settings};

use super::encryption::{Handshake, Trust};

pub(crate) fn config(handshake: &Handshake) -> Result<ClientConfig, Error> {
    let trust = match &handshake.trust {
        Trust::Anyone => lock_tls::Trust::Anyone,
        Trust::System => lock_tls::Trust::System,
        Trust::File { path, source } => lock_tls::Trust::Named(Pem::read(source, path)?),
    };
    let identity = match &handshake.identity {
        Some([certificate, key]) => {
            Some([Pem::read("sslcert", certificate)?, Pem::read("sslkey", key)?])
        }
        None => None,
    };
    let (checks_name, versions) = (handshake.checks_name, handshake.versions.clone());
    let mut config =
        Settings { checks_name, identity, versions, ..Settings::trusting(trust) }.into_config()?;
    config.enable_sni = handshake.sends_name;
    // `sslnegotiation=direct` needs it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}
