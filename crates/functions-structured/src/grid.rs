//! The quick way through regular lines: all have as many cells, and none has an escape. The cells of many lines are
//! found 64 bytes at a time, and then read a column at a time.
//!
//! Whatever is not regular is refused as a whole and goes record by record, so nothing here decides what it means.

use std::ops::Range;

use firesteel_types::DataType;

use crate::columns::{Column, Store};

#[derive(Clone, Copy)]
pub(crate) struct Marks {
    pub delimiter: u8,
    pub quote: u8,
    pub escape: u8,
    /// Whether a quote may stand only at either end of a cell.
    pub quotes_whole_cells: bool,
}

/// A bit for each of 64 bytes that is `byte`, or with `or_less` is at most that.
#[inline(always)]
fn bits_where(bytes: &[u8; 64], byte: u8, or_less: bool) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and each load is of 16 bytes that are there.
    unsafe {
        use std::arch::x86_64::*;
        let wanted = _mm_set1_epi8(byte as i8);
        bytes.as_chunks::<16>().0.iter().rev().fold(0, |bits, part| {
            let part = _mm_loadu_si128(part.as_ptr().cast());
            let equal = _mm_cmpeq_epi8(if or_less { _mm_max_epu8(part, wanted) } else { part }, wanted);
            bits << 16 | _mm_movemask_epi8(equal) as u64
        })
    }
    #[cfg(not(target_arch = "x86_64"))]
    bytes.iter().rev().fold(0, |bits, found| bits << 1 | u64::from(*found == byte || (or_less && *found < byte)))
}

pub(crate) struct Grid<'a> {
    pub text: &'a str,
    /// Where each cell starts, and then the length of the text.
    starts: Vec<u32>,
    pub width: usize,
    pub rows: usize,
    pub quotes: usize,
    /// Of the separator after a line's last cell.
    line_end: u32,
}

impl<'a> Grid<'a> {
    /// `lines` must end with a line feed.
    pub fn new(lines: &'a [u8], marks: Marks) -> Option<Self> {
        let text =
            simdutf8::basic::from_utf8(lines).ok().filter(|text| text.ends_with('\n') && text.len() < 1 << 30)?;
        let mut starts = Vec::with_capacity(lines.len() / 4 + 64);
        starts.push(0);
        let (blocks, rest) = lines.as_chunks::<64>();
        let last = std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0xFF));
        let (mut rows, mut quotes, mut controls, mut irregular) = (0, 0, 0, 0);
        let (mut within, mut after_end, mut after_closing) = (0u64, 1, 0);
        for (offset, block) in (1..).step_by(64).zip(blocks.iter().chain([&last])) {
            let (quote, feeds) = (bits_where(block, marks.quote, false), bits_where(block, b'\n', false));
            let (delimiters, control) = (bits_where(block, marks.delimiter, false), bits_where(block, 0x1F, true));
            let quoted = [1, 2, 4, 8, 16, 32].iter().fold(quote, |bits, shift| bits ^ bits << shift) ^ within;
            let (mut ends, closing, other_controls) =
                ((delimiters | feeds) & !quoted, quote & !quoted, control & !(feeds | delimiters));
            irregular |= (feeds & quoted) | (bits_where(block, marks.escape, false) & !quote);
            if marks.quotes_whole_cells {
                irregular |= (quote & quoted & !(ends << 1 | after_end))
                    | ((closing << 1 | after_closing) & !(ends | other_controls));
            }
            (within, after_end, after_closing) = ((quoted as i64 >> 63) as u64, ends >> 63, closing >> 63);
            (rows, quotes, controls) =
                (rows + feeds.count_ones(), quotes + quote.count_ones(), controls + other_controls.count_ones());
            // Eight at a time, wanted or not, so that the number of turns is seldom a surprise.
            let length = starts.len() + ends.count_ones() as usize;
            while ends != 0 {
                let next = |_| {
                    let start = offset + ends.trailing_zeros();
                    ends &= ends.wrapping_sub(1);
                    start
                };
                starts.extend_from_slice(&std::array::from_fn::<u32, 8, _>(next));
            }
            starts.truncate(length);
        }
        let (rows, cells) = (rows as usize, starts.len() - 1);
        let (width, line_end) = (cells / rows, if controls == 0 { "\n" } else { "\r\n" });
        let ends_line = |row: usize| lines[..starts[row * width] as usize].ends_with(line_end.as_bytes());
        let is_regular =
            irregular == 0 && width > 1 && width * rows == cells && [0, rows].contains(&(controls as usize));
        (is_regular && (1..=rows).all(ends_line)).then_some(Self {
            text,
            starts,
            width,
            rows,
            quotes: quotes as usize,
            line_end: line_end.len() as u32,
        })
    }

    #[inline]
    pub fn cells(&self, column: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
        let (separator, width) = (if column + 1 == self.width { self.line_end } else { 1 }, self.width);
        (0..self.rows).map(move |row| {
            self.starts[row * width + column] as usize..(self.starts[row * width + column + 1] - separator) as usize
        })
    }

    /// The value of a cell that is one to eight digits.
    #[inline(always)]
    pub fn short_number(&self, cell: &Range<usize>) -> Option<i64> {
        const ONES: u64 = u64::MAX / 0xFF;
        let word = u64::from_le_bytes(
            *self.text.as_bytes().get(cell.start..)?.first_chunk().filter(|_| (1..=8).contains(&cell.len()))?,
        );
        let digits = (word ^ (ONES * 0x30)) << (64 - 8 * cell.len());
        let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
        ((digits.wrapping_add(ONES * 0x76) | digits) & (ONES * 0x80) == 0)
            .then_some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
    }

    /// Appends these cells to a column of whole numbers if all are such, and else changes nothing.
    #[inline]
    pub fn read_numbers(&self, cells: impl Iterator<Item = Range<usize>>, column: &mut Column) -> bool {
        let (rows, mut all) = (column.len(), true);
        let (Store::Integers(values), DataType::Int | DataType::Long) = (&mut column.store, &column.data_type) else {
            return false;
        };
        let long_number = |cell: Range<usize>| {
            let value = firesteel_expr::text::parse_digits(self.text.as_bytes().get(cell)?)?;
            (column.data_type == DataType::Long || i32::try_from(value).is_ok()).then_some(value)
        };
        values.extend(cells.map(|cell| {
            self.short_number(&cell).or_else(|| long_number(cell)).unwrap_or_else(|| {
                all = false;
                0
            })
        }));
        if all {
            column.commit_many(self.rows)
        } else {
            column.truncate(rows)
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use firesteel_expr::XorShift;
    use firesteel_types::Settings;

    use crate::{Codec, Csv, Json, Options};

    /// Regular lines with a few bytes changed, so that most are nearly regular.
    fn check_against_records(codec: &dyn Codec, line: fn(u32) -> String) {
        let (random, mut taken) = (&mut XorShift::new(1), 0);
        for _ in 0..20_000 {
            let end = ["\n", "\r\n"][random.next_below(2) as usize];
            let mut lines: Vec<u8> = (0..4)
                .flat_map(|_| (line(random.next_int() as u32 >> random.next_below(32)) + end).into_bytes())
                .collect();
            for _ in 0..random.next_below(3) {
                let place = random.next_below(lines.len() as u32 - 1) as usize;
                lines[place] = b"\",\\\n\r\t 0-.:{}e"[random.next_below(14) as usize];
            }
            let (first, records) = (line(1), || lines.split(|byte| b"\r\n".contains(byte)));
            let mut inferences = [0; 2].map(|_| codec.inference(first.as_bytes()));
            inferences.iter_mut().for_each(|inference| inference.push(first.as_bytes()).unwrap());
            let fields = inferences[0].finish();
            records().for_each(|record| inferences[0].push(record).unwrap());
            assert!(
                !inferences[1].push_regular(&lines) || inferences[0].finish() == inferences[1].finish(),
                "{lines:?}"
            );
            let mut decoders = [0; 2].map(|_| codec.decoder(&fields, &[0, 1, 2, 3]).unwrap());
            records().for_each(|record| decoders[0].push(record).unwrap());
            if decoders[1].push_regular(&lines) {
                taken += 1;
            } else {
                records().for_each(|record| decoders[1].push(record).unwrap());
            }
            assert_eq!(decoders[0].finish().unwrap(), decoders[1].finish().unwrap(), "{}", lines.escape_ascii());
        }
        assert!(taken > 2000);
    }

    #[test]
    fn regular_lines_mean_what_their_records_do() {
        let (options, settings) = (Options::new(&[("inferSchema".into(), "true".into())]), Settings::default());
        check_against_records(&Csv::new(&options, &settings).unwrap(), |n| {
            format!("{n},\"é,{n}\",{n}.5,{}", ["", "x", "\"\""][n as usize % 3])
        });
        check_against_records(&Json::new(&options, &settings).unwrap(), |n| {
            format!(r#"{{"a":{n}, "b": "é,{n}","c":-{n}.5,"a rather long name":{}}}"#, ["null", "true"][n as usize % 2])
        });
    }
}
