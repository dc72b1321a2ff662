//! What a process holds for others to fetch: the outputs of tasks, and the pieces of parcels.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion_execution::memory_pool::MemoryReservation;
use firesteel_operators::{Digest, Runtime, Segment, SpillFile, Spool};
use firesteel_types::{Error, Result, error};
use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::protocol::{Id, OutputId, Sizes};

/// The condition of a task that needs something which is no longer where its plan says.
pub(crate) const FETCH_FAILED: &str = "FETCH_FAILED";

pub(crate) fn not_here() -> Error {
    error!(Execution, FETCH_FAILED, "Rows that a task needs are no longer on the machine that had them.")
}

#[derive(Clone)]
enum Piece {
    Memory { bytes: Bytes, _room: Arc<MemoryReservation> },
    Disk(Segment),
}

#[derive(Default)]
struct Outputs {
    by_stage: HashMap<Id, HashMap<OutputId, Arc<[Spool]>>>,
    /// Those that are not known to be on disk, oldest first, with their bytes.
    resident: VecDeque<(OutputId, usize)>,
}

pub(crate) struct Store {
    runtime: Arc<Runtime>,
    outputs: Mutex<Outputs>,
    pieces: Mutex<HashMap<Id, HashMap<usize, Piece>>>,
}

impl Sizes {
    /// For outputs that are never made again, and so need no digest.
    pub fn of(buckets: &[Spool]) -> Self {
        let (rows, bytes) = (buckets.iter().map(|spool| spool.rows), buckets.iter().map(|spool| spool.bytes));
        Self { rows: rows.collect(), bytes: bytes.sum(), digest: Digest::default() }
    }

    pub fn with_digest(buckets: &[Spool]) -> Result<Self> {
        let mut digests = (0..).zip(buckets).map(|(bucket, spool)| Digest::of(spool.clone().batches(), bucket));
        Ok(Self { digest: digests.fold_ok(Digest::default(), std::ops::Add::add)?, ..Self::of(buckets) })
    }
}

impl Store {
    pub fn new(runtime: &Arc<Runtime>) -> Self {
        Self { runtime: runtime.clone(), outputs: Mutex::default(), pieces: Mutex::default() }
    }

    /// Outputs may be kept for long as lineage, so the oldest go to disk once all take a quarter of the budget.
    pub fn keep_output(&self, id: OutputId, buckets: Vec<Spool>) -> Result<()> {
        let mut outputs = self.outputs.lock();
        outputs.resident.push_back((id, buckets.iter().map(|spool| spool.bytes).sum()));
        outputs.by_stage.entry(id.stage).or_default().insert(id, buckets.into());
        let mut bytes: usize = outputs.resident.iter().map(|(_, bytes)| bytes).sum();
        let mut oldest = Vec::new();
        while bytes > self.runtime.budget().limit() / 4
            && let Some((id, freed)) = outputs.resident.pop_front()
        {
            bytes -= freed;
            oldest.push(id);
        }
        drop(outputs);
        oldest.into_iter().try_for_each(|id| self.write_out(id))
    }

    fn write_out(&self, id: OutputId) -> Result<()> {
        let Some(buckets) = self.output(id) else { return Ok(()) };
        let file = SpillFile::create(&self.runtime)?;
        let written = buckets.iter().map(|spool| spool.written(&file)).collect::<Result<_>>()?;
        self.outputs.lock().by_stage.entry(id.stage).and_modify(|outputs| _ = outputs.insert(id, written));
        Ok(())
    }

    fn output(&self, id: OutputId) -> Option<Arc<[Spool]>> {
        self.outputs.lock().by_stage.get(&id.stage)?.get(&id).cloned()
    }

    pub fn buckets(&self, id: OutputId, buckets: Range<usize>) -> Result<Spool> {
        Ok(Spool::chain(self.output(id).ok_or_else(not_here)?[buckets].iter().cloned()))
    }

    /// In memory while there is room, and else in `file`, which is made when first needed.
    pub fn keep_piece(&self, parcel: Id, piece: usize, bytes: Bytes, file: &mut Option<Arc<SpillFile>>) -> Result<()> {
        let kept = match self.runtime.budget().try_hold(bytes.len()) {
            Some(room) => Piece::Memory { bytes, _room: Arc::new(room) },
            None => {
                let opened = file.take().map_or_else(|| SpillFile::create(&self.runtime), Ok)?;
                Piece::Disk(file.insert(opened).append(&bytes)?)
            }
        };
        self.pieces.lock().entry(parcel).or_default().insert(piece, kept);
        Ok(())
    }

    pub fn piece(&self, parcel: Id, piece: usize) -> Result<Bytes> {
        let kept = self.pieces.lock().get(&parcel).and_then(|pieces| pieces.get(&piece).cloned());
        match kept.ok_or_else(not_here)? {
            Piece::Memory { bytes, .. } => Ok(bytes),
            Piece::Disk(segment) => Ok(Bytes::copy_from_slice(&segment.bytes().map_err(|_| not_here())?)),
        }
    }

    pub fn ids(&self) -> Vec<Id> {
        self.outputs.lock().by_stage.keys().chain(self.pieces.lock().keys()).copied().collect()
    }

    pub fn free(&self, id: Id) {
        self.pieces.lock().remove(&id);
        let mut outputs = self.outputs.lock();
        if outputs.by_stage.remove(&id).is_some() {
            outputs.resident.retain(|(output, _)| output.stage != id);
        }
    }
}
