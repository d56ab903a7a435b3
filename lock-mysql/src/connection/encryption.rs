//! What a URL says about TLS, with the meanings that the `mysql` client gives.

use std::path::PathBuf;

use lock_url::{Mistake, Options, plain};
use mysql_async::{ClientIdentity, SslOpts};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Encryption {
    Off,
    /// Unless the server has no TLS.
    Preferred(SslOpts),
    Required(SslOpts),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

impl Encryption {
    /// Certificates go unchecked, since servers make their own by default.
    pub(super) fn preferred() -> Self {
        Self::Preferred(SslOpts::default().with_danger_accept_invalid_certs(true))
    }

    pub(super) fn read(options: &mut Options) -> Result<Self, Mistake> {
        let mode = mode(options)?;
        let mut file = |name| {
            let unreadable = |error| Mistake::new(format!("cannot read `{name}`: {error}"));
            let path = options.take(name).map(PathBuf::from);
            path.map(|path| std::fs::File::open(&path).map(|_| path).map_err(unreadable))
                .transpose()
        };
        let (authority, identity) = (file("ssl-ca")?, (file("ssl-cert")?, file("ssl-key")?));
        let identity = match identity {
            (Some(certificate), Some(key)) => {
                Some(ClientIdentity::new(certificate.into(), key.into()))
            }
            (None, None) => None,
            _ => return Err(Mistake::new("`ssl-cert` and `ssl-key` go together")),
        };
        let mode = match (mode, &authority) {
            (None | Some(Mode::Preferred | Mode::Required), Some(_)) => Mode::VerifyCa,
            (None, None) if identity.is_some() => Mode::Required,
            (mode, _) => mode.unwrap_or(Mode::Preferred),
        };
        let tls = SslOpts::default()
            .with_client_identity(identity)
            .with_disable_built_in_roots(authority.is_some())
            .with_danger_accept_invalid_certs(mode < Mode::VerifyCa)
            // With public authorities, anyone can have a certificate for some name.
            .with_danger_skip_domain_validation(mode == Mode::VerifyCa && authority.is_some())
            .with_root_certs(authority.into_iter().map(Into::into).collect());
        Ok(match mode {
            Mode::Disabled => Self::Off,
            Mode::Preferred => Self::Preferred(tls),
            _ => Self::Required(tls),
        })
    }
}

/// `ssl-mode`, or else the three flags that mysql_async has for it.
fn mode(options: &mut Options) -> Result<Option<Mode>, Mistake> {
    let flags = ["require_ssl", "verify_ca", "verify_identity"].map(|name| options.flag(name));
    let [require, verify_ca, verify_identity] = flags;
    let of_flags = match (require?, verify_ca?, verify_identity?) {
        (None | Some(false), ..) => None,
        (_, Some(false), _) => Some(Mode::Required),
        (_, _, Some(false)) => Some(Mode::VerifyCa),
        _ => Some(Mode::VerifyIdentity),
    };
    let Some(mode) = options.take("ssl-mode") else { return Ok(of_flags) };
    Ok(Some(match &*plain(&mode) {
        "disabled" | "disable" => Mode::Disabled,
        "preferred" | "prefer" => Mode::Preferred,
        "required" | "require" => Mode::Required,
        "verifyca" => Mode::VerifyCa,
        "verifyidentity" | "verifyfull" => Mode::VerifyIdentity,
        _ => {
            let modes = "DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY";
            return Err(Mistake::new(format!("`ssl-mode` takes {modes}")));
        }
    }))
}
