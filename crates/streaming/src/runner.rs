//! A query's own thread: it takes up where the checkpoint ends, and then plans, runs and commits batch after batch.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_logical::{Clock, Logical, Node, Source, StreamStep};
use firesteel_storage::Location;
use firesteel_types::{Result, Settings, bail, internal};
use itertools::Itertools;
use serde_json::json;
use tempfile::TempDir;

use crate::checkpoint::{Checkpoint, Committed, Identity, Planned, VERSION, Writes};
use crate::planning::{Operator, Planner};
use crate::progress::{Measures, Progress, SourceProgress, Stopwatch, instant, now};
use crate::stateful::{Moment, Report, Stateful};
use crate::template::{Binder, Bindings, Probe, Template};
use crate::{Batch, Definition, Event, Host, Offset, Queries, Query, Sink, StreamSource, Trigger};

const PARTITIONS: &str = "spark.sql.shuffle.partitions";
const MOST_PARTITIONS: usize = 100_000;
const WATERMARK_POLICY: &str = "spark.sql.streaming.multipleWatermarkPolicy";
const POLLING_DELAY: Duration = Duration::from_millis(10);
/// An idle query sleeps this many times as long as a look at its sources takes, up to a second.
const IDLE_RATIO: u32 = 8;
const IDLE_REPORT_INTERVAL: Duration = Duration::from_secs(10);

struct Input {
    described: Arc<dyn Source>,
    source: Box<dyn StreamSource>,
}

pub(crate) struct Runner {
    pub query: Arc<Query>,
    manager: Arc<Queries>,
    host: Arc<dyn Host>,
    settings: Arc<Settings>,
    trigger: Trigger,
    template: Template,
    inputs: Vec<Input>,
    operators: Vec<Operator>,
    sink: Box<dyn Sink>,
    /// The next one's number.
    batch: u64,
    last: Committed,
    /// What an earlier run planned and did not commit.
    unfinished: Option<Planned>,
    /// What each watermark's own rows have led to in this run, if the query has any.
    watermarks: Option<Vec<i64>>,
    /// The last batch's, for each operator.
    reports: Vec<Vec<Report>>,
    last_batch: Option<Instant>,
    last_report: Option<Instant>,
    checkpoint: Checkpoint,
    _temporary: Option<TempDir>,
}

/// Each once, from left to right.
fn scans_of_streams(plan: &Logical) -> Vec<Logical> {
    let mut scans = Vec::new();
    plan.contains(&mut |part| {
        scans.extend(part.node().as_unbounded().map(|_| part.clone()));
        false
    });
    scans.into_iter().unique_by(|scan| scan.node().as_unbounded().map(std::ptr::from_ref)).collect()
}

fn partitions_of(settings: &Settings, host: &dyn Host) -> Result<usize> {
    match settings.explicit().get(PARTITIONS).map(|count| count.trim().parse()) {
        None => Ok(host.runtime().parallelism().max(1)),
        Some(Ok(count @ 1..=MOST_PARTITIONS)) => Ok(count),
        Some(_) => bail!(
            IllegalArgument,
            "INVALID_CONF_VALUE.REQUIREMENT",
            "`{PARTITIONS}` must be from 1 to {MOST_PARTITIONS}."
        ),
    }
}

impl Runner {
    pub fn new(definition: Definition, manager: Arc<Queries>) -> Result<Self> {
        let Definition { plan, name, mode, trigger, checkpoint, mut sink, host } = definition;
        let (folder, temporary) = match checkpoint {
            Some(folder) => (folder, None),
            None => {
                let temporary = TempDir::with_prefix("firesteel-checkpoint-")?;
                (Location::local(temporary.path())?, Some(temporary))
            }
        };
        let (checkpoint, settings) = (Checkpoint::claim(folder)?, host.settings());
        let (known, position) = (checkpoint.identity()?, checkpoint.position()?);
        let partitions =
            known.as_ref().map_or_else(|| partitions_of(&settings, &*host), |known| Ok(known.partitions))?;
        let folder = checkpoint.folder.join("state");
        let mut planner =
            Planner { mode, partitions, folder, settings: &settings, runtime: host.runtime(), operators: Vec::new() };
        let (template, operators) = (Template::new(planner.plan(&plan)?), planner.operators);
        let open = |(number, scan): (usize, &Logical)| match (scan.node(), scan.node().as_unbounded()) {
            (Node::Scan { source, .. }, Some(unbounded)) => {
                Ok(Input { described: source.clone(), source: host.open(unbounded, checkpoint.source_folder(number))? })
            }
            _ => Err(internal!("A stream's source is no scan.")),
        };
        let inputs: Vec<Input> = scans_of_streams(&plan).iter().enumerate().map(open).try_collect()?;
        let identity = Identity {
            version: VERSION,
            id: known.as_ref().map_or_else(|| uuid::Uuid::new_v4().to_string(), |known| known.id.clone()),
            partitions,
            sources: Some(inputs.iter().map(|input| input.source.identity()).collect()),
            state: operators.iter().map(|operator| operator.layout.clone()).collect(),
        };
        let last = position.committed.unwrap_or_else(|| Committed {
            offsets: vec![None; inputs.len()],
            versions: operators.iter().map(|operator| operator.routine.assignment.versions.clone()).collect(),
            ..Committed::default()
        });
        let recorded = position.planned.as_ref().map_or(&last.offsets, |planned| &planned.offsets).len();
        if recorded != inputs.len() {
            bail!(
                Analysis,
                "STREAMING_CHECKPOINT_MISMATCH",
                "The checkpoint is of a query with {recorded} sources, and this one has {}.",
                inputs.len()
            );
        }
        checkpoint.adopt(known.as_ref(), &identity)?;
        sink.begin(position.batch)?;
        let is_watermark =
            &mut |part: &Logical| matches!(part.node().as_stream_step(), Some(StreamStep::Watermark { .. }));
        Ok(Self {
            query: Arc::new(Query::new(identity.id, name, host.clone())),
            batch: position.batch,
            unfinished: position.planned,
            watermarks: plan.contains(is_watermark).then(Vec::new),
            reports: vec![Vec::new(); operators.len()],
            last_batch: None,
            last_report: None,
            _temporary: temporary,
            manager,
            host,
            settings,
            trigger,
            template,
            inputs,
            operators,
            sink,
            last,
            checkpoint,
        })
    }

    pub fn run(mut self) -> Result<()> {
        if self.trigger == Trigger::AvailableNow {
            let starts = self.inputs.iter_mut().zip(&self.last.offsets);
            starts.into_iter().try_for_each(|(input, start)| input.source.freeze(start.as_ref()))?;
        }
        while let Some(asked) = self.query.peek(|shared| (!shared.is_stopping).then_some(shared.asked)) {
            let stopwatch = Stopwatch::start();
            let (time, started) = (stopwatch.time, stopwatch.started);
            self.query.update(|shared| shared.status.is_triggered = true);
            let has_run = self.trigger_once(stopwatch)?;
            self.query.update(|shared| {
                shared.status.is_triggered = false;
                shared.status.message = if has_run { "Waiting for next trigger" } else { "Waiting for data to arrive" };
                shared.served = if has_run { shared.served } else { asked };
            });
            match self.trigger {
                Trigger::AvailableNow | Trigger::Every(Duration::ZERO) if has_run => {}
                Trigger::AvailableNow | Trigger::Once => break,
                Trigger::Every(Duration::ZERO) => {
                    let delay = (started.elapsed() * IDLE_RATIO).clamp(POLLING_DELAY, Duration::from_secs(1));
                    let delay =
                        self.inputs.iter().filter_map(|input| input.source.polling_delay()).min().unwrap_or(delay);
                    self.query.pause(delay, |shared| shared.asked > asked);
                }
                Trigger::Every(interval) => {
                    let interval = (interval.as_millis() as i64).max(1);
                    let next = time - time % interval + interval;
                    self.query.pause(Duration::from_millis((next - now()).max(0) as u64), |_| false);
                }
            }
        }
        Ok(())
    }

    /// Tells whether there was a batch to run.
    fn trigger_once(&mut self, mut stopwatch: Stopwatch) -> Result<bool> {
        let (planned, writes) = match self.unfinished.take() {
            Some(planned) => (planned, Writes::default()),
            None => {
                let all = self.trigger == Trigger::Once;
                let next = |(input, start): (&mut Input, &Option<Offset>)| {
                    Ok(input.source.next_offset(start.as_ref(), all)?.or(start.clone()))
                };
                let offsets = self.inputs.iter_mut().zip(&self.last.offsets).map(next).collect::<Result<_>>()?;
                let record = |(number, input): (usize, &mut Input)| {
                    input.source.take_record().map(|(name, text)| (number, name, text))
                };
                let records = self.inputs.iter_mut().enumerate().filter_map(record).collect();
                let planned = Planned { offsets, time: stopwatch.time, records };
                stopwatch.lap("latestOffset");
                if planned.offsets == self.last.offsets && !self.is_due(planned.time) {
                    self.report_idle(stopwatch);
                    return Ok(false);
                }
                let writes = self.checkpoint.plan(self.batch, &planned)?;
                stopwatch.lap("walCommit");
                (planned, writes)
            }
        };
        self.run_batch(planned, &writes, stopwatch).map(|()| true)
    }

    /// Whether time alone has given some state something to do.
    fn is_due(&self, time: i64) -> bool {
        let is_due =
            |(operator, reports): (&Operator, &Vec<Report>)| match operator.routine.assignment.operation.clock() {
                Clock::None => false,
                Clock::EventTime => self.last.next_watermark > self.last.watermark,
                Clock::ProcessingTime => reports
                    .iter()
                    .map(|report| report.next_expiry)
                    .min()
                    .map_or(self.batch > 0, |due| due <= time * 1000),
            };
        let is_enabled = self
            .settings
            .get("spark.sql.streaming.noDataMicroBatches.enabled")
            .is_none_or(|flag| !flag.eq_ignore_ascii_case("false"));
        is_enabled && self.operators.iter().zip(&self.reports).any(is_due)
    }

    fn run_batch(&mut self, planned: Planned, writes: &Writes, mut stopwatch: Stopwatch) -> Result<()> {
        let (host, settings) = (self.host.clone(), self.settings.clone());
        let template = self.template.at(planned.time * 1000, &*host)?;
        let seed = foldhash::quality::FixedState::default().hash_one((&self.query.id, self.batch)) as i64;
        let mut binder = Binder {
            bindings: &mut BatchBindings { runner: self, planned: &planned },
            settings: &settings,
            probes: Vec::new(),
            seed,
        };
        let (plan, probes) = (binder.bind(&template)?, binder.probes);
        let has_data = planned.offsets != self.last.offsets;
        self.query.update(|shared| {
            (shared.status.has_data, shared.plan) = (has_data, Some(plan.clone()));
            shared.status.message = if has_data { "Processing new data" } else { "No new data but cleaning up state" };
        });
        stopwatch.lap("queryPlanning");
        let batch = Batch { id: self.batch, query_id: &self.query.id, plan, host: &*host, writes };
        let output_rows = self.sink.add(&batch)?;
        let measures = self.measure(&probes)?;
        writes.finish()?;
        stopwatch.lap("addBatch");
        let committed = Committed {
            versions: self.versions_after(&measures)?,
            watermark: self.last.next_watermark,
            next_watermark: self.watermark_after(&measures),
            offsets: planned.offsets,
        };
        self.checkpoint.commit(self.batch, &committed)?;
        for (input, end) in self.inputs.iter_mut().zip(&committed.offsets) {
            end.as_ref().map(|end| input.source.commit(end)).transpose()?;
        }
        stopwatch.lap("commitOffsets");
        let started = stopwatch.started;
        let progress = self.progress(stopwatch, &committed.offsets, &measures, output_rows);
        let record = serde_json::from_str(&progress).unwrap_or_default();
        self.host.runtime().events().emit(firesteel_events::Event::StreamBatch(record));
        self.manager.post(Event::Progress(format!("{{\"progress\":{progress}}}")));
        (self.last, self.reports, self.last_batch) = (committed, measures.reports, Some(started));
        self.batch += 1;
        Ok(())
    }

    /// State must move on even where nobody read its rows, as when a sink has the batch already.
    fn measure(&self, probes: &[Probe]) -> Result<Measures> {
        let mut observations = self.host.take_observations();
        for probe in probes.iter().rev() {
            if observations.iter().all(|observation| observation.name != probe.name) {
                self.host.run(&probe.plan, &mut |_| Ok(()))?;
                observations.extend(self.host.take_observations());
            }
        }
        let mut measures = Measures::none(self.inputs.len(), self.operators.len());
        measures.add(probes, observations, &self.settings.zone).map(|()| measures)
    }

    fn versions_after(&self, measures: &Measures) -> Result<Vec<Vec<Option<String>>>> {
        let versions = |(reports, old): (&Vec<Report>, &Vec<Option<String>>)| {
            let sorted = reports.iter().sorted_by_key(|report| report.partition);
            match sorted.clone().map(|report| report.partition).eq(0..old.len()) {
                true => Ok(sorted.map(|report| report.version.clone()).collect()),
                // The optimizer removed the operator.
                false if reports.is_empty() => Ok(old.clone()),
                false => Err(internal!("{} partitions of a state reported, and it has {}.", reports.len(), old.len())),
            }
        };
        measures.reports.iter().zip(&self.last.versions).map(versions).collect()
    }

    fn watermark_after(&mut self, measures: &Measures) -> i64 {
        let Some(watermarks) = &mut self.watermarks else { return self.last.next_watermark };
        watermarks.resize(measures.event_times.len(), 0);
        for (watermark, times) in watermarks.iter_mut().zip(&measures.event_times) {
            *watermark = times.seen.map_or(0, |[latest, ..]| latest - times.delay).max(*watermark);
        }
        let takes_max = self.settings.get(WATERMARK_POLICY).is_some_and(|policy| policy.eq_ignore_ascii_case("max"));
        let chosen = if takes_max { watermarks.iter().max() } else { watermarks.iter().min() };
        chosen.copied().unwrap_or(0).max(self.last.next_watermark)
    }

    fn progress(
        &mut self,
        stopwatch: Stopwatch,
        ends: &[Option<Offset>],
        measures: &Measures,
        output_rows: Option<u64>,
    ) -> Arc<str> {
        let sources = itertools::izip!(&self.inputs, &self.last.offsets, ends).map(|(input, start, end)| {
            SourceProgress { description: input.source.describe(), latest: input.source.latest_offset(), start, end }
        });
        let progress = Progress {
            query: &self.query,
            batch: self.batch,
            interval: self.last_batch.map(|before| stopwatch.started - before),
            watermark: self.watermarks.as_ref().map(|_| self.last.next_watermark),
            sources: sources.collect(),
            operators: self.operators.iter().map(|operator| operator.routine.assignment.operation.name()).collect(),
            sink: self.sink.describe(),
            stopwatch,
            measures,
            output_rows,
        };
        let text: Arc<str> = progress.into_json().to_string().into();
        self.query.add_progress(text.clone());
        self.last_report = Some(Instant::now());
        text
    }

    fn report_idle(&mut self, stopwatch: Stopwatch) {
        self.query.update(|shared| shared.status.has_data = false);
        if self.last_report.is_some_and(|time| time.elapsed() < IDLE_REPORT_INTERVAL) {
            return;
        }
        if self.last_report.is_some() {
            let event = json!({"id": self.query.id, "runId": self.query.run_id, "timestamp": instant(stopwatch.time)});
            self.manager.post(Event::Idle(event.to_string()));
        }
        let at_rest =
            |report: &Report| Report { rows: report.rows, memory_bytes: report.memory_bytes, ..Report::default() };
        let mut measures = Measures::none(self.inputs.len(), 0);
        measures.reports = self.reports.iter().map(|reports| reports.iter().map(at_rest).collect()).collect();
        self.progress(stopwatch, &self.last.offsets.clone(), &measures, Some(0));
    }
}

struct BatchBindings<'a> {
    runner: &'a mut Runner,
    planned: &'a Planned,
}

impl Bindings for BatchBindings<'_> {
    fn rows(&mut self, source: &Arc<dyn Source>, fields: &[usize]) -> Result<(usize, Option<Logical>)> {
        let found = self.runner.inputs.iter_mut().find_position(|input| Arc::ptr_eq(&input.described, source));
        let (number, input) = found.ok_or_else(|| internal!("A stream's source was never opened."))?;
        let start = self.runner.last.offsets[number].as_ref();
        let end = self.planned.offsets[number].as_ref().filter(|end| Some(*end) != start);
        Ok((number, end.map(|end| input.source.read(start, end, fields)).transpose()?))
    }

    fn routine(&self, operator: usize) -> Stateful {
        let (Runner { last, batch, .. }, Operator { routine, lag, .. }) =
            (&*self.runner, &self.runner.operators[operator]);
        let micros = |watermark: i64| watermark.saturating_mul(1000).saturating_sub(*lag);
        let mut routine = routine.clone();
        routine.assignment.versions.clone_from(&last.versions[operator]);
        routine.assignment.moment = Moment {
            batch: *batch,
            late: micros(last.watermark),
            watermark: micros(last.next_watermark),
            now: self.planned.time * 1000,
        };
        routine
    }
}
