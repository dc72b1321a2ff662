//! Plans as text.

use firesteel_operators::Partitions;
use firesteel_types::Result;

use crate::Frame;

impl Frame {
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
