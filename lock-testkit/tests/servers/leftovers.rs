//! Each test runs this binary again as an owner of servers, ends it somehow, and looks around.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use lock_testkit::{PgBouncer, PostgresServer, RedisReplicaPair, RedisServer};

use crate::containers::{can_run, containers_of};

const OWNER_ROLE: &str = "LOCK_TEST_OWNER";

#[derive(Debug, Clone, Copy, PartialEq)]
enum End {
    DropOutsideRuntime,
    Panic,
    ExitWithoutDrop,
    Sigkill,
}

/// Starts servers, says so, and ends as its input tells it to.
fn own_servers(in_docker: bool) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let servers: Box<dyn Send> = runtime.block_on(async {
        if in_docker {
            return Box::new(RedisServer::builder().docker().start().await.unwrap()) as _;
        }
        let redis = RedisServer::builder().local().start().await.unwrap();
        redis.freeze().unwrap();
        let postgres = PostgresServer::builder().local().start().await.unwrap();
        let pooler = PgBouncer::start(&postgres).await.unwrap();
        Box::new((redis, postgres, pooler, RedisReplicaPair::start().await.unwrap())) as _
    });
    drop(runtime);
    println!("\nstarted");
    match std::io::stdin().lines().next().unwrap().unwrap().as_str() {
        "DropOutsideRuntime" => drop(servers),
        "ExitWithoutDrop" => std::process::exit(0),
        _ => panic!("as asked"),
    }
}

/// The processes that work in `directory`, and its files.
fn traces(directory: &Path) -> Vec<String> {
    let paths = |of: &Path| fs::read_dir(of).unwrap().flatten().map(|entry| entry.path());
    let works_there = |process: &std::path::PathBuf| {
        fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(directory))
    };
    let all = paths(Path::new("/proc")).filter(works_there).chain(paths(directory));
    all.map(|path| path.display().to_string()).collect()
}

fn assert_nothing_is_left(test: &str, in_docker: bool) {
    if env::var_os(OWNER_ROLE).is_some() {
        return own_servers(in_docker);
    }
    for end in [End::DropOutsideRuntime, End::Panic, End::ExitWithoutDrop, End::Sigkill] {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        let mut owner = Command::new(env::current_exe().unwrap())
            .args(["--exact", &format!("leftovers::{test}"), "--nocapture"])
            .env(OWNER_ROLE, "1")
            .env("TMPDIR", directory.path())
            .current_dir(&directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(owner.stdout.take().unwrap()).lines();
        assert!(output.any(|line| line.unwrap() == "started"), "the owner started no servers");
        let id = owner.id();
        let containers = || if in_docker { containers_of(id) } else { Vec::new() };
        let left = || [traces(directory.path()), containers()].concat();
        assert!(left().len() > 2 && containers().len() == usize::from(in_docker));

        match end {
            End::Sigkill => owner.kill().unwrap(),
            _ => writeln!(owner.stdin.as_ref().unwrap(), "{end:?}").unwrap(),
        }
        assert_eq!(owner.wait().unwrap().success(), !matches!(end, End::Panic | End::Sigkill));
        let ended = Instant::now();
        while !left().is_empty() {
            assert!(ended.elapsed() < Duration::from_secs(30), "{end:?} left {:?}", left());
            thread::sleep(Duration::from_millis(20));
        }
    }
}

#[test]
fn no_process_or_directory_outlives_its_owner() {
    assert_nothing_is_left("no_process_or_directory_outlives_its_owner", false);
}

#[test]
fn no_container_outlives_its_owner() {
    if can_run("container clean-up") {
        assert_nothing_is_left("no_container_outlives_its_owner", true);
    }
}
