//! Says in plain words why a job was slow, and what to do about it.

use serde::Serialize;

use crate::{History, Job, Operator, Stage};

/// Less work than this is not worth a word.
const LEAST_TIME: u64 = 100_000;
/// More than a worker takes to start.
const LEAST_WAIT: u64 = 500_000;
const HOT_KEY_PERCENT: u8 = 25;
const STRAGGLER_FACTOR: u64 = 4;
const REPEATED_READS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub text: String,
}

fn megabytes(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

fn of_operator(operator: &Operator, job: &Job) -> Vec<Finding> {
    let (title, percent) = (operator.title(), 100 * operator.time / job.work().max(1));
    let matters = operator.time >= LEAST_TIME && percent >= 10;
    let skew = (matters && operator.hot_key_percent >= HOT_KEY_PERCENT).then(|| Finding {
        kind: "Skew",
        text: format!(
            "One key made about {}% of the rows that {title} matched, and it took {percent}% of the job's work. \
             If that key is a null or a placeholder, filter it out or join it apart.",
            operator.hot_key_percent
        ),
    });
    let spill = (operator.spilled_bytes > 0).then(|| Finding {
        kind: "Spill",
        text: format!(
            "{title} wrote {} MB to disk for lack of memory. A larger budget would spare that.",
            megabytes(operator.spilled_bytes)
        ),
    });
    let function = (operator.waited >= LEAST_WAIT && 2 * operator.waited >= job.work()).then(|| Finding {
        kind: "Slow function",
        text: format!(
            "`{}` took {percent}% of the job's work. A built-in function or a pandas UDF may be much faster.",
            operator.detail
        ),
    });
    [skew, spill, function].into_iter().flatten().collect()
}

fn straggler(stage: &Stage) -> Option<Finding> {
    let mut times: Vec<u64> = stage.tasks.iter().map(|task| task.ended.saturating_sub(task.started)).collect();
    times.sort_unstable();
    let (median, longest) = (*times.get(times.len() / 2)?, *times.last()?);
    (stage.is_on_executors && longest >= 10 * LEAST_TIME && longest >= STRAGGLER_FACTOR * median).then(|| Finding {
        kind: "Skew",
        text: format!(
            "One task of stage {} took {:.1} s, and half of them took {:.1} s or less. Its rows are unevenly spread.",
            stage.id,
            longest as f64 / 1e6,
            median as f64 / 1e6
        ),
    })
}

/// A scan or a function that earlier jobs ran too, and that gave them as many rows.
fn repeated(operator: &Operator, job: &Job, history: &History) -> Option<Finding> {
    let is_same = |other: &Operator| (other.rows, &other.detail) == (operator.rows, &operator.detail);
    let is_costly = operator.time >= LEAST_TIME && 3 * operator.time >= job.work();
    let is_kept = ["cache", "checkpoint", "shuffle"].iter().any(|word| operator.detail.starts_with(word));
    let is_computed = operator.waited > 0 || (operator.inputs.is_empty() && !operator.detail.is_empty() && !is_kept);
    let runs = || history.jobs.range(..=job.id).filter(|(_, earlier)| earlier.operators().any(is_same)).count();
    let runs = (is_costly && is_computed).then(runs).filter(|runs| *runs >= REPEATED_READS)?;
    let text = format!(
        "{} has now given the same number of rows in {runs} jobs. `cache()` would compute them once.",
        operator.title()
    );
    Some(Finding { kind: "Not cached", text })
}

pub fn findings(job: &Job, history: &History) -> Vec<Finding> {
    let of_operators =
        job.operators().flat_map(|it| of_operator(it, job).into_iter().chain(repeated(it, job, history)));
    of_operators.chain(job.stages.iter().filter_map(straggler)).collect()
}
