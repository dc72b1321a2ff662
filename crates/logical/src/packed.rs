//! A source or a routine on its way to an executor. Whoever defines one says how it is packed and opened.

use std::path::PathBuf;

use firesteel_expr::{pack, unpack};
use firesteel_types::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Packed {
    /// Chooses the function that unpacks it.
    pub kind: String,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    /// Files that it needs. An executor fetches each once, and keeps its copy until the file changes or goes.
    /// There, these are the paths of the copies.
    #[serde(skip)]
    pub attachments: Vec<PathBuf>,
}

impl Packed {
    pub fn new(kind: &str, value: &impl Serialize) -> Result<Self> {
        Ok(Self { kind: kind.into(), bytes: pack(value)?, attachments: Vec::new() })
    }

    pub fn open<T: DeserializeOwned>(&self) -> Result<T> {
        unpack(&self.bytes)
    }
}
