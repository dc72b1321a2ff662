//! The session of `firesteel sql`, here or on a driver, and what signals do to it.
//!
//! In the shell, Ctrl-C cancels the statement. Any other signal that ends the program first cancels it and stops the
//! engine, so that no half-written file and no executor is left.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use firesteel::{Engine, Job, Master, Session, io_runtime};
use firesteel_types::{Result, error};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

use super::answer::{Output, Question, answer};
use super::remote::Remote;
use crate::application::{GRACE, Given};

enum Backend {
    Here(Engine, Session),
    Remote(Remote),
}

pub(super) struct Console {
    backend: Mutex<Option<Backend>>,
    job: Mutex<Job>,
    fatal_signal: OnceLock<i32>,
    pub ui_url: Option<String>,
}

impl Console {
    pub fn open(settings: Given, is_shell: bool) -> Result<Arc<Self>> {
        let threads = io_runtime()?;
        let listen = |kind| threads.block_on(async { signal(kind) });
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        // A script under `nohup` must go on ignoring this one.
        let mut hang_up = is_shell.then(|| listen(SignalKind::hangup())).transpose()?;
        let console = Arc::new(Self::of(settings, is_shell)?);
        let signalled = console.clone();
        std::thread::spawn(move || {
            loop {
                let number = threads.block_on(async {
                    tokio::select! {
                        _ = interrupt.recv() => libc::SIGINT,
                        _ = terminate.recv() => libc::SIGTERM,
                        Some(()) = async { hang_up.as_mut()?.recv().await } => libc::SIGHUP,
                    }
                });
                let is_fatal = (!is_shell || number != libc::SIGINT) && signalled.fatal_signal.set(number).is_ok();
                signalled.job.lock().cancel();
                if is_fatal {
                    signalled.close();
                }
            }
        });
        Ok(console)
    }

    fn of(settings: Given, is_shell: bool) -> Result<Self> {
        let (backend, ui_url) = match settings.get("spark.master").map(|it| Master::parse(it)).transpose()? {
            Some(Master::Remote(driver)) => {
                Remote::open(&driver, settings).map(|(it, ui)| (Backend::Remote(it), ui))?
            }
            _ => {
                let engine = Engine::new(settings)?;
                is_shell.then(|| engine.serve_ui()).transpose()?;
                crate::progress::show_progress(&engine);
                (Backend::Here(engine.clone(), engine.session()), engine.ui_url().map(Into::into))
            }
        };
        Ok(Self { backend: Mutex::new(Some(backend)), job: Mutex::default(), fatal_signal: OnceLock::new(), ui_url })
    }

    pub fn ask(&self, question: Question, output: Output) -> Result<()> {
        let job = Job::default();
        *self.job.lock() = job.clone();
        match self.backend.lock().as_mut().filter(|_| self.fatal_signal.get().is_none()) {
            Some(Backend::Here(_, session)) => answer(session, question, &job, output),
            Some(Backend::Remote(remote)) => remote.ask(question, &job, output),
            None => Err(error!(Execution, "OPERATION_CANCELED", "The program is ending.")),
        }
    }

    /// After a signal, this ends the process by that signal, which is what a shell that started it expects.
    pub fn close(&self) {
        // The statement may be stuck on its output.
        let mut backend = self.backend.try_lock_for(GRACE + Duration::from_secs(2));
        if let Some(Backend::Here(engine, session)) = backend.as_mut().and_then(|backend| backend.take()) {
            session.close();
            drop(session);
            engine.shut_down(GRACE);
        }
        if let Some(&number) = self.fatal_signal.get() {
            // SAFETY: the default action needs no handler, and neither call touches memory.
            unsafe { (libc::signal(number, libc::SIG_DFL), libc::raise(number)) };
        }
    }
}
