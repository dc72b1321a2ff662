//! How a plan's rows lie in its partitions, in a form that outlasts the plan, so that cached rows keep it.

use firesteel_expr::{Column, Expr, SortKey};

use crate::physical::Physical;

/// Columns are given by their place. The default promises nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arrangement {
    clustered: Vec<usize>,
    sorted: Vec<Order>,
    buckets: Vec<usize>,
}

impl Arrangement {
    /// Each partition that users can observe holds the rows whose Spark hash of these fields, modulo the number of
    /// such partitions, is its own number.
    pub fn bucketed(fields: Vec<usize>) -> Self {
        Self { buckets: fields, ..Self::default() }
    }

    pub fn bucket_fields(&self) -> &[usize] {
        &self.buckets
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Order {
    field: usize,
    descending: bool,
    nulls_first: bool,
}

impl Physical {
    pub fn arrangement(&self) -> Arrangement {
        let place = |key: &Expr| self.columns.iter().position(|column| Some(column.id) == key.as_column());
        let order = |key: &SortKey| {
            Some(Order { field: place(&key.expr)?, descending: key.descending, nulls_first: key.nulls_first })
        };
        Arrangement {
            clustered: self.clustered.iter().map(place).collect::<Option<_>>().unwrap_or_default(),
            sorted: self.sorted.iter().map_while(order).collect(),
            buckets: Vec::new(),
        }
    }

    /// For a scan of these fields of rows that lie so.
    pub fn arranged(self, arrangement: &Arrangement, fields: &[(usize, Column)]) -> Self {
        let column = |place: &usize| fields.iter().find(|(field, _)| field == place).map(|(_, column)| column.expr());
        let key = |&Order { field, descending, nulls_first }: &Order| {
            Some(SortKey { expr: column(&field)?, descending, nulls_first })
        };
        Self {
            clustered: arrangement.clustered.iter().map(column).collect::<Option<_>>().unwrap_or_default(),
            sorted: arrangement.sorted.iter().map_while(key).collect(),
            ..self
        }
    }
}
