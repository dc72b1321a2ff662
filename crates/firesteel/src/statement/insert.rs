//! `INSERT`: lines a query's columns up with a table's, and writes them.

use std::sync::Arc;

use firesteel_optimizer::Caches;
use firesteel_plan::{Expr, Plan, PlanKind};
use firesteel_sql::Insert;
use firesteel_types::{DataType, Field, Literal, Result, bail, error};

use super::check_distinct;
use super::table::Stored;
use crate::schema::default_of;
use crate::{Frame, SaveMode, Session};

impl Session {
    pub(super) fn insert(&self, insert: Insert) -> Result<()> {
        let table = self.stored(&insert.table)?;
        let selection = self.select_partitions(&table, &insert.partition)?;
        let rows = self.rows_for(&table, &insert)?;
        let was_cached = if self.engine().cache.is_empty() { None } else { self.table(&insert.table)?.storage_level() };
        let mode =
            self.settings().get("spark.sql.sources.partitionOverwriteMode").unwrap_or_default().to_ascii_lowercase();
        let is_static = mode != "dynamic" || selection.iter().all(Option::is_some);
        if insert.overwrite && is_static && selection.iter().any(Option::is_some) {
            // The old files go only when the new ones are all there.
            let old = table.files(&selection)?;
            table.write(&rows, SaveMode::Append)?;
            self.remove_files(&table, old)?;
        } else {
            table.write(&rows, if insert.overwrite { SaveMode::Overwrite } else { SaveMode::Append })?;
        }
        was_cached.map_or(Ok(()), |level| self.persist_table(&insert.table, level).map(drop))
    }

    /// Each of the table's columns comes from the `PARTITION` clause, the query or its default.
    fn rows_for(&self, table: &Stored, insert: &Insert) -> Result<Frame> {
        let fixed = |column: &Field| {
            insert.partition.iter().find(|(name, _)| column.name.eq_ignore_ascii_case(name))?.1.clone()
        };
        let open: Vec<_> = table.columns.iter().filter(|column| fixed(column).is_none()).collect();
        let named = |name: &str, condition| {
            let missing = || error!(Analysis, condition, "{} has no column `{name}` to fill.", table.address);
            open.iter().copied().find(|column| column.name.eq_ignore_ascii_case(name)).ok_or_else(missing)
        };
        let mut targets = match insert.columns.is_empty() {
            true => open.clone(),
            false => insert
                .columns
                .iter()
                .map(|name| named(name, "UNRESOLVED_COLUMN.WITH_SUGGESTION"))
                .collect::<Result<_>>()?,
        };
        let query = self.frame(&*self.with_defaults(&insert.query, &targets)?)?;
        if insert.by_name {
            targets = query
                .fields()
                .iter()
                .map(|it| named(&it.name, "INCOMPATIBLE_DATA_FOR_TABLE.EXTRA_COLUMNS"))
                .collect::<Result<_>>()?;
        }
        check_distinct(targets.iter().map(|column| &*column.name), "COLUMN_ALREADY_EXISTS")?;
        let (input, given) = query.by_position();
        if given.len() != targets.len() {
            let condition = match given.len() > targets.len() {
                true => "INSERT_COLUMN_ARITY_MISMATCH.TOO_MANY_DATA_COLUMNS",
                false => "INSERT_COLUMN_ARITY_MISMATCH.NOT_ENOUGH_DATA_COLUMNS",
            };
            bail!(
                Analysis,
                condition,
                "{} takes {} columns here, but the query gives {}.",
                table.address,
                targets.len(),
                given.len()
            );
        }
        let value = |column: &Field| match (fixed(column), targets.iter().position(|target| target.name == column.name))
        {
            (Some(value), _) => Ok(value.cast(column.data_type.without_length_limits())),
            (_, Some(index)) => Ok(given[index].clone()),
            _ => self.default_value(column),
        };
        let aligned = self.frame(
            &PlanKind::Project { input, columns: table.columns.iter().map(value).collect::<Result<_>>()? }.plan(),
        )?;
        Ok(self.frame_of(aligned.relation.stored_as(&table.columns, &self.settings())?))
    }

    fn default_value(&self, column: &Field) -> Result<Expr> {
        let default = default_of(column, &self.settings())?.unwrap_or(Expr::Literal(Literal::null(DataType::Null)));
        Ok(default.cast(column.data_type.without_length_limits()))
    }

    /// Replaces the word `DEFAULT` where it stands for a whole value.
    fn with_defaults(&self, query: &Arc<Plan>, targets: &[&Field]) -> Result<Arc<Plan>> {
        let mut kind = query.kind.clone();
        let rows = match &mut kind {
            PlanKind::Values(rows) => rows.as_mut_slice(),
            PlanKind::Project { columns, .. } => std::slice::from_mut(columns),
            _ => return Ok(query.clone()),
        };
        for (value, column) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(targets)) {
            if matches!(value, Expr::Column { parts, .. } if parts.join(".").eq_ignore_ascii_case("default")) {
                *value = self.default_value(column)?;
            }
        }
        Ok(kind.plan())
    }
}
