//! Decodes the common flat columns a page at a time, keeping dictionary codes and narrow decimals as they are stored.
//! The scan can then filter on dictionaries and widen only the rows that pass. A page that no row needs is not
//! even decompressed.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, UInt32Array, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::concat;
use arrow::datatypes::DataType as ArrowType;
use bytes::Bytes;
use firesteel_operators::Stored;
use firesteel_types::{Result, internal};
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunk::Windowed;
use super::hybrid::{self, truncated};
use super::{invalid, snappy};
use crate::strings::Views;

pub(super) struct PagedColumn {
    pages: SerializedPageReader<Windowed>,
    /// The Arrow type of the stored values, and of the column.
    stored: ArrowType,
    data_type: ArrowType,
    optional: bool,
    /// Then `pages` leaves decompressing to us.
    is_snappy: bool,
    dictionary: Option<ArrayRef>,
    /// The last page that was decoded, and the rows of the last that was passed.
    page: Stored,
    rows: std::ops::Range<usize>,
}

/// A page's null flags, and the values that follow them.
fn split_flags(page: &Bytes, start: u32, length: u32) -> Result<(Bytes, Bytes)> {
    let end = Some(start as usize + length as usize).filter(|end| *end <= page.len()).ok_or_else(truncated)?;
    Ok((page.slice(start as usize..end), page.slice(end..)))
}

/// Only the values that are not null are stored. They are numbers or views.
fn with_nulls(values: &ArrayRef, valid: &NullBuffer) -> ArrayRef {
    let data = values.to_data();
    let mut buffers = data.buffers().to_vec();
    buffers[0] = match values.data_type().primitive_width() {
        Some(4) => Buffer::from_vec(hybrid::spread_words(data.buffer::<u32>(0), valid.inner())),
        Some(_) => Buffer::from_vec(hybrid::spread(data.buffer::<u64>(0), valid.inner())),
        None => Buffer::from_vec(hybrid::spread(data.buffer::<u128>(0), valid.inner())),
    };
    let spread = data.into_builder().len(valid.len()).buffers(buffers).nulls(Some(valid.clone()));
    // SAFETY: there is a value for each flag, which is zero or one of a valid array with the same other buffers.
    make_array(unsafe { spread.build_unchecked() })
}

impl PagedColumn {
    /// Nothing for a column that is stored in some other way.
    pub fn new(
        file: &firesteel_storage::OpenFile,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        data_type: ArrowType,
    ) -> Result<Option<Self>> {
        let is_decimal = matches!(data_type, ArrowType::Decimal128(..));
        let stored = match (chunk.column_type(), data_type.primitive_width()) {
            (Physical::INT32, _) if is_decimal => ArrowType::Int32,
            (Physical::INT64, _) if is_decimal => ArrowType::Int64,
            (Physical::INT32 | Physical::FLOAT, Some(4))
            | (Physical::INT64 | Physical::DOUBLE, Some(8))
            | (Physical::BYTE_ARRAY, None) => data_type.clone(),
            _ => return Ok(None),
        };
        let optional = chunk.column_descr().max_def_level() > 0;
        let has_runs = chunk.encodings().any(|encoding| encoding == Encoding::RLE);
        #[expect(deprecated, reason = "writers still list it for the levels that a flat column does not have")]
        let is_known = |encoding| match encoding {
            Encoding::BIT_PACKED => has_runs || !optional,
            other => {
                matches!(other, Encoding::PLAIN | Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY | Encoding::RLE)
            }
        };
        if !chunk.encodings().all(is_known) || data_type.is_null() {
            return Ok(None);
        }
        let (start, bytes) = chunk.byte_range();
        let is_snappy = chunk.compression() == Compression::SNAPPY;
        let raw = is_snappy.then(|| chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build());
        let pages = SerializedPageReader::new(
            Arc::new(Windowed::new(file, file.entry().length.min(start + bytes))),
            raw.transpose().map_err(invalid)?.as_ref().unwrap_or(chunk),
            rows,
            None,
        )
        .map_err(invalid)?;
        let page = Stored::Plain(arrow::array::new_empty_array(&data_type));
        Ok(Some(Self { pages, stored, data_type, optional, is_snappy, dictionary: None, page, rows: 0..0 }))
    }

    /// These rows, which come after any that were read before.
    pub fn read(&mut self, mut start: usize, rows: usize) -> Result<Stored> {
        let (end, mut parts) = (start + rows, Vec::new());
        while start < end {
            while self.rows.end <= start {
                self.next_page(start)?;
            }
            let length = end.min(self.rows.end) - start;
            parts.push(self.page.slice(start - self.rows.start, length));
            start += length;
        }
        self.join(parts)
    }

    fn join(&self, mut parts: Vec<Stored>) -> Result<Stored> {
        let joined = |arrays: Vec<ArrayRef>| concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        let is_uniform = parts.iter().all(|part| std::mem::discriminant(part) == std::mem::discriminant(&parts[0]));
        let inner = |(Stored::Plain(values)
                     | Stored::Narrow(values)
                     | Stored::Packed(values)
                     | Stored::Coded { codes: values, .. }): &Stored| { values.clone() };
        Ok(match &parts[0] {
            _ if parts.len() == 1 => parts.swap_remove(0),
            Stored::Coded { dictionary, .. } if is_uniform => {
                Stored::Coded { codes: joined(parts.iter().map(inner).collect())?, dictionary: dictionary.clone() }
            }
            Stored::Narrow(_) if is_uniform => Stored::Narrow(joined(parts.iter().map(inner).collect())?),
            _ => Stored::Plain(joined(
                parts.iter().map(|part| part.decode(None, &self.data_type)).collect::<Result<_>>()?,
            )?),
        })
    }

    /// Decodes the next page, or passes it if it ends before the row `wanted`.
    fn next_page(&mut self, wanted: usize) -> Result<()> {
        let start = self.rows.end;
        if wanted > start
            && let Some(next) = self.pages.peek_next_page().map_err(invalid)?
            && let Some(rows) = next.num_levels.filter(|rows| !next.is_dict && start + rows <= wanted)
        {
            self.rows = start..start + rows;
            return self.pages.skip_next_page().map_err(invalid);
        }
        let (rows, encoding, flags, values) =
            match self.pages.get_next_page().map_err(invalid)?.ok_or_else(truncated)? {
                Page::DictionaryPage { buf, num_values, .. } => {
                    let entries = self.plain(self.decompress(buf)?, num_values as usize)?;
                    self.dictionary = Some(self.wrap(entries).decode(None, &self.data_type)?);
                    return Ok(());
                }
                Page::DataPage { buf, num_values, encoding, .. } if !self.optional => {
                    (num_values, encoding, Bytes::new(), self.decompress(buf)?)
                }
                Page::DataPage { buf, num_values, encoding, def_level_encoding: Encoding::RLE, .. } => {
                    let page = self.decompress(buf)?;
                    let length = u32::from_le_bytes(*page.first_chunk().ok_or_else(truncated)?);
                    let (flags, values) = split_flags(&page, 4, length)?;
                    (num_values, encoding, flags, values)
                }
                Page::DataPage { .. } => return Err(internal!("A page's null flags have an obsolete encoding.")),
                Page::DataPageV2 {
                    buf,
                    num_values,
                    encoding,
                    def_levels_byte_len,
                    rep_levels_byte_len,
                    is_compressed,
                    ..
                } => {
                    let (flags, values) = split_flags(&buf, rep_levels_byte_len, def_levels_byte_len)?;
                    (num_values, encoding, flags, if is_compressed { self.decompress(values)? } else { values })
                }
            };
        let rows = rows as usize;
        let valid = self.optional.then(|| hybrid::decode_flags(&flags, rows)).transpose()?.map(NullBuffer::new);
        self.page = self.values(values, encoding, rows, valid.filter(|valid| valid.null_count() > 0))?;
        self.rows = start..start + rows;
        Ok(())
    }

    fn decompress(&self, bytes: Bytes) -> Result<Bytes> {
        if !self.is_snappy || bytes.is_empty() {
            return Ok(bytes);
        }
        snappy::decompress(&bytes).ok_or_else(|| internal!("A page cannot be decompressed."))
    }

    fn wrap(&self, values: ArrayRef) -> Stored {
        if self.stored == self.data_type { Stored::Plain(values) } else { Stored::Narrow(values) }
    }

    fn values(&self, bytes: Bytes, encoding: Encoding, rows: usize, valid: Option<NullBuffer>) -> Result<Stored> {
        let count = rows - valid.as_ref().map_or(0, NullBuffer::null_count);
        let spread = |values: ArrayRef| valid.as_ref().map_or(values.clone(), |valid| with_nulls(&values, valid));
        match (encoding, &self.dictionary) {
            _ if count == 0 => Ok(Stored::Plain(arrow::array::new_null_array(&self.data_type, rows))),
            (Encoding::PLAIN, _) => Ok(self.wrap(spread(self.plain(bytes, count)?))),
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some(dictionary)) => {
                let (width, packed) = bytes.split_first().ok_or_else(truncated)?;
                let codes = hybrid::decode(packed, *width, count)?;
                if codes.iter().fold(0, |most, code| most.max(*code)) as usize >= dictionary.len() {
                    return Err(internal!("A page has a code that its dictionary does not."));
                }
                Ok(Stored::Coded { codes: spread(Arc::new(UInt32Array::from(codes))), dictionary: dictionary.clone() })
            }
            _ => Err(internal!("A page has the encoding {encoding}, which its column does not declare.")),
        }
    }

    fn plain(&self, bytes: Bytes, count: usize) -> Result<ArrayRef> {
        if let Some(width) = self.stored.primitive_width() {
            let length = Some(count * width).filter(|length| *length <= bytes.len()).ok_or_else(truncated)?;
            let data = ArrayData::builder(self.stored.clone()).len(count).align_buffers(true);
            return Ok(make_array(data.add_buffer(Buffer::from(bytes.slice(..length))).build()?));
        }
        let (mut views, mut start) = (Views::new(bytes.clone(), count.min(bytes.len() / 4)), 0);
        for _ in 0..count {
            let length = u32::from_le_bytes(*bytes[start..].first_chunk().ok_or_else(truncated)?) as usize;
            start += 4 + length;
            if start > bytes.len() {
                return Err(truncated());
            }
            views.push(start - length..start);
        }
        Ok(if self.stored == ArrowType::BinaryView {
            Arc::new(views.into_binary())
        } else {
            Arc::new(views.into_strings())
        })
    }
}
