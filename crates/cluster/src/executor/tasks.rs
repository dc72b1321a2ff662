//! Runs tasks. A stage's plan is fetched, unpacked and lowered once, so its tasks share every broadcast join's table.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use arrow::compute::concat_batches;
use bytes::Bytes;
use firesteel_logical::{Packed, Routine, Source};
use firesteel_operators::{JobContext, Meters, Prepared, Router, Segment, Spool};
use firesteel_types::{Result, error};
use foldhash::HashMap;
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tempfile::TempPath;

use super::Executor;
use crate::driver::Kept;
use crate::net::UNREACHABLE;
use crate::protocol::{Done, Id, Sizes, Task};
use crate::shipping::{StagePlan, Unpacker};
use crate::sources::{EachPartition, Outputs, Pinned};
use crate::store::FETCH_FAILED;
use crate::torrent::Parcel;

type Making<T> = Shared<BoxFuture<'static, Result<T>>>;

/// What is made from each parcel, once for all who ask. The work goes on even if they stop waiting, since other
/// executors may be waiting for its pieces.
pub(super) struct Once<T>(Mutex<HashMap<Id, Making<T>>>);

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Once<T> {
    async fn get(&self, id: Id, start: impl FnOnce() -> firesteel_operators::Task<T>) -> Result<T> {
        let making = self.0.lock().entry(id).or_insert_with(|| start().boxed().shared()).clone();
        making.await.inspect_err(|_| self.free(id))
    }

    pub fn ids(&self) -> Vec<Id> {
        self.0.lock().keys().copied().collect()
    }

    pub fn free(&self, id: Id) {
        let made = self.0.lock().remove(&id);
        drop(made);
    }
}

pub(super) struct Ready {
    pub prepared: Prepared,
    meters: Meters,
    router: Arc<Router>,
    _files: Vec<Arc<TempPath>>,
}

impl Unpacker for Arc<Executor> {
    fn source(&self, packed: &Packed) -> Result<Arc<dyn Source>> {
        match packed.kind.as_str() {
            Pinned::KIND => Pinned::unpack(packed, self),
            Outputs::KIND => Outputs::unpack(packed, &self.node),
            Kept::KIND => Ok(self.dataset_source(packed.open()?)),
            _ => (self.kinds.source)(packed, &self.node.runtime),
        }
    }

    fn routine(&self, packed: &Packed) -> Result<Arc<dyn Routine>> {
        match packed.kind.as_str() {
            EachPartition::KIND => EachPartition::unpack(packed, &self.node.runtime, self),
            _ => (self.kinds.routine)(packed, &self.node.runtime),
        }
    }
}

impl Executor {
    pub(super) fn start(self: Arc<Self>, task: Task) -> impl Future<Output = Result<Done>> {
        let context = Arc::new(JobContext { share: task.share, attempt: task.earlier_attempts, ..Default::default() });
        // The driver takes that condition to be about this executor, and not about whom it called.
        let relabel = |cause: firesteel_types::Error| match cause.condition() {
            UNREACHABLE => error!(Execution, FETCH_FAILED, "{}", cause.message()),
            _ => cause,
        };
        context.enter(|| self.node.runtime.clone().spawn(self.run_task(task))).map_err(relabel)
    }

    async fn run_task(self: Arc<Self>, Task { plan, output, returned_bytes, .. }: Task) -> Result<Done> {
        let ready = self.plans.get(plan.id, || self.node.runtime.spawn(self.clone().prepare(plan.clone()))).await?;
        let (rows, runtime) = (ready.prepared.run(output.partition), self.node.runtime.clone());
        let buckets = ready.router.clone().deal(rows, output.partition, runtime).await?;
        let sizes = Sizes::with_digest(&buckets)?;
        let returned = match sizes.bytes <= returned_bytes {
            true => Some(as_one_batch(buckets)?),
            false => self.node.store.keep_output(output, buckets).map(|()| None)?,
        };
        Ok(Done {
            sizes,
            returned,
            operators: ready.meters.operators(),
            reports: JobContext::current().reports.take().into_iter().map(Bytes::from).collect(),
        })
    }

    pub(super) async fn prepare(self: Arc<Self>, parcel: Parcel) -> Result<Arc<Ready>> {
        let mut bytes = Vec::new();
        self.downloads.get(parcel.id, || self.start_download(&parcel)).await?;
        parcel.write_to(&self.node, &mut bytes).inspect_err(|_| self.downloads.free(parcel.id))?;
        let StagePlan { plan, route, buckets } = firesteel_expr::unpack(&bytes)?;
        drop(bytes);
        let parcels = plan.attachments();
        let save = |parcel: &Parcel| self.node.runtime.spawn(self.clone().save(parcel.clone()));
        let files = try_join_all(parcels.iter().map(|parcel| self.files.get(parcel.id, || save(parcel)))).await?;
        let paths = parcels.iter().zip(&files).map(|(parcel, file)| (parcel.id, file.to_path_buf()));
        let plan = plan.assemble(&paths.collect(), &self)?;
        let router = Arc::new(Router::new(route, plan.columns(), buckets));
        let prepared = self.node.runtime.prepare_fragment(&plan)?;
        Ok(Arc::new(Ready { meters: prepared.meter(), prepared, router, _files: files }))
    }

    fn start_download(&self, parcel: &Parcel) -> firesteel_operators::Task<()> {
        let (parcel, node) = (parcel.clone(), self.node.clone());
        self.node.runtime.spawn(async move { parcel.download(&node).await })
    }

    async fn save(self: Arc<Self>, parcel: Parcel) -> Result<Arc<TempPath>> {
        parcel.download(&self.node).await?;
        // As in Spark, a file that was added can be run.
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempfile_in(&self.folder.path)?;
        parcel.write_to(&self.node, &mut file)?;
        Ok(Arc::new(file.into_temp_path()))
    }
}

/// Empty if there are no rows.
fn as_one_batch(buckets: Vec<Spool>) -> Result<Bytes> {
    let batches: Vec<_> = Spool::chain(buckets).batches().collect::<Result<_>>()?;
    let Some(first) = batches.first() else { return Ok(Bytes::new()) };
    let all = concat_batches(first.schema_ref(), &batches)?;
    Ok(Segment::encode(all.columns().to_vec(), all.num_rows(), false)?.into())
}
