//! What every connection needs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lock_core::backend::CredentialSource;
use lock_core::{BackendError, Credentials};
use lock_tls::Trust;
use lock_tls::rustls::ClientConfig;

use crate::rpc::{Authenticate, Member, Range};
use crate::url::{Pem, Target};

pub(crate) struct Settings {
    pub(crate) members: Vec<Member>,
    pub(crate) tls: Option<Arc<ClientConfig>>,
    /// A small read that the user has the right to make.
    pub(crate) probe: Range,
    /// Those that answered at the start were of one cluster.
    pub(super) members_agree: AtomicBool,
    user: Option<String>,
    password: Option<String>,
    callback: Option<CredentialSource>,
}

impl Settings {
    pub(crate) fn new(
        target: &Target,
        callback: Option<CredentialSource>,
        probe: Range,
    ) -> Result<Self, BackendError> {
        let Target { members, user, password, .. } = target.clone();
        let tls = tls(target).map_err(BackendError::refused)?;
        Ok(Self { members, tls, probe, members_agree: false.into(), user, password, callback })
    }

    pub(super) fn has_login(&self) -> bool {
        self.user.is_some() || self.callback.is_some()
    }

    pub(super) async fn login(&self) -> Result<Authenticate, BackendError> {
        let Credentials { username, password, .. } = match &self.callback {
            Some(callback) => callback.get().await?,
            None => Credentials::password(self.password.clone().unwrap_or_default()),
        };
        Ok(Authenticate { name: username.or(self.user.clone()).unwrap_or_default(), password })
    }
}

fn tls(target: &Target) -> Result<Option<Arc<ClientConfig>>, lock_tls::Error> {
    let Target { asks_for_tls, authority, identity, .. } = target;
    if !asks_for_tls && authority.is_none() && identity.is_none() {
        return Ok(None);
    }
    let load = |source, pem: &Pem| match pem {
        Pem::File(path) => lock_tls::Pem::read(source, path),
        Pem::Text(text) => Ok(lock_tls::Pem { source, text: text.clone() }),
    };
    let authority = authority.as_ref().map(|pem| load("`tls_ca`", pem)).transpose()?;
    let mut settings = lock_tls::Settings::trusting(authority.map_or(Trust::System, Trust::Named));
    if let Some([certificate, key]) = identity {
        settings.identity = Some([load("`tls_cert`", certificate)?, load("`tls_key`", key)?]);
    }
    let mut config = settings.into_config()?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Some(Arc::new(config)))
}
