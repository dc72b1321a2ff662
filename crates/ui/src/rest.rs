//! Spark's monitoring REST API, with those of its fields that mean something here. Each job is also one SQL execution.

use axum::extract::{Path, RawQuery, State};
use axum::routing::get;
use axum::{Json, Router};
use firesteel_events::{Dataset, Executor, History, Job, Operator, Outcome, Stage, now};
use serde_json::{Value, json};

use crate::{Reply, Shown, not_found};

pub(crate) fn routes() -> Router<Shown> {
    let all = async |State(shown): State<Shown>| {
        shown.all(None).await.map(|all| Json(all.iter().map(application).collect::<Value>()))
    };
    let one =
        async |State(shown): State<Shown>, Path(id)| shown.one(id).await.map(|history| Json(application(&history)));
    Router::new()
        .route("/version", get(async || Json(json!({"spark": "4.3.0"}))))
        .route("/applications", get(all))
        .route("/applications/{id}", get(one))
        .route("/applications/{id}/{*rest}", get(resource))
}

fn date(moment: u64) -> String {
    let moment = jiff::Timestamp::from_microsecond(moment as i64).unwrap_or_default();
    moment.strftime("%Y-%m-%dT%H:%M:%S.%3fGMT").to_string()
}

fn application(history: &History) -> Value {
    let (about, ended) = (&history.application, history.ended);
    json!({"id": about.id, "name": about.name, "attempts": [{
        "startTime": date(about.started),
        "startTimeEpoch": about.started / 1000,
        "endTime": date(ended.unwrap_or(0)),
        "endTimeEpoch": ended.map_or(-1, |ended| ended as i64 / 1000),
        "duration": ended.unwrap_or_else(now).saturating_sub(about.started) / 1000,
        "sparkUser": about.user,
        "completed": ended.is_some(),
        "appSparkVersion": "4.3.0",
    }]})
}

/// Spark has its own word for success in each kind of record.
fn status(job: &Job, running: &'static str, succeeded: &'static str) -> &'static str {
    match job.outcome {
        Outcome::Running => running,
        Outcome::Succeeded => succeeded,
        Outcome::Cancelled | Outcome::Failed(_) => "FAILED",
    }
}

fn job(job: &Job) -> Value {
    json!({
        "jobId": job.id,
        "name": job.title(),
        "description": job.label.description,
        "jobGroup": job.label.group,
        "submissionTime": date(job.started),
        "completionTime": job.ended.map(date),
        "stageIds": job.stages.iter().map(|stage| stage.id).collect::<Value>(),
        "status": status(job, "RUNNING", "SUCCEEDED"),
        "numTasks": job.count_tasks(|stage| stage.task_count),
        "numCompletedTasks": job.count_tasks(|stage| stage.tasks_done),
        "numFailedTasks": job.count_tasks(|stage| stage.tasks_failed),
    })
}

fn stage(stage: &Stage, job: &Job) -> Value {
    let sum = |value: fn(&Operator) -> u64| stage.operators.iter().map(value).sum::<u64>();
    json!({
        "stageId": stage.id,
        "attemptId": 0,
        "name": job.title(),
        "status": if stage.tasks_done >= stage.task_count { "COMPLETE" } else { status(job, "ACTIVE", "COMPLETE") },
        "submissionTime": date(stage.tasks.iter().map(|task| task.started).min().unwrap_or(job.started)),
        "schedulingPool": job.label.pool.as_deref().unwrap_or("default"),
        "numTasks": stage.task_count,
        "numCompleteTasks": stage.tasks_done,
        "numFailedTasks": stage.tasks_failed,
        "executorRunTime": sum(|operator| operator.time) / 1000,
        "inputRecords": sum(|operator| if operator.inputs.is_empty() { operator.rows } else { 0 }),
        "shuffleWriteBytes": stage.shuffled_bytes,
        "diskBytesSpilled": sum(|operator| operator.spilled_bytes),
        "peakExecutionMemory": sum(|operator| operator.peak_bytes),
    })
}

fn execution(job: &Job) -> Value {
    let (mut nodes, mut edges) = (Vec::new(), Vec::new());
    for stage in &job.stages {
        let first = nodes.len();
        for operator in &stage.operators {
            edges.extend(operator.inputs.iter().map(|input| json!({"fromId": first + input, "toId": nodes.len()})));
            let values = [
                ("number of output rows", operator.rows.to_string()),
                ("duration", format!("{} ms", operator.time / 1000)),
                ("peak memory", format!("{} B", operator.peak_bytes)),
                ("spill size", format!("{} B", operator.spilled_bytes)),
            ];
            let metrics = values.map(|(name, value)| json!({"name": name, "value": value}));
            nodes.push(json!({"nodeId": nodes.len(), "nodeName": operator.title(), "metrics": metrics}));
        }
    }
    let ids = |wanted: &str| Vec::from_iter((status(job, "RUNNING", "COMPLETED") == wanted).then_some(job.id));
    json!({
        "id": job.id,
        "status": status(job, "RUNNING", "COMPLETED"),
        "description": job.title(),
        "submissionTime": date(job.started),
        "duration": job.duration() / 1000,
        "runningJobIds": ids("RUNNING"),
        "successJobIds": ids("COMPLETED"),
        "failedJobIds": ids("FAILED"),
        "nodes": nodes,
        "edges": edges,
    })
}

fn executor(executor: &Executor) -> Value {
    json!({
        "id": executor.address,
        "hostPort": executor.address,
        "isActive": true,
        "totalCores": executor.cores,
        "maxTasks": executor.cores,
        "activeTasks": executor.running_tasks,
        "memoryUsed": executor.cached_bytes,
        "maxMemory": executor.budget_bytes,
    })
}

fn dataset(dataset: &Dataset) -> Value {
    json!({
        "id": dataset.id,
        "name": dataset.name,
        "storageLevel": dataset.level,
        "numPartitions": dataset.partitions,
        "numCachedPartitions": dataset.cached_partitions,
        "memoryUsed": dataset.memory_bytes,
    })
}

async fn resource(
    State(shown): State<Shown>,
    Path((id, rest)): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Reply<Json<Value>> {
    let history = shown.one(id).await?;
    let (kind, number) = match rest.trim_end_matches('/').rsplit_once('/') {
        Some((kind, number)) if let Ok(number) = number.parse::<u64>() => (kind, Some(number)),
        _ => (rest.trim_end_matches('/'), None),
    };
    let jobs = history.jobs.values();
    let (mut all, key): (Vec<Value>, _) = match kind {
        "environment" => return Ok(Json(json!({"sparkProperties": Vec::from_iter(&history.application.settings)}))),
        "jobs" => (jobs.rev().map(|it| job(it)).collect(), "jobId"),
        "stages" => (jobs.rev().flat_map(|job| job.stages.iter().rev().map(|it| stage(it, job))).collect(), "stageId"),
        "sql" => (jobs.map(|job| execution(job)).collect(), "id"),
        "executors" | "allexecutors" => (history.holdings.executors.iter().map(executor).collect(), "id"),
        "storage/rdd" => (history.holdings.datasets.iter().map(dataset).collect(), "id"),
        _ => return not_found(None, "resource"),
    };
    let query = query.unwrap_or_default();
    let wanted: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == "status").collect();
    all.retain(|record| {
        wanted.is_empty() || wanted.iter().any(|(_, status)| record["status"] == status.to_uppercase())
    });
    let Some(number) = number else { return Ok(Json(all.into())) };
    let found = not_found(all.into_iter().find(|record| record[key] == number), "record")?;
    // A stage is a list of its attempts.
    Ok(Json(if kind == "stages" { json!([found]) } else { found }))
}
