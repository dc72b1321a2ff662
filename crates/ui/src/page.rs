//! The page's files, and the data that its script asks for.

use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use firesteel_events::{History, Job, findings};
use serde_json::{Value, json};

use crate::{Reply, Shown, not_found};

pub(crate) fn routes() -> Router<Shown> {
    let file = |kind: &'static str, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("../assets/index.html")))
        .route("/assets/page.css", file("text/css", include_str!("../assets/page.css")))
        .route("/assets/page.js", file("text/javascript", include_str!("../assets/page.js")))
        .route("/assets/drawing.js", file("text/javascript", include_str!("../assets/drawing.js")))
        .route("/data/{application}", get(overview))
        .route("/data/{application}/jobs/{job}", get(job))
}

fn summary(job: &Job, history: &History) -> Value {
    json!({
        "id": job.id,
        "title": job.title(),
        "label": job.label,
        "weight": job.weight,
        "started": job.started,
        "duration": job.duration(),
        "work": job.work(),
        "outcome": job.outcome,
        "tasks": job.count_tasks(|stage| stage.task_count),
        "done": job.count_tasks(|stage| stage.tasks_done),
        "findings": findings(job, history),
    })
}

async fn overview(State(shown): State<Shown>, Path(id): Path<String>) -> Reply<Json<Value>> {
    let history = shown.one(id).await?;
    Ok(Json(json!({
        "application": history.application,
        "is_live": matches!(shown, Shown::Engine(_)),
        "jobs": history.jobs.values().rev().map(|job| summary(job, &history)).collect::<Value>(),
        "holdings": history.holdings,
        "batches": history.batches,
    })))
}

async fn job(State(shown): State<Shown>, Path((id, job)): Path<(String, u64)>) -> Reply<Json<Value>> {
    let history = shown.one(id).await?;
    let job = not_found(history.jobs.get(&job), "job")?;
    Ok(Json(json!({"summary": summary(job, &history), "stages": job.stages})))
}
