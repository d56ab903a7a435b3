//! A server in a Docker container.
//!
//! testcontainers pulls, creates and starts it. The `docker` command does the rest, since faults
//! and removal must work with no runtime, and after the test process is gone.

use std::io;
use std::process::Command;

use testcontainers::bollard::models::PortBinding;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerRequest, GenericImage, ImageExt};

use super::cleanup::Cleanup;
use super::environment::setting;
use super::port::start_failure;
use super::wait;

pub(super) type Request = ContainerRequest<GenericImage>;

/// The image that the user chose, else the one in the environment's `variable`, else `default`.
pub(super) fn image(chosen: Option<&str>, variable: &str, default: &str) -> GenericImage {
    let image = chosen.map(str::to_owned).or_else(|| setting(variable));
    let image = image.as_deref().unwrap_or(default);
    // A colon before a slash belongs to a registry's port.
    let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (name, tag) = tagged.unwrap_or((image, "latest"));
    GenericImage::new(name, tag)
}

pub(super) struct Container {
    name: String,
    ready_line: &'static str,
    _cleanup: Cleanup,
}

impl Container {
    /// Publishes each of `ports` on loopback under the same number, which a restart keeps.
    pub(super) async fn run(
        request: Request,
        ports: Vec<u16>,
        ready_line: &'static str,
    ) -> io::Result<Self> {
        let name = format!("lock-test-{}-{:016x}", std::process::id(), fastrand::u64(..));
        let cleanup = Cleanup::arm(r#"docker rm --force --volumes "$1""#, &name)?;
        let container = Self { name, ready_line, _cleanup: cleanup };
        // Without the command nothing could remove the container.
        unblock(|| docker(&["--version"])).await?;

        let request =
            ports.iter().fold(request, |all, &port| all.with_mapped_port(port, port.into()));
        let request =
            request.with_container_name(&container.name).with_host_config_modifier(move |config| {
                let on_loopback = |port: &u16| {
                    let host_ip = Some("127.0.0.1".to_owned());
                    let binding = PortBinding { host_ip, host_port: Some(port.to_string()) };
                    (format!("{port}/tcp"), Some(vec![binding]))
                };
                config.publish_all_ports = Some(false);
                config.port_bindings = Some(ports.iter().map(on_loopback).collect());
            });
        // A task of its own, so that cancellation cannot remove the container before it exists.
        let creation = tokio::spawn(async move {
            let started = request.start().await;
            // The handle's destructor panics outside a runtime, and `cleanup` does the same work.
            started.map(std::mem::forget).map(|()| container)
        });
        let container = creation
            .await?
            .map_err(|error| start_failure(format!("cannot start a Docker container: {error}")))?;
        container.await_ready(0).await.map(|()| container)
    }

    pub(super) async fn start(&self) -> io::Result<()> {
        let name = self.name.clone();
        let old_log = unblock(move || {
            let log = docker(&["logs", &name])?;
            docker(&["start", &name]).map(|_| log)
        });
        self.await_ready(old_log.await?.matches(self.ready_line).count()).await
    }

    /// The log outlives a restart, so it may hold the ready lines of `earlier_starts`.
    async fn await_ready(&self, earlier_starts: usize) -> io::Result<()> {
        let alive = || match status(&self.name)?.as_str() {
            "running" => Ok(()),
            _ => Err(io::Error::other(format!("the server exited:\n{}", self.log()))),
        };
        wait::while_alive("the container to start", alive, || async {
            let name = self.name.clone();
            let log = unblock(move || docker(&["logs", &name])).await?;
            wait::require(log.matches(self.ready_line).count() > earlier_starts, log)
        })
        .await
    }

    pub(super) fn log(&self) -> String {
        docker(&["logs", &self.name]).unwrap_or_else(|error| error.to_string())
    }

    pub(super) fn kill(&self) -> io::Result<()> {
        if status(&self.name)? != "exited" {
            docker(&["kill", &self.name])?;
            docker(&["wait", &self.name])?;
        }
        Ok(())
    }

    pub(super) fn set_paused(&self, paused: bool) -> io::Result<()> {
        let (goal, verb) = if paused { ("paused", "pause") } else { ("running", "unpause") };
        if status(&self.name)? != goal {
            docker(&[verb, &self.name])?;
        }
        Ok(())
    }
}

fn status(name: &str) -> io::Result<String> {
    Ok(docker(&["inspect", "--format", "{{.State.Status}}", name])?.trim().to_owned())
}

/// Runs the `docker` command, and returns all that it printed.
fn docker(arguments: &[&str]) -> io::Result<String> {
    let output = Command::new("docker").args(arguments).output().map_err(|error| {
        let message = format!("cannot run `docker`; install it or a local server: {error}");
        io::Error::new(error.kind(), message)
    })?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(start_failure(text)) }
}

async fn unblock(work: impl FnOnce() -> io::Result<String> + Send + 'static) -> io::Result<String> {
    tokio::task::spawn_blocking(work).await?
}
