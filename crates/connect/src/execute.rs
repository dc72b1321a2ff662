//! `ExecutePlan`, and the calls that act on a running operation.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use firesteel::{Frame, Job, Label, contain_panic};
use firesteel_types::{DataType, Error, Result, bail, error};
use prost::Message;
use uuid::Uuid;

use crate::client::Client;
use crate::convert::{Converter, export_literal, export_type};
use crate::decode::{Work, work};
use crate::operation::{Operation, Phase, response_id};
use crate::proto::execute_plan_request::request_option::RequestOption;
use crate::proto::execute_plan_response::execution_progress::StageInfo;
use crate::proto::execute_plan_response::{
    ArrowBatch, ExecutionProgress, ObservedMetrics, ResponseType, ResultComplete,
};
use crate::proto::get_status_response::{OperationStatus, operation_status::OperationState};
use crate::proto::interrupt_request::Interrupt;
use crate::proto::release_execute_request::Release;
use crate::proto::{self, ExecutePlanResponse};
use crate::service::{Caller, Service, client_of, response};
use crate::stream::{is_listening, send_events};

/// Clients refuse a message over 128 MB.
const MAX_BATCH_BYTES: usize = 32 << 20;

/// The tag of an operation whose client holds one batch at a time, so that the result's size needs no limit.
const STREAMED_TAG: &str = "firesteel.streamed";
/// The tag of an operation whose client wants progress messages, though it cannot reattach.
const PROGRESS_TAG: &str = "firesteel.progress";

/// A tag cannot hold a comma, so a group and a description are in hexadecimal.
fn label_of(tags: &[String]) -> Label {
    let after = |prefix| tags.iter().find_map(|tag| tag.strip_prefix(prefix));
    let decoded = |prefix| String::from_utf8(hex::decode(after(prefix)?).ok()?).ok();
    Label {
        pool: after("firesteel.pool.").map(Into::into),
        group: decoded("group-"),
        description: decoded("description-"),
    }
}

/// Numbers an operation's responses and sends them.
struct Responder<'a> {
    client: &'a Client,
    operation_id: &'a str,
    count: usize,
    rows: i64,
    /// How many more bytes of rows may be sent.
    room: usize,
    send: &'a mut dyn FnMut(ExecutePlanResponse) -> Result<()>,
}

impl<'a> Responder<'a> {
    fn new(
        client: &'a Client,
        operation_id: &'a str,
        room: usize,
        send: &'a mut dyn FnMut(ExecutePlanResponse) -> Result<()>,
    ) -> Self {
        Self { client, operation_id, count: 0, rows: 0, room, send }
    }

    fn respond(&mut self, fill: impl FnOnce(&mut ExecutePlanResponse)) -> Result<()> {
        let id = response_id(self.count);
        let mut message =
            response!(self.client, ExecutePlanResponse { operation_id: self.operation_id.into(), response_id: id });
        fill(&mut message);
        self.count += 1;
        (self.send)(message)
    }

    /// The schema goes with the first batch, and there is always one.
    fn rows_of(&mut self, frame: &Frame) -> Result<()> {
        let mut schema = Some(export_type(&DataType::structure(frame.fields())));
        let batches = frame.execute()?;
        let empty = RecordBatch::new_empty(batches.schema());
        for batch in batches {
            self.batch(&batch?, &mut schema)?;
        }
        if schema.is_some() { self.batch(&empty, &mut schema) } else { Ok(()) }
    }

    fn batch(&mut self, batch: &RecordBatch, schema: &mut Option<proto::DataType>) -> Result<()> {
        let (data, rows) = (encode_batch(batch)?, batch.num_rows());
        if data.len() > MAX_BATCH_BYTES && rows > 1 {
            self.batch(&batch.slice(0, rows / 2), schema)?;
            return self.batch(&batch.slice(rows / 2, rows - rows / 2), schema);
        }
        self.room = self.room.checked_sub(data.len()).ok_or_else(result_too_large)?;
        let message = ArrowBatch { row_count: rows as i64, data, start_offset: Some(self.rows), ..Default::default() };
        self.rows += rows as i64;
        self.respond(|response| {
            (response.schema, response.response_type) = (schema.take(), Some(ResponseType::ArrowBatch(message)))
        })
    }

    fn run(&mut self, service: &Service, job: &Job, plan: Option<proto::Plan>) -> Result<()> {
        let mut converter = Converter::new(service, self.client, job)?;
        match work(plan)? {
            Work::Query(relation) => self.rows_of(&converter.frame(*relation)?)?,
            Work::Command(command) if is_listening(&command) => {
                send_events(&self.client.session, job, &mut |event| self.respond(|it| it.response_type = Some(event)))?;
            }
            Work::Command(command) => {
                if let Some(result) = converter.command(*command)? {
                    self.respond(|response| response.response_type = Some(result))?;
                }
            }
        }
        let report = |observed: firesteel::Observation| ObservedMetrics {
            name: observed.name.to_string(),
            plan_id: observed.plan_id.unwrap_or_default(),
            values: observed.metrics.iter().map(|(_, value)| export_literal(&value.value, &value.data_type)).collect(),
            keys: observed.metrics.into_iter().map(|(key, _)| key.to_string()).collect(),
            ..Default::default()
        };
        let observed: Vec<_> = job.take_observations().into_iter().map(report).collect();
        if observed.is_empty() { Ok(()) } else { self.respond(|response| response.observed_metrics = observed) }
    }
}

fn result_too_large() -> Error {
    error!(
        Execution,
        "RESULT_TOO_LARGE",
        "The total size of the result is bigger than spark.driver.maxResultSize. \
         Raise that setting, or write the rows to files."
    )
}

pub(crate) fn encode_batch(batch: &RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}

fn response_number(id: &str) -> Result<usize> {
    let number = Uuid::parse_str(id).ok().and_then(|id| usize::try_from(id.as_u128()).ok());
    number.ok_or_else(|| error!(Execution, "INVALID_CURSOR.POSITION_NOT_FOUND", "No response has the id {id}."))
}

impl Service {
    /// An operation that cannot be reattached to runs on the caller's thread, and ends with the call.
    pub(crate) fn execute(self: &Arc<Self>, request: proto::ExecutePlanRequest, caller: &mut dyn Caller) -> Result<()> {
        let client = client_of!(self, request)?;
        let id = request.operation_id.unwrap_or_else(|| Uuid::new_v4().to_string());
        let mut options = request.request_options.iter().map(|option| &option.request_option);
        let reattachable =
            options.any(|option| matches!(option, Some(RequestOption::ReattachOptions(it)) if it.reattachable));
        let is_watched = reattachable || request.tags.iter().any(|tag| tag == PROGRESS_TAG);
        let job = if is_watched { Job::default() } else { caller.job().clone() }.labelled(label_of(&request.tags));
        let is_streamed = request.tags.iter().any(|tag| tag == STREAMED_TAG);
        let room = self.engine.most_result_bytes().filter(|_| !is_streamed).unwrap_or(usize::MAX);
        let is_live = matches!(request.plan.as_ref().and_then(|plan| plan.op_type.as_ref()), Some(proto::plan::OpType::Command(it)) if is_listening(it));
        let admission = (!is_live).then(|| self.engine.admit()).transpose()?;
        let operation = Arc::new(Operation::new(job.clone(), request.tags, admission));
        if !Arc::ptr_eq(client.operations.lock().entry(id.clone()).or_insert_with(|| operation.clone()), &operation) {
            bail!(Execution, "INVALID_HANDLE.OPERATION_ALREADY_EXISTS", "The operation {id} exists.");
        }
        if !is_watched {
            let send = &mut |it: ExecutePlanResponse| {
                caller.send(it.encode_to_vec().into()).and_then(|()| if is_live { caller.flush() } else { Ok(()) })
            };
            let mut responder = Responder::new(&client, &id, room, send);
            let outcome = contain_panic(|| responder.run(self, &job, request.plan));
            operation.finish(outcome.clone());
            client.release(&id);
            return outcome;
        }
        let (service, producer, own) = (self.clone(), operation.clone(), (client.clone(), id.clone()));
        let produce = move || {
            let (send, (client, id)) = (&mut |it| producer.push(it), own);
            let mut responder = Responder::new(&client, &id, room, send);
            producer.finish(contain_panic(|| {
                responder.run(&service, &job, request.plan)?;
                responder
                    .respond(|response| response.response_type = Some(ResponseType::ResultComplete(ResultComplete {})))
            }));
        };
        if reattachable {
            tokio::task::spawn_blocking(produce);
        } else {
            std::thread::Builder::new().stack_size(firesteel::STACK_BYTES).spawn(produce)?;
        }
        let outcome = operation.attach(0, caller, &|| self.progress(&client, &id, &operation.job));
        if !reattachable {
            client.release(&id);
        }
        outcome
    }

    /// Nothing while the operation runs no plan.
    fn progress(&self, client: &Client, operation_id: &str, job: &Job) -> Option<ExecutePlanResponse> {
        let stages = job.stages(&self.engine).into_iter().map(|stage| StageInfo {
            stage_id: stage.id as i64,
            num_tasks: stage.task_count as i64,
            num_completed_tasks: stage.tasks_done as i64,
            done: stage.tasks_done >= stage.task_count,
            input_bytes_read: 0,
        });
        let stages = Some(stages.collect::<Vec<_>>()).filter(|stages| !stages.is_empty())?;
        let left: i64 = stages.iter().map(|stage| stage.num_tasks - stage.num_completed_tasks).sum();
        let progress = ExecutionProgress { num_inflight_tasks: left.min(self.engine.cores() as i64), stages };
        let response_type = Some(ResponseType::ExecutionProgress(progress));
        Some(response!(client, ExecutePlanResponse { operation_id: operation_id.into(), response_type: response_type }))
    }

    pub(crate) fn reattach(&self, request: proto::ReattachExecuteRequest, caller: &mut dyn Caller) -> Result<()> {
        let (client, id) = (client_of!(self, request)?, &request.operation_id);
        let Some(operation) = client.operations.lock().get(id).cloned() else {
            // On hearing that an operation was never known, a client starts it again.
            if client.ended.lock().iter().any(|(ended, _)| ended == id) {
                bail!(Execution, "INVALID_HANDLE.OPERATION_ABANDONED", "The operation {id} was released.");
            }
            bail!(Execution, "INVALID_HANDLE.OPERATION_NOT_FOUND", "There is no operation {id}.");
        };
        let last = request.last_response_id.as_deref().map(response_number).transpose()?;
        operation.attach(last.map_or(0, |last| last.saturating_add(1)), caller, &|| {
            self.progress(&client, id, &operation.job)
        })
    }

    pub(crate) fn release_execute(
        &self,
        request: proto::ReleaseExecuteRequest,
    ) -> Result<proto::ReleaseExecuteResponse> {
        let client = client_of!(self, request)?;
        let operation = client.operations.lock().get(&request.operation_id).cloned();
        match (request.release, &operation) {
            (Some(Release::ReleaseUntil(until)), Some(operation)) => {
                operation.release_through(response_number(&until.response_id)?)
            }
            _ => client.release(&request.operation_id),
        }
        Ok(response!(client, ReleaseExecuteResponse { operation_id: operation.map(|_| request.operation_id) }))
    }

    pub(crate) fn interrupt(&self, request: proto::InterruptRequest) -> Result<proto::InterruptResponse> {
        let client = client_of!(self, request)?;
        let mut interrupted = Vec::new();
        for (id, operation) in client.operations.lock().iter() {
            let chosen = match &request.interrupt {
                Some(Interrupt::OperationTag(tag)) => operation.tags.contains(tag),
                Some(Interrupt::OperationId(wanted)) => wanted == id,
                None => true,
            };
            if chosen && operation.phase() == Phase::Running {
                operation.job.cancel();
                interrupted.push(id.clone());
            }
        }
        Ok(response!(client, InterruptResponse { interrupted_ids: interrupted }))
    }

    pub(crate) fn statuses(&self, request: proto::GetStatusRequest) -> Result<proto::GetStatusResponse> {
        let client = client_of!(self, request)?;
        let mut known: Vec<_> =
            client.operations.lock().iter().map(|(id, operation)| (id.clone(), operation.phase())).collect();
        known.extend(client.ended.lock().iter().cloned());
        let ids = match request.operation_status {
            Some(asked) if asked.operation_ids.is_empty() => known.iter().map(|(id, _)| id.clone()).collect(),
            Some(asked) => asked.operation_ids,
            None => Vec::new(),
        };
        let status = |operation_id: String| {
            let state = match known.iter().find(|(id, _)| *id == operation_id) {
                Some((_, Phase::Running)) => OperationState::Running,
                Some((_, Phase::Succeeded)) => OperationState::Succeeded,
                Some((_, Phase::Failed)) => OperationState::Failed,
                Some((_, Phase::Cancelled)) => OperationState::Cancelled,
                None => OperationState::Unknown,
            };
            OperationStatus { operation_id, state: state.into(), extensions: Vec::new() }
        };
        Ok(response!(client, GetStatusResponse { operation_statuses: ids.into_iter().map(status).collect() }))
    }
}
