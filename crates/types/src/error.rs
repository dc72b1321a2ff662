//! One error type, named by the condition that Spark's users already search for.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Decides the exception that a client raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorClass {
    Parse,
    Analysis,
    Arithmetic,
    NumberFormat,
    DateTime,
    IllegalArgument,
    IndexOutOfBounds,
    NoSuchElement,
    Unsupported,
    Upgrade,
    Runtime,
    /// A job failed for a reason outside its data's values: storage, memory, cancellation.
    Execution,
    Python,
    /// A broken invariant of ours, never a user's mistake.
    Internal,
}

/// A range of bytes in SQL text.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub text: Arc<str>,
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Details {
    class: ErrorClass,
    condition: Cow<'static, str>,
    message: String,
    span: Option<Span>,
}

/// `error!(Analysis, "CONDITION", "format {}", arguments)`
#[macro_export]
macro_rules! error {
    ($class:ident, $condition:expr, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorClass::$class, $condition, format!($($message)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// The error for a feature that is not built, which it names.
#[macro_export]
macro_rules! unsupported {
    ($($feature:tt)+) => {
        $crate::error!(Analysis, "UNSUPPORTED_FEATURE", "Firesteel does not support {}.", format_args!($($feature)+))
    };
}

/// The error for a broken invariant.
#[macro_export]
macro_rules! internal {
    ($($message:tt)+) => { $crate::error!(Internal, "INTERNAL_ERROR", $($message)+) };
}

impl Error {
    #[cold]
    pub fn new(class: ErrorClass, condition: impl Into<Cow<'static, str>>, message: String) -> Self {
        Self(Box::new(Details { class, condition: condition.into(), message, span: None }))
    }

    /// Points at a place in the SQL, unless a narrower place is already known.
    #[must_use]
    pub fn at(mut self, span: Option<&Span>) -> Self {
        if self.0.span.is_none() {
            self.0.span = span.cloned();
        }
        self
    }

    #[must_use]
    pub fn with_class(mut self, class: ErrorClass) -> Self {
        self.0.class = class;
        self
    }

    pub fn class(&self) -> ErrorClass {
        self.0.class
    }

    pub fn condition(&self) -> &str {
        &self.0.condition
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn span(&self) -> Option<&Span> {
        self.0.span.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.0.condition, self.0.message)?;
        self.0.span.as_ref().map_or(Ok(()), |span| write!(f, "\n{span}"))
    }
}

impl std::error::Error for Error {}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)
    }
}

/// The span's line, cut to a readable width, with carets under it.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MARGIN: usize = 60;
        let (head, tail) = self.text.split_at(self.text.floor_char_boundary(self.start));
        let line_head = head.rsplit('\n').next().unwrap_or_default();
        let before: String = line_head.chars().skip(line_head.chars().count().saturating_sub(MARGIN)).collect();
        let after: String = tail.lines().next().unwrap_or_default().chars().take(2 * MARGIN).collect();
        let width = after.char_indices().take_while(|(offset, _)| head.len() + offset < self.end).count().max(1);
        let line = format!("{before}{after}").replace('\t', " ");
        write!(f, "  {line}\n  {}{}", " ".repeat(before.chars().count()), "^".repeat(width))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(cause) => match cause.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(cause) => internal!("{cause}"),
            },
            ArrowError::IoError(_, cause) => cause.into(),
            other => internal!("{other}"),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        ArrowError::ExternalError(Box::new(error))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error!(Execution, "IO_ERROR", "{error}")
    }
}
