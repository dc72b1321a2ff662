//! What is known of some rows without reading them, wherever they are.

use firesteel_logical::{ColumnStatistics, Statistics};
use firesteel_operators::Bounds;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ColumnSummary {
    pub bounds: Option<Bounds>,
    pub distinct: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub rows: usize,
    columns: Vec<ColumnSummary>,
}

impl Summary {
    pub(crate) fn of_block(rows: usize, columns: Vec<ColumnSummary>) -> Self {
        Self { rows, columns }
    }

    /// Of the rows of several parts, which have this many fields.
    pub fn of_all<'a>(parts: impl Iterator<Item = &'a Self>, fields: usize) -> Self {
        let parts: Vec<&Self> = parts.filter(|part| part.rows > 0).collect();
        let column = |field: usize| {
            // Values that repeat this much within each part are likely the same in all.
            let repeated = |part: &&Self| {
                part.columns[field].distinct.filter(|count| *count * 16 <= part.rows || parts.len() == 1)
            };
            let bounds = Self::bounds_of(parts.iter().copied(), field);
            ColumnSummary { bounds, distinct: parts.iter().filter_map(repeated).max() }
        };
        Self { rows: parts.iter().map(|part| part.rows).sum(), columns: (0..fields).map(column).collect() }
    }

    pub fn bounds_of<'a>(parts: impl Iterator<Item = &'a Self>, field: usize) -> Option<Bounds> {
        let all: Vec<&Bounds> = parts.map(|part| part.columns[field].bounds.as_ref()).collect::<Option<_>>()?;
        Some(Bounds {
            least: all.iter().map(|bounds| &bounds.least).min()?.clone(),
            most: all.iter().map(|bounds| &bounds.most).max()?.clone(),
        })
    }

    pub fn statistics(self) -> Statistics {
        let column = |ColumnSummary { bounds, distinct }| ColumnStatistics {
            range: bounds.map(|bounds| (bounds.least, bounds.most)),
            distinct: distinct.map(|count| count as f64),
        };
        Statistics { rows: self.rows as f64, columns: self.columns.into_iter().map(column).collect() }
    }
}
