//! Kafka in batch queries.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use firesteel_kafka::{Check, KafkaWriter};
use firesteel_logical::{Logical, Source};
use firesteel_plan::Files;
use firesteel_types::{Result, bail};

use crate::{Frame, SaveMode, Session, Write};

pub(crate) fn is_kafka(format: Option<&str>) -> bool {
    format.is_some_and(|format| format.eq_ignore_ascii_case("kafka"))
}

impl Session {
    pub(super) fn kafka_check(&self) -> Check {
        let job = self.job.clone();
        Box::new(move || job.check())
    }

    pub(crate) fn read_kafka(&self, files: &Files) -> Result<Arc<dyn Source>> {
        if files.schema.is_some() {
            bail!(
                Analysis,
                "USER_SPECIFIED_SCHEMA_NOT_SUPPORTED",
                "The kafka source has columns of its own, and takes no schema."
            );
        }
        firesteel_kafka::read_batch(&files.options, &self.engine().runtime, self.kafka_check())
    }

    /// Runs an optimized plan of [`KafkaWriter`]'s, and tells how many records it sent.
    pub(super) fn send_records(&self, plan: &Logical) -> Result<u64> {
        let count = |batch: arrow::array::RecordBatch| {
            batch.column(0).as_primitive::<Int64Type>().values().iter().sum::<i64>() as u64
        };
        self.execute_optimized(plan)?.map(|batch| batch.map(count)).sum()
    }
}

impl Frame {
    pub(crate) fn write_kafka(&self, write: &Write) -> Result<()> {
        if matches!(write.mode, SaveMode::Overwrite | SaveMode::Ignore) {
            bail!(Analysis, "UNSUPPORTED_DATA_SOURCE_SAVE_MODE", "Records can only be appended to Kafka.");
        }
        let plan = KafkaWriter::plan(self.relation.plan(), &self.fields(), &write.options, &self.session.settings())?;
        self.session.send_records(&self.session.optimize(&plan)?).map(drop)
    }
}
