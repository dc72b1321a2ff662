//! JSON's regular lines, through a [`Grid`]: flat objects that all have the same names in the same order.

use std::ops::Range;

use firesteel_types::DataType;

use super::{FieldIndex, Json, Shape};
use crate::codec::Table;
use crate::columns::Store;
use crate::grid::{Grid, Marks};

const STRING: u8 = 1;
const INTEGER: u8 = 2;
const REAL: u8 = 4;
const BOOLEAN: u8 = 8;
const NULL: u8 = 16;

/// One field of all the lines.
struct Member<'a> {
    name: &'a str,
    /// The bytes of a cell before and after its value.
    margins: (usize, usize),
    /// The kinds of value that it has.
    kinds: u8,
}

impl Member<'_> {
    #[inline]
    fn values(&self, grid: &Grid, column: usize) -> impl Iterator<Item = Range<usize>> {
        grid.cells(column).map(|cell| cell.start + self.margins.0..cell.end - self.margins.1)
    }
}

fn kind_of_other(value: &[u8]) -> Option<u8> {
    let digits = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let mut parts = value.strip_prefix(b"-").unwrap_or(value).splitn(2, |byte| *byte == b'.');
    let whole =
        parts.next().filter(|whole| digits(whole) && whole.len() < 19 && (whole.len() == 1 || whole[0] != b'0'));
    match (value, whole, parts.next()) {
        (b"null", ..) => Some(NULL),
        (b"true" | b"false", ..) => Some(BOOLEAN),
        (_, Some(_), None) => Some(INTEGER),
        (_, Some(_), Some(fraction)) => digits(fraction).then_some(REAL),
        _ => None,
    }
}

/// Checks that each cell of a column is the first one's name and a plain value, and counts the strings.
fn member_of<'a>(grid: &Grid<'a>, column: usize, strings: &mut usize) -> Option<Member<'a>> {
    let (bytes, first) = (grid.text.as_bytes(), grid.text.get(grid.cells(column).next()?)?);
    let opened = if column == 0 { first.strip_prefix('{')? } else { first };
    let (name, rest) = opened.trim_start_matches(' ').strip_prefix('"')?.split_once('"')?;
    let lead = &first.as_bytes()[..first.len() - rest.strip_prefix(':')?.trim_start_matches(' ').len()];
    let (closed, mut kinds) = (usize::from(column + 1 == grid.width), 0);
    let mask = u128::MAX >> (128 - 8 * lead.len().min(16));
    let head = u128::from_le_bytes(std::array::from_fn(|place| lead.get(place).copied().unwrap_or(0)));
    for cell in grid.cells(column) {
        let is_named = match bytes[cell.start..].first_chunk() {
            Some(found) if lead.len() <= 16 => u128::from_le_bytes(*found) & mask == head,
            _ => bytes[cell.start..].starts_with(lead),
        };
        (is_named && cell.len() > lead.len() + closed && (closed == 0 || bytes[cell.end - 1] == b'}')).then_some(())?;
        let value = cell.start + lead.len()..cell.end - closed;
        kinds |= match bytes[value.start] {
            b'"' => {
                *strings += 1;
                (value.len() > 1 && bytes[value.end - 1] == b'"').then_some(STRING)?
            }
            b'1'..=b'9' if grid.short_number(&value).is_some() => INTEGER,
            _ => kind_of_other(&bytes[value])?,
        };
    }
    Some(Member { name, margins: (lead.len(), closed), kinds })
}

/// The lines are well formed if this gives anything.
fn members(lines: &[u8]) -> Option<(Grid<'_>, Vec<Member<'_>>)> {
    let grid = Grid::new(lines, Marks { delimiter: b',', quote: b'"', escape: b'\\', quotes_whole_cells: false })?;
    let mut strings = 0;
    let members = (0..grid.width).map(|column| member_of(&grid, column, &mut strings)).collect::<Option<_>>()?;
    // No quote is left over to stand inside a value.
    (grid.quotes == 2 * (strings + grid.rows * grid.width)).then_some((grid, members))
}

impl Json {
    /// Whether the lines are regular and add nothing to the shape.
    pub(super) fn fit_regular(&self, lines: &[u8], root: &Shape) -> Option<()> {
        let Shape::Object(index, shapes) = root else { return None };
        let fits = |member: &Member| {
            let held = match index.get(member.name).map(|at| &shapes[at]) {
                None => return false,
                Some(Shape::Plain(DataType::String)) => u8::MAX,
                Some(Shape::Plain(DataType::Long)) => INTEGER,
                Some(Shape::Plain(DataType::Double)) => INTEGER | REAL,
                Some(Shape::Plain(DataType::Boolean)) => BOOLEAN,
                Some(_) => 0,
            };
            member.kinds & !(held | NULL) == 0
        };
        members(lines)?.1.iter().all(fits).then_some(())
    }

    /// On failure the table may be left with some of the values.
    pub(super) fn read_regular(&self, lines: &[u8], index: &FieldIndex, table: &mut Table) -> Option<usize> {
        let (grid, members) = members(lines)?;
        for (place, member) in members.iter().enumerate() {
            let Some(column) = index.get(member.name).map(|at| &mut table.columns[at]) else { continue };
            let (taken, quoted) = match (&column.store, &column.data_type) {
                (Store::Strings(_), _) | (_, DataType::Date | DataType::Timestamp | DataType::TimestampNtz) => {
                    (STRING, 1)
                }
                (_, DataType::Boolean) => (BOOLEAN, 0),
                (Store::Floats(_) | Store::Decimals(_), _) => (INTEGER | REAL, 0),
                (_, whole) if whole.is_integral() => (INTEGER, 0),
                _ => (0, 0),
            };
            (member.kinds & !(taken | NULL) == 0 && taken != 0 && column.len() == table.rows).then_some(())?;
            if member.kinds == INTEGER && grid.read_numbers(member.values(&grid, place), column) {
                continue;
            }
            for value in member.values(&grid, place) {
                match grid.text.as_bytes()[value.start] {
                    b'n' => column.pad(column.len() + 1),
                    _ => self
                        .scalars
                        .read(grid.text.get(value.start + quoted..value.end - quoted)?, column)
                        .then_some(())?,
                }
            }
        }
        Some(grid.rows)
    }
}
