//! CSV, JSON and XML: finds each file's records and header, and leaves their meaning to a codec.

use std::sync::Arc;

use firesteel_functions_structured::{Codec, Inference};
use firesteel_types::{DataType, Field, Result, bail};
use itertools::Itertools;
use memchr::memchr;

use super::lines::Separator;
use super::{Decode, Dialect, Encode, TextFormat};
use crate::format::{Format, in_parallel, while_reading};
use crate::listing::DataFile;

/// Lines that stay in the nearer caches while they are read a column at a time.
const RUN_BYTES: usize = 24 << 10;

enum Run<'a> {
    Lines(&'a [u8]),
    Record(&'a [u8]),
}

#[derive(Clone)]
pub(super) struct Records {
    pub codec: Arc<dyn Codec>,
    /// Whether values may be arrays, maps and structs.
    pub nests: bool,
    /// Whether each file's header must name the schema's columns.
    pub checks_header: bool,
}

impl std::fmt::Debug for Records {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Records")
    }
}

impl Records {
    fn each_record(
        &self,
        block: &[u8],
        separator: &Separator,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if *separator == Separator::None {
            return self.codec.records(block).into_iter().try_for_each(visit);
        }
        let mut outcome = Ok(());
        separator.each_line(block, |line| {
            if outcome.is_ok() {
                outcome = visit(&block[line]);
            }
        });
        outcome
    }

    /// Like [`Records::each_record`], but first offers runs of lines whole. After a refusal it offers them less often.
    fn each_run(
        &self,
        mut block: &[u8],
        separator: &Separator,
        mut visit: impl FnMut(Run) -> Result<bool>,
    ) -> Result<()> {
        let mut length = RUN_BYTES;
        while !block.is_empty() {
            let end =
                block.get(length..).filter(|_| *separator == Separator::Newline).and_then(|rest| memchr(b'\n', rest));
            let lines;
            (lines, block) = block.split_at(end.map_or(block.len(), |end| length + end + 1));
            if *separator == Separator::Newline && length == RUN_BYTES && visit(Run::Lines(lines))? {
                continue;
            }
            self.each_record(lines, separator, |record| visit(Run::Record(record)).map(drop))?;
            length = if length == RUN_BYTES { 4 * RUN_BYTES } else { RUN_BYTES };
        }
        Ok(())
    }

    /// Whether this is the header that was still `awaited`.
    #[inline]
    fn is_header(&self, record: &[u8], awaited: &mut bool) -> bool {
        *awaited && !self.codec.ignores(record) && std::mem::take(awaited)
    }

    fn first_record(&self, format: &TextFormat, file: &DataFile) -> Result<Option<Vec<u8>>> {
        let (mut blocks, mut first) = (format.blocks(file, &(0..file.length))?, None);
        while first.is_none()
            && let Some(block) = blocks.next()?
        {
            self.each_record(&block, &format.separator, |record| {
                if first.is_none() && !self.codec.ignores(record) {
                    first = Some(record.to_vec());
                }
                Ok(())
            })?;
        }
        Ok(first)
    }

    fn infer_piece(
        &self,
        format: &TextFormat,
        file: &DataFile,
        range: &std::ops::Range<u64>,
        first: &[u8],
    ) -> Result<Box<dyn Inference>> {
        let (mut blocks, mut inference) = (format.blocks(file, range)?, self.codec.inference(first));
        let mut awaited = range.start == 0 && self.codec.has_header();
        while let Some(block) = blocks.next()? {
            self.each_run(&block, &format.separator, |run| match run {
                Run::Lines(lines) => Ok(!awaited && inference.push_regular(lines)),
                Run::Record(record) if self.is_header(record, &mut awaited) => Ok(true),
                Run::Record(record) => inference.push(record).map(|()| true),
            })?;
        }
        Ok(inference)
    }

    fn check_header(&self, header: &[u8], fields: &[Field]) -> Result<()> {
        let named = self.codec.inference(header).finish();
        let names = |fields: &[Field]| fields.iter().map(|field| field.name.to_lowercase()).join(", ");
        if names(&named) != names(fields) {
            bail!(
                IllegalArgument,
                "CSV_HEADER_MISMATCH",
                "The header has ({}), but the schema has ({}).",
                names(&named),
                names(fields)
            );
        }
        Ok(())
    }
}

impl Dialect for Records {
    fn holds(&self, data_type: &DataType) -> bool {
        self.nests
            || !(data_type.is_nested()
                || matches!(data_type, DataType::Variant | DataType::Null | DataType::CalendarInterval))
    }

    fn infer(&self, format: &TextFormat, files: &[DataFile], cores: usize) -> Result<Option<Vec<Field>>> {
        // Spark takes the header from the first file that it reads, which is the largest.
        let largest_first = files.iter().sorted_by_key(|file| std::cmp::Reverse(file.length));
        let mut firsts =
            largest_first.map(|file| self.first_record(format, file).map_err(|cause| while_reading(file, cause)));
        let Some(first) = firsts.find_map(Result::transpose).transpose()? else {
            return Ok((!files.is_empty()).then(Vec::new));
        };
        let mut inference = self.codec.inference(&first);
        if self.codec.infers_from_rows() {
            let pieces = files
                .iter()
                .map(|file| Ok(format.pieces(file, 0..file.length)?.into_iter().map(move |piece| (file, piece))));
            let pieces: Vec<_> = pieces.flatten_ok().collect::<Result<_>>()?;
            let infer = |(file, piece): &(&DataFile, crate::format::Piece)| {
                self.infer_piece(format, file, &piece.range, &first)
                    .map_err(|cause| if cause.condition() == "IO_ERROR" { while_reading(file, cause) } else { cause })
            };
            in_parallel(&pieces, cores, infer)?.into_iter().for_each(|part| inference.merge(part));
        }
        Ok(Some(inference.finish()))
    }

    fn decoder(&self, format: &TextFormat, fields: &[Field], wanted: &[usize], at_file_start: bool) -> Result<Decode> {
        let (records, separator, fields) = (self.clone(), format.separator.clone(), fields.to_vec());
        let (mut decoder, mut awaited) =
            (self.codec.decoder(&fields, wanted)?, at_file_start && self.codec.has_header());
        Ok(Box::new(move |block| {
            records.each_run(&block, &separator, |run| match run {
                Run::Lines(lines) => Ok(!awaited && decoder.push_regular(lines)),
                Run::Record(record) if !records.is_header(record, &mut awaited) => decoder.push(record).map(|()| true),
                Run::Record(header) if records.checks_header => records.check_header(header, &fields).map(|()| true),
                Run::Record(_) => Ok(true),
            })?;
            Ok((decoder.rows(), decoder.finish()?))
        }))
    }

    fn footer(&self) -> String {
        self.codec.footer()
    }

    fn encoder(&self, _: &TextFormat, fields: &[Field]) -> Result<(String, Encode)> {
        let (codec, fields) = (self.codec.clone(), fields.to_vec());
        Ok((
            codec.header(&fields),
            Box::new(move |batch, out| codec.encode(&fields, batch.columns(), batch.num_rows(), out)),
        ))
    }
}
