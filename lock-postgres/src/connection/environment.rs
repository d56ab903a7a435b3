//! What libpq would find around this process: its variables, and its files in the home folder.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;

#[derive(Default)]
pub(crate) struct Environment {
    pub(crate) variables: HashMap<String, String>,
    /// `root.crt`, if it exists.
    pub(crate) authorities: Option<PathBuf>,
    /// Whether `root.crl` exists.
    pub(crate) has_revocations: bool,
    /// `postgresql.crt` and `postgresql.key`, if they exist.
    pub(crate) identity: [Option<PathBuf>; 2],
    /// Where passwords are kept unless a variable says otherwise.
    pub(crate) passwords: Option<PathBuf>,
}

impl Environment {
    /// `stated` outranks the process's own variables.
    pub(crate) fn read(stated: &[(&str, String)]) -> Self {
        let variables = env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok().filter(|name| name.starts_with("PG"))?;
            Some((name, value.to_string_lossy().into_owned()))
        });
        let stated = stated.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
        let folder = if cfg!(windows) {
            env::var_os("APPDATA").map(|data| PathBuf::from(data).join("postgresql"))
        } else {
            env::home_dir().map(|home| home.join(".postgresql"))
        };
        let file = |name| Some(folder.as_ref()?.join(name)).filter(|path| path.exists());
        Self {
            variables: variables.chain(stated).collect(),
            identity: ["postgresql.crt", "postgresql.key"].map(file),
            passwords: match cfg!(windows) {
                true => file("pgpass.conf"),
                false => env::home_dir().map(|home| home.join(".pgpass")),
            },
            authorities: file("root.crt"),
            has_revocations: file("root.crl").is_some(),
        }
    }

    /// An empty variable counts as unset.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}
