//! What the driver tells the engine's events: each round of a stage's tasks, and what the executors hold.

use std::net::SocketAddr;
use std::sync::Arc;

use firesteel_events::{Executor, Holdings, LISTED_TASKS, Operator, Stage, Task, now};
use firesteel_operators::JobContext;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::Driver;
use crate::protocol::Done;
use crate::torrent::Torrent;

/// An executor measures all of its tasks of a stage together, so only its latest figures count.
type Measured = HashMap<SocketAddr, Vec<Operator>>;

#[derive(Default)]
pub(super) struct Watch(Mutex<(Stage, Measured)>);

impl Watch {
    pub fn new(context: &JobContext, task_count: usize) -> Arc<Self> {
        let stage = Stage { is_on_executors: true, task_count, ..Stage::default() };
        let watch = Arc::new(Self(Mutex::new((stage, Measured::default()))));
        if let Some(trace) = &context.trace {
            let watch = watch.clone();
            trace.add_stage(move || watch.record());
        }
        watch
    }

    /// With nothing `done`, the task failed.
    pub fn note(&self, partition: usize, executor: SocketAddr, started: u64, done: Option<&mut Done>) {
        let (stage, measured) = &mut *self.0.lock();
        if stage.tasks.len() < LISTED_TASKS {
            let (place, has_failed) = (executor.to_string(), done.is_none());
            stage.tasks.push(Task { partition, place, started, ended: now(), has_failed });
        }
        let Some(done) = done else { return stage.tasks_failed += 1 };
        stage.tasks_done += 1;
        stage.shuffled_bytes += done.sizes.bytes as u64;
        let (known, work) =
            (measured.entry(executor).or_default(), |all: &[Operator]| all.iter().map(|it| it.time).sum::<u64>());
        if work(&done.operators) >= work(known) {
            *known = std::mem::take(&mut done.operators);
        }
    }

    fn record(&self) -> Stage {
        let (stage, measured) = &*self.0.lock();
        let add = |mut all: Vec<Operator>, more: Vec<Operator>| {
            all.iter_mut().zip(&more).for_each(|(sum, more)| sum.add(more));
            all
        };
        Stage { operators: measured.values().cloned().reduce(add).unwrap_or_default(), ..stage.clone() }
    }
}

impl Driver {
    /// The executors and the broadcasts.
    pub fn holdings(&self) -> Holdings {
        let members = self.members.all().into_iter();
        let executors = members.map(|member| Executor {
            address: member.profile.address.to_string(),
            cores: member.profile.cores,
            budget_bytes: member.profile.memory,
            running_tasks: member.tasks(),
            ..member.load.lock().clone()
        });
        let broadcasts = self.registry.all::<Torrent>().into_iter().map(|torrent| torrent.record());
        let broadcasts = broadcasts.filter(|broadcast| broadcast.pieces > 0).collect();
        Holdings { executors: executors.collect(), broadcasts, datasets: Vec::new() }
    }
}
