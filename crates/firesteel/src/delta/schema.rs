//! A Delta table's columns and properties: how a write adds to them, and `ALTER TABLE`.

use firesteel_catalog::Storage;
use firesteel_delta::{CONSTRAINT_PREFIX, Metadata, Snapshot, Transaction};
use firesteel_expr::can_up_cast;
use firesteel_plan::{Expr, PlanKind};
use firesteel_sql::Alteration;
use firesteel_storage::Location;
use firesteel_types::{DataType, Field, Result, bail, unsupported};

use crate::Session;

/// The table's fields, and after them, at any depth, those that only the rows have.
pub(super) fn merged(table: &[Field], rows: &[Field]) -> Result<Vec<Field>> {
    let mut fields = table.to_vec();
    for field in rows {
        match fields.iter_mut().find(|known| known.name.eq_ignore_ascii_case(&field.name)) {
            Some(known) => known.data_type = merged_type(&known.data_type, &field.data_type, &field.name)?,
            None if field.data_type == DataType::Null => {}
            None => fields.push(Field { nullable: true, data_type: field.data_type.as_nullable(), ..field.clone() }),
        }
    }
    Ok(fields)
}

fn merged_type(table: &DataType, rows: &DataType, column: &str) -> Result<DataType> {
    use DataType::*;
    Ok(match (table, rows) {
        (Struct(known), Struct(given)) => DataType::structure(merged(known, given)?),
        (Array(known, nulls), Array(given, _)) => DataType::array(merged_type(known, given, column)?, *nulls),
        (Map(key, value, nulls), Map(given_key, given_value, _)) => {
            DataType::map(merged_type(key, given_key, column)?, merged_type(value, given_value, column)?, *nulls)
        }
        _ if table == rows
            || *rows == Null
            || (table.is_numeric() && rows.is_numeric() && can_up_cast(rows, table)) =>
        {
            table.clone()
        }
        _ => bail!(
            Analysis,
            "DELTA_FAILED_TO_MERGE_FIELDS",
            "Failed to merge fields: `{column}` is {} in the table and {} in the rows. Cast it, or set `overwriteSchema`.",
            table.sql(),
            rows.sql()
        ),
    })
}

/// What must not be true of any row, each with the condition and the words of its error.
pub(super) struct Violation {
    pub test: Expr,
    pub condition: &'static str,
    pub message: String,
}

impl Violation {
    /// As in Delta, a check that is null fails.
    pub fn unless(holds: Expr, condition: &'static str, message: String) -> Self {
        Self { test: Expr::call("not", [Expr::call("coalesce", [holds, Expr::literal(false)])]), condition, message }
    }
}

fn add_null_tests(fields: &[Field], parent: Option<&Expr>, path: &[String], tests: &mut Vec<Violation>) {
    for field in fields {
        let parts = [path, &[field.name.to_string()]].concat();
        let value = Expr::Column { parts: parts.clone(), plan_id: None, span: None };
        if !field.nullable {
            let is_null = Expr::call("isnull", [value.clone()]);
            let test = parent.map_or(is_null.clone(), |parent| {
                Expr::call("and", [Expr::call("isnotnull", [parent.clone()]), is_null])
            });
            let message = format!("NOT NULL constraint violated for column: {}.", parts.join("."));
            tests.push(Violation { test, condition: "DELTA_NOT_NULL_CONSTRAINT_VIOLATED", message });
        }
        if let DataType::Struct(inner) = &field.data_type {
            add_null_tests(inner, Some(&value), &parts, tests);
        }
    }
}

impl Session {
    pub(super) fn violations(&self, metadata: &Metadata) -> Result<Vec<Violation>> {
        let mut tests = Vec::new();
        add_null_tests(&metadata.fields()?, None, &[], &mut tests);
        for (name, text) in
            metadata.configuration.iter().filter_map(|(key, text)| Some((key.strip_prefix(CONSTRAINT_PREFIX)?, text)))
        {
            let (holds, message) = (
                firesteel_sql::parse_expression(text, &self.settings())?,
                format!("CHECK constraint {name} ({text}) violated."),
            );
            tests.push(Violation::unless(holds, "DELTA_VIOLATE_CONSTRAINT_WITH_VALUES", message));
        }
        Ok(tests)
    }

    pub(crate) fn alter_delta(&self, folder: &Location, change: &Alteration) -> Result<()> {
        self.transact(folder, || {
            let snapshot = Snapshot::latest(folder)?;
            let mut table = super::entry_of(&snapshot, Storage::default())?;
            let key = |name: &str| format!("{CONSTRAINT_PREFIX}{}", name.to_lowercase());
            let operation = match change {
                Alteration::AddConstraint { name, check } => {
                    if table.properties.insert(key(name), check.clone()).is_some() {
                        bail!(
                            Analysis,
                            "DELTA_CONSTRAINT_ALREADY_EXISTS",
                            "The table already has a constraint `{name}`."
                        );
                    }
                    "ADD CONSTRAINT"
                }
                Alteration::DropConstraint { name, if_exists } => {
                    if table.properties.remove(&key(name)).is_none() && !if_exists {
                        bail!(Analysis, "DELTA_CONSTRAINT_DOES_NOT_EXIST", "The table has no constraint `{name}`.");
                    }
                    "DROP CONSTRAINT"
                }
                Alteration::AddColumns(_) => "ADD COLUMNS",
                Alteration::CommentColumn { .. } | Alteration::TypeColumn { .. } => "CHANGE COLUMN",
                Alteration::SetProperties(_) => "SET TBLPROPERTIES",
                Alteration::UnsetProperties(_) => "UNSET TBLPROPERTIES",
                _ => return Err(unsupported!("this change to a Delta table")),
            };
            if !operation.ends_with("CONSTRAINT") {
                self.change_entry(&mut table, change.clone())?;
            }
            let mut metadata = snapshot.metadata.clone().with_fields(&table.columns.0);
            (metadata.description, metadata.configuration) = (table.comment, table.properties);
            self.check_new_constraints(&snapshot, &metadata)?;
            Transaction { reads_table: true, ..Transaction::new(folder, Some(snapshot), metadata, operation)? }.commit()
        })
    }

    fn check_new_constraints(&self, snapshot: &Snapshot, metadata: &Metadata) -> Result<()> {
        let old = self.violations(&snapshot.metadata)?;
        for new in
            self.violations(metadata)?.into_iter().filter(|new| old.iter().all(|known| known.message != new.message))
        {
            let input = self.delta_files(&snapshot.folder, metadata, &snapshot.files)?.to_plan();
            let input = PlanKind::Filter { input, condition: new.test }.plan();
            let first = self.frame(&PlanKind::Limit { input, count: Expr::literal(1) }.plan())?;
            if first.execute()?.map(|batch| Ok(batch?.num_rows())).sum::<Result<usize>>()? > 0 {
                bail!(
                    Analysis,
                    "DELTA_NEW_CHECK_CONSTRAINT_VIOLATION",
                    "The table has rows that break it: {}",
                    new.message
                );
            }
        }
        Ok(())
    }
}
