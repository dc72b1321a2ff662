//! CSV records to columns.

use firesteel_expr::prelude::*;

use super::Csv;
use crate::codec::{Table, as_text};
use crate::columns::{Column, Store};
use crate::{Codec, Decoder};

pub(crate) struct Rows {
    csv: Csv,
    table: Table,
    /// For each value of a record up to the last that is wanted, its column.
    targets: Vec<Option<usize>>,
    /// As in Spark, a wrong number of values is noticed only when all columns are read.
    counts_values: bool,
}

impl Csv {
    #[inline(always)]
    pub(super) fn read_value(&self, value: &str, column: &mut Column) -> bool {
        let is_floating = matches!(column.store, Store::Floats(_));
        let special = is_floating.then(|| self.specials.iter().position(|special| special == value)).flatten();
        self.scalars.read(special.map_or(value, |at| ["NaN", "Infinity", "-Infinity"][at]), column)
    }

    pub(crate) fn rows(&self, fields: &[Field], wanted: &[usize]) -> Result<Rows> {
        let chosen: Vec<&Field> = wanted.iter().map(|at| &fields[*at]).collect();
        if let Some(field) =
            chosen.iter().find(|field| field.data_type.is_nested() || field.data_type == DataType::Variant)
        {
            bail!(
                Unsupported,
                "UNSUPPORTED_DATATYPE",
                "CSV cannot hold the {} `{}`.",
                field.data_type.sql(),
                field.name
            );
        }
        let in_record = (0..fields.len()).filter(|at| *fields[*at].name != self.tolerance.corrupt_column);
        let mut targets: Vec<Option<usize>> =
            in_record.map(|at| wanted.iter().position(|wanted| *wanted == at)).collect();
        let counts_values = targets.iter().all(Option::is_some);
        while targets.pop_if(|target| target.is_none()).is_some() {}
        Ok(Rows {
            csv: self.clone(),
            table: Table::new(&chosen, &self.tolerance, &self.scalars)?,
            targets,
            counts_values,
        })
    }
}

impl Rows {
    /// Adds a row even for a blank record.
    #[inline]
    pub fn push_row(&mut self, record: &str) -> Result<()> {
        let Self { csv, table, targets, counts_values } = self;
        let mut fits = true;
        let count = csv.each_value(record, targets.len() + usize::from(*counts_values), |index, value| {
            if let (Some(Some(target)), Some(value)) = (targets.get(index), value) {
                fits &= csv.read_value(value, &mut table.columns[*target]);
            }
        })?;
        table.end_row(record, fits && (!*counts_values || count == targets.len()))
    }

    pub fn push_null(&mut self) -> Result<()> {
        self.table.end_row("", true)
    }
}

impl Decoder for Rows {
    fn push(&mut self, record: &[u8]) -> Result<()> {
        if self.csv.ignores(record) { Ok(()) } else { self.push_row(&as_text(record)) }
    }

    fn push_regular(&mut self, lines: &[u8]) -> bool {
        let added = self.csv.read_regular(lines, &self.targets, self.counts_values, &mut self.table);
        self.table.end_rows(added)
    }

    fn rows(&self) -> usize {
        self.table.rows
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.table.finish()
    }
}
