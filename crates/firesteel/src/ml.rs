//! Machine learning's way into the engine: a session is its host, and its passes are routines.

use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_analyzer::Relation;
use firesteel_blocks::{Dataset, StorageLevel};
use firesteel_expr::{Column, ColumnId, Expr};
use firesteel_logical::{Logical, Node, Packed, Routine};
pub use firesteel_ml::{Argument, Data, Library, Method, Reply, Target};
use firesteel_ml::{Family, Host, Kind, Task};
pub use firesteel_ml_matrices::Call as MatrixCall;
use firesteel_operators::{Batches, Runtime, Table, produce, take_turns};
use firesteel_plan::{Files, Plan, PlanKind};
use firesteel_storage::Location;
use firesteel_types::arrow::batch_of;
use firesteel_types::{DataType, Field, Result, Settings, internal};
use futures::{StreamExt, TryStreamExt};

use crate::files::{option_of, sources_of};
use crate::{Frame, Session, Write};

pub(crate) const KIND: &str = "ml";

const FAMILIES: &[Family] = &[
    firesteel_ml::FAMILY,
    firesteel_ml_clustering::FAMILY,
    firesteel_ml_evaluation::FAMILY,
    firesteel_ml_features::FAMILY,
    firesteel_ml_linear::FAMILY,
    firesteel_ml_matrices::FAMILY,
    firesteel_ml_recommendation::FAMILY,
    firesteel_ml_trees::FAMILY,
];

/// With no models yet.
pub fn library() -> Library {
    Library::new(FAMILIES)
}

/// Lets this process bind the expressions that hold models.
pub(crate) fn know_models() {
    firesteel_ml::bind_models_with(|bytes| firesteel_ml::bind_model(FAMILIES, bytes));
}

impl Session {
    pub fn host(&self) -> Arc<dyn Host> {
        Arc::new(self.clone())
    }

    fn logical(&self, plan: &Plan) -> Result<Logical> {
        Ok(self.frame(plan)?.relation.plan())
    }

    pub(crate) fn read_libsvm(&self, files: &Files) -> Result<Relation> {
        let text = PlanKind::Files(Files { format: Some("text".into()), schema: None, ..files.clone() });
        let [size, form] = ["numFeatures", "vectorType"].map(|name| option_of(&files.options, name));
        let mut data = firesteel_ml_features::read_libsvm(&Data::new(&self.host(), &text.plan())?, size, form)?;
        if let Some(schema) = &files.schema {
            data = data.renamed(&schema.iter().map(|field| &*field.name).collect::<Vec<_>>())?;
        }
        Ok(self.frame(&data.plan)?.relation)
    }
}

pub(crate) fn is_libsvm(format: Option<&str>) -> bool {
    format.is_some_and(|format| format.split('.').any(|part| part.eq_ignore_ascii_case("libsvm")))
}

impl Frame {
    pub(crate) fn write_libsvm(&self, path: Option<&str>, write: &Write) -> Result<()> {
        let lines = firesteel_ml_features::libsvm_lines(&Data::new(&self.session.host(), &self.plan())?)?;
        self.session.frame(&lines.plan)?.save(path, &Write { format: Some("text".into()), ..write.clone() })
    }
}

/// Whether reading it again costs no more than reading a copy would.
fn is_kept(plan: &Logical) -> bool {
    let is_free = |expr: &Expr| match expr.as_call() {
        Some(("cast", [from])) => from.as_column().is_some() && from.data_type().is_numeric(),
        _ => expr.as_column().is_some() || expr.as_literal().is_some(),
    };
    !plan.contains(&mut |part| match part.node() {
        Node::Project(outputs) => !outputs.iter().all(|output| is_free(&output.expr)),
        Node::Scan { source, .. } => Table::holding::<Dataset>(&**source).is_none(),
        _ => true,
    })
}

fn mapped(task: Option<Arc<dyn Task>>, types: Vec<DataType>, inputs: Vec<Logical>) -> Arc<Plan> {
    let fields: Vec<_> =
        types.iter().enumerate().map(|(at, it)| Field::new(format!("_{at}"), it.clone(), true)).collect();
    let columns = types.into_iter().map(|data_type| Column::fresh(data_type, true)).collect();
    let routine = Arc::new(Running { task, identity: ColumnId::fresh() });
    Relation::of(Logical::new(Node::MapPartitions { routine, columns }, inputs), &fields).to_plan()
}

impl Host for Session {
    fn settings(&self) -> Arc<Settings> {
        Session::settings(self)
    }

    fn parallelism(&self) -> usize {
        self.engine().runtime.parallelism()
    }

    fn analyze(&self, plan: &Plan) -> Result<(Arc<Plan>, Vec<Field>)> {
        self.frame(plan).map(|frame| (frame.plan(), frame.fields()))
    }

    fn partitions(&self, plan: &Plan) -> Result<usize> {
        self.frame(plan)?.partition_count()
    }

    fn keep(&self, plan: &Plan) -> Result<Arc<Plan>> {
        let frame = self.frame(plan)?;
        let (optimized, fields) = (self.optimize(&frame.relation.plan())?, frame.fields());
        if is_kept(&optimized) {
            return Ok(Relation::of(optimized, &fields).to_plan());
        }
        Ok(Relation::scan(self.engine().cache.store.persist(optimized, fields, StorageLevel::default()).source())
            .to_plan())
    }

    fn release(&self, plan: &Plan) -> Result<()> {
        let sources = sources_of(&self.logical(plan)?);
        sources.iter().filter_map(|source| Table::holding::<Dataset>(&**source)).for_each(|dataset| dataset.release());
        Ok(())
    }

    fn beside(&self, left: &Plan, right: &Plan) -> Result<Arc<Plan>> {
        let inputs = vec![self.logical(left)?, self.logical(right)?];
        Ok(mapped(None, inputs.iter().flat_map(Logical::columns).map(|it| it.data_type.clone()).collect(), inputs))
    }

    fn map(&self, plan: &Plan, task: Arc<dyn Task>) -> Result<Arc<Plan>> {
        Kind::named(FAMILIES, task.name())?;
        Ok(mapped(Some(task.clone()), task.types(), vec![self.logical(plan)?]))
    }

    fn each(&self, plan: &Plan, take: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        self.execute(&self.logical(plan)?)?.try_for_each(|batch| take(batch?))
    }

    fn write(&self, plan: &Plan, format: &str, folder: &Location) -> Result<()> {
        self.frame(plan)?.save(Some(&folder.url()), &Write { format: Some(format.into()), ..Write::default() })
    }

    fn files_changed(&self, folder: &Location) {
        self.engine().files_changed(folder);
    }

    fn check_cancelled(&self) -> Result<()> {
        self.job.check()
    }
}

/// With no task, it sets the rows of two inputs side by side.
struct Running {
    task: Option<Arc<dyn Task>>,
    identity: ColumnId,
}

pub(crate) fn unpack(packed: &Packed, _: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
    let task = packed.open::<Option<bytes::Bytes>>()?.map(|bytes| firesteel_ml::open_task(FAMILIES, &bytes));
    Ok(Arc::new(Running { task: task.transpose()?, identity: ColumnId::fresh() }))
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

fn row_by_row(input: Batches) -> Batches {
    let rows =
        |batch: RecordBatch| futures::stream::iter((0..batch.num_rows()).map(move |row| Ok(batch.slice(row, 1))));
    input.map_ok(rows).try_flatten().boxed()
}

impl Routine for Running {
    fn name(&self) -> &str {
        self.task.as_ref().and_then(|task| task.name().rsplit("::").next()).unwrap_or("Beside")
    }

    fn identity(&self) -> u64 {
        self.identity.0
    }

    fn is_volatile(&self) -> bool {
        false
    }

    fn run(&self, input: Batches, partition: usize) -> Batches {
        self.zip(vec![input], partition)
    }

    fn zip(&self, mut inputs: Vec<Batches>, partition: usize) -> Batches {
        let Some(mut run) = self.task.clone().map(|task| task.start(partition)) else {
            return produce(|mut out| async move {
                let [mut left, mut right] = [inputs.remove(0), inputs.remove(0)].map(row_by_row);
                loop {
                    let columns = match (left.try_next().await?, right.try_next().await?) {
                        (Some(left), Some(right)) => [left.columns(), right.columns()].concat(),
                        (None, None) => return Ok(()),
                        _ => return Err(internal!("Two datasets side by side differ in their rows.")),
                    };
                    out.emit(batch_of(
                        &firesteel_types::arrow::schema_of(&vec![DataType::Binary; columns.len()]),
                        columns,
                        1,
                    )?)
                    .await;
                }
            });
        };
        produce(|mut out| async move {
            loop {
                let batch = inputs[0].try_next().await?;
                if batch.as_ref().is_none_or(|batch| batch.num_rows() > 0) {
                    for made in run(batch.as_ref())? {
                        out.emit(made).await;
                    }
                }
                if batch.is_none() {
                    return Ok(());
                }
                take_turns().await;
            }
        })
    }

    fn pack(&self) -> Result<Option<Packed>> {
        let task = self.task.as_ref().map(|task| task.to_bytes().map(bytes::Bytes::from));
        Packed::new(KIND, &task.transpose()?).map(Some)
    }
}
