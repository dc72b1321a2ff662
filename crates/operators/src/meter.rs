//! Measures each operator's rows, time, memory and spill.
//!
//! A thread is always working for at most one meter, and time is charged whenever it turns to another. Work that is
//! spawned stays with the meter that spawned it, and so do operators that have none of their own.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use firesteel_events::{LISTED_TASKS, Operator, Stage, Task, now};
use parking_lot::Mutex;

const COUNTED_KEYS: usize = 16;

thread_local! {
    static CURRENT: RefCell<(Option<Arc<Meter>>, Instant)> = RefCell::new((None, Instant::now()));
    static IS_INPUT_PENDING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug, Default)]
pub(crate) struct Meter {
    name: &'static str,
    detail: String,
    inputs: Vec<usize>,
    /// Nothing unless it is a leaf.
    partitions: usize,
    rows: AtomicU64,
    nanoseconds: AtomicU64,
    waited_nanoseconds: AtomicU64,
    held_bytes: AtomicU64,
    peak_bytes: AtomicU64,
    spilled_bytes: AtomicU64,
    keys: Mutex<CommonKeys>,
    tasks: Mutex<(usize, Vec<Task>)>,
}

/// Misra and Gries's summary: each count is a lower bound, and a key with a large share is sure to be there.
#[derive(Debug, Default)]
struct CommonKeys {
    total: u64,
    counts: Vec<(u64, u64)>,
}

impl CommonKeys {
    fn add(&mut self, key: u64, rows: u64) {
        self.total += rows;
        match self.counts.iter_mut().find(|(known, _)| *known == key) {
            Some((_, count)) => *count += rows,
            None => self.counts.push((key, rows)),
        }
        if self.counts.len() > COUNTED_KEYS {
            let least = self.counts.iter().map(|(_, count)| *count).min().unwrap_or(0);
            self.counts.iter_mut().for_each(|(_, count)| *count -= least);
            self.counts.retain(|(_, count)| *count > 0);
        }
    }

    fn greatest_percent(&self) -> u8 {
        self.counts.iter().map(|(_, count)| (100 * count / self.total.max(1)) as u8).max().unwrap_or(0)
    }
}

fn turn_to(next: Option<Arc<Meter>>) -> Option<Arc<Meter>> {
    let now = Instant::now();
    let (last, since) = CURRENT.replace((next, now));
    last.inspect(|meter| _ = meter.nanoseconds.fetch_add((now - since).as_nanos() as u64, Relaxed))
}

impl Meter {
    pub fn new(name: &'static str, detail: String, inputs: Vec<usize>, partitions: usize) -> Self {
        Self { name, detail, partitions: if inputs.is_empty() { partitions } else { 0 }, inputs, ..Self::default() }
    }

    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(|(meter, _)| meter.clone())
    }

    /// With no meter, the thread stays with the one that it has.
    pub fn charging<T>(meter: Option<&Arc<Self>>, work: impl FnOnce() -> T) -> T {
        struct Return(Option<Arc<Meter>>);
        impl Drop for Return {
            fn drop(&mut self) {
                turn_to(self.0.take());
            }
        }
        let _return = meter.map(|meter| Return(turn_to(Some(meter.clone()))));
        work()
    }

    pub fn count_rows(&self, rows: usize) {
        self.rows.fetch_add(rows as u64, Relaxed);
    }

    pub fn hold(&self, bytes: usize) {
        self.peak_bytes.fetch_max(self.held_bytes.fetch_add(bytes as u64, Relaxed) + bytes as u64, Relaxed);
    }

    pub fn release(&self, bytes: usize) {
        self.held_bytes.fetch_sub(bytes as u64, Relaxed);
    }

    pub fn count_spill(bytes: usize) {
        Self::current().inspect(|meter| _ = meter.spilled_bytes.fetch_add(bytes as u64, Relaxed));
    }

    /// Lets one of a join's keys stand for this many of the pairs that it made.
    pub fn count_pairs(key: u64, pairs: usize) {
        Self::current().inspect(|meter| meter.keys.lock().add(key, pairs as u64));
    }

    pub fn note_pending_input() {
        IS_INPUT_PENDING.set(true);
    }

    /// For a leaf, the task of reading a partition, which ends when this is dropped.
    pub fn begin_task(self: &Arc<Self>, partition: usize) -> Option<Reading> {
        self.inputs.is_empty().then(|| Reading { meter: self.clone(), partition, started: now() })
    }

    fn record(&self) -> Operator {
        let waited = self.waited_nanoseconds.load(Relaxed) / 1000;
        Operator {
            name: self.name.into(),
            detail: self.detail.clone(),
            inputs: self.inputs.clone(),
            rows: self.rows.load(Relaxed),
            time: self.nanoseconds.load(Relaxed) / 1000 + waited,
            waited,
            peak_bytes: self.peak_bytes.load(Relaxed),
            spilled_bytes: self.spilled_bytes.load(Relaxed),
            hot_key_percent: self.keys.lock().greatest_percent(),
        }
    }
}

pub(crate) struct Reading {
    meter: Arc<Meter>,
    partition: usize,
    started: u64,
}

impl Drop for Reading {
    fn drop(&mut self) {
        let (done, listed) = &mut *self.meter.tasks.lock();
        *done += 1;
        if listed.len() < LISTED_TASKS {
            let (partition, started) = (self.partition, self.started);
            listed.push(Task { partition, place: "driver".into(), started, ended: now(), has_failed: false });
        }
    }
}

/// Awaits an answer from another process. The operator is charged the wait, but not a wait for its own input.
pub async fn awaiting_function<T>(answer: impl Future<Output = T>) -> T {
    let (mut answer, mut since) = (pin!(answer), None::<Instant>);
    poll_fn(|context| {
        if let Some((since, meter)) = since.zip(Meter::current()) {
            meter.waited_nanoseconds.fetch_add(since.elapsed().as_nanos() as u64, Relaxed);
        }
        IS_INPUT_PENDING.set(false);
        let polled = answer.as_mut().poll(context);
        since = (!IS_INPUT_PENDING.get()).then(Instant::now);
        polled
    })
    .await
}

/// Those of one plan's operators, each after its inputs'.
#[derive(Debug, Default)]
pub struct Meters(pub(crate) Vec<Arc<Meter>>);

impl Meters {
    pub fn operators(&self) -> Vec<Operator> {
        self.0.iter().map(|meter| meter.record()).collect()
    }

    pub(crate) fn stage(&self) -> Stage {
        let mut stage = Stage { operators: self.operators(), ..Stage::default() };
        for leaf in self.0.iter().filter(|meter| meter.partitions > 0) {
            let (done, listed) = &*leaf.tasks.lock();
            stage.task_count += leaf.partitions.max(*done);
            stage.tasks_done += done;
            stage.tasks.extend(listed.iter().take(LISTED_TASKS - stage.tasks.len()).cloned());
        }
        stage
    }
}
