//! `transpose`: a small frame's rows become columns.

use firesteel_expr::Expr;
use firesteel_logical::Node;
use firesteel_plan as ast;
use firesteel_types::{DataType, Field, Result, Value, bail, error};
use itertools::Itertools;

use crate::Analyzer;
use crate::expression::Resolved;
use crate::level::Clause;
use crate::relation::Relation;

impl Analyzer<'_> {
    pub(crate) fn transpose(&mut self, input: Relation, index: Option<&ast::Expr>) -> Result<Relation> {
        let (index, _) =
            self.over(&input, Clause::Select, |this| this.typed(index.unwrap_or(&ast::Expr::Ordinal(1))))?;
        if index.data_type().is_nested() {
            bail!(Analysis, "TRANSPOSE_INVALID_INDEX_COLUMN", "A {} cannot name columns.", index.data_type().sql());
        }
        let others = input.output.iter().filter(|attribute| attribute.expr() != index).collect_vec();
        let types = others.iter().map(|attribute| attribute.column.data_type.clone()).unique().collect_vec();
        let common = if types.is_empty() { Some(DataType::String) } else { self.wider_without_strings(&types) };
        let common = common.ok_or_else(|| {
            error!(
                Analysis,
                "TRANSPOSE_NO_LEAST_COMMON_TYPE",
                "The columns have no common type: {}.",
                types.iter().map(DataType::sql).join(", ")
            )
        })?;

        let cells = others.iter().map(|attribute| self.cast(attribute.expr(), &common));
        let exprs = [Ok(index.clone()), self.cast(index.clone(), &DataType::String)]
            .into_iter()
            .chain(cells)
            .collect::<Result<Vec<Expr>>>()?;
        let most = self.settings.number("spark.sql.transposeMaxValues").unwrap_or(i64::MAX).unsigned_abs() as usize;
        let indexed = input
            .logical
            .clone()
            .filter(vec![self.call("isnotnull", [index])?])
            .under(Node::Limit { skip: 0, fetch: Some(most + 1) });
        let mut rows = self.collect(&Self::named(
            &input,
            indexed,
            exprs.into_iter().map(|expr| Resolved::new(expr, "")).collect(),
        ))?;
        if rows.len() > most {
            bail!(
                Analysis,
                "TRANSPOSE_EXCEED_ROW_LIMIT",
                "There are more than {most} rows to transpose. Raise spark.sql.transposeMaxValues."
            );
        }
        rows.sort_by(|a, b| a[0].cmp(&b[0]));

        let columns = rows.iter().map(|row| Field::new(row[1].as_str().unwrap_or_default(), common.clone(), true));
        let fields = std::iter::once(Field::new("key", DataType::String, false)).chain(columns).collect_vec();
        let turned = others.iter().enumerate().map(|(position, attribute)| {
            std::iter::once(Value::String(attribute.name.clone()))
                .chain(rows.iter().map(|row| row[position + 2].clone()))
                .collect()
        });
        Relation::of_rows(&fields, &turned.collect_vec())
    }
}
