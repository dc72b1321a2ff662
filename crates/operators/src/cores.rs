//! The compute threads, and whose turn it is on them.
//!
//! A task runs until it waits or its slice of time ends. A thread that is free then takes the pool that is furthest
//! below its least share, or else the one that has had the least time for its weight. So a short query never waits
//! for a long one to end, and no core idles while any job has work.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_task::{ScheduleInfo, WithInfo};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{JobContext, Share};

const STACK_BYTES: usize = 16 << 20;
/// How long a task may keep its thread before cancellation and other queries get a turn.
const TIME_SLICE: Duration = Duration::from_millis(2);

thread_local! {
    static TURN_BEGAN: Cell<Instant> = Cell::new(Instant::now());
}

/// True once for each slice of time that this thread's work has lasted.
pub(crate) fn is_turn_over() -> bool {
    let is_over = TURN_BEGAN.get().elapsed() > TIME_SLICE;
    if is_over {
        TURN_BEGAN.set(Instant::now());
    }
    is_over
}

/// For long work that never waits: lets cancellation and other queries in once its slice of time is over.
pub async fn take_turns() {
    let mut must_wait = is_turn_over();
    std::future::poll_fn(|context| {
        if !std::mem::take(&mut must_wait) {
            return std::task::Poll::Ready(());
        }
        context.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await;
}

struct Job<T> {
    number: u64,
    used: Duration,
    running: usize,
    ready: VecDeque<T>,
}

struct Pool<T> {
    share: Share,
    /// Divided by the weight.
    used: Duration,
    jobs: Vec<Job<T>>,
}

/// The pools and jobs that have work. One that joins starts level with whoever has had least.
struct Turns<T>(Vec<Pool<T>>);

impl<T> Turns<T> {
    fn push(&mut self, share: &Share, task: T) {
        let pools = &mut self.0;
        let place = pools.iter().position(|pool| pool.share.pool == share.pool).unwrap_or_else(|| {
            let used = pools.iter().map(|pool| pool.used).min().unwrap_or_default();
            pools.insert(0, Pool { share: *share, used, jobs: Vec::new() });
            0
        });
        let jobs = &mut pools[place].jobs;
        let place = jobs.iter().position(|job| job.number == share.job).unwrap_or_else(|| {
            let used = jobs.iter().map(|job| job.used).min().unwrap_or_default();
            jobs.insert(0, Job { number: share.job, used, running: 0, ready: VecDeque::new() });
            0
        });
        jobs[place].ready.push_back(task);
    }

    fn pop(&mut self) -> Option<T> {
        let has_work = |job: &Job<T>| !job.ready.is_empty();
        let pool = self.0.iter_mut().filter(|pool| pool.jobs.iter().any(has_work)).min_by_key(|pool| {
            let (running, least) = (pool.jobs.iter().map(|job| job.running).sum::<usize>(), pool.share.min_share);
            ((100 * running).checked_div(least as usize).map_or(100, |percent| percent.min(100)), pool.used)
        })?;
        let rank = |job: &&mut Job<T>| if pool.share.fifo { u128::from(job.number) } else { job.used.as_nanos() };
        let job = pool.jobs.iter_mut().filter(|job| has_work(job)).min_by_key(rank)?;
        job.running += 1;
        job.ready.pop_front()
    }

    fn charge(&mut self, share: &Share, time: Duration) {
        for pool in self.0.iter_mut().filter(|pool| pool.share.pool == share.pool) {
            pool.used += time / share.weight.max(1);
            for job in pool.jobs.iter_mut().filter(|job| job.number == share.job) {
                (job.used, job.running) = (job.used + time, job.running - 1);
            }
            pool.jobs.retain(|job| job.running > 0 || !job.ready.is_empty());
        }
        self.0.retain(|pool| !pool.jobs.is_empty());
    }
}

type Runnable = async_task::Runnable<Arc<JobContext>>;
pub(crate) type Spawned<T> = async_task::FallibleTask<T, Arc<JobContext>>;

struct Queue {
    /// Nothing once the threads are told to stop.
    turns: Mutex<Option<Turns<Runnable>>>,
    has_work: Condvar,
}

pub(crate) struct Cores(Arc<Queue>);

impl Cores {
    pub fn start(count: usize) -> std::io::Result<Self> {
        let cores = Self(Arc::new(Queue { turns: Mutex::new(Some(Turns(Vec::new()))), has_work: Condvar::new() }));
        for _ in 0..count {
            let (queue, thread) = (cores.0.clone(), std::thread::Builder::new().name("firesteel-compute".into()));
            thread.stack_size(STACK_BYTES).spawn(move || queue.serve())?;
        }
        Ok(cores)
    }

    /// `work` must not panic.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Spawned<T> {
        let queue = self.0.clone();
        let schedule = WithInfo(move |task: Runnable, info: ScheduleInfo| queue.push(task, info));
        let (runnable, task) = async_task::Builder::new().metadata(JobContext::current()).spawn(|_| work, schedule);
        runnable.schedule();
        task.fallible()
    }
}

impl Queue {
    fn push(&self, task: Runnable, info: ScheduleInfo) {
        let (share, mut turns) = (task.metadata().share, self.turns.lock());
        // Dropping a task may wake others, which takes the lock.
        let Some(open) = turns.as_mut() else { return drop(turns) };
        open.push(&share, task);
        drop(turns);
        // A task that only gave up its turn has a thread, which is about to choose again.
        if !info.woken_while_running {
            self.has_work.notify_one();
        }
    }

    fn serve(&self) {
        let mut turns = self.turns.lock();
        while let Some(open) = turns.as_mut() {
            let Some(task) = open.pop() else {
                self.has_work.wait(&mut turns);
                continue;
            };
            let (share, began) = (task.metadata().share, Instant::now());
            TURN_BEGAN.set(began);
            MutexGuard::unlocked(&mut turns, || task.metadata().clone().enter(|| task.run()));
            turns.iter_mut().for_each(|open| open.charge(&share, began.elapsed()));
        }
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        let abandoned = self.0.turns.lock().take();
        self.0.has_work.notify_all();
        drop(abandoned);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 400 slices each job gets on four cores, when each always has work for all of them.
    fn slices_of<const N: usize>(shares: [Share; N]) -> [usize; N] {
        let (mut turns, mut running, mut counts) = (Turns(Vec::new()), VecDeque::new(), [0; N]);
        (0..4 * N).for_each(|task| turns.push(&shares[task % N], task % N));
        running.extend((0..4).map(|_| turns.pop().unwrap()));
        for _ in 0..400 {
            let job = running.pop_front().unwrap();
            counts[job] += 1;
            turns.push(&shares[job], job);
            turns.charge(&shares[job], TIME_SLICE);
            running.push_back(turns.pop().unwrap());
        }
        counts
    }

    fn pool(pool: u64, weight: u32, min_share: u32) -> Share {
        Share { pool, weight, min_share, fifo: false, job: pool }
    }

    fn assert_near<const N: usize>(counts: [usize; N], expected: [usize; N]) {
        assert!(counts.iter().zip(expected).all(|(count, expected)| count.abs_diff(expected) <= 8), "{counts:?}");
    }

    #[test]
    fn pools_share_by_weight_once_each_has_its_least_share() {
        assert_near(slices_of([pool(1, 3, 0), pool(2, 1, 0)]), [300, 100]);
        assert_near(slices_of([pool(1, 100, 0), pool(2, 1, 3)]), [100, 300]);
    }

    #[test]
    fn a_pools_jobs_share_evenly_or_by_age() {
        let job = |job, fifo| Share { job, fifo, ..pool(1, 1, 0) };
        assert_near(slices_of([job(1, false), job(2, false), pool(2, 1, 0)]), [100, 100, 200]);
        assert_near(slices_of([job(2, true), job(1, true)]), [0, 400]);
    }
}
