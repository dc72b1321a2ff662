//! The rows of a file that were deleted without rewriting it: a Roaring bitmap, in the log or in a file of its own.

use bytes::Buf;
use firesteel_storage::Location;
use firesteel_types::{Result, Settings};

use crate::actions::{DeletionVector, damaged};
use crate::file_set::locate;

const Z85: &[u8; 85] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
const PORTABLE_MAGIC: u32 = 1_681_511_377;
/// The characters of a UUID in Z85.
const ID_LENGTH: usize = 20;

fn from_z85(text: &str) -> Option<Vec<u8>> {
    let digit =
        |sum: u32, letter: &u8| sum.checked_mul(85)?.checked_add(Z85.iter().position(|it| it == letter)? as u32);
    let words = text.as_bytes().chunks(5).map(|word| Some(word.iter().try_fold(0, digit)?.to_be_bytes()));
    Some(words.collect::<Option<Vec<_>>>()?.concat())
}

fn rows_in(mut bytes: &[u8], count: u64) -> Option<Vec<u64>> {
    (bytes.try_get_u32_le().ok()? == PORTABLE_MAGIC).then_some(())?;
    let rows = roaring::RoaringTreemap::deserialize_from(bytes).ok()?;
    (rows.len() == count).then(|| rows.into_iter().collect())
}

impl DeletionVector {
    /// In order.
    pub fn rows(&self, table: &Location, settings: &Settings) -> Result<Vec<u64>> {
        let (text, broken) = (&self.path_or_inline_dv, || damaged(table, &"a deletion vector is damaged"));
        let file = match self.storage_type.as_str() {
            "i" => return from_z85(text).and_then(|bytes| rows_in(&bytes, self.cardinality)).ok_or_else(broken),
            "p" => locate(table, text, settings)?,
            _ => {
                let (folder, id) = text.split_at_checked(text.len().saturating_sub(ID_LENGTH)).ok_or_else(broken)?;
                let id = from_z85(id).and_then(|bytes| uuid::Uuid::from_slice(&bytes).ok()).ok_or_else(broken)?;
                table.join(folder).join(format!("deletion_vector_{id}.bin"))
            }
        };
        // Its length comes before it, and its checksum after.
        let start = self.offset.unwrap_or(1).saturating_add(4);
        let opened = file.status()?.ok_or_else(|| damaged(table, &format!("{file} is gone")))?.open()?;
        let bytes = opened.read(start..start.saturating_add(self.size_in_bytes).saturating_add(4))?;
        let sound =
            bytes.split_last_chunk().filter(|(bitmap, sum)| crc32fast::hash(bitmap) == u32::from_be_bytes(**sum));
        sound.and_then(|(bitmap, _)| rows_in(bitmap, self.cardinality)).ok_or_else(broken)
    }
}
