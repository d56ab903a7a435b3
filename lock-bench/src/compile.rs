//! The time to compile 200 annotated functions, beside 200 plain ones.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::race::{Plan, median};

const FUNCTIONS: usize = 200;

pub(crate) fn run(plan: Plan) -> Result<()> {
    let project = tempfile::tempdir()?;
    let core = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("lock-core");
    let manifest = format!(
        "[package]\nname = 'timed'\nedition = '2024'\n[dependencies]\nlock-core.path = {core:?}\n"
    );
    fs::write(project.path().join("Cargo.toml"), manifest)?;
    fs::create_dir(project.path().join("src"))?;

    let time = |command: &str, attribute: &str| -> Result<f64> {
        // Boxing each future makes the compiler generate its code.
        let function = |n| {
            format!(
                "{attribute} async fn f{n}(id: u64) -> Result<u64, LockError> {{ Ok(id + {n}) }}\n\
                 pub fn g{n}() -> Box<dyn Future<Output = Result<u64, LockError>> + Send> {{ Box::new(f{n}(1)) }}\n"
            )
        };
        let source: String = (0..FUNCTIONS).map(function).collect();
        fs::write(project.path().join("src/lib.rs"), format!("use lock_core::*;\n{source}"))?;
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([command, "--quiet"]).current_dir(&project).env("CARGO_INCREMENTAL", "0");
        let began = Instant::now();
        ensure!(cargo.status()?.success(), "the generated crate did not compile");
        eprint!(".");
        Ok(began.elapsed().as_secs_f64())
    };

    eprint!("Compiling ");
    let mut report = format!("\n{FUNCTIONS} functions, annotated and plain:");
    for command in ["check", "build"] {
        time(command, "")?;
        let round = |_| {
            Ok((
                time(command, "#[distributed_lock(key = \"order:{id}\", ttl = 30)]")?,
                time(command, "")?,
            ))
        };
        let rounds: Vec<(f64, f64)> = (0..plan.rounds).map(round).collect::<Result<_>>()?;
        let annotated = median(rounds.iter().map(|round| round.0)).unwrap_or_default();
        let plain = median(rounds.iter().map(|round| round.1)).unwrap_or_default();
        report += &format!(" `cargo {command}` {annotated:.2} s and {plain:.2} s.");
    }
    eprintln!();
    println!("{report}");
    Ok(())
}
