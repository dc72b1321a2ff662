//! Tells whether two plans give the same rows, whatever ids their columns have.

use std::hash::{Hash, Hasher};

use firesteel_expr::{ColumnId, Expr, Op};
use firesteel_types::descend;
use foldhash::HashMap;
use twox_hash::XxHash3_128;

use crate::{Logical, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(u128);

/// Names a plan's result as some columns of a plan that does more than choose and rename columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CacheKey {
    pub fingerprint: Fingerprint,
    pub positions: Vec<usize>,
}

#[derive(Default)]
struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        XxHash3_128::oneshot(&self.0) as u64
    }
}

impl Logical {
    pub fn fingerprint(&self) -> Fingerprint {
        *self.derived().fingerprint.get_or_init(|| {
            let mut state = Bytes::default();
            self.inputs().iter().for_each(|input| descend(|| input.fingerprint()).hash(&mut state));
            let mut positions: HashMap<ColumnId, usize> =
                self.inputs().iter().flat_map(Logical::ids).zip(0..).collect();
            let mut node = self.node().clone();
            let blank = Expr::literal(false);
            node.exprs_mut(&mut |expr| hash_expr(&std::mem::replace(expr, blank.clone()), &mut positions, &mut state));
            node.ids_mut(&mut |id| *id = ColumnId(0));
            hash_shape(&node, &mut state);
            Fingerprint(XxHash3_128::oneshot(&state.0))
        })
    }

    pub fn cache_key(&self) -> CacheKey {
        let (mut plan, mut positions) = (self, (0..self.columns().len()).collect::<Vec<_>>());
        while let Node::Project(outputs) = plan.node() {
            let below: HashMap<ColumnId, usize> = plan.inputs()[0].ids().zip(0..).collect();
            let passed = positions.iter().map(|position| below.get(&outputs[*position].expr.as_column()?).copied());
            let Some(passed) = passed.collect() else { break };
            (plan, positions) = (&plan.inputs()[0], passed);
        }
        CacheKey { fingerprint: plan.fingerprint(), positions }
    }
}

fn hash_expr(expr: &Expr, positions: &mut HashMap<ColumnId, usize>, state: &mut Bytes) {
    match expr.op() {
        Op::Column(id) => return positions.get(id).ok_or(id).hash(state),
        Op::Lambda(parameters) => {
            for parameter in parameters {
                let next = positions.len();
                positions.entry(*parameter).or_insert(next);
            }
        }
        // Values hash 0.0 and -0.0 alike.
        Op::Literal(value) => format!("{value:?}").hash(state),
        other => other.hash(state),
    }
    (expr.data_type(), expr.args().len()).hash(state);
    descend(|| expr.args().iter().for_each(|arg| hash_expr(arg, positions, state)));
}

/// Hashes a node whose expressions and ids are blanked.
fn hash_shape(node: &Node, state: &mut Bytes) {
    std::mem::discriminant(node).hash(state);
    match node {
        Node::Scan { source, fields } => (source.identity(), fields).hash(state),
        Node::Values { batch, columns } => {
            (batch.num_rows(), columns).hash(state);
            batch.columns().iter().for_each(|column| hash_array(&column.to_data(), state));
        }
        Node::Range { start, end, step, partitions, .. } => (start, end, step, partitions).hash(state),
        Node::Project(outputs) => outputs.len().hash(state),
        Node::Filter(_) | Node::Union(_) | Node::Shared { .. } => {}
        Node::Join(join) => join.hash(state),
        Node::Aggregate { keys, calls } => (keys.len(), calls).hash(state),
        Node::Expand { rows, .. } => rows.len().hash(state),
        Node::Window { partition, order, calls } => (partition, order, calls).hash(state),
        Node::Sort { keys, global } => (keys, global).hash(state),
        Node::Limit { skip, fetch } => (skip, fetch).hash(state),
        Node::Call { routine, .. } | Node::MapPartitions { routine, .. } => routine.identity().hash(state),
        Node::Tail(count) => count.hash(state),
        Node::Generate { outer, columns, .. } => (outer, columns).hash(state),
        Node::Repartition { scheme, count } => (scheme, count).hash(state),
        Node::Sample { lower, upper, with_replacement, seed } => {
            (lower.to_bits(), upper.to_bits(), with_replacement, seed).hash(state)
        }
        Node::Observe { id, .. } | Node::Recursive { id, .. } | Node::Previous { id, .. } => id.hash(state),
    }
}

fn hash_array(array: &arrow::array::ArrayData, state: &mut Bytes) {
    (array.offset(), array.len(), array.nulls().map(|nulls| nulls.offset())).hash(state);
    for buffer in array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())) {
        XxHash3_128::oneshot(buffer).hash(state);
    }
    array.child_data().iter().for_each(|child| hash_array(child, state));
}
