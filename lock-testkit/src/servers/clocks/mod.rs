//! Clock faults in other processes. libfaketime does the same, but deadlocks with jemalloc.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;

use super::cleanup::Scratch;
use super::wait::require;

const SOURCE: &str = include_str!("shim.c");
const LIBRARY: &str = "shim.so";
const OFFSETS: &str = "offsets";
/// With `SLOT_BYTES`, the layout of `struct offsets` in the shim.
const FIRST_SLOT: u64 = 8;
const SLOT_BYTES: u64 = 16;

/// Clocks that a test shifts while other processes read them.
///
/// They apply to dynamically linked programs that start with [`environment`](Self::environment).
/// Clones share the same clocks; keep one for as long as such programs are being started.
#[derive(Clone)]
pub struct ShiftedClocks(Arc<Shim>);

struct Shim {
    file: File,
    offsets: Mutex<Offsets>,
    scratch: Scratch,
}

/// Nanoseconds to add, and the slot of the file that holds them.
#[derive(Default)]
struct Offsets {
    wall: i64,
    monotonic: i64,
    slot: u8,
}

impl ShiftedClocks {
    /// Compiles a small library with `cc`. The clocks start out true.
    ///
    /// # Errors
    ///
    /// If there is no C compiler, or it fails.
    pub fn new() -> io::Result<Self> {
        let scratch = Scratch::new()?;
        let directory = scratch.path();
        compile(directory)?;
        let file = File::create(directory.join(OFFSETS))?;
        file.set_len(FIRST_SLOT + 2 * SLOT_BYTES)?;
        // PostgreSQL may run as another user.
        for (name, mode) in [(LIBRARY, 0o755), (OFFSETS, 0o644), (".", 0o755)] {
            fs::set_permissions(directory.join(name), Permissions::from_mode(mode))?;
        }
        Ok(Self(Arc::new(Shim { file, offsets: Mutex::default(), scratch })))
    }

    /// The variables that put a program on these clocks: `command.envs(clocks.environment())`.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        [("LD_PRELOAD", LIBRARY), ("LOCK_TEST_CLOCK_OFFSETS", OFFSETS)]
            .map(|(variable, name)| (variable.into(), self.0.scratch.path().join(name).into()))
            .into()
    }

    /// Moves the wall clock forward, or back if `seconds` is negative. Steps add up.
    ///
    /// # Panics
    ///
    /// If the temporary file cannot be written.
    pub fn step_wall_clock(&self, seconds: f64) {
        self.shift(|offsets| offsets.wall = offsets.wall.saturating_add((seconds * 1e9) as i64));
    }

    /// Sets `CLOCK_MONOTONIC` back by `length`, and leaves `CLOCK_BOOTTIME` alone.
    ///
    /// To stand in for a suspend, stop the process, sleep, call this, and let it continue. The
    /// clock runs backwards if `length` is more than the time for which the process was stopped.
    ///
    /// # Panics
    ///
    /// If the temporary file cannot be written.
    pub fn hold_back_monotonic(&self, length: Duration) {
        let nanos = i64::try_from(length.as_nanos()).unwrap_or(i64::MAX);
        self.shift(|offsets| offsets.monotonic = offsets.monotonic.saturating_sub(nanos));
    }

    fn shift(&self, change: impl FnOnce(&mut Offsets)) {
        let Shim { file, offsets, .. } = &*self.0;
        let mut offsets = offsets.lock();
        change(&mut offsets);
        offsets.slot ^= 1;
        let bytes = [offsets.wall, offsets.monotonic].map(i64::to_ne_bytes).concat();
        file.write_all_at(&bytes, FIRST_SLOT + SLOT_BYTES * u64::from(offsets.slot))
            .and_then(|()| file.write_all_at(&[offsets.slot], 0))
            .expect("cannot write the clocks' offsets");
    }
}

impl fmt::Debug for ShiftedClocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShiftedClocks").finish_non_exhaustive()
    }
}

fn compile(directory: &Path) -> io::Result<()> {
    fs::write(directory.join("shim.c"), SOURCE)?;
    let output = Command::new("cc")
        .args(["-shared", "-fPIC", "-O1", "-o", LIBRARY, "shim.c", "-ldl", "-lpthread"])
        .current_dir(directory)
        .output()
        .map_err(|error| {
            io::Error::new(error.kind(), format!("cannot run `cc`; install a C compiler: {error}"))
        })?;
    require(output.status.success(), String::from_utf8_lossy(&output.stderr))
}
