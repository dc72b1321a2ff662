//! Computes a dataset's partitions from its lineage, in this process.
//!
//! When partitions can be computed alone, each is. Otherwise all are computed together, and since one could not be
//! replaced cheaply, they go to disk rather than being dropped. Only damage then runs the plan again.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use firesteel_logical::Logical;
use firesteel_operators::{Arrangement, Digest, INPUT_CHANGED, Partitions, Prepared, Reader, Runtime};
use firesteel_types::{Field, Result, bail, error};
use parking_lot::Mutex;

use crate::block::Block;
use crate::{BlockStore, Shelf, StorageLevel, lost_checkpoint};

/// What a dataset is made from, and how it is kept.
pub(crate) struct Lineage {
    /// Nothing once a checkpoint has been computed.
    pub plan: Mutex<Option<Logical>>,
    pub is_checkpoint: bool,
    pub fields: Vec<Field>,
    pub level: StorageLevel,
    pub store: Arc<BlockStore>,
    pub reads: Reads,
}

/// How often a partition that was wanted was there, and how often it had to be computed.
#[derive(Default)]
pub struct Reads([AtomicU64; 2]);

impl Reads {
    pub fn count(&self, is_hit: bool) {
        self.0[usize::from(!is_hit)].fetch_add(1, Relaxed);
    }

    pub fn hits_and_misses(&self) -> [u64; 2] {
        self.0.each_ref().map(|count| count.load(Relaxed))
    }
}

impl Lineage {
    fn runtime(&self) -> &Arc<Runtime> {
        &self.store.runtime
    }

    fn prepare(&self) -> Result<Prepared> {
        let plan = self.plan.lock().clone().ok_or_else(lost_checkpoint)?;
        self.runtime().prepare(&plan, Partitions::Grouped)
    }
}

/// One way of cutting a dataset into partitions, and what has been computed of them.
pub(crate) struct Generation {
    pub shelf: Arc<Shelf>,
    pub groups: Vec<usize>,
    pub estimated_rows: usize,
    /// Known once it is settled how the partitions are computed.
    pub arrangement: OnceLock<Arrangement>,
    /// Set when its partitions cannot be made whole again, so that the next query starts anew.
    pub is_lost: AtomicBool,
    lineage: Arc<Lineage>,
    independent: Option<Prepared>,
    filling_all: tokio::sync::Mutex<()>,
}

impl Generation {
    pub fn new(lineage: &Arc<Lineage>) -> Result<Self> {
        let prepared = lineage.prepare()?;
        let is_independent = prepared.is_independent() && !lineage.is_checkpoint;
        let level = StorageLevel { use_disk: lineage.level.use_disk || !is_independent, ..lineage.level };
        Ok(Self {
            shelf: Arc::new(Shelf::new(&lineage.store, lineage.fields.clone(), level, prepared.partitions())),
            groups: prepared.groups().to_vec(),
            estimated_rows: prepared.leaf_rows(),
            arrangement: if is_independent { prepared.arrangement().into() } else { OnceLock::new() },
            is_lost: AtomicBool::new(false),
            lineage: lineage.clone(),
            independent: is_independent.then_some(prepared),
            filling_all: tokio::sync::Mutex::default(),
        })
    }

    /// All blocks, once every partition has been computed.
    pub fn all_blocks(&self) -> Option<Vec<Arc<Block>>> {
        let partitions = (0..self.shelf.partitions()).map(|partition| self.shelf.blocks(partition));
        Some(partitions.collect::<Option<Vec<_>>>()?.concat())
    }

    pub async fn read(&self, partition: usize, fields: &[usize]) -> Result<Box<dyn Reader>> {
        let kept = self.shelf.kept(partition, fields);
        self.lineage.reads.count(kept.is_some());
        if let Some(reader) = kept {
            return Ok(reader);
        } else if let Some(prepared) = &self.independent {
            return self.shelf.read(partition, fields, || prepared.run(partition)).await;
        }
        let _filling = self.filling_all.lock().await;
        if let Some(reader) = self.shelf.kept(partition, fields) {
            return Ok(reader);
        }
        self.fill_all().await?;
        let damaged = || error!(Execution, "IO_ERROR", "A cached block was damaged as soon as it was written.");
        self.shelf.kept(partition, fields).ok_or_else(damaged)
    }

    async fn fill_all(&self) -> Result<()> {
        let (shelf, partitions) = (self.shelf.clone(), self.shelf.partitions());
        let store = move |_, batches| {
            let shelf = shelf.clone();
            async move { Ok(shelf.store_all(batches).await?.into_iter().map(|(block, _)| block).collect::<Vec<_>>()) }
        };
        // Lowered again, because what it reads may have been computed since, and then needs no exchange.
        let prepared = self.lineage.prepare()?;
        let computed = prepared.for_each(store).await?;
        let (count, mut filled) = (computed.len(), vec![Vec::new(); partitions]);
        computed.into_iter().enumerate().for_each(|(index, blocks)| filled[index * partitions / count].extend(blocks));
        let arrangement = if count == partitions { prepared.arrangement() } else { Arrangement::default() };
        let is_first = self.arrangement.set(arrangement.clone()).is_ok();
        if is_first {
            filled.into_iter().enumerate().for_each(|(partition, blocks)| self.shelf.put(partition, blocks));
        } else if self.arrangement.get() != Some(&arrangement) || !self.mend(filled)? {
            self.is_lost.store(true, Relaxed);
            bail!(
                Execution,
                INPUT_CHANGED,
                "A cached block was damaged while this query read it. Run the query again."
            );
        }
        if self.lineage.is_checkpoint {
            *self.lineage.plan.lock() = None;
        }
        Ok(())
    }

    /// Replaces the damaged partitions. Queries have read the others, so those must have come out as before.
    fn mend(&self, filled: Vec<Vec<Arc<Block>>>) -> Result<bool> {
        let Lineage { store, fields, level, .. } = &*self.lineage;
        let (fresh, mut damaged) = (Shelf::new(store, fields.clone(), *level, filled.len()), Vec::new());
        for (partition, blocks) in filled.into_iter().enumerate() {
            fresh.put(partition, blocks.clone());
            let digest = |shelf: &Shelf| shelf.batches(partition).map(|batches| Digest::of(batches, 0)).transpose();
            let rows = |shelf: &Shelf| shelf.summary(partition).map(|summary| summary.rows);
            match digest(&self.shelf)? {
                None if rows(&self.shelf) == rows(&fresh) => damaged.push((partition, blocks)),
                Some(old) if Some(old) == digest(&fresh)? => {}
                _ => return Ok(false),
            }
        }
        damaged.into_iter().for_each(|(partition, blocks)| self.shelf.put(partition, blocks));
        Ok(true)
    }
}
