//! Fills in what an address leaves out from libpq's variables and its password file.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::environment::Environment;

const DEFAULT_PORT: u16 = 5432;

/// The error names the variable at fault, and quotes nothing.
pub(super) fn fill_in(config: &mut Config, environment: &Environment) -> Result<(), String> {
    let list = |name| environment.get(name).into_iter().flat_map(|list| list.split(','));
    let invalid = |name: &str, form: &str| format!("{name} must be {form}");
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        for host in list("PGHOST") {
            if host.contains(['@', '=']) {
                return Err(invalid("PGHOST", "a host's name or a folder, with no login"));
            }
            config.host(host);
        }
        for address in list("PGHOSTADDR") {
            config.hostaddr(address.parse().map_err(|_| invalid("PGHOSTADDR", "an IP address"))?);
        }
    }
    if config.get_ports().is_empty() {
        for port in list("PGPORT") {
            config.port(port.parse().map_err(|_| invalid("PGPORT", "a port"))?);
        }
    }
    let unless = |given: Option<&str>, name| {
        environment.get(name).filter(|_| given.is_none_or(str::is_empty))
    };
    unless(config.get_user(), "PGUSER").map(|user| config.user(user));
    unless(config.get_dbname(), "PGDATABASE").map(|name| config.dbname(name));
    unless(config.get_options(), "PGOPTIONS").map(|options| config.options(options));
    unless(config.get_application_name(), "PGAPPNAME").map(|name| config.application_name(name));
    if let (None, Some(text)) = (config.get_connect_timeout(), environment.get("PGCONNECT_TIMEOUT"))
    {
        let seconds: i64 =
            text.parse().map_err(|_| invalid("PGCONNECT_TIMEOUT", "whole seconds"))?;
        if seconds > 0 {
            config.connect_timeout(Duration::from_secs(seconds.unsigned_abs()));
        }
    }
    if config.get_password().is_none_or(<[u8]>::is_empty) {
        let file =
            environment.get("PGPASSFILE").map(PathBuf::from).or(environment.passwords.clone());
        let stored = || stored_password(&read_private(&file?)?, config);
        environment
            .get("PGPASSWORD")
            .map(str::to_owned)
            .or_else(stored)
            .map(|it| config.password(it));
    }
    Ok(())
}

/// Like libpq, it passes over a file that others may read.
fn read_private(path: &Path) -> Option<String> {
    let (mut file, mut bytes) = (std::fs::File::open(path).ok()?, Vec::new());
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&file.metadata().ok()?) & 0o077 != 0 {
        tracing::warn!("PostgreSQL's password file is ignored, since others have access to it");
        return None;
    }
    file.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Each host with its port.
pub(super) fn servers(config: &Config) -> impl Iterator<Item = (&Host, u16)> {
    let ports = config.get_ports().iter().copied().cycle().chain(std::iter::repeat(DEFAULT_PORT));
    config.get_hosts().iter().zip(ports)
}

/// The driver gives every host the same password, so the file must do so too.
fn stored_password(file: &str, config: &Config) -> Option<String> {
    let user = config.get_user()?;
    let mut passwords = servers(config).map(|(host, port)| {
        let host = match host {
            Host::Tcp(name) => name,
            #[cfg(unix)]
            Host::Unix(_) => "localhost",
        };
        let wanted = [host, &port.to_string(), config.get_dbname().unwrap_or(user), user];
        let lines = file.trim_start_matches('\u{feff}').lines().filter(|it| !it.starts_with('#'));
        lines.map(fields).find_map(|fields| {
            let fits =
                wanted.iter().zip(&fields).all(|(want, field)| field == "*" || field == want);
            fields.into_iter().nth(wanted.len()).filter(|_| fits)
        })
    });
    let first = passwords.next()??;
    passwords.all(|other| other.as_ref() == Some(&first)).then_some(first)
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut rest) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = rest.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(rest.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_goes_only_to_the_servers_that_its_line_names() {
        let file = "\u{feff}a:5432:shop:app:one\r\n#*:*:*:*:comment\n\nb:*\nb:1:*:app:t\\:w\\\\o\nc:*:*:*:one";
        for (address, password) in [
            ("host=a dbname=shop user=app", Some("one")),
            ("host=a,c dbname=shop user=app", Some("one")),
            ("host=b port=1 user=app", Some(r"t:w\o")),
            ("host=a user=app", None),
            ("host=b user=app", None),
            ("host=a,d dbname=shop user=app", None),
        ] {
            assert_eq!(
                stored_password(file, &address.parse().unwrap()).as_deref(),
                password,
                "{address}"
            );
        }
    }
}
