//! Relations.

use std::sync::Arc;

use firesteel::Frame;
use firesteel_plan::{
    CommonTable, Expr, Files, Function, Grouping, GroupingItem, Join, JoinCriteria, JoinKind, NamedColumn, Pivot, Plan,
    PlanKind, SetOperation, SetOperator, Unpivot,
};
use firesteel_sql::{Parameters, Statement};
use firesteel_types::{DataType, Field, Result, Value, bail, descend, unsupported};

use super::{Converter, options};
use crate::decode::{decode, required};
use crate::proto::aggregate::GroupType;
use crate::proto::join::JoinType;
use crate::proto::read::ReadType;
use crate::proto::relation::RelType;
use crate::proto::set_operation::SetOpType;
use crate::proto::{self, Relation};

/// Our extension of the protocol. Its value is a relation, and it gives one row: the number of that one's partitions.
const PARTITION_COUNT: &str = "firesteel/partition_count";
/// Another. Its value is JSON with a path and a call, and it gives the files that the call found.
const FILE_SYSTEM: &str = "firesteel/file_system";

fn partition_count(count: i32) -> Result<usize> {
    if count < 1 {
        bail!(
            IllegalArgument,
            "INVALID_PARAMETER_VALUE.INTEGER",
            "The number of partitions must be positive, not {count}."
        );
    }
    Ok(count as usize)
}

fn join_kind(kind: JoinType) -> JoinKind {
    match kind {
        JoinType::Unspecified | JoinType::Inner => JoinKind::Inner,
        JoinType::FullOuter => JoinKind::Full,
        JoinType::LeftOuter => JoinKind::Left,
        JoinType::RightOuter => JoinKind::Right,
        JoinType::LeftAnti => JoinKind::Anti,
        JoinType::LeftSemi => JoinKind::Semi,
        JoinType::Cross => JoinKind::Cross,
    }
}

fn analyzed(frame: &Frame) -> PlanKind {
    frame.plan().kind.clone()
}

impl Converter<'_> {
    pub fn relation(&mut self, relation: Relation) -> Result<Arc<Plan>> {
        let id = relation.common.and_then(|common| common.plan_id);
        let kind = descend(|| match required(relation.rel_type, "relation")? {
            RelType::Extension(it) if it.type_url.ends_with(super::graph::TYPE_NAME) => {
                self.graph_call(id, it.value.into()).map(|result| analyzed(&result))
            }
            other => self.source(other),
        })?;
        Ok(Arc::new(Plan { kind, id }))
    }

    pub(super) fn input(&mut self, input: Option<Box<Relation>>) -> Result<Arc<Plan>> {
        self.relation(*required(input, "input")?)
    }

    /// The relations that start a plan, or that are run here.
    fn source(&mut self, relation: RelType) -> Result<PlanKind> {
        Ok(match relation {
            RelType::Read(it) if it.is_streaming => self.read_stream(it)?,
            RelType::Read(it) => self.read(required(it.read_type, "source")?)?,
            RelType::Sql(it) => self.sql(it, Vec::new())?,
            RelType::WithRelations(it) => self.with_relations(*it)?,
            RelType::LocalRelation(it) => self.local(it.data.as_slice(), it.schema.as_deref())?,
            RelType::CachedLocalRelation(it) => {
                self.source(RelType::LocalRelation(decode(self.client.artifact(&it.hash)?)?))?
            }
            RelType::ChunkedCachedLocalRelation(it) => self.chunked(it)?,
            RelType::CachedRemoteRelation(it) => self.held(&it.relation_id)?,
            RelType::Range(it) => {
                let partitions = it.num_partitions.map(partition_count).transpose()?;
                PlanKind::Range { start: it.start(), end: it.end, step: it.step, partitions }
            }
            RelType::UnresolvedTableValuedFunction(it) => PlanKind::TableFunction(Function {
                name: it.function_name,
                args: self.expressions(it.arguments)?,
                ..Function::default()
            }),
            RelType::CommonInlineUserDefinedTableFunction(it) => {
                let (function, args) = self.python_table(it)?;
                PlanKind::PythonTable { function, args }
            }
            RelType::MapPartitions(it) => self.map_partitions(*it)?,
            RelType::AsOfJoin(it) => self.as_of_join(*it)?,
            RelType::NearestByJoin(it) => self.nearest_by_join(*it)?,
            RelType::Zip(it) => PlanKind::Zip(self.input(it.left)?, self.input(it.right)?),
            RelType::ApplyInPandasWithState(it) => self.apply_with_state(*it)?,
            RelType::GroupMap(it) if it.transform_with_state_info.is_some() => self.transform_with_state(*it)?,
            RelType::GroupMap(it) => self.group_map(*it)?,
            RelType::CoGroupMap(it) => self.co_group_map(*it)?,
            RelType::Extension(it) if it.type_url == PARTITION_COUNT => {
                let count = self.frame(decode(it.value.into())?)?.partition_count()?;
                analyzed(
                    &self
                        .session
                        .rows(vec![Field::new("count", DataType::Long, false)], &[vec![Value::Int(count as i64)]])?,
                )
            }
            RelType::Extension(it) if it.type_url == super::matrix::TYPE_URL => {
                analyzed(&self.matrix_call(it.value.into())?)
            }
            RelType::Extension(it) if it.type_url == FILE_SYSTEM => {
                let (path, call): (String, _) = serde_json::from_slice(&it.value)
                    .map_err(|cause| unsupported!("this call of a file system: {cause}"))?;
                analyzed(&self.session.call_file_system(&path, call)?)
            }
            RelType::Catalog(it) => analyzed(&self.catalog(it)?),
            RelType::MlRelation(it) => self.ml_relation(*it)?,
            RelType::ShowString(it) => {
                let frame = self.frame(*required(it.input, "input")?)?;
                self.text(
                    "show_string",
                    frame.show(it.num_rows.max(0) as usize, it.truncate.max(0) as usize, it.vertical)?,
                )?
            }
            RelType::HtmlString(it) => {
                let frame = self.frame(*required(it.input, "input")?)?;
                self.text("html_string", frame.html(it.num_rows.max(0) as usize, it.truncate.max(0) as usize)?)?
            }
            other => self.column_operator(other)?,
        })
    }

    fn column_operator(&mut self, relation: RelType) -> Result<PlanKind> {
        Ok(match relation {
            RelType::Project(it) => {
                let input = it.input.map_or_else(|| Ok(PlanKind::OneRow.plan()), |input| self.relation(*input))?;
                PlanKind::Project { input, columns: self.expressions(it.expressions)? }
            }
            RelType::WithColumns(it) => {
                let columns = it.aliases.into_iter().map(|alias| self.named_column(alias)).collect::<Result<_>>()?;
                PlanKind::WithColumns { input: self.input(it.input)?, columns }
            }
            RelType::WithColumnsRenamed(it) => {
                #[allow(deprecated)]
                let mut renames = options(it.rename_columns_map);
                renames.extend(it.renames.into_iter().map(|rename| (rename.col_name, rename.new_col_name)));
                PlanKind::RenameColumns { input: self.input(it.input)?, renames }
            }
            RelType::ToDf(it) => PlanKind::Rename { input: self.input(it.input)?, names: it.column_names },
            RelType::Drop(it) => PlanKind::Drop {
                input: self.input(it.input)?,
                names: it.column_names,
                columns: self.expressions(it.columns)?,
            },
            RelType::ToSchema(it) => PlanKind::ToSchema {
                input: self.input(it.input)?,
                schema: self.schema(required(it.schema, "schema")?)?.into(),
            },
            RelType::SubqueryAlias(it) => {
                PlanKind::Alias { input: self.input(it.input)?, name: it.alias, columns: Vec::new() }
            }
            RelType::Aggregate(it) => self.aggregate(*it)?,
            RelType::Unpivot(it) => self.unpivot(*it)?,
            RelType::Transpose(it) => {
                PlanKind::Transpose { input: self.input(it.input)?, index: self.expressions(it.index_columns)?.pop() }
            }
            RelType::Parse(it) => {
                let format = it.format().as_str_name().trim_start_matches("PARSE_FORMAT_").to_lowercase();
                let schema = it.schema.map(|schema| self.schema(schema)).transpose()?.map(Into::into);
                analyzed(&self.frame(*required(it.input, "input")?)?.parse_records(
                    &format,
                    schema,
                    options(it.options),
                )?)
            }
            RelType::Join(it) => self.join(*it)?,
            RelType::LateralJoin(it) => PlanKind::Join(Join {
                kind: join_kind(it.join_type()),
                left: self.input(it.left)?,
                right: self.input(it.right)?,
                criteria: it
                    .join_condition
                    .map_or(Ok(JoinCriteria::None), |on| self.expression(on).map(JoinCriteria::On))?,
                lateral: true,
            }),
            other => self.row_operator(other)?,
        })
    }

    fn row_operator(&mut self, relation: RelType) -> Result<PlanKind> {
        Ok(match relation {
            RelType::Filter(it) => {
                PlanKind::Filter { input: self.input(it.input)?, condition: self.needed(it.condition)? }
            }
            RelType::SetOp(it) => self.set_operation(*it)?,
            RelType::Sort(it) => {
                let order = it.order.into_iter().map(|order| self.sort_order(order)).collect::<Result<_>>()?;
                PlanKind::Sort { input: self.input(it.input)?, order, global: it.is_global.unwrap_or(true) }
            }
            RelType::Limit(it) => PlanKind::Limit { input: self.input(it.input)?, count: Expr::literal(it.limit) },
            RelType::Offset(it) => PlanKind::Offset { input: self.input(it.input)?, count: Expr::literal(it.offset) },
            RelType::Tail(it) if it.limit < 0 => {
                bail!(Analysis, "INVALID_LIMIT_LIKE_EXPRESSION.IS_NEGATIVE", "A tail cannot be negative.")
            }
            RelType::Tail(it) => PlanKind::Tail { input: self.input(it.input)?, count: it.limit as usize },
            RelType::Sample(it) => PlanKind::Sample {
                with_replacement: it.with_replacement(),
                input: self.sample_input(it.input, it.deterministic_order)?,
                lower: it.lower_bound,
                upper: it.upper_bound,
                seed: it.seed.unwrap_or_else(rand::random),
            },
            RelType::Deduplicate(it) if it.within_watermark() => self.deduplicate_within_watermark(*it)?,
            RelType::Deduplicate(it) => {
                let columns = (!it.all_columns_as_keys()).then_some(it.column_names);
                PlanKind::DropDuplicates { input: self.input(it.input)?, columns }
            }
            RelType::Repartition(it) => PlanKind::Repartition {
                shuffle: it.shuffle(),
                partitions: partition_count(it.num_partitions)?,
                input: self.input(it.input)?,
            },
            RelType::RepartitionByExpression(it) => PlanKind::RepartitionBy {
                input: self.input(it.input)?,
                keys: self.expressions(it.partition_exprs)?,
                partitions: it.num_partitions.map(partition_count).transpose()?,
            },
            RelType::Hint(it) => PlanKind::Hint {
                input: self.input(it.input)?,
                name: it.name,
                parameters: self.expressions(it.parameters)?,
            },
            RelType::WithWatermark(it) => self.watermark(*it)?,
            RelType::CollectMetrics(it) => PlanKind::Observe {
                input: self.input(it.input)?,
                name: it.name,
                metrics: self.expressions(it.metrics)?,
            },
            other => self.missing_values_or_statistic(other)?,
        })
    }

    pub(super) fn read(&self, source: ReadType) -> Result<PlanKind> {
        Ok(match source {
            ReadType::NamedTable(table) => PlanKind::Table {
                name: self.name(&table.unparsed_identifier)?,
                options: options(table.options),
                span: None,
            },
            ReadType::DataSource(files) => {
                let schema = files
                    .schema
                    .filter(|text| !text.is_empty())
                    .map(|text| self.schema_from_text(&text))
                    .transpose()?;
                PlanKind::Files(Files {
                    format: files.format,
                    paths: files.paths,
                    schema,
                    options: options(files.options)
                        .into_iter()
                        .chain(files.predicates.into_iter().map(|it| (firesteel_jdbc::PREDICATE.into(), it)))
                        .collect(),
                })
            }
        })
    }

    /// The tables are DataFrames that the text names.
    #[allow(deprecated)]
    fn sql(&mut self, sql: proto::Sql, tables: Vec<CommonTable>) -> Result<PlanKind> {
        let mut parameters = Parameters { positional: self.expressions(sql.pos_arguments)?, ..Parameters::default() };
        for value in sql.pos_args {
            parameters.positional.push(Expr::Literal(self.literal(value)?));
        }
        for (name, value) in sql.named_arguments {
            parameters.named.insert(name, self.expression(value)?);
        }
        for (name, value) in sql.args {
            parameters.named.insert(name, Expr::Literal(self.literal(value)?));
        }
        let statement = match self.session.parse(&sql.query, &parameters)? {
            Statement::Query(body) if tables.is_empty() => return Ok(body.kind.clone()),
            Statement::Query(body) => return Ok(PlanKind::With { tables, recursive: false, body }),
            command if tables.is_empty() => command,
            _ => return Err(unsupported!("DataFrames as arguments of a SQL command")),
        };
        self.ran_command = true;
        Ok(analyzed(&self.session.run(statement)?))
    }

    fn with_relations(&mut self, relation: proto::WithRelations) -> Result<PlanKind> {
        let mut tables = Vec::new();
        for reference in relation.references {
            let query = self.relation(reference)?;
            if let PlanKind::Alias { name, .. } = &query.kind {
                tables.push(CommonTable {
                    name: name.clone(),
                    columns: Vec::new(),
                    query: query.clone(),
                    max_recursion: None,
                });
            }
            self.references.extend(query.id.map(|id| (id, query)));
        }
        match required(relation.root.and_then(|root| root.rel_type), "root")? {
            RelType::Sql(sql) => self.sql(sql, tables),
            root => self.source(root),
        }
    }

    fn text(&self, column: &str, text: String) -> Result<PlanKind> {
        Ok(analyzed(
            &self
                .session
                .rows(vec![Field::new(column, DataType::String, false)], &[vec![Value::String(text.into())]])?,
        ))
    }

    fn named_column(&self, mut alias: proto::expression::Alias) -> Result<NamedColumn> {
        let (name, metadata) = (required(alias.name.pop(), "name")?, alias.metadata.filter(|json| !json.is_empty()));
        Ok(NamedColumn { name, value: *self.child(alias.expr)?, metadata })
    }

    /// The parts of a `randomSplit` are disjoint only if each sees a partition's rows in the same order.
    fn sample_input(&mut self, input: Option<Box<Relation>>, sorted: bool) -> Result<Arc<Plan>> {
        let input = self.input(input)?;
        if !sorted {
            return Ok(input);
        }
        let frame = self.session.frame(&input)?;
        let positions = frame.fields().into_iter().zip(1..).filter(|(field, _)| field.data_type.is_orderable());
        let order: Vec<_> = positions.map(|(_, position)| Expr::Ordinal(position).ascending()).collect();
        Ok(if order.is_empty() {
            frame.plan()
        } else {
            PlanKind::Sort { input: frame.plan(), order, global: false }.plan()
        })
    }

    fn join(&mut self, join: proto::Join) -> Result<PlanKind> {
        let kind = join_kind(join.join_type());
        let criteria = match join.join_condition {
            Some(condition) => JoinCriteria::On(self.expression(condition)?),
            None if join.using_columns.is_empty() => JoinCriteria::None,
            None => JoinCriteria::Using(join.using_columns),
        };
        Ok(PlanKind::Join(Join {
            left: self.input(join.left)?,
            right: self.input(join.right)?,
            kind,
            criteria,
            lateral: false,
        }))
    }

    fn set_operation(&mut self, operation: proto::SetOperation) -> Result<PlanKind> {
        Ok(PlanKind::SetOperation(SetOperation {
            operator: match operation.set_op_type() {
                SetOpType::Intersect => SetOperator::Intersect,
                SetOpType::Except => SetOperator::Except,
                SetOpType::Union | SetOpType::Unspecified => SetOperator::Union,
            },
            all: operation.is_all(),
            by_name: operation.by_name(),
            allow_missing_columns: operation.allow_missing_columns(),
            left: self.input(operation.left_input)?,
            right: self.input(operation.right_input)?,
        }))
    }

    fn aggregate(&mut self, aggregate: proto::Aggregate) -> Result<PlanKind> {
        let (kind, input) = (aggregate.group_type(), self.input(aggregate.input)?);
        let keys = self.expressions(aggregate.grouping_expressions)?;
        let aggregates = self.expressions(aggregate.aggregate_expressions)?;
        let singly = |keys: Vec<Expr>| keys.into_iter().map(|key| vec![key]).collect();
        let grouping = match kind {
            GroupType::Groupby | GroupType::Unspecified => Grouping::keys(keys),
            GroupType::Rollup => Grouping::Items(vec![GroupingItem::Rollup(singly(keys))]),
            GroupType::Cube => Grouping::Items(vec![GroupingItem::Cube(singly(keys))]),
            GroupType::GroupingSets => {
                let sets = aggregate
                    .grouping_sets
                    .into_iter()
                    .map(|set| self.expressions(set.grouping_set))
                    .collect::<Result<_>>()?;
                Grouping::Items(vec![GroupingItem::Sets { sets, keys }])
            }
            GroupType::Pivot => {
                let pivot = required(aggregate.pivot, "pivot")?;
                let values = pivot
                    .values
                    .into_iter()
                    .map(|value| self.literal(value).map(Expr::Literal))
                    .collect::<Result<_>>()?;
                return Ok(PlanKind::Pivot(Pivot {
                    input,
                    keys: Some(keys),
                    column: self.needed(pivot.col)?,
                    values,
                    aggregates,
                }));
            }
        };
        Ok(PlanKind::GroupedAggregate { input, grouping, aggregates })
    }

    fn unpivot(&mut self, unpivot: proto::Unpivot) -> Result<PlanKind> {
        let values = unpivot.values.map(|given| self.expressions(given.values)).transpose()?;
        Ok(PlanKind::Unpivot(Unpivot {
            input: self.input(unpivot.input)?,
            ids: Some(self.expressions(unpivot.ids)?),
            values: values.map(|values| values.into_iter().map(|value| (vec![value], None)).collect()),
            name_column: unpivot.variable_column_name,
            value_columns: vec![unpivot.value_column_name],
            include_nulls: true,
        }))
    }
}
