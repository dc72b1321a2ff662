//! CSV's regular lines, through a [`Grid`].

use std::ops::Range;

use firesteel_types::DataType;

use super::Csv;
use crate::codec::Table;
use crate::grid::{Grid, Marks};

impl Csv {
    fn grid<'a>(&self, lines: &'a [u8]) -> Option<Grid<'a>> {
        let (&[delimiter], Some(quote)) = (self.delimiter.as_bytes(), self.quote) else { return None };
        let is_plain = self.trims_start != Some(true)
            && self.trims_end != Some(true)
            && self.comment.is_none()
            && self.empty.is_none();
        let escapes_plainly =
            self.escape_of_escape.is_none() || (self.escape_of_escape == self.escape && self.escape != self.quote);
        let marks = Marks { delimiter, quote, escape: self.escape.unwrap_or(quote), quotes_whole_cells: true };
        (is_plain && escapes_plainly && !b" \r\n".contains(&delimiter)).then(|| Grid::new(lines, marks))?
    }

    /// Nothing for a null.
    #[inline(always)]
    fn cell_value<'a>(&self, grid: &Grid<'a>, cell: Range<usize>) -> Option<&'a str> {
        let is_quoted = usize::from(Some(grid.text.as_bytes()[cell.start]) == self.quote);
        grid.text
            .get(cell.start + is_quoted..cell.end - is_quoted)
            .filter(|value| !cell.is_empty() && (value.len() != self.null.len() || **value != self.null))
    }

    pub(super) fn infer_regular(&self, lines: &[u8], types: &mut [DataType]) -> Option<()> {
        let grid = self.grid(lines)?;
        for (column, so_far) in types.iter_mut().enumerate().take(grid.width) {
            let mut last = "";
            if *so_far == DataType::String {
                continue;
            }
            for cell in grid.cells(column) {
                if matches!(so_far, DataType::Int | DataType::Long | DataType::Double)
                    && grid.short_number(&cell).is_some()
                {
                    continue;
                }
                if let Some(value) = self.cell_value(&grid, cell).filter(|value| *value != last) {
                    self.widen(so_far, value);
                    last = value;
                }
            }
        }
        Some(())
    }

    /// On failure the table may be left with some of the values.
    pub(super) fn read_regular(
        &self,
        lines: &[u8],
        targets: &[Option<usize>],
        exactly: bool,
        table: &mut Table,
    ) -> Option<usize> {
        let grid =
            self.grid(lines).filter(|grid| grid.width == targets.len() || (grid.width > targets.len() && !exactly))?;
        let null_is_no_number = self.null.parse::<i64>().is_err();
        for (index, target) in targets.iter().enumerate().filter_map(|(index, target)| Some((index, (*target)?))) {
            let column = &mut table.columns[target];
            if null_is_no_number && grid.read_numbers(grid.cells(index), column) {
                continue;
            }
            for cell in grid.cells(index) {
                match self.cell_value(&grid, cell) {
                    Some(value) => self.read_value(value, column).then_some(())?,
                    None => column.pad(column.len() + 1),
                }
            }
        }
        Some(grid.rows)
    }
}
