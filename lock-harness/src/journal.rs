//! A worker's events, one JSON line each, in a file that outlives a SIGKILL.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use serde::Serialize;

use crate::history::{Event, History};

pub(crate) fn line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

pub(crate) struct Writer(File);

impl Writer {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        File::options().append(true).open(path).map(Self)
    }

    /// Unbuffered. A worker that cannot record must not go on, or its bodies would go unchecked.
    pub(crate) fn record(&self, event: &Event) {
        if let Err(error) = line(event).and_then(|line| (&self.0).write_all(&line)) {
            eprintln!("error: cannot write the journal: {error}");
            std::process::exit(2);
        }
    }
}

/// Follows a journal while it grows.
pub(crate) struct Reader {
    file: BufReader<File>,
    unfinished: Vec<u8>,
}

impl Reader {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::new(File::create_new(path)?), unfinished: Vec::new() })
    }

    pub(crate) fn catch_up(&mut self, history: &mut History) -> io::Result<()> {
        while self.file.read_until(b'\n', &mut self.unfinished)? > 0 {
            if self.unfinished.ends_with(b"\n") {
                history.add(serde_json::from_slice(&self.unfinished)?);
                self.unfinished.clear();
            }
        }
        Ok(())
    }
}
