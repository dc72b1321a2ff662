//! Writes ORC: stripes of compressed streams, then the footer. The library's writer is not used, since it changes some
//! sequences of integers and takes no nested types.

use std::io::Write;

use arrow::array::RecordBatch;
use firesteel_types::arrow::struct_array;
use firesteel_types::{DataType, Field, Result, Zone};
use orc_rust::proto::CompressionKind;
use prost::Message;

use super::encode::Column;
use super::messages::{Encoding, Footer, HYBRID_CALENDAR, PostScript, Stream, Stripe, StripeFooter};
use crate::batches::invalid;
use crate::format::Writer;

const MAGIC: &str = "ORC";
/// Before compression. Small enough for readers to share a file among cores.
const STRIPE_BYTES: usize = 16 << 20;
const STRIPE_ROWS: u64 = 1 << 20;
const BLOCK_BYTES: usize = 256 << 10;
/// Readers assume none of the faults of old writers in one that they do not know.
const UNKNOWN_WRITER: u32 = u32::MAX;

pub(super) struct OrcWriter {
    file: Box<dyn Write + Send>,
    codec: CompressionKind,
    zone: Zone,
    root: Column,
    held_rows: u64,
    footer: Footer,
}

impl OrcWriter {
    pub fn new(mut file: Box<dyn Write + Send>, fields: &[Field], codec: CompressionKind, zone: Zone) -> Result<Self> {
        let length = MAGIC.len() as u64;
        let mut footer = Footer {
            header_length: length,
            content_length: length,
            writer: UNKNOWN_WRITER,
            calendar: HYBRID_CALENDAR,
            ..Default::default()
        };
        let root = Column::new(&DataType::structure(fields.to_vec()).without_length_limits(), &mut footer.types)?;
        file.write_all(MAGIC.as_bytes())?;
        Ok(Self { file, codec, zone, root, held_rows: 0, footer })
    }

    /// Writes bytes as compressed blocks, and tells how many that took.
    fn put(&mut self, bytes: &[u8]) -> Result<u64> {
        let mut length = 0;
        for block in bytes.chunks(BLOCK_BYTES) {
            let packed = match self.codec {
                CompressionKind::Zstd => zstd::bulk::compress(block, 1)?,
                CompressionKind::Snappy => snap::raw::Encoder::new().compress_vec(block).map_err(invalid)?,
                CompressionKind::Lz4 => lz4_flex::block::compress(block),
                CompressionKind::Zlib => {
                    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
                    encoder.write_all(block)?;
                    encoder.finish()?
                }
                _ => return Ok(self.file.write_all(bytes).map(|()| bytes.len() as u64)?),
            };
            let is_plain = packed.len() >= block.len();
            let stored = if is_plain { block } else { &packed };
            self.file.write_all(&(stored.len() << 1 | usize::from(is_plain)).to_le_bytes()[..3])?;
            self.file.write_all(stored)?;
            length += 3 + stored.len() as u64;
        }
        Ok(length)
    }
}

impl Writer for OrcWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.root.append(&struct_array(batch.columns().to_vec(), None, batch.num_rows())?, &self.zone)?;
        self.held_rows += batch.num_rows() as u64;
        if self.held_bytes() < STRIPE_BYTES && self.held_rows < STRIPE_ROWS { Ok(()) } else { self.flush() }
    }

    fn held_bytes(&self) -> usize {
        self.root.held_bytes()
    }

    fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.held_rows);
        if rows == 0 {
            return Ok(());
        }
        let (mut columns, mut footer) = (
            Vec::new(),
            StripeFooter { zone: super::clocks::stored_name(&self.zone).unwrap_or("UTC").into(), ..Default::default() },
        );
        self.root.take_streams(&mut columns);
        for (column, streams) in (0..).zip(columns) {
            footer.encodings.push(Encoding::default());
            for (kind, bytes) in streams {
                footer.streams.push(Stream { kind: kind.into(), column, length: self.put(&bytes)? });
            }
        }
        let (offset, data_length) =
            (self.footer.content_length, footer.streams.iter().map(|stream| stream.length).sum());
        let footer_length = self.put(&footer.encode_to_vec())?;
        self.footer.stripes.push(Stripe { offset, index_length: 0, data_length, footer_length, rows });
        self.footer.content_length += data_length + footer_length;
        self.footer.rows += rows;
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()?;
        let script = PostScript {
            footer_length: self.put(&self.footer.encode_to_vec())?,
            compression: self.codec as u32,
            block_size: BLOCK_BYTES as u64,
            version: vec![0, 12],
            metadata_length: Some(0),
            writer_version: UNKNOWN_WRITER,
            magic: MAGIC.into(),
        }
        .encode_to_vec();
        self.file.write_all(&script)?;
        self.file.write_all(&[script.len() as u8])?;
        Ok(self.file.flush()?)
    }
}
