//! The service's calls over a Unix socket, without gRPC's threads and framing.
//!
//! A connection has its own thread and carries one call at a time, which makes a round trip a few tens of microseconds.
//! All numbers are 32 bits, little-endian. A request is a count and then that many parts, each with its length; the
//! first is the call's name. An answer is any number of frames, each a tag byte, a length and a body. Whoever can open
//! the socket is trusted, so it belongs in a private folder.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use bytes::Bytes;
use firesteel::{Job, STACK_BYTES};
use firesteel_types::Result;
use parking_lot::Mutex;

use crate::decode::MAX_MESSAGE_BYTES;
use crate::service::{Caller, Service};

const RESPONSE: u8 = 0;
const END: u8 = 1;
/// Ends a call with an encoded `google.rpc.Status`.
const FAILURE: u8 = 2;

/// Responses under this size go out in one write with the end of their call.
const WRITE_BUFFER_BYTES: usize = 8 << 10;

struct Call<'a> {
    parts: std::vec::IntoIter<Bytes>,
    writer: &'a mut dyn Write,
    job: Job,
}

impl Caller for Call<'_> {
    fn receive(&mut self) -> Option<Bytes> {
        self.parts.next()
    }

    fn send(&mut self, response: Bytes) -> Result<()> {
        Ok(write_frame(self.writer, RESPONSE, &response)?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.writer.flush()?)
    }

    fn job(&self) -> &Job {
        &self.job
    }
}

/// Serves until the listener fails, or a connection comes after the service has closed.
pub fn serve_socket(service: &Arc<Service>, listener: &UnixListener) -> io::Result<()> {
    loop {
        let (service, (stream, _)) = (service.clone(), listener.accept()?);
        if service.is_closed.load(std::sync::atomic::Ordering::SeqCst) {
            return Ok(());
        }
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let current = Mutex::default();
            std::thread::scope(|scope| {
                scope.spawn(|| cancel_on_hang_up(&stream, &current));
                // A connection that fails has only lost its own client.
                converse(&service, &stream, &current).or_else(|_| stream.shutdown(Shutdown::Both)).ok();
            });
        })?;
    }
}

fn cancel_on_hang_up(stream: &UnixStream, current: &Mutex<Job>) {
    let mut watched = libc::pollfd { fd: stream.as_raw_fd(), events: libc::POLLHUP, revents: 0 };
    // SAFETY: `watched` is one valid entry, and its descriptor is open while `stream` is borrowed.
    while unsafe { libc::poll(&raw mut watched, 1, -1) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    current.lock().cancel();
}

fn converse(service: &Arc<Service>, stream: &UnixStream, current: &Mutex<Job>) -> io::Result<()> {
    let (mut reader, mut writer) = (BufReader::new(stream), BufWriter::with_capacity(WRITE_BUFFER_BYTES, stream));
    loop {
        let count = read_number(&mut reader)?;
        let mut parts = (0..count).map(|_| read_part(&mut reader)).collect::<io::Result<Vec<_>>>()?.into_iter();
        let method = parts.next().unwrap_or_default();
        let mut call = Call { parts, writer: &mut writer, job: Job::default() };
        *current.lock() = call.job.clone();
        let outcome = service.answer(|| service.call_of_application(&String::from_utf8_lossy(&method), &mut call));
        match outcome {
            Ok(()) => write_frame(&mut writer, END, &[])?,
            Err(status) => write_frame(&mut writer, FAILURE, status.details())?,
        }
        writer.flush()?;
    }
}

fn read_number(reader: &mut dyn Read) -> io::Result<usize> {
    let mut bytes = [0; 4];
    reader.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes) as usize)
}

fn read_part(reader: &mut dyn Read) -> io::Result<Bytes> {
    let length = read_number(reader)?;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut part = vec![0; length];
    reader.read_exact(&mut part).map(|()| part.into())
}

fn write_frame(writer: &mut dyn Write, tag: u8, body: &[u8]) -> io::Result<()> {
    writer.write_all(&[tag])?;
    writer.write_all(&u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes())?;
    writer.write_all(body)
}
