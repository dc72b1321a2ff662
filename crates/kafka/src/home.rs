//! On a cluster, has each of a stream's partitions read by the executor that has been fetching it ahead.

use std::sync::Arc;

use firesteel_logical::{Logical, Node, Packed, Routine, RoutineBatches};
use firesteel_operators::Runtime;
use firesteel_types::Result;

/// Passes its rows on. All that it adds is a home.
#[derive(Debug)]
pub struct KafkaHome(u64);

impl KafkaHome {
    pub const KIND: &str = "kafka home";

    pub fn unpack(packed: &Packed, _: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
        Ok(Arc::new(Self(packed.open()?)))
    }

    pub(crate) fn over(scan: Logical, home: u64) -> Logical {
        let columns =
            scan.columns().iter().map(|column| firesteel_expr::Column::fresh(column.data_type.clone(), true)).collect();
        scan.under(Node::MapPartitions { routine: Arc::new(Self(home)), columns })
    }
}

impl Routine for KafkaHome {
    fn name(&self) -> &str {
        Self::KIND
    }

    fn identity(&self) -> u64 {
        self.0
    }

    fn is_volatile(&self) -> bool {
        false
    }

    fn run(&self, input: RoutineBatches, _: usize) -> RoutineBatches {
        input
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(Self::KIND, &self.0).map(Some)
    }

    fn home(&self) -> Option<u64> {
        Some(self.0)
    }
}
