//! How a server is set up, and whether that is safe for locks. No I/O.

use std::collections::HashMap;

use lock_core::BackendError;

use crate::connection::url::Waivers;
use crate::error;

pub(super) const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version',
    'server_id', 'hostname', 'port', 'read_only', 'log_bin', 'sync_binlog',
    'innodb_flush_log_at_trx_commit', 'wsrep_on', 'group_replication_group_name',
    'group_replication_single_primary_mode', 'group_replication_consistency')";

pub(super) struct Status {
    pub(super) variables: HashMap<String, String>,
    /// Whether it applies another server's writes. `None` if this account may not ask.
    pub(super) replicates: Option<bool>,
}

impl Status {
    pub(super) fn get(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        !["", "0", "OFF"].contains(&self.get(name))
    }

    /// The setting by which a crash of the machine can lose a commit.
    pub(super) fn unflushed_by(&self) -> Option<&'static str> {
        if !["1", "3"].contains(&self.get("innodb_flush_log_at_trx_commit")) {
            return Some("innodb_flush_log_at_trx_commit");
        }
        (self.is_on("log_bin") && self.get("sync_binlog") != "1").then_some("sync_binlog")
    }

    pub(super) fn judge(&self, waivers: Waivers) -> Result<(), BackendError> {
        let version = self.get("version");
        let numbers = version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
        let least: &[u32] = if version.contains("MariaDB") { &[10, 6] } else { &[8, 0, 22] };
        if numbers.lt(least.iter().copied()) {
            return Err(BackendError::refused(format!(
                "locks need MySQL 8.0.22 or MariaDB 10.6, or later, and this server is {version}"
            )));
        }
        if self.is_on("read_only") {
            return Err(error::read_only());
        }
        if let Some(setting) = self.unflushed_by().filter(|_| !waivers.allow_unflushed) {
            return Err(BackendError::refused(format!(
                "MySQL does not flush each commit, so a crash could lose locks: set {setting} = 1, \
                 or accept that with allow_unflushed=true in the URL"
            )));
        }
        if waivers.single_writer { Ok(()) } else { self.has_one_writer() }
    }

    fn has_one_writer(&self) -> Result<(), BackendError> {
        let several = |cause: &str| {
            format!(
                "another MySQL server may take writes too, and grant the same lock: {cause}. If \
                 every client's locks go to this one alone, add single_writer=true to the URL"
            )
        };
        let in_group = self.is_on("group_replication_group_name");
        Err(if self.is_on("wsrep_on") {
            BackendError::refused(several("wsrep_on shows a Galera cluster"))
        } else if in_group && !self.is_on("group_replication_single_primary_mode") {
            BackendError::refused(several("group_replication_single_primary_mode is off"))
        } else if in_group && self.get("group_replication_consistency") == "EVENTUAL" {
            BackendError::refused(
                "a new primary could grant before it has its predecessor's locks: set \
                 group_replication_consistency = BEFORE_ON_PRIMARY_FAILOVER",
            )
        } else if self.replicates == Some(true) {
            // A failover may be under way.
            BackendError::unavailable(several("this one is a running replica"))
        } else {
            return Ok(());
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These stand in for servers that the tests cannot start.
    #[test]
    fn what_is_not_safe_is_refused_by_name_unless_it_is_vouched_for() {
        const GROUP: &str = "group_replication_group_name=g group_replication_single_primary_mode";
        let verdict = |settings: &str, waivers| {
            let all = format!("version=8.4.2 innodb_flush_log_at_trx_commit=1 {settings}");
            let pairs = all.split_whitespace().filter_map(|pair| pair.split_once('='));
            let variables = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            Status { variables, replicates: None }.judge(waivers).err().map(|it| it.to_string())
        };
        for (settings, cause, is_waived) in [
            ("version=5.7.44-log", "this server is 5.7.44", false),
            ("version=10.5.9-MariaDB-1", "this server is 10.5.9", false),
            ("read_only=NO_LOCK", "read_only", false),
            ("innodb_flush_log_at_trx_commit=2", "innodb_flush_log_at_trx_commit = 1", true),
            ("log_bin=ON sync_binlog=0", "sync_binlog = 1", true),
            ("wsrep_on=ON", "Galera", true),
            (&format!("{GROUP}=OFF"), "single_primary_mode is off", true),
            (&format!("{GROUP}=ON group_replication_consistency=EVENTUAL"), "BEFORE_ON", true),
        ] {
            let refusal = verdict(settings, Waivers::default());
            assert!(refusal.as_ref().is_some_and(|it| it.contains(cause)), "{refusal:?}");
            let waivers = Waivers { allow_unflushed: true, single_writer: true };
            assert_eq!(verdict(settings, waivers).is_none(), is_waived, "{settings}");
        }
        for settings in ["", "version=10.11.6-MariaDB sync_binlog=0", &format!("{GROUP}=ON")] {
            assert_eq!(verdict(settings, Waivers::default()), None);
        }
    }
}
