//! The threads that wait for the network, which are apart from those that compute.

use std::sync::LazyLock;

use firesteel_types::{Result, error};
use tokio::runtime::{Builder, Handle, Runtime};

const MOST_THREADS: usize = 8;

/// The process's one Tokio runtime for network clients, started when it is first needed.
pub fn io_runtime() -> Result<&'static Handle> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        // The build holds two providers, and rustls will not choose between them.
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, MOST_THREADS));
        Builder::new_multi_thread().worker_threads(threads).thread_name("firesteel-network").enable_all().build()
    });
    let started = RUNTIME.as_ref().map(Runtime::handle);
    started.map_err(|cause| error!(Execution, "IO_ERROR", "The network's threads cannot start: {cause}."))
}
