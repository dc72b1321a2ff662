//! An event log: a line that names the format, and then a line of JSON for each event.

use std::fs::File;
use std::io::{BufRead, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use firesteel_types::{Result, bail};

use crate::{Event, History};

const FORMAT: &str = "firesteel events ";
const VERSION: &str = "1";

pub(crate) struct Log(File);

impl Log {
    pub fn create(file: &Path) -> std::io::Result<Self> {
        let mut file = File::options().write(true).create_new(true).mode(0o660).open(file)?;
        writeln!(file, "{FORMAT}{VERSION}").map(|()| Self(file))
    }

    /// In one write, so that a crash cuts at most the last line.
    pub fn append(&mut self, event: &Event) -> std::io::Result<()> {
        let mut line = serde_json::to_vec(event)?;
        line.push(b'\n');
        self.0.write_all(&line)
    }
}

/// Nothing for a file of another kind. A log that a crash cut short gives what it has.
pub fn read_log(mut reader: impl BufRead, name: &str) -> Result<Option<History>> {
    let mut first = Vec::new();
    std::io::Read::take(&mut reader, 64).read_until(b'\n', &mut first)?;
    match String::from_utf8_lossy(&first).trim_end().strip_prefix(FORMAT) {
        None => return Ok(None),
        Some(VERSION) => {}
        Some(other) => bail!(Execution, "IO_ERROR", "{name} is in format {other}, of a newer Firesteel."),
    }
    let mut history = History::default();
    for line in reader.split(b'\n') {
        serde_json::from_slice(&line?).into_iter().for_each(|event| history.apply(event));
    }
    Ok(Some(history))
}
