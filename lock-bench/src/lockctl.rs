//! `lockctl run`, beside the command that it runs.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::driver::Sample;

pub(crate) fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--release", "--package", "lock-cli"])
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    ensure!(cargo.status()?.success(), "lockctl did not build");
    Ok(std::env::current_exe()?.with_file_name("lockctl"))
}

pub(crate) fn repeat(command: &mut Command, length: Duration) -> Sample {
    let (began, mut runs) = (Instant::now(), 0);
    while began.elapsed() < length {
        assert!(command.status().unwrap().success());
        runs += 1;
    }
    Sample::since(began, runs)
}
