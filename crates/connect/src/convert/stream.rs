//! The relations of streaming DataFrames.

use firesteel_plan::{Grouped, PlanKind, StreamOperator, WithState};
use firesteel_types::{Result, internal};

use super::Converter;
use crate::decode::required;
use crate::proto;

impl Converter<'_> {
    pub(super) fn read_stream(&mut self, read: proto::Read) -> Result<PlanKind> {
        let frame = match self.read(required(read.read_type, "source")?)? {
            PlanKind::Table { name, options, .. } => self.session.stream_table(&name, &options)?,
            PlanKind::Files(files) => self.session.read_stream(files)?,
            _ => return Err(internal!("A read is of neither a table nor a source.")),
        };
        Ok(frame.plan().kind.clone())
    }

    pub(super) fn watermark(&mut self, it: proto::WithWatermark) -> Result<PlanKind> {
        let operator = StreamOperator::Watermark { column: it.event_time, delay: it.delay_threshold };
        Ok(PlanKind::Stream { input: self.input(it.input)?, operator })
    }

    pub(super) fn deduplicate_within_watermark(&mut self, it: proto::Deduplicate) -> Result<PlanKind> {
        let operator =
            StreamOperator::DropDuplicatesWithinWatermark((!it.all_columns_as_keys()).then_some(it.column_names));
        Ok(PlanKind::Stream { input: self.input(it.input)?, operator })
    }

    pub(super) fn apply_with_state(&mut self, it: proto::ApplyInPandasWithState) -> Result<PlanKind> {
        let operator = StreamOperator::WithState(WithState {
            keys: self.expressions(it.grouping_expressions)?,
            function: self.python_function(it.func)?.0,
            output_mode: it.output_mode,
            time_mode: it.timeout_conf,
            event_time: None,
            initial: None,
        });
        Ok(PlanKind::Stream { input: self.input(it.input)?, operator })
    }

    pub(super) fn transform_with_state(&mut self, it: proto::GroupMap) -> Result<PlanKind> {
        let initial_keys = self.expressions(it.initial_grouping_expressions)?;
        let initial = it.initial_input.map(|input| self.relation(*input)).transpose()?;
        let info = required(it.transform_with_state_info, "time mode")?;
        let operator = StreamOperator::WithState(WithState {
            keys: self.expressions(it.grouping_expressions)?,
            function: self.python_function(it.func)?.0,
            output_mode: required(it.output_mode, "output mode")?,
            time_mode: info.time_mode,
            event_time: info.event_time_column_name.filter(|name| !name.is_empty()),
            initial: initial.map(|input| Grouped { input, keys: initial_keys }),
        });
        Ok(PlanKind::Stream { input: self.input(it.input)?, operator })
    }
}
