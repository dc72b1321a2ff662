//! The rows that a stage gave, as a source. They come in the order of the stage's partitions, wherever those are.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use firesteel_logical::{Packed, Source};
use firesteel_operators::{BatchReader, Batches, INPUT_CHANGED, Readers, Runtime, Scannable, Splits, Spool, Table};
use firesteel_types::{Error, Field, Result, bail, error, internal};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::source_of_stages;
use crate::driver::Stage;
use crate::net::UNREACHABLE;
use crate::node::Node;
use crate::protocol::{Id, OutputId, Peer, Request};
use crate::store::FETCH_FAILED;

const FETCHES_AT_ONCE: usize = 4;
const MOST_TRIES: usize = 8;

/// How a stage's rows are cut into splits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reading {
    Buckets,
    Partitions,
    /// One split, of this many partitions from the first.
    Together(usize),
}

#[derive(Serialize, Deserialize)]
struct Located {
    attempt: Id,
    holder: Peer,
    /// For each bucket.
    has_rows: Vec<bool>,
}

#[derive(Serialize, Deserialize)]
struct Shape {
    stage: Id,
    fields: Vec<Field>,
    reading: Reading,
    partitions: usize,
    buckets: usize,
    rows: usize,
}

enum Whereabouts {
    /// On the driver, with the stage's count of restarts when this source was made.
    Known(Arc<Stage>, u64),
    /// On an executor, as they were when the plan was sent.
    Sent(Vec<Option<Located>>),
}

pub(crate) struct Outputs {
    shape: Shape,
    whereabouts: Whereabouts,
    node: Arc<Node>,
}

impl Outputs {
    pub const KIND: &str = "outputs";

    pub fn of(stage: &Arc<Stage>, reading: Reading) -> Arc<dyn Source> {
        let columns = stage.work.plan.columns().iter();
        let shape = Shape {
            stage: stage.id(),
            fields: columns.map(|column| Field::new("", column.data_type.clone(), column.nullable)).collect(),
            partitions: stage.partitions(),
            buckets: stage.work.buckets,
            rows: stage.size().0,
            reading,
        };
        let whereabouts = Whereabouts::Known(stage.clone(), stage.restarts.load(SeqCst));
        Arc::new(Table(Arc::new(Self { shape, whereabouts, node: stage.driver.node.clone() })))
    }

    pub fn stage(&self) -> Option<Arc<Stage>> {
        if let Whereabouts::Known(stage, _) = &self.whereabouts { Some(stage.clone()) } else { None }
    }

    fn packed(&self) -> Result<Packed> {
        let stage = self.stage().ok_or_else(|| internal!("Only the driver sends plans."))?;
        let locate = |partition| {
            let output = stage.output(partition)?;
            let has_rows = output.sizes.rows.iter().map(|rows| *rows > 0).collect();
            Some(Located { attempt: output.id.attempt, holder: output.peer(), has_rows })
        };
        Packed::new(Self::KIND, &(&self.shape, (0..self.shape.partitions).map(locate).collect::<Vec<_>>()))
    }

    pub fn unpack(packed: &Packed, node: &Arc<Node>) -> Result<Arc<dyn Source>> {
        let (shape, located) = packed.open()?;
        Ok(Arc::new(Table(Arc::new(Self { shape, whereabouts: Whereabouts::Sent(located), node: node.clone() }))))
    }

    async fn fetch(self: Arc<Self>, partition: usize, buckets: Range<usize>) -> Result<Batches> {
        let located = match &self.whereabouts {
            Whereabouts::Known(stage, restarts) => {
                return Ok(self.fetch_or_recover(stage, *restarts, partition, buckets).await?.stream());
            }
            Whereabouts::Sent(all) => all[partition].as_ref(),
        };
        let attempt = located.map_or(self.shape.stage, |located| located.attempt);
        let output = OutputId { stage: self.shape.stage, partition, attempt };
        let fetched = match located {
            Some(located) if !located.has_rows[buckets.clone()].contains(&true) => Ok(Spool::default()),
            Some(located) => self.node.clone().fetch_buckets(located.holder, output, buckets).await,
            None => Err(crate::store::not_here()),
        };
        let batches = fetched.map_or_else(|cause| stream::iter([Err(cause)]).boxed(), Spool::stream);
        let node = self.node.clone();
        Ok(batches.or_else(move |cause| report_missing(node.clone(), output, cause)).boxed())
    }

    async fn fetch_or_recover(
        &self,
        stage: &Arc<Stage>,
        restarts: u64,
        partition: usize,
        buckets: Range<usize>,
    ) -> Result<Spool> {
        let mut tries = 0;
        loop {
            let Some(output) = stage.output(partition) else {
                stage.ensure(partition..partition + 1).await?;
                continue;
            };
            if stage.restarts.load(SeqCst) != restarts {
                bail!(
                    Execution,
                    INPUT_CHANGED,
                    "An executor was lost while this result was read, and its rows came out differently when they were \
                     computed again. Run the query again."
                );
            }
            let fetch = self.node.clone().fetch_buckets(output.peer(), output.id, buckets.clone());
            let fetched = match &output.holder {
                Some(member) => member.lost.run_until_cancelled(fetch).await,
                None => Some(fetch.await),
            };
            tries += 1;
            match fetched {
                Some(Err(cause)) if tries < MOST_TRIES => stage.forget(output.id, cause.condition() == UNREACHABLE),
                Some(outcome) => return outcome,
                None => {}
            }
        }
    }
}

async fn report_missing<T>(node: Arc<Node>, output: OutputId, cause: Error) -> Result<T> {
    node.tell_driver::<()>(&Request::Missing { output, is_holder_silent: cause.condition() == UNREACHABLE }).await?;
    Err(error!(Execution, FETCH_FAILED, "{}", cause.message()))
}

source_of_stages!(Outputs, this => "shuffle".into(), &this.shape.fields, this.packed());

impl Scannable for Outputs {
    fn splits(self: Arc<Self>, _: &[usize], _: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        Ok(self)
    }
}

impl Splits for Outputs {
    fn groups(&self) -> Vec<usize> {
        let Shape { reading, partitions, buckets, .. } = self.shape;
        match reading {
            Reading::Buckets => vec![1; buckets],
            Reading::Partitions => vec![1; partitions],
            Reading::Together(_) => vec![1],
        }
    }

    fn rows(&self) -> usize {
        self.shape.rows
    }

    fn open(self: Arc<Self>, split: usize) -> Readers {
        let (partitions, buckets) = match self.shape.reading {
            Reading::Buckets => (0..self.shape.partitions, split..split + 1),
            Reading::Partitions => (split..split + 1, 0..self.shape.buckets),
            Reading::Together(partitions) => (0..partitions, 0..self.shape.buckets),
        };
        let fields: Arc<[usize]> = (0..self.shape.fields.len()).collect();
        let fetches = stream::iter(partitions).map(move |partition| self.clone().fetch(partition, buckets.clone()));
        fetches
            .buffered(FETCHES_AT_ONCE)
            .try_flatten()
            .map_ok(move |batch| BatchReader::of(batch, fields.clone()))
            .boxed()
    }
}
