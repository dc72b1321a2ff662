//! Shows a file to the library, amended where the library would refuse or misread it as it is.

use std::io::Read;

use bytes::Bytes;
use firesteel_storage::OpenFile;
use firesteel_types::Result;
use orc_rust::ArrowReaderBuilder;
use orc_rust::compression::Decompressor;
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use prost::Message;

use super::messages::{Footer, PostScript, StripeFooter};
use crate::batches::invalid;

/// The least that any writer's blocks hold.
const BLOCK_BYTES: usize = 1 << 10;

#[derive(Clone)]
pub(super) struct Chunks {
    file: OpenFile,
    script: PostScript,
    footer_start: u64,
    /// Another footer and postscript, which seem to follow the file's own.
    tail: Bytes,
    /// What is given in the place of the stripe's footer that starts at an offset.
    stripe_footer: Option<(u64, Bytes)>,
}

impl Chunks {
    /// The library allocates whatever lengths the postscript gives, so they are checked here.
    pub fn of(file: OpenFile) -> Result<Self> {
        let length = file.entry().length;
        let tail = file.read(length.saturating_sub(256)..length)?;
        let stored = tail.split_last().and_then(|(size, rest)| rest.get(rest.len().checked_sub((*size).into())?..));
        let stored = stored.ok_or_else(|| invalid("It has no ORC postscript."))?;
        let script = PostScript::decode(stored).map_err(invalid)?;
        let start = (length - 1 - stored.len() as u64).checked_sub(script.footer_length);
        let start = start.filter(|start| *start >= script.metadata_length.unwrap_or(0));
        let footer_start = start.ok_or_else(|| invalid("Its footer is longer than the file."))?;
        let chunks = Self { file, script, footer_start, tail: Bytes::new(), stripe_footer: None };
        // Hive 0.11 gave no length for the statistics of stripes, and the library insists on one.
        if chunks.script.metadata_length.is_none() && stored.ends_with(b"ORC") {
            return Ok(chunks.with_tail(&chunks.file.read(footer_start..footer_start + chunks.script.footer_length)?));
        }
        Ok(chunks)
    }

    fn with_tail(&self, footer: &[u8]) -> Self {
        let script = PostScript { footer_length: footer.len() as u64, metadata_length: Some(0), ..self.script.clone() };
        let script = script.encode_to_vec();
        Self { tail: [footer, &script, &[script.len() as u8]].concat().into(), ..self.clone() }
    }

    /// As blocks that were not worth compressing, if the file has blocks.
    fn framed(&self, bytes: &[u8]) -> Vec<u8> {
        let framed = |block: &[u8]| [&(block.len() << 1 | 1).to_le_bytes()[..3], block].concat();
        if self.script.compression == 0 { bytes.into() } else { bytes.chunks(BLOCK_BYTES).flat_map(framed).collect() }
    }

    pub fn with_footer(&self, footer: &Footer) -> Self {
        self.with_tail(&self.framed(&footer.encode_to_vec()))
    }

    pub fn with_stripe_footer(self, start: u64, footer: &StripeFooter) -> Self {
        Self { stripe_footer: Some((start, self.framed(&footer.encode_to_vec()).into())), ..self }
    }

    pub fn builder(&self) -> Result<ArrowReaderBuilder<Self>> {
        ArrowReaderBuilder::try_new(self.clone()).map_err(invalid)
    }

    pub fn message<M: Message + Default>(&self, metadata: &FileMetadata, start: u64, length: u64) -> Result<M> {
        let (stored, mut plain) = (self.file.read(start..start.saturating_add(length))?, Vec::new());
        Decompressor::new(stored, metadata.compression(), Vec::new()).read_to_end(&mut plain)?;
        M::decode(&*plain).map_err(invalid)
    }

    pub fn footer(&self, metadata: &FileMetadata) -> Result<Footer> {
        self.message(metadata, self.footer_start, self.script.footer_length)
    }
}

impl ChunkReader for Chunks {
    type T = std::io::Cursor<Bytes>;

    fn len(&self) -> u64 {
        self.file.entry().length + self.tail.len() as u64
    }

    fn get_read(&self, start: u64) -> std::io::Result<Self::T> {
        self.get_bytes(start, self.len().saturating_sub(start)).map(std::io::Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: u64) -> std::io::Result<Bytes> {
        let (end, own) = (start.saturating_add(length), self.file.entry().length);
        if let Some((_, footer)) = self.stripe_footer.as_ref().filter(|(at, _)| *at == start && length > 0 && end < own)
        {
            return Ok(footer.clone());
        }
        let bytes =
            self.file.read(start.min(own)..end.min(own)).map_err(|cause| std::io::Error::other(cause.message()))?;
        let more = self.tail.get(start.saturating_sub(own) as usize..end.saturating_sub(own) as usize);
        let more = more.ok_or(std::io::ErrorKind::UnexpectedEof)?;
        Ok(if more.is_empty() { bytes } else { [&bytes[..], more].concat().into() })
    }
}
