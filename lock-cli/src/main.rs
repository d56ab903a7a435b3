//! `lockctl`: run a command under a distributed lock, and list, inspect or release locks.

mod admin;
mod args;
mod failure;
mod hint;
mod report;
mod run;
mod secrets;
mod store;

use std::process::ExitCode;

use clap::CommandFactory;

use crate::args::{Action, Args};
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
    let output = match action {
        Action::Run(options) => {
            let status = runtime.block_on(run::run(&store, &options));
            // A name look-up that hangs must not delay the exit.
            runtime.shutdown_background();
            return status;
        }
        Action::Admin(action) => {
            let output = runtime.block_on(admin::perform(&store, action));
            runtime.shutdown_background();
            output?
        }
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "lockctl", &mut script);
            String::from_utf8_lossy(&script).into_owned()
        }
    };
    report::print(&output).map_err(Failure::system("cannot write the output"))?;
    Ok(0)
}
