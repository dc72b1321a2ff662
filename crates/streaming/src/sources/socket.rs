//! Lines from a TCP connection. Its offset counts lines. What a stopped query had received and not committed is lost.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use firesteel_expr::{Column, calendar};
use firesteel_functions_structured::Options;
use firesteel_logical::{Logical, Node, Unbounded};
use firesteel_types::arrow::{array_of, batch_of, schema_of};
use firesteel_types::{DataType, Field, Result, Value, bail, error};

use super::{Offset, StreamSource, count_of};

/// When this many lines wait, the sender is held back.
const WAITING_LINES: usize = 1 << 16;
const MOST_LINE_BYTES: u64 = 16 << 20;

/// The text, and when it came.
type Line = [Value; 2];

pub struct SocketStream {
    address: (String, u16),
    connection: Option<(Arc<TcpStream>, Receiver<Result<Line>>)>,
    /// The current batch's.
    lines: VecDeque<Line>,
    is_frozen: bool,
    fields: Vec<Field>,
}

fn read_line(reader: &mut impl BufRead) -> Result<Option<Line>> {
    let mut line = Vec::new();
    if reader.take(MOST_LINE_BYTES).read_until(b'\n', &mut line)? as u64 == MOST_LINE_BYTES {
        bail!(Execution, "IO_ERROR", "A line from the socket is longer than {MOST_LINE_BYTES} bytes.");
    }
    let text = line.strip_suffix(b"\n").map_or(&line[..], |text| text.strip_suffix(b"\r").unwrap_or(text));
    Ok((!line.is_empty()).then(|| [Value::String(String::from_utf8_lossy(text).into()), Value::Int(calendar::now())]))
}

impl SocketStream {
    pub fn fields(options: &Options) -> Result<Vec<Field>> {
        let timestamp = options
            .flag("includeTimestamp")?
            .unwrap_or(false)
            .then(|| Field::new("timestamp", DataType::Timestamp, true));
        Ok([Field::new("value", DataType::String, true)].into_iter().chain(timestamp).collect())
    }

    pub fn open(source: &Unbounded) -> Result<Self> {
        let options = Options::new(&source.options);
        let Some(address) = options.get("host").map(String::from).zip(options.number("port")?) else {
            bail!(Analysis, "INVALID_OPTIONS.MISSING", "The socket source needs the options `host` and `port`.");
        };
        Ok(Self { address, connection: None, lines: VecDeque::new(), is_frozen: false, fields: source.fields.clone() })
    }

    fn receive(&mut self) -> Result<()> {
        if self.connection.is_none() {
            let failed = |cause| error!(Execution, "IO_ERROR", "{} cannot connect: {cause}.", self.describe());
            let (socket, (sender, lines)) =
                (Arc::new(TcpStream::connect(&self.address).map_err(failed)?), sync_channel(WAITING_LINES));
            self.connection = Some((socket.clone(), lines));
            std::thread::Builder::new().name("socket-source".into()).spawn(move || {
                let mut reader = BufReader::new(&*socket);
                std::iter::from_fn(|| read_line(&mut reader).transpose()).try_for_each(|line| sender.send(line)).ok()
            })?;
        }
        for line in self.connection.iter().flat_map(|(_, lines)| lines.try_iter().take(WAITING_LINES)) {
            self.lines.push_back(line?);
        }
        Ok(())
    }
}

impl StreamSource for SocketStream {
    fn describe(&self) -> String {
        format!("TextSocket[host: {}, port: {}]", self.address.0, self.address.1)
    }

    fn identity(&self) -> String {
        "socket".into()
    }

    fn freeze(&mut self, _: Option<&Offset>) -> Result<()> {
        self.is_frozen = true;
        Ok(())
    }

    fn next_offset(&mut self, start: Option<&Offset>, _: bool) -> Result<Option<Offset>> {
        if !self.is_frozen || self.connection.is_none() {
            self.receive()?;
        }
        let end = count_of(start)? + self.lines.len() as i64;
        Ok((!self.lines.is_empty()).then(|| end.into()))
    }

    fn read(&mut self, _: Option<&Offset>, _: &Offset, fields: &[usize]) -> Result<Logical> {
        let types = || fields.iter().map(|field| &self.fields[*field].data_type);
        let arrays = fields
            .iter()
            .zip(types())
            .map(|(field, data_type)| array_of(self.lines.iter().map(|line| &line[*field]), data_type));
        let batch = batch_of(&schema_of(types()), arrays.collect::<Result<_>>()?, self.lines.len())?;
        let columns = types().map(|data_type| Column::fresh(data_type.clone(), true)).collect();
        Ok(Logical::new(Node::Values { batch, columns }, Vec::new()))
    }

    fn commit(&mut self, _: &Offset) -> Result<()> {
        self.lines.clear();
        Ok(())
    }
}

impl Drop for SocketStream {
    fn drop(&mut self) {
        self.connection.as_ref().inspect(|(socket, _)| _ = socket.shutdown(Shutdown::Both));
    }
}
