//! A session of `firesteel sql` on a cluster's driver. It lives as long as its connection, which carries lines of JSON.

use std::time::Duration;

use firesteel::{Engine, Job, STACK_BYTES, Session, contain_panic, io_runtime};
use firesteel_types::{Result, error};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::answer::{Output, Question, answer};
use crate::application::Given;
use crate::tunnel::{Line, Opening, open_line, receive, send};

const POLL: Duration = Duration::from_millis(50);
const PULSE: Duration = Duration::from_secs(20);
/// Long, since a shell may be suspended.
const SILENCE_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
enum Call {
    Ask(Question),
    Cancel,
    Pulse,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Piece(String),
    End(Result<()>),
}

/// The shell's end.
pub(super) struct Remote {
    calls: mpsc::UnboundedSender<Call>,
    replies: mpsc::Receiver<Reply>,
}

impl Remote {
    /// Also gives the address of the driver's web UI.
    pub fn open(driver: &str, settings: Given) -> Result<(Self, Option<String>)> {
        let threads = io_runtime()?;
        let mut line = open_line(driver, settings, Opening::Sql)?;
        let ui_url = threads.block_on(receive::<Result<_>>(&mut line))??;
        let (reader, mut writer) = tokio::io::split(line);
        let ((calls, mut unsent), (received, replies)) = (mpsc::unbounded_channel(), mpsc::channel(2));
        let write = async move {
            while let Some(call) = timeout(PULSE, unsent.recv()).await.unwrap_or(Some(Call::Pulse)) {
                send(&mut writer, &call).await?;
            }
            <Result<()>>::Ok(())
        };
        let read = async move {
            let mut lines = BufReader::new(reader).lines();
            loop {
                received.send(serde_json::from_str(&lines.next_line().await.ok()??).ok()?).await.ok()?;
            }
        };
        threads.spawn(async {
            tokio::select! { _ = write => {}, None::<()> = read => {} }
        });
        Ok((Self { calls, replies }, ui_url))
    }

    pub fn ask(&mut self, question: Question, job: &Job, output: Output) -> Result<()> {
        let (threads, mut written) = (io_runtime()?, Ok(()));
        _ = self.calls.send(Call::Ask(question));
        loop {
            if job.is_cancelled() || written.is_err() {
                _ = self.calls.send(Call::Cancel);
            }
            match threads.block_on(async { timeout(POLL, self.replies.recv()).await }) {
                Ok(Some(Reply::Piece(text))) => written = written.and_then(|()| output(text)),
                Ok(Some(Reply::End(outcome))) => return written.and(outcome),
                Ok(None) => {
                    return Err(error!(Execution, "SESSION_LOST", "The driver has gone, and the session with it."));
                }
                Err(_) => {}
            }
        }
    }
}

/// The driver's end.
pub(crate) async fn serve(engine: Engine, session: Session, line: Line) -> Result<()> {
    let (reader, mut writer) = tokio::io::split(line);
    let ((questions, asked), (replies, mut unsent)) = (std::sync::mpsc::channel::<(Question, Job)>(), mpsc::channel(2));
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        for (question, job) in asked {
            let output = &mut |text| replies.blocking_send(Reply::Piece(text)).or_else(|_| job.check());
            let admission = engine.admit();
            let outcome = admission.clone().and_then(|_| contain_panic(|| answer(&session, question, &job, output)));
            _ = replies.blocking_send(Reply::End(outcome));
        }
        session.close();
    })?;
    let mut job = Job::default();
    let read = async {
        let mut lines = BufReader::new(reader).lines();
        loop {
            match serde_json::from_str(&timeout(SILENCE_LIMIT, lines.next_line()).await.ok()?.ok()??).ok()? {
                Call::Ask(question) => {
                    job = Job::default();
                    questions.send((question, job.clone())).ok()?;
                }
                Call::Cancel => job.cancel(),
                Call::Pulse => {}
            }
        }
    };
    let write = async {
        loop {
            send(&mut writer, &unsent.recv().await?).await.ok()?;
        }
    };
    tokio::select! { None::<()> = read => {}, None::<()> = write => {} }
    job.cancel();
    Ok(())
}
