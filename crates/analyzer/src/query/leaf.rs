//! The relations that have no input.

use arrow::array::RecordBatch;
use firesteel_expr::{Column, Expr};
use firesteel_logical::{Logical, Node};
use firesteel_plan::{self as ast, Options};
use firesteel_types::arrow::{array_of, batch_of, schema_of};
use firesteel_types::{DataType, Field, Result, Value, bail, error};
use itertools::Itertools;

use super::listings;
use crate::Analyzer;
use crate::level::Clause;
use crate::relation::{Attribute, Relation};

pub(super) fn local(fields: &[Field], batches: &[RecordBatch]) -> Result<Relation> {
    let schema = schema_of(fields.iter().map(|field| &field.data_type));
    Ok(Relation::local(fields, arrow::compute::concat_batches(&schema, batches)?))
}

pub(super) fn range(start: i64, end: i64, step: i64, partitions: Option<usize>) -> Result<Relation> {
    if step == 0 || partitions == Some(0) {
        bail!(Analysis, "FAILED_FUNCTION_CALL", "A range's step and its number of partitions cannot be 0.");
    }
    let column = Column::fresh(DataType::Long, false);
    let output = vec![Attribute::new("id", column.clone())];
    Ok(Relation::new(Logical::new(Node::Range { start, end, step, partitions, column }, Vec::new()), output))
}

impl Relation {
    /// Rows of single values.
    pub fn of_rows(fields: &[Field], rows: &[Vec<Value>]) -> Result<Relation> {
        let column = |(index, field): (usize, &Field)| array_of(rows.iter().map(|row| &row[index]), &field.data_type);
        let columns = fields.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Relation::local(
            fields,
            batch_of(&schema_of(fields.iter().map(|field| &field.data_type)), columns, rows.len())?,
        ))
    }
}

impl Analyzer<'_> {
    pub(super) fn table(&mut self, name: &[String], options: &Options) -> Result<Relation> {
        if let Some(common) = self.common_table(name)? {
            return Ok(common);
        }
        let Some(table) = self.environment.table(name, options)? else {
            let name = name.iter().map(|part| format!("`{part}`")).join(".");
            bail!(
                Analysis,
                "TABLE_OR_VIEW_NOT_FOUND",
                "The table or view {name} cannot be found. Check its spelling, and the current database."
            )
        };
        Ok(self.instance_of(&table))
    }

    pub(super) fn values(&mut self, rows: &[Vec<ast::Expr>]) -> Result<Relation> {
        let width = rows.first().map_or(0, Vec::len);
        if let Some(index) = rows.iter().position(|row| row.len() != width) {
            bail!(
                Analysis,
                "INVALID_INLINE_TABLE.NUM_COLUMNS_MISMATCH",
                "Row {} of VALUES has {} columns, not {width}.",
                index + 1,
                rows[index].len()
            );
        }
        let resolve_row =
            |this: &mut Self, row: &Vec<ast::Expr>| row.iter().map(|cell| this.typed(cell)).collect::<Result<Vec<_>>>();
        let (rows, _) = self.over(&Relation::one_row(), Clause::Select, |this| {
            rows.iter().map(|row| resolve_row(this, row)).collect::<Result<Vec<_>>>()
        })?;
        let field = |index: usize| {
            let types: Vec<DataType> = rows.iter().map(|row| row[index].data_type().clone()).unique().collect();
            let data_type = self.wider_without_strings(&types).ok_or_else(|| {
                error!(
                    Analysis,
                    "INVALID_INLINE_TABLE.INCOMPATIBLE_TYPES_IN_INLINE_TABLE",
                    "Column {} of VALUES mixes {}.",
                    index + 1,
                    types.iter().map(DataType::sql).join(", ")
                )
            })?;
            Ok(Field::new(format!("col{}", index + 1), data_type, rows.iter().any(|row| row[index].nullable())))
        };
        let fields = (0..width).map(field).collect::<Result<Vec<_>>>()?;
        let value = |(cell, field): (Expr, &Field)| {
            let failed = |cause: firesteel_types::Error| {
                error!(
                    Analysis,
                    "INVALID_INLINE_TABLE.FAILED_SQL_EXPRESSION_EVALUATION", "A value of VALUES fails: {cause}"
                )
            };
            self.cast(cell, &field.data_type)?.constant().map_err(failed)?.ok_or_else(|| {
                error!(
                    Analysis,
                    "INVALID_INLINE_TABLE.CANNOT_EVALUATE_EXPRESSION_IN_INLINE_TABLE",
                    "VALUES takes only constant expressions."
                )
            })
        };
        let rows = rows
            .into_iter()
            .map(|row| row.into_iter().zip(&fields).map(value).collect())
            .collect::<Result<Vec<_>>>()?;
        Relation::of_rows(&fields, &rows)
    }

    pub(super) fn table_function(&mut self, function: &ast::Function) -> Result<Relation> {
        let input = Relation::one_row();
        if let Some(python) = self.environment.python_function(&function.name.to_lowercase()) {
            return self.python_table(&python, &function.args);
        }
        match (function.name.to_ascii_lowercase().as_str(), function.args.as_slice()) {
            ("range", args) => return self.range_function(args),
            ("n_degree_association", args) => return self.association(args),
            ("collations", []) => return listings::collations(),
            ("sql_keywords", []) => return listings::keywords(),
            (name @ ("collations" | "sql_keywords"), _) => {
                bail!(Analysis, "WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`{name}` takes no arguments.")
            }
            _ => {}
        }
        if Self::generator_of(function).is_some() {
            let (columns, hoisted) = self.over(&input, Clause::Select, |this| this.generate(function, false, &[]))?;
            return Ok(Self::named(&input, hoisted.attach(input.logical.clone())?, columns));
        }
        match self.environment.function(&function.name)? {
            Some(defined) => {
                Ok(self.over(&input, Clause::Select, |this| this.table_sql_function(&defined, &function.args))?.0)
            }
            None if firesteel_functions::lookup(&function.name.to_lowercase()).is_some() => {
                bail!(Analysis, "NOT_A_TABLE_FUNCTION", "`{}` gives a value, not a table.", function.name)
            }
            None => {
                bail!(Analysis, "UNRESOLVABLE_TABLE_VALUED_FUNCTION", "There is no table function `{}`.", function.name)
            }
        }
    }

    fn range_function(&mut self, args: &[ast::Expr]) -> Result<Relation> {
        let mut number = |arg: &ast::Expr| {
            let value = self.standalone(arg)?.expr;
            if !value.is_foldable() {
                bail!(Analysis, "NON_FOLDABLE_ARGUMENT", "`range` takes constants.");
            }
            let number = self.cast(value, &DataType::Long).and_then(|value| value.constant()).ok().flatten();
            number
                .and_then(|value| value.as_int())
                .ok_or_else(|| error!(Analysis, "UNEXPECTED_INPUT_TYPE", "`range` takes whole numbers."))
        };
        match *args.iter().map(&mut number).collect::<Result<Vec<_>>>()? {
            [end] => range(0, end, 1, None),
            [start, end] => range(start, end, 1, None),
            [start, end, step] => range(start, end, step, None),
            [start, end, step, partitions] => range(start, end, step, Some(usize::try_from(partitions).unwrap_or(0))),
            _ => bail!(
                Analysis,
                "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
                "`range` takes 1 to 4 arguments, not {}.",
                args.len()
            ),
        }
    }
}
