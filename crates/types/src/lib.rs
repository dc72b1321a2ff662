//! Spark's data types, their Arrow form, error conditions and settings.
//!
//! Nothing here knows of plans.

pub mod arrow;
mod collation;
mod data_type;
mod error;
mod json;
mod settings;
mod user_type;
mod value;
mod zone;

pub use collation::{Collation, Locale};
pub use data_type::{DataType, DayTimeUnit, Field, Fields, MAX_PRECISION, YearMonthUnit, quote_if_needed};
pub use error::{Error, ErrorClass, Result, Span};
pub use json::char_length_in;
pub use settings::{Settings, bytes_of};
pub use user_type::UserType;
pub use value::{Literal, Value};
pub use zone::Zone;

/// Runs one step of a recursion over a tree that users control, on a new stack if this one runs low.
#[inline]
pub fn descend<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 8 << 20, step)
}
