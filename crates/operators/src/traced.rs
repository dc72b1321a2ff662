//! Makes the run of a plan a job in the engine's events: it begins at the first poll, and ends with the stream.

use std::sync::Arc;
use std::task::Poll;

use firesteel_events::{Events, Trace};
use futures::{StreamExt, stream};

use crate::operator::Input;
use crate::{Batches, JobContext};

struct Begun {
    events: Arc<Events>,
    trace: Arc<Trace>,
    context: Arc<JobContext>,
}

impl Drop for Begun {
    fn drop(&mut self) {
        self.events.end(&self.trace, None);
    }
}

impl JobContext {
    /// The current job, with the stages that it starts added to this trace.
    pub(crate) fn tracing(trace: &Arc<Trace>) -> Arc<Self> {
        Arc::new(Self { trace: Some(trace.clone()), ..Self::clone(&Self::current()) })
    }
}

impl Input {
    /// Measures the plan as a stage of the current job, if that is traced.
    pub fn trace(&self) {
        if let Some(trace) = &JobContext::current().trace {
            let meters = self.meter();
            trace.add_stage(move || meters.stage());
        }
    }
}

pub(crate) fn traced(events: Arc<Events>, trace: Arc<Trace>, mut batches: Batches) -> Batches {
    let mut begun = None;
    stream::poll_fn(move |waker| {
        let job = begun.get_or_insert_with(|| {
            let context = JobContext::tracing(&trace);
            let (label, share) = (context.label.clone(), context.share);
            events.begin(&trace, share.job, label, share.weight, context.cancellation.clone());
            Begun { events: events.clone(), trace: trace.clone(), context }
        });
        let polled = job.context.enter(|| batches.poll_next_unpin(waker));
        match &polled {
            Poll::Ready(None) => events.end(&trace, None),
            Poll::Ready(Some(Err(failure))) => events.end(&trace, Some(failure.to_string())),
            _ => {}
        }
        polled
    })
    .boxed()
}
