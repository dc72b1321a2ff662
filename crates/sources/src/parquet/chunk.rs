//! Reads a file through a window, so that a column's small pages do not each cost a system call.

use std::io::Read;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use firesteel_storage::OpenFile;
use parking_lot::Mutex;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

const WINDOW_BYTES: u64 = 256 << 10;

/// The bytes of a file up to `end`.
#[derive(Clone)]
pub(super) struct Windowed {
    file: OpenFile,
    end: u64,
    window: Arc<Mutex<(u64, Bytes)>>,
}

impl Windowed {
    pub fn new(file: &OpenFile, end: u64) -> Self {
        Self { file: file.clone(), end, window: Arc::default() }
    }

    /// At least `least` bytes from `start`.
    fn from(&self, start: u64, least: usize) -> Result<Bytes> {
        let (offset, window) = &mut *self.window.lock();
        if start < *offset || start + least as u64 > *offset + window.len() as u64 {
            let rest = self.end.checked_sub(start).filter(|rest| *rest >= least as u64);
            let rest = rest.ok_or_else(|| ParquetError::EOF("A page lies past the end of its column.".into()))?;
            let bytes = self.file.read(start..start + rest.min(WINDOW_BYTES.max(least as u64 + 1024)));
            (*offset, *window) = (start, bytes.map_err(|cause| ParquetError::General(cause.message().into()))?);
        }
        Ok(window.slice((start - *offset) as usize..))
    }
}

impl Length for Windowed {
    fn len(&self) -> u64 {
        self.end
    }
}

impl ChunkReader for Windowed {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor> {
        Ok(Cursor { source: self.clone(), next: start, ready: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.from(start, length)?.slice(..length))
    }
}

pub(super) struct Cursor {
    source: Windowed,
    next: u64,
    ready: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        if self.ready.is_empty() && self.next < self.source.end {
            self.ready = self.source.from(self.next, 1)?;
            self.next += self.ready.len() as u64;
        }
        let length = out.len().min(self.ready.len());
        self.ready.copy_to_slice(&mut out[..length]);
        Ok(length)
    }
}
