//! The one memory budget. Running queries come first: they evict cached data, and only then spill.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use datafusion_common::DataFusionError;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

use crate::meter::Meter;

/// Whoever keeps cached data under the budget.
pub trait Evictor: Send + Sync {
    fn bytes(&self) -> usize;

    /// Gives up at least this many bytes, or all that it has.
    fn evict(&self, bytes: usize);
}

pub struct Budget {
    limit: usize,
    working: AtomicUsize,
    cache: OnceLock<Weak<dyn Evictor>>,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, working: AtomicUsize::new(0), cache: OnceLock::new() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// What running queries hold.
    pub fn working(&self) -> usize {
        self.working.load(Relaxed)
    }

    pub fn cached(&self) -> usize {
        self.cache.get().and_then(Weak::upgrade).map_or(0, |cache| cache.bytes())
    }

    /// Only the first call counts: an engine has one block store.
    pub fn share_with(&self, cache: Weak<dyn Evictor>) {
        self.cache.get_or_init(|| cache);
    }

    pub fn reservation(self: &Arc<Self>, purpose: &'static str) -> MemoryReservation {
        let account: Arc<dyn MemoryPool> = Arc::new(Account { budget: self.clone(), meter: Meter::current() });
        MemoryConsumer::new(purpose).register(&account)
    }

    /// Room for rows that only wait. They get half of the budget at most, so that whoever reads them can work.
    pub fn try_hold(self: &Arc<Self>, bytes: usize) -> Option<MemoryReservation> {
        (self.working() + bytes <= self.limit / 2).then(|| {
            let reservation = self.reservation("waiting rows");
            reservation.grow(bytes);
            reservation
        })
    }

    /// For what cannot spill: it may take the whole budget, but no more.
    pub(crate) fn check_fits(&self, bytes: usize, what: &str) -> firesteel_types::Result<()> {
        if bytes > self.limit {
            firesteel_types::bail!(
                Execution,
                "UNABLE_TO_ACQUIRE_MEMORY",
                "{what} must fit in memory, and needs more than the budget of {} MiB. Raise spark.driver.memory, or spark.executor.memory on a cluster.",
                self.limit >> 20
            );
        }
        Ok(())
    }

    fn make_room(&self) {
        if let Some(cache) = self.cache.get().and_then(Weak::upgrade)
            && let Some(excess @ 1..) = (self.working() + cache.bytes()).checked_sub(self.limit)
        {
            cache.evict(excess);
        }
    }
}

/// The budget, as the operator that made a reservation draws on it.
#[derive(Debug)]
struct Account {
    budget: Arc<Budget>,
    meter: Option<Arc<Meter>>,
}

impl MemoryPool for Account {
    fn name(&self) -> &str {
        "firesteel"
    }

    fn grow(&self, _: &MemoryReservation, additional: usize) {
        self.meter.iter().for_each(|meter| meter.hold(additional));
        self.budget.working.fetch_add(additional, Relaxed);
        self.budget.make_room();
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.meter.iter().for_each(|meter| meter.release(bytes));
        self.budget.working.fetch_sub(bytes, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> datafusion_common::Result<()> {
        if self.budget.working() + additional > self.budget.limit {
            let purpose = reservation.consumer().name();
            return Err(DataFusionError::ResourcesExhausted(format!("No {additional} bytes for {purpose}: {self}.")));
        }
        self.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.budget.working()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.budget.limit)
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.budget, f)
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes in use", self.working(), self.limit)
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
