//! Decides how connections are protected: never less than libpq would protect them.

#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::path::PathBuf;

use tokio_postgres::config::ChannelBinding;

use super::environment::Environment;

/// What the address says, in libpq's words. Each setting outranks its environment variable.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stated {
    pub(crate) mode: Option<String>,
    pub(crate) authorities: Option<String>,
    pub(crate) channel_binding: Option<String>,
    pub(crate) negotiation: Option<String>,
    /// No `mode` may stand for `prefer`, so the environment can only raise it.
    pub(crate) may_have_said_prefer: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Circumstances {
    pub(crate) any_socket: bool,
    pub(crate) only_sockets: bool,
    /// The program gave TLS settings of its own.
    pub(crate) own_tls: bool,
    pub(crate) tls_is_built: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) encryption: Encryption,
    pub(crate) channel_binding: ChannelBinding,
    /// Whether the handshake starts without first asking the server.
    pub(crate) direct: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Encryption {
    Off,
    /// Clear text is for a server that has no TLS, and never follows a failed handshake.
    Preferred(Handshake),
    Required(Handshake),
    /// Required, with the program's own settings.
    Own,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Handshake {
    pub(crate) trust: Trust,
    /// The `x` of TLS 1.x.
    pub(crate) versions: RangeInclusive<u8>,
    pub(crate) sends_name: bool,
    /// Whether a verified certificate must also name the host.
    pub(crate) checks_name: bool,
    /// The client's certificate and its key.
    pub(crate) identity: Option<[PathBuf; 2]>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    Anyone,
    System,
    /// Messages give the `source` and not the path, which in a URL may follow a password.
    File {
        path: PathBuf,
        source: &'static str,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    NoVerify,
    VerifyCa,
    Require,
}

/// `require` verifies the chain and the name, as `verify-full` does. `no-verify` is what libpq
/// means by `require`.
const MODES: [(&str, Mode); 7] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Prefer),
    ("prefer", Mode::Prefer),
    ("no-verify", Mode::NoVerify),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::Require),
];
const BINDINGS: [(&str, ChannelBinding); 3] = [
    ("disable", ChannelBinding::Disable),
    ("prefer", ChannelBinding::Prefer),
    ("require", ChannelBinding::Require),
];
const NEGOTIATIONS: [(&str, bool); 2] = [("postgres", false), ("direct", true)];
const VERSIONS: [(&str, u8); 4] = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

const UNSET: &str = "leave it out";
const OWN_SETTINGS: &str = "give the builder's `tls` a rustls config that does the same";

/// A value, and the option or variable that gave it.
type Setting<'a> = Option<(&'static str, &'a str)>;

/// The error says which setting cannot be honoured, and what to do.
pub(crate) fn decide(
    stated: &Stated,
    environment: &Environment,
    circumstances: Circumstances,
) -> Result<Plan, String> {
    refuse_unsupported(environment, circumstances)?;
    let binding =
        either(environment, "channel_binding", &stated.channel_binding, "PGCHANNELBINDING");
    let channel_binding = one_of(binding, &BINDINGS)?.unwrap_or(ChannelBinding::Prefer);
    let negotiation =
        either(environment, "sslnegotiation", &stated.negotiation, "PGSSLNEGOTIATION");
    let direct = one_of(negotiation, &NEGOTIATIONS)?.unwrap_or(false);
    let authorities = either(environment, "sslrootcert", &stated.authorities, "PGSSLROOTCERT");
    let mode = mode(stated, environment)?;

    let encryption = match (mode, authorities) {
        _ if circumstances.only_sockets => Encryption::Off,
        _ if circumstances.own_tls => Encryption::Own,
        (Mode::Disable, Some((source, "system"))) => {
            return Err(format!("{source}=system asks for TLS, which the sslmode disables"));
        }
        (Mode::Disable, _) => Encryption::Off,
        _ if !circumstances.tls_is_built => {
            return Err("this connection would use TLS: enable lock-postgres's `tls` feature, or \
                        accept clear text with sslmode=disable"
                .into());
        }
        (Mode::NoVerify, _) => {
            let handshake = handshake(None, Trust::Anyone, environment)?;
            Encryption::Required(Handshake { trust: Trust::Anyone, ..handshake })
        }
        (Mode::Require | Mode::VerifyCa, _) | (_, Some((_, "system"))) => {
            let handshake = handshake(authorities, Trust::System, environment)?;
            // Anyone can get a certificate from a public authority.
            let checks_name = mode != Mode::VerifyCa || handshake.trust == Trust::System;
            Encryption::Required(Handshake { checks_name, ..handshake })
        }
        (Mode::Prefer, _) => {
            Encryption::Preferred(handshake(authorities, Trust::Anyone, environment)?)
        }
    };
    if let (Some((source, _)), true, Encryption::Preferred(_)) = (negotiation, direct, &encryption)
    {
        return Err(format!("{source}=direct needs sslmode=require"));
    }
    Ok(Plan { direct: direct && encryption != Encryption::Off, encryption, channel_binding })
}

fn refuse_unsupported(
    environment: &Environment,
    circumstances: Circumstances,
) -> Result<(), String> {
    refuse(
        environment,
        "PGSERVICE",
        &[],
        "leave it out, and put the service's settings in the URL",
    )?;
    refuse(
        environment,
        "PGREQUIREAUTH",
        &[],
        "leave it out; channel_binding=require demands SCRAM",
    )?;
    refuse(
        environment,
        "PGGSSENCMODE",
        &["disable", "prefer"],
        "leave it out, and use sslmode=require",
    )?;
    refuse(environment, "PGMINPROTOCOLVERSION", &["3.0"], UNSET)?;
    refuse(environment, "PGSSLCERTMODE", &["disable", "allow"], UNSET)?;
    if circumstances.any_socket {
        refuse(environment, "PGREQUIREPEER", &[], UNSET)?;
    }
    Ok(())
}

fn mode(stated: &Stated, environment: &Environment) -> Result<Mode, String> {
    let has_authorities = stated.authorities.is_some();
    if let Some(mode) = one_of(stated.mode.as_deref().map(|mode| ("sslmode", mode)), &MODES)? {
        return Ok(if mode == Mode::Prefer && has_authorities { Mode::Require } else { mode });
    }
    let old_demand = environment.get("PGREQUIRESSL").is_some_and(|value| value.starts_with('1'));
    Ok(match one_of(variable(environment, "PGSSLMODE"), &MODES)? {
        Some(Mode::VerifyCa) => Mode::VerifyCa,
        _ if has_authorities => Mode::Require,
        Some(mode) if stated.may_have_said_prefer => mode.max(Mode::Prefer),
        Some(mode) => mode,
        None if old_demand => Mode::Require,
        None => Mode::Prefer,
    })
}

fn handshake(
    authorities: Setting<'_>,
    otherwise: Trust,
    environment: &Environment,
) -> Result<Handshake, String> {
    let trust = match (authorities, &environment.authorities) {
        (Some((_, "system")), _) => Trust::System,
        (Some((source, path)), _) => Trust::File { path: path.into(), source },
        (None, Some(path)) => Trust::File { path: path.clone(), source: "~/.postgresql/root.crt" },
        (None, None) => otherwise,
    };
    refuse(environment, "PGSSLCRL", &[], OWN_SETTINGS)?;
    refuse(environment, "PGSSLCRLDIR", &[], OWN_SETTINGS)?;
    if environment.has_revocations && matches!(trust, Trust::File { .. }) {
        return Err(format!("~/.postgresql/root.crl is not supported: {OWN_SETTINGS}"));
    }
    let version = |name| one_of(variable(environment, name), &VERSIONS);
    let oldest = version("PGSSLMINPROTOCOLVERSION")?.unwrap_or(2).max(2);
    let versions = oldest..=version("PGSSLMAXPROTOCOLVERSION")?.unwrap_or(3);
    if versions.is_empty() {
        return Err("PGSSLMAXPROTOCOLVERSION is below TLSv1.2 or PGSSLMINPROTOCOLVERSION".into());
    }
    let sends_name = environment.get("PGSSLSNI").is_none_or(|value| value.starts_with('1'));
    Ok(Handshake {
        trust,
        versions,
        sends_name,
        checks_name: true,
        identity: identity(environment)?,
    })
}

fn identity(environment: &Environment) -> Result<Option<[PathBuf; 2]>, String> {
    let file =
        |name, usual: &Option<PathBuf>| environment.get(name).map(PathBuf::from).or(usual.clone());
    let [certificate, key] = &environment.identity;
    match (file("PGSSLCERT", certificate), file("PGSSLKEY", key)) {
        _ if environment.get("PGSSLCERTMODE") == Some("disable") => Ok(None),
        (None, _) => Ok(None),
        (Some(certificate), Some(key)) => Ok(Some([certificate, key])),
        (Some(_), None) => Err("a client certificate needs its key: name that with sslkey".into()),
    }
}

fn variable<'a>(environment: &'a Environment, name: &'static str) -> Setting<'a> {
    environment.get(name).map(|value| (name, value))
}

fn either<'a>(
    environment: &'a Environment,
    option: &'static str,
    stated: &'a Option<String>,
    name: &'static str,
) -> Setting<'a> {
    stated.as_deref().map(|value| (option, value)).or_else(|| variable(environment, name))
}

fn one_of<T: Copy>(setting: Setting<'_>, choices: &[(&str, T)]) -> Result<Option<T>, String> {
    let Some((source, value)) = setting else { return Ok(None) };
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
    found.map(|&(_, choice)| Some(choice)).ok_or_else(|| {
        let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
        format!("{source} must be one of {}", words.join(", "))
    })
}

fn refuse(
    environment: &Environment,
    name: &str,
    harmless: &[&str],
    cure: &str,
) -> Result<(), String> {
    match environment.get(name) {
        Some(value) if !harmless.contains(&value) => {
            Err(format!("{name} asks for something that lock-postgres cannot do: {cure}"))
        }
        _ => Ok(()),
    }
}
