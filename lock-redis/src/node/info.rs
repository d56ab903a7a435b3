//! What INFO says about a server. A field that it leaves out reads as unknown, never as harmless.

/// A replica acknowledges once a second, so one that has not for this many has fallen silent.
const SILENT_AFTER: u64 = 3;

const LEAST_VERSION: (u32, u32) = (6, 2);

/// The others give a Redis version too.
const PRODUCTS: [(&str, &str); 4] = [
    ("Valkey", "valkey_version"),
    ("Dragonfly", "dragonfly_version"),
    ("Kvrocks", "kvrocks_version"),
    ("Redis", "redis_version"),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Info {
    pub(super) run_id: Option<String>,
    /// Its kind and version.
    pub(super) product: Option<String>,
    /// The replication id that it followed before its latest promotion.
    pub(super) followed: Option<String>,
    pub(super) is_replica: bool,
    pub(super) clustered: bool,
    /// Its version, if that is too old.
    pub(super) outdated: Option<String>,
    pub(super) eviction: Eviction,
    pub(super) replicas: Option<Attached>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Eviction {
    Never,
    By(String),
    #[default]
    Unknown,
}

/// The replicas that have a connection to the server. Each count includes the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Attached {
    pub(super) connected: usize,
    /// They have the data, and can confirm a write.
    pub(super) online: usize,
    pub(super) responsive: usize,
}

impl Info {
    pub(super) fn parse(text: &str) -> Self {
        let fields = || text.lines().filter_map(|line| line.split_once(':'));
        let field = |wanted| fields().find(|(name, _)| *name == wanted).map(|(_, value)| value);
        let is_replica_line = |name: &str| {
            name.strip_prefix("slave").is_some_and(|number| number.parse::<u32>().is_ok())
        };
        let lines: Vec<&str> =
            fields().filter(|(name, _)| is_replica_line(name)).map(|(_, line)| line).collect();
        let counted = field("connected_slaves").and_then(|count| count.parse().ok());
        let has_written = field("master_repl_offset").is_some_and(|offset| offset != "0");
        Self {
            run_id: field("run_id").map(str::to_owned),
            product: PRODUCTS
                .iter()
                .find_map(|(name, version)| Some(format!("{name} {}", field(version)?))),
            followed: field("master_replid2")
                .filter(|id| id.contains(|digit| digit != '0'))
                .map(str::to_owned),
            is_replica: field("role").is_some_and(|role| role != "master"),
            clustered: field("cluster_enabled") == Some("1"),
            // Kvrocks has the commands of later versions than it claims to be.
            outdated: field("redis_version")
                .filter(|version| is_outdated(version) && field("kvrocks_version").is_none())
                .map(str::to_owned),
            eviction: match (field("maxmemory_policy"), field("maxmemory")) {
                (Some("noeviction"), _) | (_, Some("0")) => Eviction::Never,
                (Some(policy), _) => Eviction::By(policy.to_owned()),
                (None, _) => Eviction::Unknown,
            },
            replicas: (counted.is_some() || !lines.is_empty())
                .then(|| Attached::of(&lines, counted.unwrap_or(0), has_written)),
        }
    }
}

impl Attached {
    /// A replica counts as online and responsive unless its line shows otherwise.
    fn of(lines: &[&str], counted: usize, has_written: bool) -> Self {
        let connected = counted.max(lines.len());
        let mut attached = Self { connected, online: connected, responsive: connected };
        for line in lines {
            let part = |name| line.split(',').find_map(|part| part.strip_prefix(name));
            let Some(state) = part("state=") else { continue };
            // It shows as online from when its snapshot is sent, while it still loads that.
            let syncing = state != "online" || (has_written && part("offset=") == Some("0"));
            let lag = part("lag=").and_then(|lag| lag.parse().ok()).unwrap_or(0_u64);
            attached.online -= usize::from(syncing);
            attached.responsive -= usize::from(syncing || lag >= SILENT_AFTER);
        }
        attached
    }
}

fn is_outdated(version: &str) -> bool {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|it| it < LEAST_VERSION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_shows_it_cannot_evict_is_taken_not_to() {
        let lru = || Eviction::By("volatile-lru".into());
        for (text, eviction) in [
            ("", Eviction::Unknown),
            ("maxmemory:100", Eviction::Unknown),
            ("maxmemory_policy:volatile-lru", lru()),
            ("maxmemory:100\r\nmaxmemory_policy:volatile-lru", lru()),
            ("maxmemory:0\r\nmaxmemory_policy:volatile-lru", Eviction::Never),
            ("maxmemory_policy:noeviction", Eviction::Never),
        ] {
            assert_eq!(Info::parse(text).eviction, eviction, "{text}");
        }
    }

    #[test]
    fn a_replica_counts_unless_its_line_shows_that_it_cannot_confirm() {
        for (text, counts) in [
            ("role:master", None),
            ("connected_slaves:0\r\nslave_read_only:1\r\nslave_priority:100", Some((0, 0, 0))),
            ("connected_slaves:2", Some((2, 2, 2))),
            ("slave0:ip=::1,port=1,offset=7,lag=900", Some((1, 1, 1))),
            ("slave0:state=online,offset=7,lag=1", Some((1, 1, 1))),
            ("slave0:state=online,offset=7,lag=3", Some((1, 1, 0))),
            ("slave0:state=wait_bgsave,offset=0,lag=0", Some((1, 0, 0))),
            ("slave0:state=online,offset=0,lag=0\r\nmaster_repl_offset:0", Some((1, 1, 1))),
            ("slave0:state=online,offset=0,lag=0\r\nmaster_repl_offset:9", Some((1, 0, 0))),
        ] {
            let found = Info::parse(text).replicas.map(|r| (r.connected, r.online, r.responsive));
            assert_eq!(found, counts, "{text}");
        }
    }

    #[test]
    fn the_role_the_version_and_a_promotion_are_read() {
        assert!(Info::parse("role:slave").is_replica && !Info::parse("role:master").is_replica);
        assert_eq!(Info::parse("master_replid2:0000").followed, None);
        assert_eq!(Info::parse("master_replid2:00a0").followed.as_deref(), Some("00a0"));
        for (text, outdated) in [
            ("redis_version:6.0.14", true),
            ("redis_version:6.2.0", false),
            ("redis_version:10.0.0", false),
            ("redis_version:4.0.0\r\nkvrocks_version:2.14.0", false),
        ] {
            assert_eq!(Info::parse(text).outdated.is_some(), outdated, "{text}");
        }
    }

    #[test]
    fn no_text_panics() {
        let pieces =
            ["slave0", "connected_slaves", ":", "state=", "lag=", ",", "9", "\r\n", "é", "."];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let text: String = (0..12).filter_map(|_| random.choice(pieces)).collect();
            let counts = Info::parse(&text).replicas.unwrap_or_default();
            assert!(counts.responsive <= counts.online && counts.online <= counts.connected);
        }
    }
}
