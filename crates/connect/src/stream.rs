//! The commands of Structured Streaming: starting a query, asking about it, and listening to a session's queries.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use firesteel::stream::{Destination, Event, OutputMode, Query, Trigger, WriteStream, trigger_every};
use firesteel::{Job, Session};
use firesteel_plan::{PythonFunction, PythonShape};
use firesteel_types::{DataType, Result, error, unsupported};

use crate::convert::{Converter, options};
use crate::decode::required;
use crate::proto::command::CommandType;
use crate::proto::execute_plan_response::ResponseType;
use crate::proto::streaming_foreach_function::Function;
use crate::proto::streaming_query_command::Command as QueryCommand;
use crate::proto::streaming_query_command_result::{self as answer, ResultType as Answer};
use crate::proto::streaming_query_listener_bus_command::Command as BusCommand;
use crate::proto::streaming_query_manager_command::Command as ManagerCommand;
use crate::proto::streaming_query_manager_command_result::{self as listing, ResultType as Listing};
use crate::proto::write_stream_operation_start::{SinkDestination, Trigger as GivenTrigger};
use crate::proto::{self, StreamingQueryEventType as EventType, StreamingQueryListenerEventsResult as Events};

/// The evaluation type by which our workers know the function of `foreach`.
const FOREACH: i32 = 900;
const POLL: Duration = Duration::from_millis(100);

fn id_of(query: &Query) -> Option<proto::StreamingQueryInstanceId> {
    Some(proto::StreamingQueryInstanceId { id: query.id.clone(), run_id: query.run_id.clone() })
}

fn limit(millis: Option<i64>) -> Option<Duration> {
    millis.map(|millis| Duration::from_millis(millis.max(0) as u64))
}

fn python_of(function: proto::StreamingForeachFunction) -> Result<proto::PythonUdf> {
    match function.function {
        Some(Function::PythonFunction(python)) => Ok(python),
        _ => Err(unsupported!("functions written in Scala or Java")),
    }
}

/// Whether its responses come one by one, for as long as the client listens.
pub(crate) fn is_listening(command: &proto::Command) -> bool {
    matches!(&command.command_type, Some(CommandType::StreamingQueryListenerBusCommand(bus)) if matches!(bus.command, Some(BusCommand::AddListenerBusListener(_))))
}

pub(crate) fn send_events(
    session: &Session,
    job: &Job,
    send: &mut dyn FnMut(ResponseType) -> Result<()>,
) -> Result<()> {
    let events = session.streams().listen();
    send(ResponseType::StreamingQueryListenerEventsResult(Events {
        events: Vec::new(),
        listener_bus_listener_added: Some(true),
    }))?;
    loop {
        job.check()?;
        let (kind, event_json) = match events.recv_timeout(POLL) {
            Ok(Event::Progress(json)) => (EventType::QueryProgressEvent, json),
            Ok(Event::Idle(json)) => (EventType::QueryIdleEvent, json),
            Ok(Event::Terminated(json)) => (EventType::QueryTerminatedEvent, json),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        let events = vec![proto::StreamingQueryListenerEvent { event_json, event_type: kind.into() }];
        send(ResponseType::StreamingQueryListenerEventsResult(Events { events, listener_bus_listener_added: None }))?;
    }
}

impl Converter<'_> {
    pub(crate) fn start_stream(&mut self, start: proto::WriteStreamOperationStart) -> Result<ResponseType> {
        let trigger = match start.trigger {
            None => Trigger::Every(Duration::ZERO),
            Some(GivenTrigger::ProcessingTimeInterval(interval)) => trigger_every(&interval)?,
            Some(GivenTrigger::AvailableNow(_)) => Trigger::AvailableNow,
            Some(GivenTrigger::Once(_)) => Trigger::Once,
            Some(_) => {
                return Err(unsupported!(
                    "the continuous and real-time triggers. With no trigger, a batch starts within milliseconds"
                ));
            }
        };
        let frame = self.frame(required(start.input, "input")?)?;
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let mode = given(start.output_mode).map(|mode| OutputMode::parse(&mode)).transpose()?.unwrap_or_default();
        let destination = match (start.foreach_writer, start.foreach_batch, start.sink_destination) {
            (_, Some(function), _) => Destination::EachBatch(self.batch_function(python_of(function)?)?),
            (Some(function), ..) => {
                let python = python_of(function)?;
                Destination::EachRow(Arc::new(PythonFunction {
                    name: "foreach".into(),
                    pickled: python.command.as_ref().into(),
                    evaluation: FOREACH,
                    shape: PythonShape::Rows,
                    version: python.python_ver,
                    returns: DataType::Null,
                    deterministic: false,
                }))
            }
            (.., Some(SinkDestination::TableName(name))) => Destination::Table(self.name(&name)?),
            (.., Some(SinkDestination::Path(path))) => Destination::Format(Some(path)),
            (None, None, None) => Destination::Format(None),
        };
        let query = frame.start_stream(WriteStream {
            format: given(start.format),
            options: options(start.options),
            partition_by: start.partitioning_column_names,
            name: given(start.query_name),
            destination,
            mode,
            trigger,
        })?;
        Ok(ResponseType::WriteStreamOperationStartResult(proto::WriteStreamOperationStartResult {
            query_id: id_of(&query),
            name: query.name.clone().unwrap_or_default(),
            query_started_event_json: Some(query.started.clone()),
        }))
    }

    pub(crate) fn ask_query(&self, command: proto::StreamingQueryCommand) -> Result<ResponseType> {
        let (run_id, check) = (required(command.query_id, "query")?.run_id, &|| self.session.job().check());
        let missing = || {
            error!(
                IllegalArgument,
                "CONNECT_INVALID_PLAN.STREAMING_QUERY_NOT_FOUND", "This session has no query with the run id {run_id}."
            )
        };
        let query = self.session.streams().find(&run_id).ok_or_else(missing)?;
        let progress = |most: usize| {
            let all = query.recent_progress();
            let recent_progress_json = all[all.len().saturating_sub(most)..].iter().map(ToString::to_string).collect();
            Some(Answer::RecentProgress(answer::RecentProgressResult { recent_progress_json }))
        };
        let status = query.status();
        let result_type = match required(command.command, "command")? {
            QueryCommand::Status(_) => Some(Answer::Status(answer::StatusResult {
                status_message: status.message.into(),
                is_data_available: status.has_data,
                is_trigger_active: status.is_triggered,
                is_active: status.is_active,
            })),
            QueryCommand::LastProgress(_) => progress(1),
            QueryCommand::RecentProgress(_) => progress(usize::MAX),
            QueryCommand::Stop(_) => {
                query.stop();
                None
            }
            QueryCommand::ProcessAllAvailable(_) => query.process_all_available(check).map(|()| None)?,
            QueryCommand::Explain(asked) => {
                Some(Answer::Explain(answer::ExplainResult { result: query.explain(asked.extended)? }))
            }
            QueryCommand::Exception(_) => status.failure.map(|failure| {
                // The client cuts the class's name off the message.
                let exception_message = Some(format!("{}: {failure}", crate::status::jvm_class(&failure)));
                Answer::Exception(answer::ExceptionResult {
                    exception_message,
                    error_class: Some(failure.condition().into()),
                    stack_trace: None,
                })
            }),
            QueryCommand::AwaitTermination(asked) => Some(Answer::AwaitTermination(answer::AwaitTerminationResult {
                terminated: query.await_termination(limit(asked.timeout_ms), check)?,
            })),
        };
        Ok(ResponseType::StreamingQueryCommandResult(proto::StreamingQueryCommandResult {
            query_id: id_of(&query),
            result_type,
        }))
    }

    pub(crate) fn ask_manager(&self, command: proto::StreamingQueryManagerCommand) -> Result<ResponseType> {
        let queries = self.session.streams();
        let instance =
            |query: &Arc<Query>| listing::StreamingQueryInstance { id: id_of(query), name: query.name.clone() };
        let result_type = match required(command.command, "command")? {
            ManagerCommand::Active(_) => Some(Listing::Active(listing::ActiveResult {
                active_queries: queries.active().iter().map(instance).collect(),
            })),
            ManagerCommand::GetQuery(id) => {
                queries.active().iter().find(|query| query.id == id).map(instance).map(Listing::Query)
            }
            ManagerCommand::AwaitAnyTermination(asked) => {
                let terminated = queries.await_any(limit(asked.timeout_ms), &|| self.session.job().check())?;
                Some(Listing::AwaitAnyTermination(listing::AwaitAnyTerminationResult { terminated }))
            }
            ManagerCommand::ResetTerminated(_) => {
                queries.reset_ended();
                Some(Listing::ResetTerminated(true))
            }
            ManagerCommand::ListListeners(_) => Some(Listing::ListListeners(Default::default())),
            ManagerCommand::AddListener(_) | ManagerCommand::RemoveListener(_) => {
                return Err(unsupported!(
                    "listeners that run in the server, as PySpark 3.5's do. Use a client of 4.0 or later"
                ));
            }
        };
        Ok(ResponseType::StreamingQueryManagerCommandResult(proto::StreamingQueryManagerCommandResult { result_type }))
    }
}
