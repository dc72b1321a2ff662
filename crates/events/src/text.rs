//! A job's stages as text, for `EXPLAIN ANALYZE`.

use std::fmt::{Display, Formatter, Result};

use crate::{Job, Operator};

fn milliseconds(time: u64) -> String {
    format!("{:.1} ms", time as f64 / 1e3)
}

fn line(operator: &Operator) -> String {
    let size = |bytes: u64, what: &str| match bytes {
        0 => String::new(),
        _ => format!(", {what}={:.1} MB", bytes as f64 / f64::from(1 << 20)),
    };
    let sizes = size(operator.peak_bytes, "memory") + &size(operator.spilled_bytes, "spilled");
    format!("{}: rows={}, time={}{sizes}", operator.title(), operator.rows, milliseconds(operator.time))
}

impl Display for Job {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        for (number, stage) in self.stages.iter().enumerate() {
            let place = if stage.is_on_executors { "executors" } else { "the driver" };
            writeln!(f, "== Stage {number}, on {place} ==")?;
            let mut is_shown = vec![false; stage.operators.len()];
            let mut next = Vec::from_iter(stage.operators.len().checked_sub(1).map(|root| (root, 0)));
            while let Some((place, indent)) = next.pop() {
                let operator = &stage.operators[place];
                if std::mem::replace(&mut is_shown[place], true) {
                    writeln!(f, "{:indent$}{}: as above", "", operator.title())?;
                } else {
                    writeln!(f, "{:indent$}{}", "", line(operator))?;
                    next.extend(operator.inputs.iter().rev().map(|input| (*input, indent + 2)));
                }
            }
        }
        writeln!(f, "{}, with {} of work on all cores", milliseconds(self.duration()), milliseconds(self.work()))
    }
}
