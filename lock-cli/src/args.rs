//! The command line.

use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand, ValueHint};

use crate::failure::{Failure, Status};
use crate::secrets;

const EXAMPLES: &str = "\
Examples:
  export LOCK_URL=redis://127.0.0.1
  lockctl run migrate --wait 10m -- ./migrate up
  lockctl check
  lockctl watch
  lockctl list order:
  lockctl inspect order:7 --json
  lockctl release order:7 --force";

const RUN_EXAMPLES: &str = "\
Examples:
  lockctl run migrate --wait forever -- ./migrate up
  lockctl run nightly --min-hold 10m -- ./report     (on one host of many, from cron)
  lockctl run encoder --permits 4 -- ffmpeg -i in.mov out.mp4

Exit status: the command's own, or 128 plus the signal that ended it, or
  64  a wrong argument or URL           75  the lock is busy
  69  the store failed; nothing ran     76  the lock was lost after the command started
  71  a system call failed              126, 127  the command cannot be run, or found";

/// Run commands under distributed locks, and see who holds them
#[derive(Parser)]
#[command(name = "lockctl", version, after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) store: StoreArgs,
    #[command(subcommand)]
    pub(crate) action: Action,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub(crate) struct StoreArgs {
    /// redis://, rediss://, redis+cluster://, redis+sentinel://, unix://, postgres://, mysql://, etcd://, sqlite:// or "host=… user=…"
    #[arg(long, env = "LOCK_URL", hide_env_values = true, global = true)]
    pub(crate) url: Option<String>,
    /// What goes before each key in Redis or etcd [default: lock:]
    #[arg(long, env = "LOCK_PREFIX", global = true)]
    pub(crate) prefix: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Run a command while holding a lock
    #[command(after_help = RUN_EXAMPLES)]
    Run(RunArgs),
    #[command(flatten)]
    Admin(Admin),
    /// Show the locks in use as they change, with the most contended first
    Watch(WatchArgs),
    /// Say what the store is, how far away, and which guarantees hold on it
    Check,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub(crate) enum Admin {
    /// List the locks that are held or awaited
    List {
        /// Only keys that start with this
        #[arg(value_name = "PREFIX")]
        start: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a lock's holders and its queue
    Inspect {
        /// The lock's key
        key: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take a lock from its holders
    Release {
        /// The lock's key
        key: String,
        /// Tell the holders to stop. The key is free once they have, or their leases run out
        #[arg(long, required = true)]
        force: bool,
        /// Free the key at once. A holder that is alive overlaps the next one
        #[arg(long)]
        now: bool,
        /// Only the holder with this fencing token, as `inspect` shows it
        #[arg(long, value_name = "TOKEN")]
        fence: Option<u64>,
    },
}

#[derive(clap::Args)]
pub(crate) struct WatchArgs {
    /// Only keys that start with this
    #[arg(value_name = "PREFIX")]
    pub(crate) start: Option<String>,
    /// The pause between looks
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "2s")]
    pub(crate) interval: Duration,
    /// The most rows in each table
    #[arg(long, value_name = "N", default_value = "10")]
    pub(crate) top: NonZeroUsize,
    /// Stop after this many looks
    #[arg(long, value_name = "N")]
    pub(crate) count: Option<NonZeroU64>,
}

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// The lock's key
    pub(crate) key: String,
    /// The lease: how soon the lock frees after a crash. It is renewed while the command runs
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    pub(crate) ttl: Duration,
    /// How long to wait for the lock, or `forever` [default: 30s, or 0 with --min-hold]
    #[arg(long, value_name = "DURATION", value_parser = patience)]
    pub(crate) wait: Option<Duration>,
    /// Take a read lock, which excludes only exclusive holders
    #[arg(long, conflicts_with = "permits")]
    pub(crate) shared: bool,
    /// Let up to N holders in at once
    #[arg(long, value_name = "N")]
    pub(crate) permits: Option<u32>,
    /// Keep the key taken this long, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) min_hold: Option<Duration>,
    /// Stop the command once it has held the lock this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) max_hold: Option<Duration>,
    /// Shown to whoever inspects the lock [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    pub(crate) label: Option<String>,
    /// The program and its arguments. It runs with no shell, and gets LOCK_FENCE
    #[arg(last = true, required = true, value_hint = ValueHint::CommandWithArguments)]
    pub(crate) command: Vec<OsString>,
}

impl Args {
    /// Help and the version exit here. A mistake becomes one line.
    pub(crate) fn read() -> Result<Self, Failure> {
        Self::try_parse().map_err(|mut error| {
            if !error.use_stderr()
                || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            {
                error.exit();
            }
            if std::env::args_os().any(|argument| secrets::may_be_in(&argument)) {
                secrets::hide_arguments(&mut error);
            }
            let text = error.to_string();
            let lines = text.trim_start_matches("error: ").lines().map(str::trim);
            let complaint: Vec<_> = lines
                .take_while(|line| !line.starts_with("For more information"))
                .filter(|line| !line.is_empty())
                .collect();
            Failure::new(Status::Usage, complaint.join(" ").replace(" Usage:", "; usage:"))
        })
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` is months; write `m` for minutes, or spell out `months`".to_owned());
    }
    let parsed = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    parsed.map_err(|_| "give whole seconds, or a duration such as 500ms, 30s or 2m".to_owned())
}

fn patience(text: &str) -> Result<Duration, String> {
    if text == "forever" { Ok(Duration::MAX) } else { duration(text) }
}
