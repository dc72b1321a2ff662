//! Filters a split's batches one test after another. A column is decoded only when a test needs it, and only for
//! the rows that are still in; a test of one dictionary-coded column is made on the dictionary.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{ArrowNativeType, DataType as ArrowType, UInt8Type, UInt16Type, UInt32Type};
use firesteel_expr::{Partition, Program};
use firesteel_types::Result;
use firesteel_types::arrow::batch_of;

use super::{Reader, Scan, Stored};
use crate::batches::set_rows;
use crate::join::{KeyFilter, keep_rows, rows_where};

/// A join's filter is given up for the rest of a split when this many rows show that it drops few.
const TRIAL_ROWS: usize = 1 << 13;

pub(super) enum Check {
    Condition(Program),
    Keys(Arc<KeyFilter>),
}

pub(super) struct Test {
    pub check: Check,
    /// Places among the scan's fields.
    pub columns: Vec<usize>,
    pub schema: arrow::datatypes::SchemaRef,
}

impl Test {
    fn passing(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<Vec<u32>> {
        Ok(match &self.check {
            Check::Condition(program) => {
                let passing = program.select(&batch_of(&self.schema, columns, rows)?, &Partition::default())?;
                set_rows(&passing).into_parts().1.into()
            }
            Check::Keys(filter) => match filter.get() {
                Some(keys) => keys.select(&columns[0]),
                None => (0..rows as u32).collect(),
            },
        })
    }

    /// Whether each entry passes, then whether a null does. Nothing if an entry fails, since no row may hold it.
    fn on_dictionary(&self, dictionary: &ArrayRef) -> Option<Vec<bool>> {
        let mut passes = vec![false; dictionary.len() + 1];
        self.passing(vec![dictionary.clone()], dictionary.len())
            .ok()?
            .into_iter()
            .for_each(|code| passes[code as usize] = true);
        passes[dictionary.len()] =
            !self.passing(vec![arrow::array::new_null_array(dictionary.data_type(), 1)], 1).ok()?.is_empty();
        Some(passes)
    }
}

/// What a test has learnt in this split.
#[derive(Default)]
struct Experience {
    dictionary: Option<(ArrayRef, Option<Vec<bool>>)>,
    tested: usize,
    passed: usize,
}

pub(super) struct Sieve {
    scan: Arc<Scan>,
    reader: Box<dyn Reader>,
    experience: Vec<Experience>,
    stored: Vec<Option<Stored>>,
}

impl Sieve {
    pub fn new(scan: Arc<Scan>, reader: Box<dyn Reader>) -> Self {
        let experience = scan.tests.iter().map(|_| Experience::default()).collect();
        Self { stored: vec![None; scan.fields.len()], scan, reader, experience }
    }

    fn stored(&mut self, column: usize) -> Result<Stored> {
        let stored = self.stored[column].take().map_or_else(|| self.reader.column(self.scan.fields[column].0), Ok)?;
        Ok(self.stored[column].insert(stored).clone())
    }

    fn decode(&mut self, columns: &[usize], rows: Option<&UInt32Array>) -> Result<Vec<ArrayRef>> {
        columns.iter().map(|column| self.stored(*column)?.decode(rows, &self.scan.types[*column])).collect()
    }

    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.stored.fill(None);
        let Some(rows) = self.reader.advance()? else { return Ok(None) };
        let (scan, mut kept, mut count) = (self.scan.clone(), None::<UInt32Array>, rows);
        for (index, test) in scan.tests.iter().enumerate() {
            let Experience { tested, passed, .. } = self.experience[index];
            let is_idle = matches!(test.check, Check::Keys(_)) && tested >= TRIAL_ROWS && passed > tested / 4 * 3;
            if count == 0 || is_idle {
                continue;
            }
            let mut passing = match self.test_stored(index, kept.as_ref(), count, rows)? {
                Some(passing) => passing,
                None => test.passing(self.decode(&test.columns, kept.as_ref())?, count)?,
            };
            let experience = &mut self.experience[index];
            (experience.tested, experience.passed) = (tested + count, passed + passing.len());
            if passing.len() < count {
                if let Some(kept) = &kept {
                    passing.iter_mut().for_each(|row| *row = kept.values()[*row as usize]);
                }
                (count, kept) = (passing.len(), Some(passing.into()));
            }
        }
        if count == 0 {
            return Ok(Some(RecordBatch::new_empty(scan.schema.clone())));
        }
        batch_of(&scan.schema, self.decode(&scan.outputs, kept.as_ref())?, count).map(Some)
    }

    /// The passing rows among those `kept`, if the test is best made on the column as it is stored.
    fn test_stored(
        &mut self,
        index: usize,
        kept: Option<&UInt32Array>,
        count: usize,
        rows: usize,
    ) -> Result<Option<Vec<u32>>> {
        let scan = self.scan.clone();
        let test = &scan.tests[index];
        let [column] = test.columns[..] else { return Ok(None) };
        let (codes, dictionary) = match (self.stored(column)?, &test.check) {
            (Stored::Coded { codes, dictionary }, _) => (codes, dictionary),
            (Stored::Narrow(keys), Check::Keys(_)) => {
                return test.passing(vec![Stored::Plain(keys).decode(kept, &scan.types[column])?], count).map(Some);
            }
            _ => return Ok(None),
        };
        let known = &mut self.experience[index].dictionary;
        if !known.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, &dictionary)) {
            let uses_to_pay_off = if dictionary.data_type().is_primitive() { 4 } else { 1 };
            if dictionary.len() * uses_to_pay_off > self.reader.rows() / (rows / count) {
                return Ok(None);
            }
            *known = Some((dictionary.clone(), test.on_dictionary(&dictionary)));
        }
        let Some((_, Some(passes))) = known else { return Ok(None) };
        let kept = kept.map(|kept| &kept.values()[..]);
        Ok(Some(match codes.data_type() {
            ArrowType::UInt8 => look_up(codes.as_primitive::<UInt8Type>().values(), &codes, kept, passes),
            ArrowType::UInt16 => look_up(codes.as_primitive::<UInt16Type>().values(), &codes, kept, passes),
            _ => look_up(codes.as_primitive::<UInt32Type>().values(), &codes, kept, passes),
        }))
    }
}

fn look_up<T: ArrowNativeType>(codes: &[T], column: &dyn Array, kept: Option<&[u32]>, passes: &[bool]) -> Vec<u32> {
    // What stands under a null may be any code.
    let of_null = passes.len() - 1;
    let by_code = |code: &T| passes[code.as_usize().min(of_null)];
    let row_of = |place: usize| kept.map_or(place, |kept| kept[place] as usize);
    let valid = column.nulls().filter(|valid| valid.null_count() > 0);
    if let Some(valid) = valid.filter(|_| passes[of_null]) {
        let rows = (0..kept.map_or(codes.len(), <[u32]>::len)).map(row_of);
        return rows_where(rows.map(|row| valid.is_null(row) | by_code(&codes[row])));
    }
    let mut places = match kept {
        None => rows_where(codes.iter().map(by_code)),
        Some(kept) => rows_where(kept.iter().map(|row| by_code(&codes[*row as usize]))),
    };
    valid.inspect(|valid| keep_rows(&mut places, |place| valid.is_valid(row_of(place))));
    places
}
