//! Where and how a dataset's blocks are kept.

use std::str::FromStr;

use firesteel_types::{Error, bail};

/// Spark's five flags. All memory here is off any heap, and an engine with no cluster keeps one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StorageLevel {
    pub use_disk: bool,
    pub use_memory: bool,
    pub use_off_heap: bool,
    /// Whether blocks in memory stay as they are scanned, even when compressing them would make room.
    pub deserialized: bool,
    pub replication: u32,
}

impl StorageLevel {
    pub const NONE: Self =
        Self { use_disk: false, use_memory: false, use_off_heap: false, deserialized: false, replication: 1 };
    pub const MEMORY_AND_DISK: Self = Self { use_disk: true, use_memory: true, deserialized: true, ..Self::NONE };
}

impl Default for StorageLevel {
    fn default() -> Self {
        Self::MEMORY_AND_DISK
    }
}

impl FromStr for StorageLevel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let upper = name.trim().to_uppercase();
        let replicated =
            [("_2", 2), ("_3", 3)].into_iter().find_map(|(suffix, count)| Some((upper.strip_suffix(suffix)?, count)));
        let (base, replication) = replicated.unwrap_or((&upper, 1));
        let level = match base {
            "NONE" => Self::NONE,
            "DISK_ONLY" => Self { use_disk: true, ..Self::NONE },
            "MEMORY_ONLY" => Self { use_disk: false, ..Self::MEMORY_AND_DISK },
            "MEMORY_ONLY_SER" => Self { use_memory: true, ..Self::NONE },
            "MEMORY_AND_DISK" | "MEMORY_AND_DISK_DESER" => Self::MEMORY_AND_DISK,
            "MEMORY_AND_DISK_SER" => Self { deserialized: false, ..Self::MEMORY_AND_DISK },
            "OFF_HEAP" => Self { use_off_heap: true, deserialized: false, ..Self::MEMORY_AND_DISK },
            _ => bail!(IllegalArgument, "INVALID_STORAGE_LEVEL", "There is no storage level `{name}`."),
        };
        Ok(Self { replication, ..level })
    }
}

/// As Spark describes it.
impl std::fmt::Display for StorageLevel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let memory = if self.use_off_heap { "Memory (off heap) " } else { "Memory " };
        let [disk, memory] =
            [(self.use_disk, "Disk "), (self.use_memory, memory)].map(|(is, word)| if is { word } else { "" });
        let form = if self.deserialized { "Deserialized" } else { "Serialized" };
        write!(f, "{disk}{memory}{form} {}x Replicated", self.replication)
    }
}
