//! What a query asks of a source that grows.

mod files;
mod rate;
mod socket;

use std::sync::Arc;
use std::time::Duration;

use firesteel_expr::Column;
use firesteel_logical::{Logical, Node, Source};
use firesteel_types::{Error, Result, error};

pub use files::FileStream;
pub(crate) use files::{SeenFile, import_seen_files, millis};
pub use rate::RateStream;
pub use socket::SocketStream;

/// A place in a source, in the JSON that Spark gives it.
pub type Offset = serde_json::Value;

/// Only the query's own thread calls it.
pub trait StreamSource: Send {
    fn describe(&self) -> String;

    /// Equal for two sources only if one's offsets mean the same to the other.
    fn identity(&self) -> String;

    /// From now on, it gives nothing beyond what is there now.
    fn freeze(&mut self, start: Option<&Offset>) -> Result<()>;

    /// Where the next batch should end, or nothing if there is nothing new. `all` lifts the limit on a batch's size.
    fn next_offset(&mut self, start: Option<&Offset>, all: bool) -> Result<Option<Offset>>;

    /// The name and text of a file that its last offset needs in its folder. The query writes it with the batch's plan.
    fn take_record(&mut self) -> Option<(String, String)> {
        None
    }

    /// A plan for these fields of the rows after `start`, up to `end`. It gives the same rows in a later run.
    fn read(&mut self, start: Option<&Offset>, end: &Offset, fields: &[usize]) -> Result<Logical>;

    /// Nothing up to here will be read again.
    fn commit(&mut self, _end: &Offset) -> Result<()> {
        Ok(())
    }

    /// The end of all that it was last seen to have.
    fn latest_offset(&self) -> Option<Offset> {
        None
    }

    /// How long an idle query should wait before it asks again, if asking costs little however long it takes.
    fn polling_delay(&self) -> Option<Duration> {
        None
    }
}

pub fn scan_of(source: Arc<dyn Source>, fields: &[usize]) -> Logical {
    let column = |field: &usize| (*field, Column::fresh(source.fields()[*field].data_type.clone(), true));
    Logical::new(Node::Scan { fields: fields.iter().map(column).collect(), source }, Vec::new())
}

fn foreign(offset: &Offset) -> Error {
    error!(Execution, "STREAMING_CHECKPOINT_MISMATCH", "The checkpoint's offset {offset} is of another kind of source.")
}

/// For the sources whose offset is a count.
fn count_of(offset: Option<&Offset>) -> Result<i64> {
    offset.map_or(Ok(0), |offset| offset.as_i64().ok_or_else(|| foreign(offset)))
}

fn positive(options: &firesteel_functions_structured::Options, name: &str) -> Result<Option<u64>> {
    match options.number::<i64>(name)? {
        Some(..1) => {
            Err(error!(IllegalArgument, "INVALID_OPTIONS.NOT_POSITIVE", "The option `{name}` must be positive."))
        }
        number => Ok(number.map(|number| number as u64)),
    }
}
