//! Reads a partition's blocks, loading only the columns that the scan asks for.

use std::collections::VecDeque;
use std::ops::Range;

use firesteel_operators::{BATCH_ROWS, Reader, Stored};
use firesteel_types::Result;

use crate::block::Contents;

pub(crate) struct BlockReader {
    blocks: VecDeque<Contents>,
    /// The first block's columns, by field.
    loaded: Vec<Option<Stored>>,
    batch: Range<usize>,
}

impl BlockReader {
    /// Fails if a wanted column is damaged, so that the partition can be computed again before any row is given.
    pub fn checked(blocks: Vec<Contents>, fields: &[usize]) -> Result<Box<dyn Reader>> {
        let mut loaded = vec![None; fields.iter().max().map_or(0, |last| last + 1)];
        for (index, block) in blocks.iter().enumerate().filter(|(_, block)| block.bytes.is_none()) {
            for field in fields {
                let column = block.column(*field)?;
                if index == 0 {
                    loaded[*field] = Some(column);
                }
            }
        }
        Ok(Box::new(Self { blocks: blocks.into(), loaded, batch: 0..0 }))
    }
}

impl Reader for BlockReader {
    fn rows(&self) -> usize {
        self.blocks.front().map_or(0, |block| block.rows)
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        if self.blocks.pop_front_if(|block| block.rows == self.batch.end).is_some() {
            self.loaded.fill(None);
            self.batch = 0..0;
        }
        self.batch = self.batch.end..self.rows().min(self.batch.end + BATCH_ROWS);
        Ok(Some(self.batch.len()).filter(|rows| *rows > 0))
    }

    fn column(&mut self, field: usize) -> Result<Stored> {
        let column = self.loaded[field].take().map_or_else(|| self.blocks[0].column(field), Ok)?;
        Ok(self.loaded[field].insert(column).slice(self.batch.start, self.batch.len()))
    }
}
