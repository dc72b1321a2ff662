//! What a batch measured, and the report that is made of it in the form of Spark's `StreamingQueryProgress`.

use std::time::{Duration, Instant};

use firesteel_operators::Observation;
use firesteel_types::{DataType, Literal, Result, Value, Zone, internal};
use serde_json::{Map, Value as Json, json};

use crate::stateful::Report;
use crate::template::{Measured, Probe};
use crate::{Offset, Query};

/// In milliseconds since 1970.
pub(crate) fn now() -> i64 {
    firesteel_expr::calendar::now() / 1000
}

pub(crate) fn instant(millis: i64) -> String {
    chrono::DateTime::from_timestamp_millis(millis)
        .unwrap_or_default()
        .to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

/// The event times under one watermark.
pub(crate) struct EventTimes {
    pub delay: i64,
    /// The greatest, the least and the mean, if there were any.
    pub seen: Option<[i64; 3]>,
}

#[derive(Default)]
pub(crate) struct Measures {
    /// For each source.
    pub input_rows: Vec<i64>,
    pub event_times: Vec<EventTimes>,
    /// For each operator.
    pub reports: Vec<Vec<Report>>,
    /// What users' own `observe` measured.
    observed: Map<String, Json>,
}

fn to_json(Literal { value, data_type }: &Literal, zone: &Zone) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Boolean(flag) => json!(flag),
        Value::Int(number) if data_type.is_integral() => json!(number),
        Value::Float(number) => json!(number),
        _ => {
            let text = firesteel_expr::text::value_to_string(value, data_type, firesteel_expr::text::Style::Ansi, zone)
                .unwrap_or_default();
            matches!(data_type, DataType::Decimal(..))
                .then(|| text.parse().ok())
                .flatten()
                .unwrap_or(Json::String(text))
        }
    }
}

impl Measures {
    pub fn none(sources: usize, operators: usize) -> Self {
        Self { input_rows: vec![0; sources], reports: vec![Vec::new(); operators], ..Self::default() }
    }

    pub fn add(&mut self, probes: &[Probe], mut observations: Vec<Observation>, zone: &Zone) -> Result<()> {
        for probe in probes {
            let found = observations.iter().rfind(|observation| observation.name == probe.name);
            let found = found.ok_or_else(|| internal!("A batch did not measure {:?}.", probe.measured))?;
            let value = |place: usize| &found.metrics[place].1.value;
            match probe.measured {
                Measured::Input(source) => self.input_rows[source] += value(0).as_int().unwrap_or(0),
                Measured::EventTime(delay) => {
                    let seen = || Some([value(0).as_int()?, value(1).as_int()?, value(2).as_float()? as i64]);
                    self.event_times.push(EventTimes { delay, seen: seen() });
                }
                Measured::State(operator) => {
                    let texts = value(0).as_items().unwrap_or_default().iter().filter_map(Value::as_str);
                    self.reports[operator] =
                        texts.map(serde_json::from_str).collect::<Result<_, _>>().map_err(std::io::Error::from)?;
                }
            }
            observations.retain(|observation| observation.name != probe.name);
        }
        for Observation { name, metrics, .. } in observations {
            self.observed.insert(
                name.to_string(),
                metrics.iter().map(|(name, value)| (&**name, to_json(value, zone))).collect(),
            );
        }
        Ok(())
    }
}

/// How long each phase of a trigger took.
pub(crate) struct Stopwatch {
    /// In milliseconds since 1970.
    pub time: i64,
    pub started: Instant,
    lap: Instant,
    phases: Map<String, Json>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { time: now(), started: Instant::now(), lap: Instant::now(), phases: Map::new() }
    }

    pub fn lap(&mut self, phase: &str) {
        let before = std::mem::replace(&mut self.lap, Instant::now());
        self.phases.insert(phase.into(), json!((self.lap - before).as_millis() as u64));
    }
}

pub(crate) struct SourceProgress<'a> {
    pub description: String,
    pub start: &'a Option<Offset>,
    pub end: &'a Option<Offset>,
    pub latest: Option<Offset>,
}

pub(crate) struct Progress<'a> {
    pub query: &'a Query,
    pub batch: u64,
    pub stopwatch: Stopwatch,
    /// Since the trigger before.
    pub interval: Option<Duration>,
    pub watermark: Option<i64>,
    pub sources: Vec<SourceProgress<'a>>,
    pub operators: Vec<&'static str>,
    pub measures: &'a Measures,
    pub sink: String,
    pub output_rows: Option<u64>,
}

fn operator_progress(name: &str, reports: &[Report]) -> Json {
    let sum = |part: fn(&Report) -> u64| reports.iter().map(part).sum::<u64>();
    json!({
        "operatorName": name,
        "numRowsTotal": sum(|report| report.rows),
        "numRowsUpdated": sum(|report| report.updated),
        "allUpdatesTimeMs": 0,
        "numRowsRemoved": sum(|report| report.removed),
        "allRemovalsTimeMs": 0,
        "commitTimeMs": sum(|report| report.save_millis),
        "memoryUsedBytes": sum(|report| report.memory_bytes),
        "numRowsDroppedByWatermark": sum(|report| report.late),
        "numShufflePartitions": reports.len(),
        "numStateStoreInstances": reports.len(),
        "customMetrics": {},
    })
}

impl Progress<'_> {
    pub fn into_json(self) -> Json {
        let Self { query, mut stopwatch, measures, interval, .. } = self;
        let (duration, rows) = (stopwatch.started.elapsed(), measures.input_rows.iter().sum::<i64>());
        stopwatch.phases.insert("triggerExecution".into(), json!(duration.as_millis() as u64));
        let rate =
            |rows: i64, time: Option<Duration>| time.map_or(0.0, |time| rows as f64 / time.as_secs_f64().max(1e-6));
        let seen = measures.event_times.first().and_then(|times| times.seen).into_iter().flatten();
        let times =
            ["max", "min", "avg"].into_iter().zip(seen).chain(self.watermark.map(|watermark| ("watermark", watermark)));
        let source = |(source, rows): (&SourceProgress, &i64)| {
            json!({
                "description": source.description,
                "startOffset": source.start,
                "endOffset": source.end,
                "latestOffset": source.latest,
                "numInputRows": rows,
                "inputRowsPerSecond": rate(*rows, interval),
                "processedRowsPerSecond": rate(*rows, Some(duration)),
            })
        };
        json!({
            "id": query.id,
            "runId": query.run_id,
            "name": query.name,
            "timestamp": instant(stopwatch.time),
            "batchId": self.batch,
            "batchDuration": duration.as_millis() as u64,
            "numInputRows": rows,
            "inputRowsPerSecond": rate(rows, interval),
            "processedRowsPerSecond": rate(rows, Some(duration)),
            "durationMs": stopwatch.phases,
            "eventTime": times.map(|(name, time)| (name, instant(time))).collect::<Json>(),
            "stateOperators": self.operators.iter().zip(&measures.reports).map(|(name, reports)| operator_progress(name, reports)).collect::<Json>(),
            "sources": self.sources.iter().zip(&measures.input_rows).map(source).collect::<Json>(),
            "sink": {"description": self.sink, "numOutputRows": self.output_rows.map_or(-1, |rows| rows as i64)},
            "observedMetrics": measures.observed,
        })
    }
}
