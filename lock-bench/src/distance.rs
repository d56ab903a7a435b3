//! A round trip between the callers and a server.

use std::io::{BufRead, BufReader, Read, stdin};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use lock_testkit::Proxy;

const ORDER: &str = "LOCK_BENCH_PROXY";

/// A delaying proxy in a process of its own, so that its CPU does not count as the client's.
pub(crate) struct Distance {
    process: Child,
    pub(crate) address: SocketAddr,
}

impl Distance {
    pub(crate) fn to(server: SocketAddr, round_trip: Duration) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .env(ORDER, format!("{server} {}", round_trip.as_micros()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(process.stdout.take().context("the proxy has no output")?);
        let address = output.lines().next().context("the proxy did not start")??.parse()?;
        Ok(Self { process, address })
    }
}

impl Drop for Distance {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.process.wait();
    }
}

pub(crate) fn order_for_child() -> Option<String> {
    std::env::var(ORDER).ok()
}

/// Serves until its input closes.
pub(crate) fn run_child(order: &str) -> Result<()> {
    let (server, micros) = order.split_once(' ').context(ORDER)?;
    let proxy = Proxy::start(server.parse()?)?;
    proxy.delay(Duration::from_micros(micros.parse()?) / 2);
    println!("{}", proxy.address());
    stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}
