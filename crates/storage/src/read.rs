//! Reads ranges of one version of a file.
//!
//! A remote file is fetched in blocks, several at a time, and its blocks are kept on local disk. Before a kept block is
//! used, the store is asked for the file's version with the reader's own credentials, once for each opening.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use firesteel_operators::io_runtime;
use firesteel_types::{Error, Result, error};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::cache::Cache;
use crate::remote::{Remote, failed};
use crate::{Entry, wait};

/// In the message of a read that failed through no fault of the file, whichever library has passed it on.
pub const STORE_FAILED: &str = "The store did not give it:";
const BLOCK_BYTES: u64 = 1 << 20;
const REQUEST_BLOCKS: u64 = 4;
/// Of one open file, in memory or on their way.
const HELD_BLOCKS: usize = 96;
const READ_AHEAD_BYTES: u64 = 16 * BLOCK_BYTES;

/// Clones read the same opening.
#[derive(Clone)]
pub struct OpenFile {
    entry: Arc<Entry>,
    medium: Medium,
}

#[derive(Clone)]
enum Medium {
    Local(Arc<File>),
    Remote(Arc<Blocks>),
}

type Fetch = Shared<BoxFuture<'static, Result<Bytes>>>;

struct Blocks {
    origin: Arc<Origin>,
    /// The file's version, as the cache knows it.
    name: Arc<str>,
    held: Mutex<Held>,
    is_current: OnceLock<Result<()>>,
}

struct Origin {
    remote: Remote,
    entry: Arc<Entry>,
}

#[derive(Default)]
struct Held {
    /// Each with when it was last wanted.
    blocks: BTreeMap<u64, (Fetch, u64)>,
    clock: u64,
}

fn changed() -> Error {
    error!(Execution, "IO_ERROR", "It has changed since it was listed. Read it again, or run REFRESH TABLE.")
}

impl Entry {
    pub fn open(&self) -> Result<OpenFile> {
        let Some(remote) = self.location.remote()? else {
            let file = File::open(self.location.path())?;
            let entry = Arc::new(crate::local::entry(self.location.clone(), &file.metadata()?));
            return Ok(OpenFile { entry, medium: Medium::Local(Arc::new(file)) });
        };
        let (entry, version) = (Arc::new(self.clone()), self.version.as_deref().unwrap_or_default());
        let name = format!("{} {} {} {version} {}", remote.store.endpoint(), self.length, self.modified, self.location);
        let origin = Arc::new(Origin { remote, entry: entry.clone() });
        let blocks = Blocks { origin, name: name.into(), held: Mutex::default(), is_current: OnceLock::new() };
        Ok(OpenFile { entry, medium: Medium::Remote(Arc::new(blocks)) })
    }
}

impl Origin {
    fn check(&self, found: &Entry) -> Result<()> {
        let is_same = match (&self.entry.version, &found.version) {
            (Some(listed), Some(now)) => listed == now,
            _ => self.entry.modified == found.modified,
        };
        let is_immutable = self.entry.version.as_deref() == Some(Entry::IMMUTABLE);
        if (is_same || is_immutable) && self.entry.length == found.length { Ok(()) } else { Err(changed()) }
    }

    fn failure(&self, cause: Error) -> Error {
        failed(format!("{STORE_FAILED} {}", self.remote.store.redact(cause.message().into())))
    }

    async fn fetch(self: Arc<Self>, blocks: Range<u64>, name: Arc<str>) -> Result<Bytes> {
        let range = blocks.start * BLOCK_BYTES..self.entry.length.min(blocks.end * BLOCK_BYTES);
        let (found, bytes) = self.remote.read_range(range.clone()).await.map_err(|cause| self.failure(cause))?;
        self.check(&found)?;
        if bytes.len() as u64 != range.end - range.start {
            return Err(changed());
        }
        if let Some(cache) = Cache::get() {
            blocks
                .zip(bytes.chunks(BLOCK_BYTES as usize))
                .for_each(|(block, bytes)| cache.keep((name.clone(), block), bytes));
        }
        Ok(bytes)
    }
}

impl Blocks {
    fn is_cached(&self, block: u64) -> bool {
        Cache::get().is_some_and(|cache| cache.holds(&(self.name.clone(), block)))
    }

    fn cached(&self, block: u64) -> Result<Option<Bytes>> {
        let Some(bytes) = Cache::get().and_then(|cache| cache.read(&(self.name.clone(), block))) else {
            return Ok(None);
        };
        let origin = self.origin.clone();
        let check = async move {
            let found = origin.remote.head().await.map_err(|cause| origin.failure(cause))?;
            origin.check(&found.ok_or_else(changed)?)
        };
        self.is_current.get_or_init(|| wait(check)).clone().map(|()| Some(bytes))
    }

    /// Starts on one run of blocks that are not at hand.
    fn request(&self, held: &mut Held, run: Range<u64>) {
        let task = io_runtime().map(|runtime| runtime.spawn(self.origin.clone().fetch(run.clone(), self.name.clone())));
        let fetch: Fetch = async { task?.await.map_err(failed)? }.boxed().shared();
        for block in run.clone() {
            let start = ((block - run.start) * BLOCK_BYTES) as usize;
            let part = move |bytes: Bytes| bytes.slice(start..bytes.len().min(start + BLOCK_BYTES as usize));
            held.blocks.insert(block, (fetch.clone().map(move |bytes| bytes.map(part)).boxed().shared(), held.clock));
        }
    }

    fn prefetch(&self, blocks: Range<u64>) {
        let (mut held, mut next) = (self.held.lock(), blocks.start);
        while next < blocks.end && held.blocks.len() < HELD_BLOCKS {
            let is_missing = |block: &u64| !held.blocks.contains_key(block) && !self.is_cached(*block);
            let count = (next..blocks.end.min(next + REQUEST_BLOCKS)).take_while(is_missing).count() as u64;
            if count > 0 {
                self.request(&mut held, next..next + count);
            }
            next += count.max(1);
        }
    }

    fn block(&self, block: u64) -> Result<Bytes> {
        let is_held = self.held.lock().blocks.contains_key(&block);
        let cached = if is_held { None } else { self.cached(block)? };
        let mut held = self.held.lock();
        held.clock += 1;
        let now = held.clock;
        if let Some(bytes) = &cached {
            held.blocks.insert(block, (std::future::ready(Ok(bytes.clone())).boxed().shared(), now));
        } else if !held.blocks.contains_key(&block) {
            self.request(&mut held, block..block + 1);
        }
        let (fetch, used) = held.blocks.get_mut(&block).ok_or_else(changed)?;
        *used = now;
        let fetch = fetch.clone();
        if held.blocks.len() > HELD_BLOCKS
            && let Some((&oldest, _)) = held.blocks.iter().min_by_key(|(_, (_, used))| *used)
        {
            held.blocks.remove(&oldest);
        }
        drop(held);
        fetch.clone().now_or_never().unwrap_or_else(|| wait(fetch))
    }
}

fn blocks_of(range: &Range<u64>) -> Range<u64> {
    range.start / BLOCK_BYTES..if range.is_empty() { 0 } else { range.end.div_ceil(BLOCK_BYTES) }
}

impl OpenFile {
    /// The version that was opened. On local disk it may be newer than the one that was listed.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Fails if the file is not as long as it was when it was listed.
    pub fn expect_length(self, length: u64) -> Result<Self> {
        if self.entry.length == length { Ok(self) } else { Err(changed()) }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.medium, Medium::Remote(_))
    }

    /// Says that these bytes will be read soon.
    pub fn prefetch(&self, range: Range<u64>) {
        if let Medium::Remote(blocks) = &self.medium {
            blocks.prefetch(blocks_of(&(range.start..range.end.min(self.entry.length))));
        }
    }

    /// Exactly these bytes.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.entry.length {
            return Err(failed("It ends sooner than its own records say."));
        }
        let length = (range.end - range.start) as usize;
        let blocks = match &self.medium {
            Medium::Remote(blocks) => blocks,
            Medium::Local(file) => return Ok(read_exactly(file, range.start, length)?.into()),
        };
        let wanted = blocks_of(&range);
        let part = |block: u64| {
            blocks.prefetch(block..wanted.end.min(block + 4 * REQUEST_BLOCKS));
            let (bytes, start) = (blocks.block(block)?, block * BLOCK_BYTES);
            Ok(bytes.slice(range.start.saturating_sub(start) as usize..bytes.len().min((range.end - start) as usize)))
        };
        let mut parts = wanted.clone().map(part).collect::<Result<Vec<Bytes>>>()?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }

    /// These bytes in order, or as many of them as the file has.
    pub fn stream(&self, range: Range<u64>) -> Stream {
        let rest = range.start..range.end.min(self.entry.length);
        Stream { file: self.clone(), rest, ready: Bytes::new(), ahead: BLOCK_BYTES }
    }
}

pub struct Stream {
    file: OpenFile,
    /// What follows `ready`.
    rest: Range<u64>,
    ready: Bytes,
    /// Grows as it is read, so that a look at a header fetches little.
    ahead: u64,
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let Range { start, end } = self.rest;
        match &self.file.medium {
            _ if start >= end || !self.ready.is_empty() => {}
            Medium::Local(file) => {
                let wanted = out.len().min((end - start).try_into().unwrap_or(usize::MAX));
                return file.read_at(&mut out[..wanted], start).inspect(|read| self.rest.start += *read as u64);
            }
            Medium::Remote(blocks) => {
                let block = start / BLOCK_BYTES;
                if self.ahead < READ_AHEAD_BYTES || block.is_multiple_of(REQUEST_BLOCKS) {
                    self.file.prefetch(start..end.min(block * BLOCK_BYTES + self.ahead));
                    self.ahead = READ_AHEAD_BYTES.min(4 * self.ahead);
                }
                self.rest.start = end.min((block + 1) * BLOCK_BYTES);
                self.ready =
                    self.file.read(start..self.rest.start).map_err(|cause| std::io::Error::other(cause.message()))?;
                blocks.held.lock().blocks.remove(&block.wrapping_sub(1));
            }
        }
        let length = out.len().min(self.ready.len());
        self.ready.copy_to_slice(&mut out[..length]);
        Ok(length)
    }
}

/// `read_exact_at`, without first filling the buffer with zeros.
fn read_exactly(file: &std::fs::File, start: u64, length: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::with_capacity(length);
    // SAFETY: the system writes no more than the capacity, and only as many bytes as it reports are taken as written.
    unsafe {
        let read = libc::pread(std::os::fd::AsRawFd::as_raw_fd(file), bytes.as_mut_ptr().cast(), length, start as _);
        bytes.set_len(read.max(0) as usize);
    }
    // A short or failed read is taken up by the library, which retries or reports it.
    let done = bytes.len();
    bytes.resize(length, 0);
    file.read_exact_at(&mut bytes[done..], start + done as u64).map(|()| bytes)
}
