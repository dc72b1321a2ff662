//! The events, and what they hold. Times are in microseconds, and moments count from 1970.
//!
//! These are written to logs. A field may be added, since one that a log lacks takes its default.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    ApplicationStarted(Application),
    /// A job as it is now, in place of what was known of it.
    Job(Arc<Job>),
    Holdings(Holdings),
    /// In the form of Spark's `StreamingQueryProgress`.
    StreamBatch(serde_json::Value),
    ApplicationEnded(u64),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Application {
    pub id: String,
    pub name: String,
    pub user: String,
    pub started: u64,
    /// With secrets redacted.
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    #[default]
    Running,
    Succeeded,
    Cancelled,
    Failed(String),
}

/// What users called a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    pub description: Option<String>,
    pub group: Option<String>,
    pub pool: Option<String>,
}

/// One run of one plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub id: u64,
    pub label: Label,
    pub weight: u32,
    pub started: u64,
    pub ended: Option<u64>,
    pub outcome: Outcome,
    pub stages: Vec<Stage>,
}

/// A plan that runs as a whole, on the driver or as tasks on executors.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stage {
    pub id: u64,
    pub is_on_executors: bool,
    /// Each after its inputs.
    pub operators: Vec<Operator>,
    pub task_count: usize,
    pub tasks_done: usize,
    pub tasks_failed: usize,
    /// The first few hundred. On the driver, a task is one partition of a leaf.
    pub tasks: Vec<Task>,
    pub shuffled_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Operator {
    pub name: String,
    /// The source, or the function.
    pub detail: String,
    pub inputs: Vec<usize>,
    pub rows: u64,
    /// On all cores, without its inputs'.
    pub time: u64,
    /// The part of the time that it waited for a function in another process.
    pub waited: u64,
    pub peak_bytes: u64,
    pub spilled_bytes: u64,
    /// For a join, the share of its pairs of rows that one key made, from a sample.
    pub hot_key_percent: u8,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub partition: usize,
    /// An executor's address, or a thread of the driver.
    pub place: String,
    pub started: u64,
    pub ended: u64,
    pub has_failed: bool,
}

/// What lasts from one job to the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Holdings {
    /// The driver comes first.
    pub executors: Vec<Executor>,
    pub datasets: Vec<Dataset>,
    pub broadcasts: Vec<Broadcast>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Executor {
    pub address: String,
    pub cores: usize,
    pub running_tasks: usize,
    pub budget_bytes: usize,
    pub working_bytes: usize,
    pub cached_bytes: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Dataset {
    pub id: u64,
    pub name: String,
    pub level: String,
    pub partitions: usize,
    pub cached_partitions: usize,
    /// These four count only what the driver keeps.
    pub memory_bytes: usize,
    pub blocks_on_disk: usize,
    pub hits: u64,
    pub misses: u64,
    /// How many partitions each executor holds.
    pub holders: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Broadcast {
    pub bytes: u64,
    pub pieces: usize,
    pub executors: usize,
}

/// The most tasks that a stage's record lists.
pub const LISTED_TASKS: usize = 400;

impl Operator {
    pub fn title(&self) -> String {
        if self.detail.is_empty() { self.name.clone() } else { format!("{} {}", self.name, self.detail) }
    }

    /// Adds the same operator's work in another process.
    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.time += other.time;
        self.waited += other.waited;
        self.spilled_bytes += other.spilled_bytes;
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
        self.hot_key_percent = self.hot_key_percent.max(other.hot_key_percent);
    }
}

impl Job {
    pub fn operators(&self) -> impl Iterator<Item = &Operator> + Clone {
        self.stages.iter().flat_map(|stage| &stage.operators)
    }

    /// The time of all operators.
    pub fn work(&self) -> u64 {
        self.operators().map(|operator| operator.time).sum()
    }

    pub fn duration(&self) -> u64 {
        self.ended.unwrap_or_else(crate::now).saturating_sub(self.started)
    }

    pub fn count_tasks(&self, count: fn(&Stage) -> usize) -> usize {
        self.stages.iter().map(count).sum()
    }

    /// The user's description, or else what it reads.
    pub fn title(&self) -> String {
        let leaves = self.operators().filter(|operator| operator.inputs.is_empty());
        let named = leaves.clone().find(|leaf| !leaf.detail.is_empty()).or(leaves.clone().next());
        self.label.description.clone().or(named.map(Operator::title)).unwrap_or_default()
    }
}
