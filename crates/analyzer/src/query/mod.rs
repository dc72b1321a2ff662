//! Resolves the operators of a query.

mod association;
mod broadcast;
mod common_table;
mod grouped;
mod grouping_sets;
mod join;
mod leaf;
mod listings;
mod narrow;
mod pivot;
mod select;
mod set_operation;
mod unpivot;

use firesteel_logical::{Node, Scheme};
use firesteel_plan::{Plan, PlanKind};
use firesteel_types::{Result, bail, descend, internal};

pub(crate) use common_table::CommonTable;
pub(crate) use grouped::Grouped;

use crate::Analyzer;
use crate::level::Clause;
use crate::relation::Relation;

impl Analyzer<'_> {
    pub(crate) fn relation(&mut self, plan: &Plan) -> Result<Relation> {
        let relation = descend(|| self.operator(&plan.kind))?;
        let relation = self.broadcast_if_named(relation, &plan.kind);
        Ok(match (plan.id, relation.plan_id) {
            (None, _) => relation,
            (new, old) if new == old => relation,
            (_, None) => relation.edit(|parts| parts.plan_id = plan.id),
            _ => relation.with_plan(relation.logical.clone()).edit(|parts| parts.plan_id = plan.id),
        })
    }

    fn operator(&mut self, kind: &PlanKind) -> Result<Relation> {
        let mut with = |input: &Plan, step: &dyn Fn(&mut Self, Relation) -> Result<Relation>| {
            let input = self.relation(input)?;
            step(self, input)
        };
        match kind {
            PlanKind::Analyzed(analyzed) => {
                let relation = analyzed
                    .downcast_ref::<Relation>()
                    .ok_or_else(|| internal!("An analyzed plan holds no relation."))?;
                Ok(self.instance_of(relation))
            }
            PlanKind::OneRow => Ok(Relation::one_row()),
            PlanKind::Table { name, options, span } => {
                self.table(name, options).map_err(|error| error.at(span.as_ref()))
            }
            PlanKind::Files(files) => self.environment.files(files),
            PlanKind::Local { fields, batches } => leaf::local(fields, batches),
            PlanKind::Values(rows) => self.values(rows),
            PlanKind::Range { start, end, step, partitions } => leaf::range(*start, *end, *step, *partitions),
            PlanKind::TableFunction(function) => {
                self.table_function(function).map_err(|error| error.at(function.span.as_ref()))
            }
            PlanKind::Parse { input, format, schema, options } => {
                with(input, &|this, input| this.parse(input, format, schema.as_ref(), options))
            }

            PlanKind::Project { input, columns } => with(input, &|this, input| this.project(input, columns)),
            PlanKind::Aggregate { input, grouping, columns } => {
                with(input, &|this, input| this.select(input, Some(grouping), columns, None))
            }
            PlanKind::GroupedAggregate { input, grouping, aggregates } => {
                with(input, &|this, input| this.group_by(input, grouping, aggregates))
            }
            PlanKind::Having { input, condition } => match &input.kind {
                PlanKind::Aggregate { input, grouping, columns } => {
                    with(input, &|this, input| this.select(input, Some(grouping), columns, Some(condition)))
                }
                _ => with(input, &|this, input| this.filter(input, condition, Clause::Having)),
            },
            PlanKind::Filter { input, condition } => {
                with(input, &|this, input| this.filter(input, condition, Clause::Narrow))
            }
            PlanKind::Qualify { input, condition } => with(input, &|this, input| this.qualify(input, condition)),
            PlanKind::Join(join) => self.join(join),
            PlanKind::SetOperation(operation) => self.set_operation(operation),
            PlanKind::Distinct(input) => with(input, &|_, input| set_operation::distinct(&input)),
            PlanKind::DropDuplicates { input, columns } => {
                with(input, &|this, input| this.drop_duplicates(input, columns.as_deref()))
            }
            PlanKind::Sort { input, order, global } => with(input, &|this, input| this.sort(input, order, *global)),
            PlanKind::Limit { input, count } => with(input, &|this, input| {
                Ok(input.under(Node::Limit { skip: 0, fetch: Some(this.row_count("LIMIT", count)?) }))
            }),
            PlanKind::Offset { input, count } => with(input, &|this, input| {
                Ok(input.under(Node::Limit { skip: this.row_count("OFFSET", count)?, fetch: None }))
            }),
            PlanKind::Tail { input, count } => Ok(self.relation(input)?.under(Node::Tail(*count))),
            &PlanKind::Sample { ref input, lower, upper, with_replacement, seed } => {
                let fraction = upper - lower;
                if fraction.is_nan() || fraction < -1e-6 || (fraction > 1.0 + 1e-6 && !with_replacement) {
                    bail!(
                        IllegalArgument,
                        "INVALID_FRACTION_VALUE",
                        "A sampling fraction must be from 0 to 1, not {fraction}."
                    );
                }
                Ok(self.relation(input)?.under(Node::Sample { lower, upper, with_replacement, seed }))
            }
            PlanKind::Alias { input, name, columns } => {
                let relation = self.relation(input)?;
                let from_function = matches!(input.kind, PlanKind::TableFunction(_));
                if !columns.is_empty()
                    && columns.len() != relation.output.len()
                    && (from_function || matches!(input.kind, PlanKind::Values(_)))
                {
                    let condition = if from_function {
                        "NUM_TABLE_VALUE_ALIASES_MISMATCH"
                    } else {
                        "INVALID_INLINE_TABLE.NUM_COLUMNS_MISMATCH"
                    };
                    bail!(
                        Analysis,
                        condition,
                        "`{name}` has {} columns, and {} are named.",
                        relation.output.len(),
                        columns.len()
                    );
                }
                Ok(if columns.is_empty() { relation } else { Self::rename(relation, columns)? }
                    .qualified(std::slice::from_ref(name)))
            }
            PlanKind::With { tables, recursive, body } => self.with_tables(tables, *recursive, body),
            PlanKind::LateralView { input, generator, outer, alias, columns } => {
                with(input, &|this, input| this.lateral_view(input, generator, *outer, alias, columns))
            }
            PlanKind::Pivot(pivot) => self.pivot(pivot),
            PlanKind::Unpivot(unpivot) => self.unpivot(unpivot),
            PlanKind::Repartition { input, partitions, shuffle } => narrow::repartition(
                &self.relation(input)?,
                if *shuffle { Scheme::RoundRobin } else { Scheme::Coalesce },
                Some(*partitions),
            ),
            PlanKind::RepartitionBy { input, keys, partitions } => {
                with(input, &|this, input| this.repartition_by(input, keys, *partitions))
            }
            PlanKind::Hint { input, name, parameters } if broadcast::is_hint(name) => self.broadcast(input, parameters),
            PlanKind::Hint { input, name, parameters } => {
                with(input, &|this, input| this.hint(input, name, parameters))
            }

            PlanKind::Rename { input, names } => with(input, &|_, input| Self::rename(input, names)),
            PlanKind::RenameColumns { input, renames } => {
                with(input, &|this, input| Ok(this.rename_columns(input, renames)))
            }
            PlanKind::WithColumns { input, columns } => with(input, &|this, input| this.with_columns(input, columns)),
            PlanKind::SetColumns { input, columns } => with(input, &|this, input| this.set_columns(input, columns)),
            PlanKind::Drop { input, names, columns } => {
                with(input, &|this, input| this.drop_columns(input, names, columns))
            }
            PlanKind::ToSchema { input, schema } => with(input, &|this, input| this.conform(input, schema)),
            PlanKind::FillNulls { input, columns, values } => {
                with(input, &|this, input| this.fill_nulls(input, columns, values))
            }
            PlanKind::DropNulls { input, columns, min_non_nulls } => {
                with(input, &|this, input| this.drop_nulls(input, columns, *min_non_nulls))
            }
            PlanKind::Replace { input, columns, replacements } => {
                with(input, &|this, input| this.replace(input, columns, replacements))
            }
            PlanKind::Statistic { input, statistic } => with(input, &|this, input| this.statistic(input, statistic)),
            PlanKind::PythonTable { function, args } => self.python_table(function, args),
            PlanKind::MapPartitions { input, function } => {
                with(input, &|this, input| this.map_partitions(function, &input, &input.fields()))
            }
            PlanKind::MapGroups { inputs, function } => self.map_groups(function, inputs),
            PlanKind::Stream { input, operator } => with(input, &|this, input| this.stream_operator(input, operator)),
            PlanKind::Zip(left, right) => Self::zip(&self.relation(left)?, &self.relation(right)?),
            PlanKind::Transpose { input, index } => with(input, &|this, input| this.transpose(input, index.as_ref())),
            PlanKind::Observe { input, name, metrics } => {
                with(input, &|this, input| this.observe(input, name, metrics))
            }
        }
    }

    /// Inside a subquery, a relation's ids must differ from those of its other uses outside.
    fn instance_of(&self, relation: &Relation) -> Relation {
        if self.enclosing.is_empty() && self.open_functions.is_empty() {
            relation.clone()
        } else {
            relation.with_fresh_ids()
        }
    }
}
