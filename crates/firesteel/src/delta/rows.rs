//! Changes some of a table's rows.
//!
//! A first query finds the files that hold a row to be changed, and a second writes those files' rows again. In it every
//! row is given the number of the first clause that applies to it. `DELETE` and `UPDATE` have one clause.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use firesteel_delta::{Add, Snapshot, Transaction};
use firesteel_plan::{Expr, Grouping, Name, Plan, PlanKind};
use firesteel_sql::{Condition, MergeClause, RowAction, RowChange, RowChangeKind};
use firesteel_types::{DataType, Field, Literal, Result, Value, bail, error, unsupported};
use itertools::Itertools;

use super::write::{counting, relaxed};
use crate::{Frame, Session};

const FILE: &str = "firesteel.file";
const ROW: &str = "firesteel.row";
const CLAUSE: &str = "firesteel.clause";
const NO_CLAUSE: i32 = -1;

/// A copy of a column under a name that nothing else has.
pub(super) fn private(side: &str, index: usize) -> String {
    format!("firesteel.{side}.{index}")
}

pub(super) fn project(input: Arc<Plan>, columns: impl IntoIterator<Item = Expr>) -> Arc<Plan> {
    PlanKind::Project { input, columns: columns.into_iter().collect() }.plan()
}

pub(super) fn filter(input: Arc<Plan>, condition: Option<Expr>) -> Arc<Plan> {
    condition.into_iter().fold(input, |input, condition| PlanKind::Filter { input, condition }.plan())
}

fn is_clause(index: i32) -> Expr {
    Expr::call("=", [Expr::column(CLAUSE), Expr::literal(index)])
}

/// A value with one field, at any depth, replaced. As in Delta, a null struct on the way becomes one of nulls.
fn with_part(old: Expr, data_type: &DataType, path: &[String], value: &Expr) -> Expr {
    let (DataType::Struct(fields), [first, rest @ ..]) = (data_type, path) else { return value.clone() };
    let member = |field: &Field| {
        let name = Expr::literal(&*field.name);
        let kept = Expr::Extract { child: old.clone().into(), key: name.clone().into() };
        [
            name,
            if field.name.eq_ignore_ascii_case(first) { with_part(kept, &field.data_type, rest, value) } else { kept },
        ]
    };
    Expr::call("named_struct", fields.iter().flat_map(member))
}

/// A column or a field within one, and its new value.
struct Assignment {
    column: usize,
    path: Name,
    target: Field,
    value: Expr,
}

/// One change to one version of a table.
pub(super) struct Rewrite<'a> {
    pub session: &'a Session,
    pub base: &'a Snapshot,
    pub metadata: firesteel_delta::Metadata,
    /// Under which the statement knows the table.
    pub name: &'a [String],
    pub source: Vec<Field>,
}

impl Rewrite<'_> {
    /// With private copies of its columns, and each row's place.
    pub fn target(&self, files: &[Arc<Add>]) -> Result<Arc<Plan>> {
        let table = self.session.delta_files(&self.base.folder, &self.metadata, files)?;
        let place =
            |part: &str| Expr::Column { parts: vec!["_metadata".into(), part.into()], plan_id: None, span: None };
        let copies = table
            .fields()
            .into_iter()
            .enumerate()
            .map(|(index, it)| Expr::column(&*it.name).alias(private("target", index)));
        let columns =
            [Expr::star(), place("file_path").alias(FILE), place("row_index").alias(ROW)].into_iter().chain(copies);
        Ok(self.session.frame(&project(table.to_plan(), columns))?.relation.qualified(self.name).to_plan())
    }

    /// The files of these rows of the target, each with how many rows it has among them, or the most that any one has.
    pub fn files_of(&self, mut rows: Arc<Plan>, by_row: bool) -> Result<Vec<(Arc<Add>, u64)>> {
        let mut count = Expr::call("count", [Expr::literal(1)]);
        if by_row {
            let (grouping, columns) =
                (Grouping::keys([FILE, ROW].map(Expr::column)), vec![Expr::column(FILE), count.alias("count")]);
            (rows, count) = (
                PlanKind::Aggregate { input: rows, grouping, columns }.plan(),
                Expr::call("max", [Expr::column("count")]),
            );
        }
        let (grouping, columns) = (Grouping::keys([Expr::column(FILE)]), vec![Expr::column(FILE), count]);
        let mut found = HashMap::new();
        for batch in self.session.frame(&PlanKind::Aggregate { input: rows, grouping, columns }.plan())?.execute()? {
            let batch = batch?;
            let urls = batch.column(0).as_string::<i32>().iter().flatten().map(String::from);
            found.extend(
                urls.zip(batch.column(1).as_primitive::<Int64Type>().values().iter().map(|count| *count as u64)),
            );
        }
        let settings = self.session.settings();
        let counted = |file: &Arc<Add>| {
            let url = firesteel_sources::file_url(&file.location(&self.base.folder, &settings)?, "file:");
            Ok(found.get(&url).map(|count| (file.clone(), *count)))
        };
        self.base.files.iter().map(counted).flatten_ok().collect()
    }

    fn assignment(&self, fields: &[Field], name: &[String], value: &Expr) -> Result<Assignment> {
        let settings = self.session.settings();
        let place =
            |fields: &[Field], name: &str| fields.iter().position(|field| settings.names_match(&field.name, name));
        let missing = || {
            error!(
                Analysis,
                "DELTA_MERGE_UNRESOLVED_EXPRESSION",
                "The table has no column `{}` to set.",
                name.join(".")
            )
        };
        let is_qualifier = |length: &usize| {
            let own = self.name.iter().rev();
            *length <= self.name.len() && name[..*length].iter().rev().zip(own).all(|(a, b)| settings.names_match(a, b))
        };
        let mut starts = (0..name.len()).rev().filter(is_qualifier);
        let (start, column) =
            starts.find_map(|start| Some((start, place(fields, &name[start])?))).ok_or_else(missing)?;
        let (mut target, path) = (fields[column].with_length_limits(), name[start + 1..].to_vec());
        for part in &path {
            let DataType::Struct(inner) = &target.data_type else { return Err(missing()) };
            target = inner[place(inner, part).ok_or_else(missing)?].clone();
        }
        Ok(Assignment { column, path, target: relaxed(&target), value: value.clone() })
    }

    fn assignments(&self, fields: &[Field], action: &RowAction, evolves: bool) -> Result<Vec<Assignment>> {
        let all: Vec<Assignment> = match action {
            RowAction::Delete => Vec::new(),
            RowAction::Assign(pairs) => {
                pairs.iter().map(|(name, value)| self.assignment(fields, name, value)).try_collect()?
            }
            RowAction::AssignAll => {
                let of_source = |(column, field): (usize, &Field)| match self
                    .source
                    .iter()
                    .position(|it| it.name.eq_ignore_ascii_case(&field.name))
                {
                    Some(index) => {
                        let (target, value) =
                            (relaxed(&field.with_length_limits()), Expr::column(private("source", index)));
                        Ok(Some(Assignment { column, path: Vec::new(), target, value }))
                    }
                    None if evolves => Ok(None),
                    None => bail!(
                        Analysis,
                        "DELTA_MERGE_UNRESOLVED_EXPRESSION",
                        "The source has no column `{}`.",
                        field.name
                    ),
                };
                fields.iter().enumerate().map(of_source).flatten_ok().try_collect()?
            }
        };
        let overlap = |(a, b): &(&Assignment, &Assignment)| {
            a.column == b.column && a.path.iter().zip(&b.path).all(|(a, b)| a.eq_ignore_ascii_case(b))
        };
        if let Some((twice, _)) =
            all.iter().enumerate().flat_map(|(index, a)| all[..index].iter().map(move |b| (a, b))).find(overlap)
        {
            bail!(Analysis, "DELTA_CONFLICT_SET_COLUMN", "`{}` is set twice.", fields[twice.column].name);
        }
        Ok(all)
    }

    /// The table's rows that come of these. Where there is no target row, one that no clause takes gives nothing.
    pub fn apply(
        &self,
        rows: Arc<Plan>,
        branch: &str,
        clauses: &[MergeClause],
        has_target: bool,
        evolves: bool,
    ) -> Result<Arc<Plan>> {
        let fields = self.metadata.fields()?;
        let branches = (0i32..)
            .zip(clauses)
            .map(|(index, it)| (it.condition.clone().unwrap_or(Expr::literal(true)), Expr::literal(index)));
        let otherwise = Expr::literal(NO_CLAUSE);
        let chosen = if clauses.is_empty() {
            otherwise
        } else {
            Expr::Case { branches: branches.collect(), otherwise: Some(otherwise.into()) }
        };
        let rows = project(rows, [Expr::star(), chosen.alias(CLAUSE)]);
        let null = |field: &Field| Expr::Literal(Literal::null(field.data_type.as_nullable()));
        let mut values = vec![(Expr::column(CLAUSE), Field::new(CLAUSE, DataType::Int, true))];
        for (index, field) in fields.iter().enumerate() {
            let name = private("target", index);
            values.push((
                if has_target { Expr::column(&name) } else { null(field) },
                Field::new(name, field.data_type.as_nullable(), true),
            ));
        }
        // For each column, what each clause that sets it makes of it.
        let mut outcomes = vec![Vec::new(); fields.len()];
        for (index, clause) in (0..).zip(clauses) {
            let mut changed = HashMap::new();
            for Assignment { column, path, target, value } in self.assignments(&fields, &clause.action, evolves)? {
                let name = format!("{}.{}", values.len(), target.name);
                values.push((
                    Expr::Case { branches: vec![(is_clause(index), value)], otherwise: None },
                    Field { name: name.as_str().into(), ..target },
                ));
                let old = changed.remove(&column).unwrap_or_else(|| Expr::column(private("target", column)));
                changed.insert(column, with_part(old, &fields[column].data_type, &path, &Expr::column(name)));
            }
            changed.into_iter().for_each(|(column, value)| outcomes[column].push((is_clause(index), value)));
        }
        let (values, types): (Vec<_>, Vec<_>) = values.into_iter().unzip();
        let rows =
            self.session.frame(&project(rows, values))?.relation.stored_as(&types, &self.session.settings())?.to_plan();
        let deleting =
            (0..).zip(clauses).filter(|(_, it)| matches!(it.action, RowAction::Delete)).map(|(index, _)| index);
        let dropped =
            deleting.chain((!has_target).then_some(NO_CLAUSE)).map(is_clause).reduce(|a, b| Expr::call("or", [a, b]));
        let rows = filter(
            counting(rows, branch, (0..clauses.len() as i32).map(is_clause)),
            dropped.map(|it| Expr::call("not", [it])),
        );
        let column = |(index, branches): (usize, Vec<_>)| {
            let old = Expr::column(private("target", index));
            if branches.is_empty() { old } else { Expr::Case { branches, otherwise: Some(old.into()) } }
                .alias(&*fields[index].name)
        };
        Ok(project(rows, outcomes.into_iter().enumerate().map(column)))
    }

    /// Delta's change feed needs files of changes for all but appends and the removal of whole files.
    pub fn check_feed(&self, rewritten: &[Arc<Add>]) -> Result<()> {
        match self.metadata.flag("delta.enableChangeDataFeed") && !rewritten.is_empty() {
            true => Err(unsupported!("changing some rows of a Delta table that has a change data feed")),
            false => Ok(()),
        }
    }
}

impl Session {
    pub(crate) fn change_rows(&self, change: RowChange) -> Result<Frame> {
        let table = self.stored(&change.table)?;
        if !table.is_delta() {
            bail!(
                Analysis,
                "UNSUPPORTED_FEATURE.TABLE_OPERATION",
                "Only a Delta table's rows can be updated, deleted or merged, and {} is {}.",
                table.address,
                table.storage.format
            );
        }
        let name = change.alias.map_or_else(
            || [&table.address.parts()[..2], &change.table[change.table.len() - 1..]].concat(),
            |alias| vec![alias],
        );
        let counts = match &change.kind {
            RowChangeKind::Merge(merge) => self.merge(&table.folder, &name, merge)?.into(),
            RowChangeKind::Where(condition, action) => vec![self.transact(&table.folder, || {
                let (base, deletes) = (Snapshot::latest(&table.folder)?, matches!(action, RowAction::Delete));
                let mut transaction = Transaction::on(&base, if deletes { "DELETE" } else { "UPDATE" })?;
                self.sign(&mut transaction, &Vec::new())?;
                if transaction.is_done()? {
                    return Ok(0);
                }
                let rows = self.change_where(&mut transaction, &base, &name, condition.as_ref(), action)?;
                transaction.metrics.insert(if deletes { "numDeletedRows" } else { "numUpdatedRows" }, rows);
                finish(transaction, ["numAddedFiles", "numRemovedFiles"]).map(|()| rows)
            })?],
        };
        let names = ["num_affected_rows", "num_updated_rows", "num_deleted_rows", "num_inserted_rows"];
        let fields = names[..counts.len()].iter().map(|name| Field::new(*name, DataType::Long, true)).collect();
        self.rows(fields, &[counts.into_iter().map(|count| Value::Int(count as i64)).collect()])
    }

    /// Gives the number of rows that met the condition.
    pub(super) fn change_where(
        &self,
        transaction: &mut Transaction,
        base: &Snapshot,
        name: &[String],
        condition: Option<&Condition>,
        action: &RowAction,
    ) -> Result<u64> {
        let rewrite = Rewrite { session: self, base, metadata: transaction.metadata.clone(), name, source: Vec::new() };
        let (test, deletes) = (condition.map(|it| it.expr.clone()), matches!(action, RowAction::Delete));
        transaction.parameters.extend(condition.map(|it| ("predicate", it.text.clone())));
        let touched = rewrite.files_of(filter(rewrite.target(&base.files)?, test.clone()), false)?;
        let goes_whole = |(file, rows): &&(Arc<Add>, u64)| deletes && (test.is_none() || file.rows() == Some(*rows));
        let (whole, rewritten): (Vec<_>, Vec<_>) = touched.iter().partition(goes_whole);
        let rewritten = rewritten.into_iter().map(|(file, _)| file.clone()).collect_vec();
        rewrite.check_feed(&rewritten)?;
        let clause = [MergeClause { condition: test, action: action.clone() }];
        let rows = rewrite.apply(rewrite.target(&rewritten)?, "changed", &clause, true, false)?;
        let counts = self.write_rows(transaction, rows, &Vec::new(), None)?;
        transaction.removed.extend(touched.iter().map(|(file, _)| file.clone()));
        Ok(whole.iter().map(|(_, rows)| rows).chain(counts.of("changed")).sum())
    }
}

/// Commits it, with its numbers of files under these names, unless it changes nothing.
pub(super) fn finish(mut transaction: Transaction, names: [&'static str; 2]) -> Result<()> {
    let counts = [transaction.added.len() as u64, transaction.removed.len() as u64];
    transaction.metrics.extend(names.into_iter().zip(counts));
    let is_idle = counts == [0, 0] && transaction.application.is_none();
    if is_idle && transaction.base.as_ref().is_some_and(|base| base.metadata == transaction.metadata) {
        Ok(())
    } else {
        transaction.commit()
    }
}
