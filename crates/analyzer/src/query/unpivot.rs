//! Unpivots: a row for each group of value columns.

use firesteel_expr::{Column, Expr, wider_type};
use firesteel_logical::Node;
use firesteel_plan::Unpivot;
use firesteel_types::{DataType, Result, bail, error};
use itertools::Itertools;

use crate::Analyzer;
use crate::expression::Resolved;
use crate::hoisted::columns_of;
use crate::level::Clause;
use crate::relation::{Attribute, Relation};

impl Analyzer<'_> {
    pub(super) fn unpivot(&mut self, unpivot: &Unpivot) -> Result<Relation> {
        let input = self.relation(&unpivot.input)?;
        let ((ids, groups), hoisted) = self.over(&input, Clause::Select, |this| {
            let ids = unpivot.ids.as_ref().map(|ids| this.resolve_all(ids)).transpose()?;
            let mut groups = Vec::new();
            for (columns, alias) in unpivot.values.iter().flatten() {
                let columns = this.resolve_all(columns)?;
                groups.extend(
                    columns
                        .chunks(if unpivot.value_columns.len() == 1 { 1 } else { columns.len() })
                        .map(|group| (group.to_vec(), alias.clone())),
                );
            }
            Ok((ids, groups))
        })?;
        let others = |taken: Vec<&Resolved>| {
            let taken = columns_of(taken.iter().map(|column| &column.expr));
            input
                .output
                .iter()
                .filter(|attribute| !taken.contains(&attribute.column.id))
                .map(Resolved::of)
                .collect_vec()
        };
        let ids = ids.unwrap_or_else(|| others(groups.iter().flat_map(|(group, _)| group).collect()));
        let groups = if unpivot.values.is_some() {
            groups
        } else {
            others(ids.iter().collect()).into_iter().map(|column| (vec![column], None)).collect()
        };
        if groups.is_empty() {
            bail!(Analysis, "UNPIVOT_REQUIRES_VALUE_COLUMNS", "There is no column to unpivot.");
        }
        if groups.iter().any(|(group, _)| group.len() != unpivot.value_columns.len()) {
            bail!(
                Analysis,
                "UNPIVOT_VALUE_SIZE_MISMATCH",
                "Each group to unpivot needs {} columns.",
                unpivot.value_columns.len()
            );
        }
        let value_column = |index: usize| {
            let cells = || groups.iter().map(|(group, _)| &group[index].expr);
            let types = cells().map(|cell| cell.data_type().clone()).unique().collect_vec();
            let wider = self.wider_without_strings(&types).ok_or_else(|| {
                error!(
                    Analysis,
                    "UNPIVOT_VALUE_DATA_TYPE_MISMATCH",
                    "The columns to unpivot have no common type: {}.",
                    types.iter().map(DataType::sql).join(", ")
                )
            })?;
            Ok(Attribute::new(unpivot.value_columns[index].as_str(), Column::fresh(wider, cells().any(Expr::nullable))))
        };
        let values = (0..unpivot.value_columns.len()).map(value_column).collect::<Result<Vec<_>>>()?;
        let row = |(group, alias): &(Vec<Resolved>, Option<String>)| {
            let name =
                Expr::literal(alias.clone().unwrap_or_else(|| group.iter().map(Resolved::column_name).join("_")));
            let cells =
                group.iter().zip(&values).map(|(cell, value)| self.cast(cell.expr.clone(), &value.column.data_type));
            ids.iter().map(|id| id.expr.clone()).chain([name]).map(Ok).chain(cells).collect()
        };
        let rows = groups.iter().map(row).collect::<Result<_>>()?;

        let id_column = |id: &Resolved| Attribute {
            qualifier: id.qualifier.clone().unwrap_or_default(),
            ..Attribute::new(id.column_name(), Column::fresh(id.expr.data_type().clone(), id.expr.nullable()))
        };
        let name = Attribute::new(unpivot.name_column.as_str(), Column::fresh(DataType::String, false));
        let output = ids.iter().map(id_column).chain([name]).chain(values.iter().cloned()).collect_vec();
        let mut plan = hoisted
            .attach(input.logical.clone())?
            .under(Node::Expand { rows, columns: output.iter().map(|named| named.column.clone()).collect() });
        if !unpivot.include_nulls {
            let present =
                values.iter().map(|value| self.call("isnotnull", [value.expr()])).collect::<Result<Vec<_>>>()?;
            plan = plan.filter(vec![Expr::any(present)]);
        }
        Ok(Relation::new(plan, output))
    }

    /// The common type, where strings and other types have none.
    pub(crate) fn wider_without_strings(&self, types: &[DataType]) -> Option<DataType> {
        let mixes_strings = types.contains(&DataType::String)
            && types.iter().any(|kind| !matches!(kind, DataType::String | DataType::Null));
        wider_type(types, self.settings).filter(|_| !mixes_strings)
    }
}
