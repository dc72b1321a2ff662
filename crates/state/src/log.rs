//! The records of a store, oldest first, in pages that move to local disk when memory is short.
//!
//! A record is its key's length, its value's length and its expiry, all little-endian, then the key and the value.
//! A position counts bytes from the first record that the store ever had. No record crosses a page.

use std::collections::VecDeque;
use std::sync::Arc;

use firesteel_operators::{Runtime, Segment, SpillFile};
use firesteel_types::{Result, bail, internal};

pub(crate) const PAGE_BYTES: usize = 256 << 10;
const HEAD_BYTES: usize = 16;
/// In place of a value's length, it says that the key was removed.
const REMOVED: u32 = u32::MAX;
const MOST_RECORD_BYTES: usize = 1 << 30;
/// A spill file goes with its last page, so they are kept small.
const PAGES_PER_FILE: usize = 64;

pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub expiry: i64,
    pub(crate) is_removal: bool,
}

impl<'a> Record<'a> {
    /// The record that these bytes begin with.
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let parts = || {
            let (key_length, rest) = bytes.split_first_chunk()?;
            let (value_length, rest) = rest.split_first_chunk()?;
            let (expiry, rest) = rest.split_first_chunk()?;
            let (key, rest) = rest.split_at_checked(u32::from_le_bytes(*key_length) as usize)?;
            let is_removal = u32::from_le_bytes(*value_length) == REMOVED;
            let value = rest.get(..if is_removal { 0 } else { u32::from_le_bytes(*value_length) as usize })?;
            Some(Self { key, value, expiry: i64::from_le_bytes(*expiry), is_removal })
        };
        parts().ok_or_else(|| internal!("A record of a stream's state is cut short."))
    }

    pub(crate) fn length(&self) -> usize {
        HEAD_BYTES + self.key.len() + self.value.len()
    }
}

enum Contents {
    Memory(Vec<u8>),
    Disk(Segment),
}

struct Page {
    start: u64,
    contents: Contents,
}

pub(crate) struct Log {
    /// Those on disk come first.
    pages: VecDeque<Page>,
    on_disk: usize,
    pub end: u64,
    pub memory_bytes: usize,
    /// With the number of its pages.
    file: Option<(Arc<SpillFile>, usize)>,
    /// What was last read from disk, and its position.
    buffer: Vec<u8>,
    buffered: u64,
}

impl Log {
    pub fn new(end: u64) -> Self {
        Self { pages: VecDeque::new(), on_disk: 0, end, memory_bytes: 0, file: None, buffer: Vec::new(), buffered: 0 }
    }

    pub fn start(&self) -> u64 {
        self.pages.front().map_or(self.end, |page| page.start)
    }

    /// Where the oldest page ends, unless it is still being filled.
    pub fn first_page_end(&self) -> Option<u64> {
        self.pages.get(1).map(|page| page.start)
    }

    pub fn drop_first_page(&mut self) {
        match self.pages.pop_front().map(|page| page.contents) {
            Some(Contents::Memory(bytes)) => self.memory_bytes -= bytes.capacity(),
            Some(Contents::Disk(_)) => self.on_disk -= 1,
            None => {}
        }
    }

    /// Tells whether the record began a new page.
    pub fn append(&mut self, record: &Record) -> Result<bool> {
        let length = record.length();
        if length > MOST_RECORD_BYTES {
            bail!(
                Execution,
                "STATE_STORE_VALUE_TOO_LARGE",
                "One key's state has {length} bytes, and 1 GiB is the limit."
            );
        }
        let has_room =
            |page: &Page| matches!(&page.contents, Contents::Memory(bytes) if bytes.len() + length <= PAGE_BYTES);
        let is_new = !self.pages.back().is_some_and(has_room);
        if is_new {
            let bytes = Vec::with_capacity(PAGE_BYTES.max(length));
            self.memory_bytes += bytes.capacity();
            self.pages.push_back(Page { start: self.end, contents: Contents::Memory(bytes) });
        }
        if let Some(Page { contents: Contents::Memory(bytes), .. }) = self.pages.back_mut() {
            bytes.extend((record.key.len() as u32).to_le_bytes());
            bytes.extend(if record.is_removal { REMOVED } else { record.value.len() as u32 }.to_le_bytes());
            bytes.extend(record.expiry.to_le_bytes());
            bytes.extend_from_slice(record.key);
            bytes.extend_from_slice(record.value);
        }
        self.end += length as u64;
        Ok(is_new)
    }

    /// At least `length` bytes from a position on. With no length, all up to the end of that page.
    pub fn read(&mut self, position: u64, length: Option<usize>) -> Result<&[u8]> {
        let next = self.pages.partition_point(|page| page.start <= position);
        let page = next.checked_sub(1).and_then(|index| self.pages.get(index));
        let page = page.ok_or_else(|| internal!("A stream's state has no page for {position}."))?;
        let offset = (position - page.start) as usize;
        match &page.contents {
            Contents::Memory(bytes) => Ok(&bytes[offset..]),
            Contents::Disk(segment) => {
                let page_end = self.pages.get(next).map_or(self.end, |page| page.start);
                let end = length.map_or(page_end, |length| position + length as u64);
                if position < self.buffered || end > self.buffered + self.buffer.len() as u64 {
                    self.buffer.resize((end - position) as usize, 0);
                    self.buffered = position;
                    segment.read_part(offset, &mut self.buffer).inspect_err(|_| self.buffer.clear())?;
                }
                Ok(&self.buffer[(position - self.buffered) as usize..])
            }
        }
    }

    /// Moves the oldest page in memory to disk, and tells whether there was one besides the last.
    pub fn spill_page(&mut self, runtime: &Runtime) -> Result<bool> {
        let is_last = self.on_disk + 1 >= self.pages.len();
        let Some(Page { contents, .. }) = self.pages.get_mut(self.on_disk).filter(|_| !is_last) else {
            return Ok(false);
        };
        let Contents::Memory(bytes) = contents else { return Ok(false) };
        let (file, pages) = match self.file.take() {
            Some((file, pages)) if pages < PAGES_PER_FILE => (file, pages),
            _ => (SpillFile::create(runtime)?, 0),
        };
        let segment = file.append(bytes)?;
        self.memory_bytes -= bytes.capacity();
        *contents = Contents::Disk(segment);
        (self.file, self.on_disk) = (Some((file, pages + 1)), self.on_disk + 1);
        Ok(true)
    }
}
