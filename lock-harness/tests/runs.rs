//! Short seeded runs against real servers: some on each deployment, and three that must fail.

use std::process::Command;
use std::thread;

use parking_lot::{Condvar, Mutex};

/// Leaves several deployments enough of two cores.
const LIGHT: &str = "--pause 200ms --burst 1";
/// Distance adds seconds to each recovery, so only one run on each store has it.
const NEAR: &str = "--round-trip 0";

/// A share of the machine. On a starved one, sentinels fail over by themselves and every loss has
/// an excuse.
struct Room(usize);

static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

impl Room {
    const ALL: usize = 5;

    fn take(arguments: &str) -> Self {
        let deployments = arguments.split(' ').take_while(|word| !word.starts_with("--"));
        let weight = |name| match name {
            // A run with either keeps two slow cores busy by itself.
            "etcd" | "pgbouncer" => Self::ALL,
            "sentinel" | "cluster" | "large-cluster" => 2,
            _ => 1,
        };
        let needed = match arguments.contains("--skip-renewals") {
            true => Self::ALL,
            false => deployments.map(weight).sum::<usize>().min(Self::ALL),
        };
        let mut taken = TAKEN.lock();
        FREED.wait_while(&mut taken, |taken| *taken + needed > Self::ALL);
        *taken += needed;
        Self(needed)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        *TAKEN.lock() -= self.0;
        FREED.notify_all();
    }
}

struct Run {
    code: Option<i32>,
    report: String,
}

impl Run {
    fn of(arguments: &str) -> Self {
        // PostgreSQL may run as another user, who must be able to reach its directory.
        let shared = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        let records = tempfile::Builder::new().permissions(shared).tempdir().unwrap();
        let _room = Room::take(arguments);
        let mut command = Command::new(env!("CARGO_BIN_EXE_lock-harness"));
        let output = command.args(arguments.split(' ')).env("TMPDIR", records.path()).output();
        let output = output.unwrap();
        let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        println!("lock-harness {arguments}\n{report}");
        Self { code: output.status.code(), report }
    }

    fn total(&self, name: &str) -> usize {
        self.figures(name).iter().sum()
    }

    /// One for each deployment.
    fn figures(&self, name: &str) -> Vec<usize> {
        let lines =
            self.report.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let figures: Vec<usize> = lines.map(|figure| figure.parse().unwrap()).collect();
        assert!(!figures.is_empty(), "the report has no {name}");
        figures
    }

    fn passes(self, faults: usize) -> Self {
        assert_eq!(self.code, Some(0));
        assert_eq!(self.total("faults"), faults);
        assert!(!self.figures("guarded updates").contains(&0));
        self
    }

    fn fails_with(self, rule: &str, seed: u64) {
        assert_eq!(self.code, Some(1));
        assert!(self.report.contains(&format!("VIOLATION {rule}")));
        assert!(self.report.contains(&format!("FAILED with seed {seed};")));
    }
}

/// A run mostly waits for leases and graces, so one for each core would take minutes.
macro_rules! side_by_side {
    ($($case:ident),+ $(,)?) => {
        thread::scope(|scope| {
            $(thread::Builder::new().name(stringify!($case).into()).spawn_scoped(scope, $case).unwrap();)+
        })
    };
}

#[test]
#[ignore = "too long for the test script; .ci/run runs it"]
fn each_store_keeps_its_promises_at_a_distance() {
    side_by_side!(
        one_server_keeps_its_promises,
        postgres_keeps_its_promises_also_behind_pgbouncer,
        mysql_and_sqlite_keep_their_promises,
        etcd_keeps_its_promises_through_elections
    );
}

#[test]
#[ignore = "too long for the test script; .ci/run runs it"]
fn lost_data_and_missing_servers_break_no_rule() {
    side_by_side!(
        a_store_that_loses_data_admits_no_second_holder_even_twice_at_once,
        a_missing_replica_or_missing_sentinels_do_not_stop_work
    );
}

#[test]
#[ignore = "too long for the test script; .ci/run runs it"]
fn the_checker_catches_each_missing_safeguard() {
    side_by_side!(
        without_replica_confirmation_a_failover_forgets_locks,
        without_the_local_deadline_bodies_overlap,
        without_renewals_leases_are_lost_needlessly
    );
}

fn one_server_keeps_its_promises() {
    let only = "kill-worker,freeze-worker,silence-link,flush-scripts,restart-empty";
    let run = Run::of(&format!("standalone --seed 1 {LIGHT} --only {only}")).passes(5);
    assert!(run.total("bodies frozen past their lease") > 0);
}

#[test]
fn a_sentinel_group_and_a_cluster_keep_their_promises() {
    let only = "isolate-primary,request-failover,restart-empty,reshard";
    Run::of(&format!("sentinel cluster --seed 1 {LIGHT} {NEAR} --only {only}")).passes(7);
}

fn postgres_keeps_its_promises_also_behind_pgbouncer() {
    let only = "kill-worker,cut-link,kill-database";
    Run::of(&format!("postgres pgbouncer --seed 1 {LIGHT} --only {only}")).passes(6);
}

fn mysql_and_sqlite_keep_their_promises() {
    let only = "freeze-worker,kill-database,delete-file";
    Run::of(&format!("mysql sqlite --seed 1 {LIGHT} --only {only}")).passes(4);
}

fn etcd_keeps_its_promises_through_elections() {
    Run::of(&format!("etcd --seed 1 {LIGHT} --only kill-leader,isolate-leader")).passes(2);
}

fn a_store_that_loses_data_admits_no_second_holder_even_twice_at_once() {
    let only = "flush-all,restart-stale,step-clock";
    let run =
        Run::of(&format!("standalone postgres --seed 1 --pairs {LIGHT} {NEAR} --only {only}"))
            .passes(7);
    assert_eq!(run.total("faults beside another"), 6);
    assert!(!run.figures("leases lost").contains(&0));
}

/// In one run, since most of its time is spent waiting out a new primary's grace.
#[test]
#[ignore = "too long for the test script; .ci/run runs it"]
fn a_promotion_admits_no_second_holder() {
    let only = "crash-and-promote,split-and-promote,split-group";
    let deployments = "pair postgres-pair sentinel large-cluster";
    Run::of(&format!("{deployments} --seed 1 {LIGHT} {NEAR} --only {only}")).passes(6);
}

fn a_missing_replica_or_missing_sentinels_do_not_stop_work() {
    let only = "kill-replica,freeze-replica,stop-sentinels";
    Run::of(&format!("pair sentinel --seed 1 {LIGHT} {NEAR} --only {only}")).passes(5);
}

#[test]
fn a_kind_that_suits_no_deployment_is_refused() {
    let run = Run::of("standalone pair --only kill-worker,reshard");
    assert_eq!(run.code, Some(2));
    assert!(run.report.contains("reshard suits no deployment"));
}

fn without_replica_confirmation_a_failover_forgets_locks() {
    let only = "--faults 1 --only isolate-primary";
    Run::of(&format!("cluster --seed 2 {NEAR} {only} --url-options min_replicas=0"))
        .fails_with("Forgotten", 2);
}

fn without_the_local_deadline_bodies_overlap() {
    Run::of(&format!(
        "standalone --seed 2 {LIGHT} {NEAR} --faults 2 --only silence-link --finish-on-lost"
    ))
    .fails_with("Overlap", 2);
}

fn without_renewals_leases_are_lost_needlessly() {
    let only = "--faults 4 --only flush-scripts";
    Run::of(&format!("standalone --seed 2 {LIGHT} {NEAR} {only} --skip-renewals"))
        .fails_with("NeedlessLoss", 2);
}
