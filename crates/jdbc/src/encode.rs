//! Turns rows into what a database loads, on any core or executor: lines for `COPY`, or the tuples of an `INSERT`.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use firesteel_expr::text::{Printer, Style, printer};
use firesteel_logical::{Packed, Routine, RoutineBatches};
use firesteel_operators::Runtime;
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{DataType, Result, Zone};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::dialect::Dialect;

/// The kind of a packed encoder.
pub const ENCODE_ROWS: &str = "encode rows for a database";
/// Well within the longest statement that MySQL takes by default.
const CHUNK_BYTES: usize = 512 << 10;

/// Gives a row for each chunk.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EncodeRows {
    pub dialect: Dialect,
    pub types: Vec<DataType>,
    /// The driver's.
    pub zone: Zone,
}

pub fn unpack_encode(packed: &Packed, _: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
    Ok(Arc::new(packed.open::<EncodeRows>()?))
}

fn write_copied(text: &str, out: &mut String) {
    if !text.bytes().any(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        return out.push_str(text);
    }
    out.push_str(&text.replace('\\', "\\\\").replace('\t', "\\t").replace('\n', "\\n").replace('\r', "\\r"));
}

impl EncodeRows {
    /// A value as the database parses it, with no quotes.
    fn plain<'a>(&'a self, array: &'a ArrayRef, data_type: &'a DataType) -> Result<Printer<'a>> {
        Ok(match data_type {
            DataType::Timestamp => {
                let instants = array.as_primitive::<TimestampMicrosecondType>();
                Box::new(|row, out| self.dialect.write_instant(instants.value(row), &self.zone, out))
            }
            DataType::Binary => Box::new(|row, out| {
                out.push_str(if self.dialect == Dialect::Postgres { "\\x" } else { "" });
                array.as_binary_view().value(row).iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
            }),
            DataType::Array(element, _) => {
                let list = array.as_list::<i32>();
                let print = self.plain(list.values(), element)?;
                Box::new(move |row, out| {
                    let (range, mut text) =
                        (list.offsets()[row] as usize..list.offsets()[row + 1] as usize, String::new());
                    out.push('{');
                    for index in range.clone() {
                        out.push_str(if index > range.start { "," } else { "" });
                        if list.values().is_null(index) {
                            out.push_str("NULL");
                        } else {
                            text.clear();
                            print(index, &mut text);
                            _ = write!(out, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
                        }
                    }
                    out.push('}');
                })
            }
            _ => printer(array, data_type, Style::Ansi, &self.zone)?,
        })
    }

    fn cell<'a>(&'a self, array: &'a ArrayRef, data_type: &'a DataType) -> Result<Printer<'a>> {
        let plain = self.plain(array, data_type)?;
        Ok(match (self.dialect, array.as_string_view_opt(), data_type) {
            (Dialect::Postgres, Some(texts), _) => Box::new(|row, out| write_copied(texts.value(row), out)),
            (Dialect::MySql, Some(texts), _) => Box::new(|row, out| Dialect::MySql.write_string(texts.value(row), out)),
            (Dialect::Postgres, _, DataType::Binary | DataType::Array(..)) => Box::new(move |row, out| {
                let start = out.len();
                plain(row, out);
                write_copied(&out.split_off(start), out);
            }),
            (Dialect::Postgres, ..) | (_, _, DataType::Boolean) => plain,
            (_, _, number) if number.is_integral() => plain,
            _ => Box::new(move |row, out| {
                out.push_str(if *data_type == DataType::Binary { "X'" } else { "'" });
                plain(row, out);
                out.push('\'');
            }),
        })
    }

    fn encode(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let cells = batch
            .columns()
            .iter()
            .zip(&self.types)
            .map(|(array, data_type)| Ok((array.nulls(), self.cell(array, data_type)?)));
        let cells: Vec<_> = cells.collect::<Result<_>>()?;
        let [start, between, null, end, between_rows] = match self.dialect {
            Dialect::Postgres => ["", "\t", "\\N", "\n", ""],
            Dialect::MySql => ["(", ",", "NULL", ")", ","],
        };
        let (mut chunks, mut out) = (BinaryViewBuilder::new(), String::new());
        for row in 0..batch.num_rows() {
            out.push_str(if out.is_empty() { "" } else { between_rows });
            for (index, (nulls, print)) in cells.iter().enumerate() {
                out.push_str(if index == 0 { start } else { between });
                if nulls.is_some_and(|nulls| nulls.is_null(row)) { out.push_str(null) } else { print(row, &mut out) }
            }
            out.push_str(end);
            if out.len() >= CHUNK_BYTES || row + 1 == batch.num_rows() {
                chunks.try_append_value(&out)?;
                out.clear();
            }
        }
        let chunks = chunks.finish();
        let count = chunks.len();
        batch_of(&schema_of([&DataType::Binary]), vec![Arc::new(chunks)], count)
    }
}

impl std::fmt::Debug for EncodeRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(ENCODE_ROWS)
    }
}

impl Routine for EncodeRows {
    fn name(&self) -> &str {
        ENCODE_ROWS
    }

    fn identity(&self) -> u64 {
        std::hash::BuildHasher::hash_one(
            &foldhash::quality::FixedState::default(),
            (self.dialect, &self.types, self.zone.name()),
        )
    }

    fn is_volatile(&self) -> bool {
        false
    }

    fn run(&self, input: RoutineBatches, _: usize) -> RoutineBatches {
        let this = self.clone();
        input.map(move |batch| this.encode(&batch?)).boxed()
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(ENCODE_ROWS, self).map(Some)
    }
}
