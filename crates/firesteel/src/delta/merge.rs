//! `MERGE`. The rows that it writes come of three joins: target rows with a match, target rows with none, and source rows
//! with none. Each kind of clause applies to one of them.

use std::sync::Arc;

use firesteel_delta::{Snapshot, Transaction};
use firesteel_plan::{Expr, Join, JoinCriteria, JoinKind, Plan, PlanKind, SetOperation, SetOperator};
use firesteel_sql::{Condition, Merge, MergeClause, RowAction};
use firesteel_storage::Location;
use firesteel_types::{DataType, Field, Result, bail, unsupported};
use itertools::Itertools;

use super::rows::{Rewrite, filter, finish, private, project};
use super::schema::merged;
use super::write::{AUTO_MERGE, Counts};
use crate::{Frame, Session, StorageLevel};

fn join(left: &Arc<Plan>, kind: JoinKind, right: &Arc<Plan>, on: &Condition) -> Arc<Plan> {
    let (left, right, criteria) = (left.clone(), right.clone(), JoinCriteria::On(on.expr.clone()));
    PlanKind::Join(Join { left, right, kind, criteria, lateral: false }).plan()
}

/// Nothing if some clause takes every row.
fn any_applies(clauses: &[MergeClause]) -> Option<Expr> {
    let conditions: Vec<Expr> = clauses.iter().map(|clause| clause.condition.clone()).collect::<Option<_>>()?;
    conditions.into_iter().reduce(|a, b| Expr::call("or", [a, b]))
}

/// How many rows the clauses that delete, and the others, took.
fn tally(counts: &Counts, branch: &str, clauses: &[MergeClause]) -> (u64, u64) {
    let of_kind = |deletes: bool| {
        let taken = clauses.iter().zip(counts.of(branch));
        taken.filter(|(clause, _)| matches!(clause.action, RowAction::Delete) == deletes).map(|(_, rows)| rows).sum()
    };
    (of_kind(true), of_kind(false))
}

fn struct_names(data_type: &DataType) -> Vec<String> {
    match data_type {
        DataType::Struct(fields) => {
            fields.iter().flat_map(|it| [vec![it.name.to_lowercase()], struct_names(&it.data_type)].concat()).collect()
        }
        DataType::Array(element, _) => struct_names(element),
        DataType::Map(key, value, _) => [struct_names(key), struct_names(value)].concat(),
        _ => Vec::new(),
    }
}

/// The source's columns that the clauses would put in the table.
fn assigned_fields(merge: &Merge, source: &[Field]) -> Vec<Field> {
    let sets = |clause: &MergeClause, field: &Field| match &clause.action {
        RowAction::Assign(pairs) => {
            pairs.iter().any(|(name, _)| name.last().is_some_and(|last| last.eq_ignore_ascii_case(&field.name)))
        }
        other => matches!(other, RowAction::AssignAll),
    };
    source
        .iter()
        .filter(|field| merge.matched.iter().chain(&merge.not_matched).any(|clause| sets(clause, field)))
        .cloned()
        .collect()
}

impl Rewrite<'_> {
    /// With private copies of its columns, whose structs have their fields where the table's have them.
    fn source_rows(&self, source: &Frame) -> Result<Arc<Plan>> {
        let fields = self.metadata.fields()?;
        for given in self.source.iter().filter(|it| it.data_type.contains(&|part| matches!(part, DataType::Struct(_))))
        {
            let own = fields.iter().find(|field| field.name.eq_ignore_ascii_case(&given.name));
            if own.is_some_and(|own| struct_names(&own.data_type) != struct_names(&given.data_type)) {
                return Err(unsupported!(
                    "a MERGE whose source has other fields in `{}` than the table, or in another order",
                    given.name
                ));
            }
        }
        let is_unique = |name: &str| self.source.iter().filter(|it| it.name.eq_ignore_ascii_case(name)).count() == 1;
        let copies = self.source.iter().enumerate().filter(|(_, it)| is_unique(&it.name));
        let copies = copies.map(|(index, it)| Expr::column(&*it.name).alias(private("source", index)));
        Ok(project(source.plan(), [Expr::star()].into_iter().chain(copies)))
    }

    /// Gives the rows that were updated, deleted and inserted.
    fn merge(&self, transaction: &mut Transaction, merge: &Merge, source: &Frame, evolves: bool) -> Result<[u64; 3]> {
        let Merge { on, matched, not_matched, not_matched_by_source: unmatched, .. } = merge;
        let (source, whole) = (self.source_rows(source)?, self.target(&self.base.files)?);
        let deletes_all = matches!(&matched[..], [MergeClause { condition: None, action: RowAction::Delete }]);
        let mut touched = Vec::new();
        if !matched.is_empty() {
            let pairs = filter(join(&whole, JoinKind::Inner, &source, on), any_applies(matched));
            touched.extend(self.files_of(pairs, false)?.into_iter().map(|(file, _)| file));
        }
        if !unmatched.is_empty() {
            let alone = filter(join(&whole, JoinKind::Anti, &source, on), any_applies(unmatched));
            touched.extend(self.files_of(alone, false)?.into_iter().map(|(file, _)| file));
        }
        let touched = touched.into_iter().unique_by(Arc::as_ptr).collect_vec();
        self.check_feed(&touched)?;
        let target = self.target(&touched)?;
        let paired = join(
            &target,
            if matched.is_empty() || deletes_all { JoinKind::Semi } else { JoinKind::Inner },
            &source,
            on,
        );
        if !(matched.is_empty() || deletes_all)
            && self.files_of(paired.clone(), true)?.iter().any(|(_, most)| *most > 1)
        {
            bail!(
                Unsupported,
                "DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE",
                "Cannot perform Merge as multiple source rows matched the same target row. Remove the source's duplicates first."
            );
        }
        let mut branches = vec![
            self.apply(paired, "matched", matched, true, evolves)?,
            self.apply(join(&target, JoinKind::Anti, &source, on), "unmatched", unmatched, true, evolves)?,
        ];
        if !not_matched.is_empty() {
            branches.push(self.apply(join(&source, JoinKind::Anti, &whole, on), "new", not_matched, false, evolves)?);
        }
        let union = |left, right| {
            let operator = SetOperator::Union;
            PlanKind::SetOperation(SetOperation {
                left,
                right,
                operator,
                all: true,
                by_name: false,
                allow_missing_columns: false,
            })
            .plan()
        };
        let input = branches.into_iter().reduce(union).unwrap_or(target);
        let bytes = touched.iter().map(|file| file.size).sum();
        let counts = self.session.write_rows(transaction, self.gathered(input, bytes), &Vec::new(), None)?;
        transaction.removed.extend(touched);
        let [of_matched, of_unmatched] = [tally(&counts, "matched", matched), tally(&counts, "unmatched", unmatched)];
        Ok([of_matched.1 + of_unmatched.1, of_matched.0 + of_unmatched.0, tally(&counts, "new", not_matched).1])
    }

    /// Keeps each of a merge's branches from leaving small files of its own.
    fn gathered(&self, input: Arc<Plan>, bytes: u64) -> Arc<Plan> {
        let partitions = self.session.engine().runtime.parallelism().max((bytes >> 27) as usize);
        PlanKind::Repartition { input, partitions, shuffle: false }.plan()
    }
}

impl Session {
    pub(super) fn merge(&self, folder: &Location, name: &[String], merge: &Merge) -> Result<[u64; 4]> {
        for clauses in [&merge.matched, &merge.not_matched, &merge.not_matched_by_source] {
            if clauses.iter().rev().skip(1).any(|clause| clause.condition.is_none()) {
                bail!(
                    Analysis,
                    "NON_LAST_MATCHED_CLAUSE_OMIT_CONDITION",
                    "Only the last WHEN clause of a kind may have no condition."
                );
            }
        }
        let evolves = merge.evolves_schema || self.settings().flag(AUTO_MERGE);
        let given = self.frame(&merge.source)?;
        let fields = given.fields();
        self.transact(folder, || {
            let base = Snapshot::latest(folder)?;
            let mut transaction = Transaction::on(&base, "MERGE")?;
            self.sign(&mut transaction, &Vec::new())?;
            if transaction.is_done()? {
                return Ok([0; 4]);
            } else if evolves {
                let known = base.metadata.fields()?;
                let mut added = assigned_fields(merge, &fields);
                added.retain(|field| known.iter().all(|it| !it.name.eq_ignore_ascii_case(&field.name)));
                let metadata = base.metadata.clone().with_fields(&merged(&known, &added)?);
                transaction.metadata = Transaction::new(folder, Some(base.clone()), metadata, "")?.metadata;
            }
            // The source is read several times, and must give the same rows each time.
            let kept = given.local_checkpoint(true, StorageLevel::default())?;
            let source = self.frame_of(given.relation.with_rows(kept.relation.plan()));
            let rewrite = Rewrite {
                session: self,
                base: &base,
                metadata: transaction.metadata.clone(),
                name,
                source: fields.clone(),
            };
            let [updated, deleted, inserted] = rewrite.merge(&mut transaction, merge, &source, evolves)?;
            transaction.parameters.insert("predicate", merge.on.text.clone());
            transaction.metrics.extend([
                ("numTargetRowsUpdated", updated),
                ("numTargetRowsDeleted", deleted),
                ("numTargetRowsInserted", inserted),
            ]);
            finish(transaction, ["numTargetFilesAdded", "numTargetFilesRemoved"])?;
            Ok([updated + deleted + inserted, updated, deleted, inserted])
        })
    }
}
