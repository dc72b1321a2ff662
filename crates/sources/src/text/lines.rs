//! Reads a text file in blocks of whole lines. A piece owns the lines that start within its bytes.

use std::io::Read;
use std::ops::Range;

use bytes::Bytes;
use firesteel_storage::OpenFile;
use firesteel_types::{Result, bail};
use memchr::{memchr, memchr2_iter, memmem, memrchr};

use super::codec::{Charset, Codec};
use crate::listing::DataFile;

const BLOCK_BYTES: usize = 384 << 10;
const MOST_RECORD_BYTES: usize = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Separator {
    /// `\n`, `\r\n` or `\r`.
    Newline,
    Given(Vec<u8>),
    /// The whole file is one record.
    None,
}

impl Separator {
    /// Calls `visit` with each line of a block, without its separator.
    pub fn each_line(&self, block: &[u8], mut visit: impl FnMut(Range<usize>)) {
        let mut start = 0;
        match self {
            Self::None => {}
            Self::Given(separator) => memmem::find_iter(block, separator).for_each(|end| {
                visit(start..end);
                start = end + separator.len();
            }),
            Self::Newline => memchr2_iter(b'\n', b'\r', block).for_each(|end| {
                if end >= start {
                    visit(start..end);
                    start = end + if block[end..].starts_with(b"\r\n") { 2 } else { 1 };
                }
            }),
        }
        if start < block.len() {
            visit(start..block.len());
        }
    }

    /// The length of the lines that are sure to be whole, whatever follows.
    fn whole_lines(&self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Given(separator) => memmem::find_iter(bytes, separator).last().map(|start| start + separator.len()),
            Self::Newline => memrchr(b'\n', bytes).or_else(|| memrchr(b'\r', bytes.split_last()?.1)).map(|end| end + 1),
        }
    }

    /// Whether a line's start can be found from the middle of a file.
    pub fn is_seekable(&self) -> bool {
        matches!(self, Self::Newline) || matches!(self, Self::Given(separator) if separator.len() == 1)
    }

    /// Where the first line starts that does so at or after `offset`.
    fn line_start(&self, file: &OpenFile, offset: u64, length: u64) -> Result<u64> {
        let mut from = offset.saturating_sub(1);
        while offset > 0 && offset < length && from + 1 < length {
            let bytes = file.read(from..length.min(from + 4096))?;
            let searched = &bytes[..bytes.len() - 1];
            let end = match self {
                Self::Given(separator) => memchr(separator[0], searched),
                _ => memchr2_iter(b'\n', b'\r', searched).find(|end| !bytes[*end..].starts_with(b"\r\n")),
            };
            match end {
                Some(end) => return Ok(from + end as u64 + 1),
                None => from += searched.len() as u64,
            }
        }
        Ok(if offset == 0 { 0 } else { length })
    }
}

pub(super) struct Blocks {
    bytes: Box<dyn Read + Send>,
    /// Less for a small file, of which there may be many.
    block_bytes: usize,
    separator: Separator,
    /// The start of a line whose end is yet to be read.
    rest: Vec<u8>,
    at_file_start: bool,
}

impl Blocks {
    pub fn open(file: &DataFile, range: &Range<u64>, separator: &Separator, charset: Charset) -> Result<Self> {
        let opened = file.open()?;
        let (start, end) = (
            separator.line_start(&opened, range.start, file.length)?,
            separator.line_start(&opened, range.end, file.length)?,
        );
        let codec = Codec::of_file(file);
        let bytes = charset.to_utf8(codec.decompress(opened.stream(start..end))?);
        let block_bytes = BLOCK_BYTES.min(if codec == Codec::None { (end - start) as usize + 1 } else { usize::MAX });
        Ok(Self { bytes, block_bytes, separator: separator.clone(), rest: Vec::new(), at_file_start: range.start == 0 })
    }

    pub fn next(&mut self) -> Result<Option<Bytes>> {
        let mut block = std::mem::take(&mut self.rest);
        loop {
            let (filled, wanted) = (block.len(), block.len().max(self.block_bytes));
            block.resize(filled + wanted, 0);
            let read = fill(&mut self.bytes, &mut block[filled..])?;
            block.truncate(filled + read);
            if read < wanted {
                block.shrink_to_fit();
                break;
            }
            if let Some(whole) = self.separator.whole_lines(&block) {
                self.rest = block.split_off(whole);
                break;
            }
            if block.len() >= MOST_RECORD_BYTES {
                bail!(Execution, "IO_ERROR", "A record is longer than {} GB.", MOST_RECORD_BYTES >> 30);
            }
        }
        let has_mark = std::mem::take(&mut self.at_file_start) && block.starts_with(BYTE_ORDER_MARK);
        Ok(Some(Bytes::from(block).slice(if has_mark { BYTE_ORDER_MARK.len() } else { 0 }..))
            .filter(|block| !block.is_empty()))
    }
}

fn fill(source: &mut dyn Read, mut out: &mut [u8]) -> Result<usize> {
    let wanted = out.len();
    while let length @ 1.. = if out.is_empty() { 0 } else { source.read(out)? } {
        out = &mut out[length..];
    }
    Ok(wanted - out.len())
}
