//! JSON, CSV, XML, Avro and VARIANT: functions, and the codecs that files share.
//!
//! A [`Codec`] turns records into columns and back. It knows nothing of files: its caller finds the lines.

mod avro;
mod codec;
mod columns;
mod csv;
mod grid;
mod json;
mod options;
mod paths;
mod records;
mod scalars;
mod variants;
mod xml;

pub use avro::AvroSchema;
pub use codec::{Codec, Decoder, Inference};
pub use csv::Csv;
pub use json::Json;
pub use options::Options;
pub use xml::XmlFile;

pub fn definitions() -> Vec<firesteel_expr::Definition> {
    [avro::definitions(), paths::definitions(), records::definitions(), variants::definitions(), xml::definitions()]
        .into_iter()
        .flatten()
        .collect()
}
