//! The ways in which the cores share a plan's partitions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use firesteel_types::Result;
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::Batches;
use crate::batches::produce;
use crate::operator::Input;

/// How far a partition may run ahead of the reader.
const BUFFERED_BATCHES: usize = 32;

type Claims = Box<dyn Iterator<Item = usize> + Send>;

impl Input {
    /// Gives each core a stream. When `ordered`, the streams are the input cut in pieces, and so are the results;
    /// otherwise a core takes the next partition whenever it is free.
    pub async fn on_each_core<T, F>(&self, ordered: bool, work: impl Fn(Batches) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.share(ordered, |claims| work(self.run_each(claims))).await
    }

    /// Does `work` for each partition, as many at once as there are cores. The results are in order.
    pub async fn on_each_partition<T, F>(
        &self,
        work: impl Fn(usize, Batches) -> F + Send + Sync + 'static,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let work = Arc::new(work);
        let worker = |claims: Claims| {
            let (input, work) = (self.clone(), work.clone());
            async move {
                let mut results = Vec::new();
                for partition in claims {
                    results.push((partition, work(partition, input.run(partition)).await?));
                }
                Ok(results)
            }
        };
        let mut results: Vec<_> = self.share(false, worker).await?.into_iter().flatten().collect();
        results.sort_by_key(|(partition, _)| *partition);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    async fn share<T, F>(&self, ordered: bool, work: impl Fn(Claims) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (partitions, next) = (self.partitions(), Arc::new(AtomicUsize::new(0)));
        let workers = self.runtime.cores().min(partitions);
        if workers <= 1 {
            return Ok(vec![work(Box::new(0..partitions)).await?]);
        }
        let claims = |worker: usize| -> Claims {
            if ordered {
                return Box::new(worker * partitions / workers..(worker + 1) * partitions / workers);
            }
            let next = next.clone();
            let claim = move || next.fetch_add(1, Ordering::Relaxed);
            Box::new(std::iter::repeat_with(claim).take_while(move |partition| *partition < partitions))
        };
        let tasks: Vec<_> = (0..workers).map(|worker| self.runtime.spawn(work(claims(worker)))).collect();
        try_join_all(tasks).await
    }

    /// These partitions in order, with the next few computed meanwhile.
    pub fn run_ahead(&self, mut partitions: std::ops::Range<usize>) -> Batches {
        let input = self.clone();
        let start = move |partition| {
            let (sender, receiver) = mpsc::channel(BUFFERED_BATCHES);
            let mut batches = input.run(partition);
            let task = input.runtime.spawn(async move {
                while let Some(batch) = batches.try_next().await?
                    && sender.send(batch).await.is_ok()
                {}
                Ok(())
            });
            (receiver, task)
        };
        let width = self.runtime.cores() + 1;
        produce(move |mut out| async move {
            let mut running: VecDeque<_> = partitions.by_ref().take(width).map(&start).collect();
            while let Some((mut receiver, task)) = running.pop_front() {
                while let Some(batch) = receiver.recv().await {
                    out.emit(batch).await;
                }
                task.await?;
                running.extend(partitions.next().map(&start));
            }
            Ok(())
        })
    }

    /// All rows in order, using other cores only if there is work for them.
    pub fn run_all(&self) -> Batches {
        match self.partitions() {
            0 => futures::stream::empty().boxed(),
            1 => self.run(0),
            partitions => self.run_ahead(0..partitions),
        }
    }
}

type Outcome<T> = Shared<BoxFuture<'static, Result<Arc<T>>>>;

/// Work that all of an operator's partitions wait for. Its result is freed once each has had it and let it go.
pub(crate) struct Once<T>(Mutex<(usize, Option<Outcome<T>>)>);

impl<T: Send + Sync + 'static> Once<T> {
    pub fn new(readers: usize) -> Self {
        Self(Mutex::new((readers, None)))
    }

    pub fn get(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> BoxFuture<'static, Result<Arc<T>>> {
        let (readers, kept) = &mut *self.0.lock();
        let outcome = kept.take().unwrap_or_else(|| work.map(|result| result.map(Arc::new)).boxed().shared());
        *readers = readers.saturating_sub(1);
        *kept = (*readers > 0).then(|| outcome.clone());
        outcome.boxed()
    }
}
