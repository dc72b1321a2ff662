//! Runs a plan on each partition alone. That makes a join, a grouping or a sort narrow once its rows are in place.

use std::sync::Arc;

use firesteel_expr::ColumnId;
use firesteel_logical::{Logical, Node, Packed, Routine};
use firesteel_operators::{Batches, Runtime};
use firesteel_types::{Result, internal};
use foldhash::HashMap;
use futures::{StreamExt, TryFutureExt};

use crate::shipping::{Shipped, Unpacker};

#[derive(Debug)]
pub(crate) struct EachPartition {
    /// Its leaves are `Previous` nodes with these ids, one for each input.
    pub plan: Logical,
    pub inputs: Vec<ColumnId>,
    /// About how many a partition has.
    pub rows: usize,
    pub runtime: Arc<Runtime>,
}

impl EachPartition {
    pub const KIND: &str = "each partition";

    pub fn unpack(packed: &Packed, runtime: &Arc<Runtime>, unpacker: &dyn Unpacker) -> Result<Arc<dyn Routine>> {
        let (plan, inputs, rows): (Shipped, _, _) = packed.open()?;
        Ok(Arc::new(Self {
            plan: plan.assemble(&HashMap::default(), unpacker)?,
            inputs,
            rows,
            runtime: runtime.clone(),
        }))
    }
}

impl Routine for EachPartition {
    fn name(&self) -> &str {
        let has = |test: fn(&Node) -> bool| self.plan.contains(&mut |part| test(part.node()));
        match () {
            () if has(|node| matches!(node, Node::Join(_))) => "join",
            () if has(|node| matches!(node, Node::Window { .. })) => "window",
            () if has(|node| matches!(node, Node::Aggregate { .. })) => "aggregate",
            () if has(|node| matches!(node, Node::Sort { .. })) => "sort",
            () => Self::KIND,
        }
    }

    fn identity(&self) -> u64 {
        self.plan.address() as u64
    }

    fn is_volatile(&self) -> bool {
        false
    }

    fn run(&self, input: Batches, partition: usize) -> Batches {
        self.zip(vec![input], partition)
    }

    fn zip(&self, inputs: Vec<Batches>, _: usize) -> Batches {
        let inputs = self.inputs.iter().copied().zip(inputs).collect();
        std::future::ready(self.runtime.execute_over(&self.plan, inputs, self.rows)).try_flatten_stream().boxed()
    }

    fn pack(&self) -> Result<Option<Packed>> {
        let plan = Shipped::of(&self.plan, &mut |_| Err(internal!("A plan for each partition has an attachment.")))?;
        Packed::new(Self::KIND, &(plan, &self.inputs, self.rows)).map(Some)
    }
}
