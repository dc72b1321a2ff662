//! A query's optimized plan, from which each batch's is made by putting in that batch's rows and state versions.
//!
//! What the driver must learn from a batch (how many rows came, the latest event time, which versions of the state
//! were saved) is measured by `Observe` nodes, so it comes back the same way wherever the plan ran.

use std::any::Any;
use std::sync::Arc;

use firesteel_expr::{Column, ColumnId, Expr, QUERY_START};
use firesteel_logical::{AggregateCall, Fingerprint, Logical, Named, Node, Source, StreamStep};
use firesteel_operators::KeptTables;
use firesteel_types::{Result, Settings, descend};
use foldhash::HashMap;
use itertools::Itertools;

use crate::Host;
use crate::stateful::Stateful;

/// The random functions, each with the place of its seed among its arguments.
const SEED_PLACES: &[(&str, usize)] =
    &[("rand", 0), ("random", 0), ("randn", 0), ("uuid", 0), ("randstr", 1), ("shuffle", 1)];

/// What an `Observe` node of ours measures.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Measured {
    /// The count of this source's rows.
    Input(usize),
    /// The greatest, least and mean event time in milliseconds, under a watermark with this delay.
    EventTime(i64),
    /// The reports of this operator's partitions.
    State(usize),
}

pub(crate) struct Probe {
    pub measured: Measured,
    pub name: Arc<str>,
    /// Running it takes the measure.
    pub plan: Logical,
}

pub(crate) struct Template {
    planned: Logical,
    reads_clock: bool,
    /// With the fingerprint of what it was made from.
    optimized: Option<(Fingerprint, Logical)>,
    /// The sides of joins that are tables, by the fingerprint of what computes them.
    kept: HashMap<Fingerprint, (Logical, KeptTables)>,
}

/// What differs from batch to batch.
pub(crate) trait Bindings {
    /// The source's number, and the batch's rows of it, with these fields.
    fn rows(&mut self, source: &Arc<dyn Source>, fields: &[usize]) -> Result<(usize, Option<Logical>)>;

    fn routine(&self, operator: usize) -> Stateful;
}

fn is_clock(expr: &Expr) -> bool {
    matches!(expr.as_call(), Some((QUERY_START, _)))
}

fn at_time(plan: &Logical, now: i64) -> Logical {
    let node = plan.node().map_exprs(&mut |expr| expr.replace(&mut |part| is_clock(part).then(|| Expr::literal(now))));
    Logical::new(node, descend(|| plan.inputs().iter().map(|input| at_time(input, now)).collect()))
}

impl Template {
    pub fn new(planned: Logical) -> Self {
        let reads_clock =
            planned.contains(&mut |plan| plan.node().exprs().iter().any(|expr| expr.contains(&mut is_clock)));
        Self { planned, reads_clock, optimized: None, kept: HashMap::default() }
    }

    /// It is optimized again only if a table has changed, or if it holds the current time, which is the batch's.
    pub fn at(&mut self, now: i64, host: &dyn Host) -> Result<Logical> {
        let fresh = host.refresh(&self.planned)?;
        let fresh = if self.reads_clock { at_time(&fresh, now) } else { fresh };
        if let Some((_, optimized)) = self.optimized.as_ref().filter(|(known, _)| *known == fresh.fingerprint()) {
            return Ok(optimized.clone());
        }
        let mut before = std::mem::take(&mut self.kept);
        let optimized = self.keep_tables(&host.optimize(&fresh)?, &mut before, host);
        self.optimized = Some((fresh.fingerprint(), optimized.clone()));
        Ok(optimized)
    }

    fn keep_tables(
        &mut self,
        plan: &Logical,
        before: &mut HashMap<Fingerprint, (Logical, KeptTables)>,
        host: &dyn Host,
    ) -> Logical {
        let side = |input: &Logical| {
            if input.is_stream() {
                return descend(|| self.keep_tables(input, before, host));
            } else if !matches!(plan.node(), Node::Join(_)) {
                return input.clone();
            }
            let fingerprint = input.fingerprint();
            let keep = || host.keep(input).map(|scan| (scan.clone(), KeptTables::of(&scan)));
            let Some(kept) = self.kept.remove(&fingerprint).or_else(|| before.remove(&fingerprint)).or_else(keep)
            else {
                return input.clone();
            };
            let (mut scan, mut ids) = (kept.0.node().clone(), input.ids());
            scan.ids_mut(&mut |id| *id = ids.next().unwrap_or(*id));
            self.kept.insert(fingerprint, kept);
            Logical::new(scan, Vec::new())
        };
        plan.with_inputs(plan.inputs().iter().map(side).collect())
    }
}

/// Makes one batch's plan. Its probes are in the same order in every batch, the lowest first.
pub(crate) struct Binder<'a> {
    pub bindings: &'a mut dyn Bindings,
    pub settings: &'a Settings,
    pub probes: Vec<Probe>,
    /// The next random function's. They differ from batch to batch, and not when a batch runs again.
    pub seed: i64,
}

impl Binder<'_> {
    pub fn bind(&mut self, plan: &Logical) -> Result<Logical> {
        if !plan.is_stream() {
            return Ok(plan.clone());
        }
        let mut inputs: Vec<Logical> = descend(|| plan.inputs().iter().map(|input| self.bind(input)).try_collect())?;
        match (plan.node(), plan.node().as_stream_step()) {
            (Node::Scan { source, fields }, _) => {
                let (number, rows) =
                    self.bindings.rows(source, &fields.iter().map(|(field, _)| *field).collect_vec())?;
                let Some(rows) = rows else { return Ok(Logical::empty(plan.columns().to_vec())) };
                let renamed =
                    plan.ids().zip(rows.columns()).map(|(id, column)| Named { id, expr: column.expr() }).collect();
                self.observe(rows.project(renamed), Measured::Input(number), &["count"])
            }
            (Node::Call { args, column, .. }, Some(StreamStep::Watermark { delay })) => {
                let timed = inputs.remove(0).extend(vec![Named { id: column.id, expr: args[0].clone() }]);
                self.observe(timed, Measured::EventTime(*delay), &["max", "min", "avg"])
            }
            (Node::MapPartitions { routine, columns }, _)
                if let Some(&Stateful { number, .. }) = (routine.as_ref() as &dyn Any).downcast_ref() =>
            {
                let routine = self.bindings.routine(number);
                // A table among its inputs is what the state starts from, and only the first batch reads that.
                inputs.truncate(if routine.assignment.moment.batch == 0 {
                    inputs.len()
                } else {
                    plan.inputs().iter().filter(|input| input.is_stream()).count()
                });
                let node = Node::MapPartitions { routine: Arc::new(routine), columns: columns.clone() };
                self.observe(Logical::new(node, inputs), Measured::State(number), &["collect_list"])
            }
            (node, _) if node.is_volatile() => Ok(Logical::new(node.map_exprs(&mut |expr| self.reseed(expr)), inputs)),
            _ => Ok(plan.with_inputs(inputs)),
        }
    }

    fn reseed(&mut self, expr: &Expr) -> Expr {
        expr.replace(&mut |part| {
            let (name, args) = part.as_call().filter(|_| part.is_volatile())?;
            let before_seed = args.get(..SEED_PLACES.iter().find(|(known, _)| *known == name)?.1)?;
            // A function adds its partition's number to the seed.
            self.seed = self.seed.wrapping_add(1 << 32);
            let args = before_seed.iter().map(|arg| self.reseed(arg)).collect_vec();
            firesteel_functions::call(name, [args, vec![Expr::literal(self.seed)]].concat(), self.settings).ok()
        })
    }

    /// Takes these aggregates of the plan's last column.
    fn observe(&mut self, plan: Logical, measured: Measured, aggregates: &[&str]) -> Result<Logical> {
        let call = |name: &str, arg: Expr| firesteel_functions::call(name, vec![arg], self.settings);
        let columns =
            plan.columns().iter().map(|column| Column::fresh(column.data_type.clone(), column.nullable)).collect_vec();
        let value = match (measured, columns.last()) {
            (Measured::EventTime(_), Some(time)) => call("unix_millis", time.expr())?,
            (Measured::State(_), Some(report)) => report.expr(),
            _ => Expr::literal(1),
        };
        let aggregate = |name: &&str| {
            Ok(AggregateCall { id: ColumnId::fresh(), call: call(name, value.clone())?, distinct: false, filter: None })
        };
        let calls = aggregates.iter().map(aggregate).collect::<Result<_>>()?;
        let (id, name): (_, Arc<str>) = (ColumnId::fresh(), format!("firesteel.stream.{}", ColumnId::fresh().0).into());
        let summary =
            Logical::new(Node::Previous { id, columns }, Vec::new()).under(Node::Aggregate { keys: Vec::new(), calls });
        let metrics = aggregates.iter().map(|name| Arc::from(*name)).collect();
        let plan = Logical::new(Node::Observe { id, name: name.clone(), metrics, plan_id: None }, vec![plan, summary]);
        self.probes.push(Probe { measured, name, plan: plan.clone() });
        Ok(plan)
    }
}
