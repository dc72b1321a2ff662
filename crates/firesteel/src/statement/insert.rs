//! `INSERT`: lines a query's columns up with a table's, and writes them.

use firesteel_optimizer::Caches;
use firesteel_plan::{Expr, PlanKind};
use firesteel_sql::{Condition, Insert};
use firesteel_types::{DataType, Field, Literal, Result, bail, error, unsupported};

use super::check_distinct;
use super::defaults::with_defaults;
use super::partition::Selection;
use crate::delta::DeltaWrite;
use crate::files::option_of;
use crate::schema::default_of;
use crate::stored::Stored;
use crate::{Frame, SaveMode, Session};

impl Session {
    pub(super) fn insert(&self, insert: Insert) -> Result<()> {
        let table = self.stored(&insert.table)?;
        let selection = self.select_partitions(&table, &insert.partition)?;
        let was_cached = if self.engine().cache.is_empty() { None } else { self.table(&insert.table)?.storage_level() };
        let (settings, mode) = (self.settings(), if insert.overwrite { SaveMode::Overwrite } else { SaveMode::Append });
        let asked = option_of(&insert.options, "partitionOverwriteMode")
            .or(option_of(&table.storage.options, "partitionOverwriteMode"));
        let asked = asked.or(settings.get("spark.sql.sources.partitionOverwriteMode"));
        let is_dynamic = (table.storage.is_hive_table || asked.is_some_and(|it| it.eq_ignore_ascii_case("dynamic")))
            && selection.iter().any(Option::is_none);
        let mut options = insert.options.clone();
        options.push(("partitionOverwriteMode".into(), if is_dynamic { "dynamic" } else { "static" }.into()));
        if table.is_delta() {
            let fixed = insert
                .partition
                .iter()
                .filter(|_| !is_dynamic)
                .filter_map(|(name, value)| Some((name, value.clone()?)));
            let fixed = fixed
                .map(|(name, value)| Expr::call("<=>", [Expr::column(name), value]))
                .reduce(|a, b| Expr::call("and", [a, b]));
            let replace_where = insert
                .replace_where
                .clone()
                .or(fixed.map(|expr| Condition { expr, text: "the PARTITION clause".into() }));
            let is_plain = insert.by_name && insert.partition.is_empty();
            let rows = if is_plain { self.frame(&insert.query)? } else { self.rows_for(&table, &insert)? };
            rows.save_to_delta(&DeltaWrite { replace_where, ..DeltaWrite::new(table.folder, mode, options) })?;
        } else if insert
            .replace_where
            .as_ref()
            .is_some_and(|it| !matches!(&it.expr, Expr::Literal(all) if all.value.as_bool() == Some(true)))
        {
            return Err(unsupported!("overwriting by a condition, outside a Delta table"));
        } else {
            self.insert_files(&table, &self.rows_for(&table, &insert)?, &selection, (mode, is_dynamic), &options)?;
        }
        was_cached.map_or(Ok(()), |level| self.persist_table(&insert.table, level).map(drop))
    }

    fn insert_files(
        &self,
        table: &Stored,
        rows: &Frame,
        selection: &Selection,
        (mode, is_dynamic): (SaveMode, bool),
        options: &firesteel_plan::Options,
    ) -> Result<()> {
        let replaces = mode == SaveMode::Overwrite && !is_dynamic;
        let (is_confined, is_listed) =
            (replaces && selection.iter().any(Option::is_some), table.storage.metastore.lists_partitions);
        let old = if is_confined || is_listed { table.partitions(selection)? } else { Vec::new() };
        let folders = self.folders_of(&old)?;
        for (partition, folder) in old.iter().zip(&folders).filter(|_| is_listed) {
            let name = table.partition_name(&partition.values);
            if !table.folder.contains(folder) || folder.relative_to(&table.folder) != name {
                return Err(unsupported!("writing where it may reach {name}, a partition with a location of its own"));
            }
        }
        // A folder that the metastore does not list yet is replaced too.
        let fixed: Vec<_> = selection.iter().map_while(Clone::clone).collect();
        let own = (fixed.len() == selection.len()).then(|| table.folder.join(table.partition_name(&fixed)));
        let files = table.write(rows, mode, options, is_confined.then(|| folders.into_iter().chain(own).collect()))?;
        table.register(&files, if replaces && fixed.len() < selection.len() { old } else { Vec::new() })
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
        let default_at = |position: usize| targets.get(position).map(|column| self.default_value(column)).transpose();
        let query = self.frame(&*with_defaults(&insert.query, &default_at)?)?;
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
}
