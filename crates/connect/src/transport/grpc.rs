//! The service over gRPC.
//!
//! On the wire every kind of call is a stream of messages each way, so one handler serves all twelve. Messages stay
//! bytes until the call's own thread has checked their depth. The network runs on a thread apart from the engine's, so
//! an interrupt gets through however busy those are.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use firesteel::{Job, STACK_BYTES};
use firesteel_types::{Result, error};
use futures::future::{BoxFuture, Ready, ready};
use futures::stream::{BoxStream, StreamExt};
use subtle::ConstantTimeEq;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http;
use tonic::server::{Grpc, StreamingService};
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::decode::MAX_MESSAGE_BYTES;
use crate::service::{Caller, Service};

const PATH: &str = "/spark.connect.SparkConnectService/";
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// Also the time that last answers get to go out.
const DRAIN_PERIOD: Duration = Duration::from_millis(100);
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Serves until SIGINT or SIGTERM, and then until the queries under way have ended or a second signal comes.
/// With a token, every call must bear it.
pub fn serve_grpc(service: Arc<Service>, listener: std::net::TcpListener, token: Option<String>) -> Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let runtime = tokio::runtime::Builder::new_current_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    listener.set_nonblocking(true)?;
    let outcome = runtime.block_on(async {
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
        let router =
            Router { service: service.clone(), credential: token.map(|token| format!("Bearer {token}").into()) };
        let server = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE))
            .serve_with_incoming(router, incoming);
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        tokio::pin!(server);
        let (engine, mut sweeps) = (&service.engine, tokio::time::interval(SWEEP_PERIOD));
        let (limit, idle_limit, mut deadline) = (engine.drain_limit()?, engine.session_idle_limit()?, None);
        loop {
            let is_drained = deadline.is_some_and(|deadline| Instant::now() >= deadline || !engine.has_admitted_work());
            tokio::select! {
                ended = &mut server => return ended.map_err(|cause| error!(Execution, "IO_ERROR", "{cause}")),
                () = async { tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} } } => {
                    engine.events().drain();
                    if deadline.replace(Instant::now() + limit).is_some() {
                        return Ok(());
                    }
                }
                () = tokio::time::sleep(DRAIN_PERIOD), if deadline.is_some() => if is_drained { return Ok(()) },
                _ = sweeps.tick() => {
                    let service = service.clone();
                    tokio::task::spawn_blocking(move || service.sweep(idle_limit));
                }
            }
        }
    });
    service.close();
    runtime.shutdown_timeout(SWEEP_PERIOD);
    outcome
}

#[derive(Clone)]
struct Router {
    service: Arc<Service>,
    credential: Option<Arc<str>>,
}

impl tonic::codegen::Service<http::Request<tonic::body::Body>> for Router {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let offered = request.headers().get("authorization").map_or(&[][..], |value| value.as_bytes());
        if self.credential.as_ref().is_some_and(|needed| !bool::from(needed.as_bytes().ct_eq(offered))) {
            let refusal = Status::unauthenticated("This server wants its token, as in sc://localhost:15002/;token=...");
            return Box::pin(ready(Ok(refusal.into_http())));
        }
        let Some(method) = request.uri().path().strip_prefix(PATH) else {
            return Box::pin(ready(Ok(Status::unimplemented("This server speaks only Spark Connect.").into_http())));
        };
        let handler = Handler { service: self.service.clone(), method: method.into() };
        Box::pin(async move {
            Ok(Grpc::new(Raw).max_decoding_message_size(MAX_MESSAGE_BYTES).streaming(handler, request).await)
        })
    }
}

struct Handler {
    service: Arc<Service>,
    method: String,
}

struct Call {
    requests: Streaming<Bytes>,
    responses: mpsc::Sender<Result<Bytes, Status>>,
    job: Job,
}

/// Lives in the stream of responses, which is dropped when the caller goes.
struct CancelOnDrop(Job);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl StreamingService<Bytes> for Handler {
    type Response = Bytes;
    type ResponseStream = BoxStream<'static, Result<Bytes, Status>>;
    type Future = Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Streaming<Bytes>>) -> Self::Future {
        let (service, method, (responses, receiver)) = (self.service.clone(), self.method.clone(), mpsc::channel(2));
        let mut call = Call { requests: request.into_inner(), responses, job: Job::default() };
        let guard = CancelOnDrop(call.job.clone());
        tokio::task::spawn_blocking(move || {
            if let Err(status) = service.answer(|| service.call(&method, &mut call)) {
                call.responses.blocking_send(Err(status)).ok();
            }
        });
        let stream = ReceiverStream::new(receiver).inspect(move |_| {
            let _held = &guard;
        });
        ready(Ok(Response::new(stream.boxed())))
    }
}

impl Caller for Call {
    fn receive(&mut self) -> Option<Bytes> {
        Handle::current().block_on(self.requests.message()).inspect_err(|_| self.job.cancel()).ok().flatten()
    }

    fn send(&mut self, response: Bytes) -> Result<()> {
        self.responses
            .blocking_send(Ok(response))
            .map_err(|_| error!(Execution, "OPERATION_CANCELED", "The client has gone."))
    }

    fn job(&self) -> &Job {
        &self.job
    }
}

/// Passes messages through undecoded.
struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
