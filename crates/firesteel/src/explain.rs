//! Plans as text.

use firesteel_operators::Partitions;
use firesteel_types::Result;

use crate::Frame;

impl Frame {
    /// Runs it, drops its rows, and gives each operator with what it did.
    pub fn profile(&self) -> Result<String> {
        let mut running = self.session.execute(&self.relation.plan())?;
        running.by_ref().try_for_each(|batch| batch.map(drop))?;
        let job = running.trace.record();
        let findings = firesteel_events::findings(&job, &firesteel_events::History::default());
        Ok(findings.iter().fold(job.to_string(), |text, it| text + &format!("{}. {}\n", it.kind, it.text)))
    }

    /// The physical plan, after the analyzed and the optimized ones if `extended`.
    pub fn explain(&self, extended: bool) -> Result<String> {
        let analyzed = self.relation.plan();
        if analyzed.is_stream() {
            return Ok(format!("== Analyzed Logical Plan ==\n{analyzed}"));
        }
        let optimized = self.session.optimize(&analyzed)?;
        let mut text = String::new();
        for (title, plan) in [("Analyzed", &analyzed), ("Optimized", &optimized)].into_iter().filter(|_| extended) {
            text += &format!("== {title} Logical Plan ==\n{plan}\n");
        }
        Ok(text
            + "== Physical Plan ==\n"
            + &self.session.engine().runtime.prepare(&optimized, Partitions::Any)?.describe())
    }
}
