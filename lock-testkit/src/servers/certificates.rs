//! A private certificate authority for one test server.

use std::{fmt, io};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};

/// A freshly made authority and the certificates it signed, all in PEM.
#[derive(Clone)]
#[non_exhaustive]
pub struct Certificates {
    /// The authority's certificate, for the client to trust.
    pub ca: String,
    /// The server's certificate, valid for `localhost` and `127.0.0.1`.
    pub server_certificate: String,
    /// The server's private key.
    pub server_key: String,
    /// A client certificate that the server trusts.
    pub client_certificate: String,
    /// The client's private key.
    pub client_key: String,
}

impl Certificates {
    pub(super) fn generate() -> io::Result<Self> {
        Self::sign_all().map_err(io::Error::other)
    }

    fn sign_all() -> Result<Self, rcgen::Error> {
        let mut authority = named("lock-testkit authority")?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let issue = |name, purpose| -> Result<(String, String), rcgen::Error> {
            let mut params = named(name)?;
            params.extended_key_usages.push(purpose);
            let key = KeyPair::generate()?;
            Ok((params.signed_by(&key, &authority)?.pem(), key.serialize_pem()))
        };
        let (server_certificate, server_key) =
            issue("localhost", ExtendedKeyUsagePurpose::ServerAuth)?;
        let (client_certificate, client_key) =
            issue("client", ExtendedKeyUsagePurpose::ClientAuth)?;
        let ca = authority.pem();
        Ok(Self { ca, server_certificate, server_key, client_certificate, client_key })
    }
}

fn named(name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificates").finish_non_exhaustive()
    }
}
