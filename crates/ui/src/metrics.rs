//! Prometheus's text format.

use axum::extract::State;
use firesteel_events::{Executor, Outcome};

use crate::{Reply, Shown, not_found};

fn family(name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let samples: String =
        samples.into_iter().map(|(labels, value)| format!("firesteel_{name}{labels} {value}\n")).collect();
    format!("# HELP firesteel_{name} {help}\n# TYPE firesteel_{name} {kind}\n{samples}")
}

pub(crate) async fn exposition(State(shown): State<Shown>) -> Reply<String> {
    let history =
        not_found(shown.all(None).await?.pop().filter(|_| matches!(shown, Shown::Engine(_))), "running engine")?;
    let (totals, one) = (&history.totals, |value: u64| [(String::new(), value as f64)]);
    let by = |label: &str, values: &[(&str, u64)]| {
        values.iter().map(|(name, value)| (format!("{{{label}=\"{name}\"}}"), *value as f64)).collect::<Vec<_>>()
    };
    let each = |value: fn(&Executor) -> usize| {
        let values =
            history.holdings.executors.iter().map(|executor| (executor.address.as_str(), value(executor) as u64));
        by("executor", &values.collect::<Vec<_>>())
    };
    let running = history.jobs.values().filter(|job| job.outcome == Outcome::Running).count();
    let outcomes = [("succeeded", totals.succeeded), ("failed", totals.failed), ("cancelled", totals.cancelled)];
    let families = [
        family("jobs_total", "Jobs that have ended.", by("outcome", &outcomes)),
        family("jobs_running", "Jobs that are running.", one(running as u64)),
        family(
            "tasks_total",
            "Tasks of jobs that have ended.",
            by("outcome", &[("succeeded", totals.tasks), ("failed", totals.failed_tasks)]),
        ),
        family(
            "work_seconds_total",
            "The time of all operators, on all cores.",
            [(String::new(), totals.work as f64 / 1e6)],
        ),
        family("spilled_bytes_total", "Bytes written to disk for lack of memory.", one(totals.spilled_bytes)),
        family("shuffled_bytes_total", "Bytes that stages gave to later ones.", one(totals.shuffled_bytes)),
        family("stream_batches_total", "Batches that streams have committed.", one(totals.stream_batches)),
        family("stream_rows_total", "Rows that streams have read.", one(totals.stream_rows)),
        family("executor_cores", "Cores.", each(|executor| executor.cores)),
        family("executor_running_tasks", "Tasks that are running.", each(|executor| executor.running_tasks)),
        family("executor_budget_bytes", "The memory budget.", each(|executor| executor.budget_bytes)),
        family("executor_working_bytes", "Memory that queries hold.", each(|executor| executor.working_bytes)),
        family("executor_cached_bytes", "Memory that cached data holds.", each(|executor| executor.cached_bytes)),
    ];
    Ok(families.concat())
}
