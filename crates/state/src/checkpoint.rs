//! A store's versions as files. Each file holds a stretch of the log, and names all the files that its version needs.
//!
//! A file is [`MAGIC`] and then blocks. A block is a length and a CRC-32, little-endian, and that many bytes of LZ4
//! with the size before it. The first block is JSON, and each of the others holds whole records. A file's name is its
//! batch and a random id, so two runs of one task never write the same file.

use std::io::{Read, Write};

use firesteel_storage::Location;
use firesteel_types::{Error, Result, error};
use serde::{Deserialize, Serialize};

use crate::log::{Log, Record};

/// Its last byte is the format's version.
const MAGIC: &[u8; 8] = b"FSSTATE\x01";
/// This many files that together are small are written again as one, so that a version needs few.
const MERGED_FILES: usize = 16;
const MERGED_BYTES: u64 = 4 << 20;
/// The folder is listed for files that nothing needs once in this many versions.
const TIDY_EVERY: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
struct Piece {
    name: String,
    from: u64,
    to: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Version {
    /// Records before this position no longer count.
    start: u64,
    /// Each begins where the one before it ends. The last is the version's own file.
    pieces: Vec<Piece>,
}

#[derive(Clone)]
pub(crate) struct Chain {
    pub folder: Location,
    version: Version,
    written: usize,
}

fn damaged(file: &Location, cause: impl std::fmt::Display) -> Error {
    error!(
        Execution,
        "CANNOT_LOAD_STATE_STORE.CANNOT_READ_CHECKPOINT", "The state file {file} cannot be read: {cause}."
    )
}

fn write_block(out: &mut dyn Write, bytes: &[u8]) -> Result<()> {
    let packed = lz4_flex::compress_prepend_size(bytes);
    out.write_all(&[(packed.len() as u32).to_le_bytes(), crc32fast::hash(&packed).to_le_bytes()].concat())?;
    Ok(out.write_all(&packed)?)
}

struct Blocks {
    file: Location,
    bytes: Box<dyn Read>,
}

impl Blocks {
    fn open(file: Location) -> Result<Self> {
        let entry = file.status()?.ok_or_else(|| damaged(&file, "it is missing"))?;
        let mut blocks = Self { bytes: Box::new(entry.open()?.stream(0..entry.length)), file };
        match blocks.exactly(MAGIC.len())? {
            magic if magic == MAGIC => Ok(blocks),
            _ => Err(damaged(&blocks.file, "it is not of a version that this program knows")),
        }
    }

    fn exactly(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.bytes.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        if bytes.len() == length { Ok(bytes) } else { Err(damaged(&self.file, "it is cut short")) }
    }

    fn next(&mut self) -> Result<Vec<u8>> {
        let head = self.exactly(8)?;
        let number = |index: usize| u32::from_le_bytes(head.as_chunks().0[index]);
        let packed = self.exactly(number(0) as usize)?;
        if crc32fast::hash(&packed) != number(1) {
            return Err(damaged(&self.file, "its checksum is wrong"));
        }
        lz4_flex::decompress_size_prepended(&packed).map_err(|cause| damaged(&self.file, cause))
    }
}

impl Chain {
    pub fn open(folder: &Location, name: Option<&str>) -> Result<Self> {
        let read = |file: Location| {
            serde_json::from_slice(&Blocks::open(file.clone())?.next()?).map_err(|cause| damaged(&file, cause))
        };
        let version = name.map(|name| read(folder.join(name))).transpose()?.unwrap_or_default();
        Ok(Self { folder: folder.clone(), version, written: 0 })
    }

    pub fn name(&self) -> Option<&str> {
        self.version.pieces.last().map(|piece| piece.name.as_str())
    }

    pub fn start(&self) -> u64 {
        self.version.start
    }

    pub fn end(&self) -> u64 {
        self.version.pieces.last().map_or(0, |piece| piece.to)
    }

    /// Visits every record from the start on.
    pub fn replay(&self, visit: &mut dyn FnMut(&Record) -> Result<()>) -> Result<()> {
        for piece in &self.version.pieces {
            let (mut blocks, mut position) = (Blocks::open(self.folder.join(&piece.name))?, piece.from);
            blocks.next()?;
            while position < piece.to {
                let block = blocks.next()?;
                let mut rest = &block[..];
                while !rest.is_empty() {
                    let record = Record::parse(rest)?;
                    if position >= self.start() {
                        visit(&record)?;
                    }
                    position += record.length() as u64;
                    rest = &rest[record.length()..];
                }
            }
        }
        Ok(())
    }

    /// Writes the log's new end as the next version.
    pub fn extend(&mut self, batch: u64, log: &mut Log) -> Result<()> {
        if self.written == 0 {
            self.folder.create_folder()?;
        }
        if self.written.is_multiple_of(TIDY_EVERY) {
            self.tidy(batch)?;
        }
        let start = log.start();
        let mut pieces: Vec<Piece> = self.version.pieces.iter().filter(|piece| piece.to > start).cloned().collect();
        let small = pieces.partition_point(|piece| log.end - piece.from.max(start) > MERGED_BYTES);
        if pieces.len() - small >= MERGED_FILES {
            pieces.truncate(small);
        }
        let (name, from) =
            (format!("{batch}-{}", uuid::Uuid::new_v4().simple()), pieces.last().map_or(start, |last| last.to));
        let location = self.folder.join(&name);
        let mut file = location.create()?;
        pieces.push(Piece { name, from, to: log.end });
        let version = Version { start, pieces };
        file.write_all(MAGIC)?;
        write_block(&mut file, &serde_json::to_vec(&version).map_err(std::io::Error::from)?)?;
        let mut position = from;
        while position < log.end {
            let bytes = log.read(position, None)?;
            write_block(&mut file, bytes)?;
            position += bytes.len() as u64;
        }
        file.finish()?;
        location.sync().and_then(|()| self.folder.sync())?;
        (self.version, self.written) = (version, self.written + 1);
        Ok(())
    }

    /// Removes the files of earlier batches that the version on which this batch builds does not need.
    fn tidy(&self, batch: u64) -> Result<()> {
        for entry in self.folder.list()? {
            let name = entry.location.name();
            let is_earlier = name
                .split_once('-')
                .and_then(|(number, _)| number.parse().ok())
                .is_some_and(|number: u64| number < batch);
            if is_earlier && self.version.pieces.iter().all(|piece| piece.name != *name) {
                entry.location.delete()?;
            }
        }
        Ok(())
    }
}
