//! `lockctl`: run a command under a distributed lock, and list, inspect or release locks.

mod admin;
mod args;
mod check;
mod failure;
mod hint;
mod report;
mod run;
mod secrets;
mod store;
mod watch;

use std::process::ExitCode;

use clap::CommandFactory;

use crate::args::{Action, Args, StoreArgs};
use crate::failure::Failure;

fn main() -> ExitCode {
    match run::as_assistant().unwrap_or_else(act) {
        Ok(status) => status.into(),
        Err(failure) => {
            report::note(&failure.message);
            (failure.status as u8).into()
        }
    }
}

fn act() -> Result<u8, Failure> {
    let Args { store, action } = Args::read()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::system("cannot start"))?;
    let status = runtime.block_on(perform(&store, action));
    // A name look-up that hangs must not delay the exit.
    runtime.shutdown_background();
    status
}

async fn perform(store: &StoreArgs, action: Action) -> Result<u8, Failure> {
    match action {
        Action::Run(options) => return run::run(store, &options).await,
        Action::Admin(action) => report::print(&admin::perform(store, action).await?)?,
        Action::Watch(options) => watch::watch(store, &options).await?,
        Action::Check => check::check(store).await?,
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "lockctl", &mut script);
            report::print(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(0)
}
