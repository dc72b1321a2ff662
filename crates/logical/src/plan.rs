//! A tree of nodes, immutable and shared.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use firesteel_expr::{Column, ColumnId, ColumnSet, Expr};
use firesteel_types::arrow::schema_of;
use firesteel_types::{DataType, descend};

use crate::{Fingerprint, Join, JoinKind, Named, Node};

#[derive(Clone, Debug)]
pub struct Logical(Arc<Tree>);

#[derive(Debug)]
struct Tree {
    node: Node,
    inputs: Vec<Logical>,
    columns: Arc<[Column]>,
    derived: Derived,
}

/// Facts about a whole tree, worked out when first asked for, so that long plans cost linear time.
#[derive(Debug, Default)]
pub(crate) struct Derived {
    pub fingerprint: OnceLock<Fingerprint>,
    pub outer_columns: OnceLock<Vec<Column>>,
    pub is_stream: OnceLock<bool>,
}

impl Drop for Tree {
    fn drop(&mut self) {
        descend(|| self.inputs.clear());
    }
}

impl Logical {
    pub fn new(node: Node, inputs: Vec<Logical>) -> Self {
        Self(Arc::new(Tree { columns: columns_of(&node, &inputs), node, inputs, derived: Derived::default() }))
    }

    /// No rows.
    pub fn empty(columns: Vec<Column>) -> Self {
        let batch = RecordBatch::new_empty(schema_of(columns.iter().map(|column| &column.data_type)));
        Self::new(Node::Values { batch, columns }, Vec::new())
    }

    /// One row with no columns.
    pub fn one_row() -> Self {
        let column = Column::fresh(DataType::Long, false);
        Self::new(Node::Range { start: 0, end: 1, step: 1, partitions: Some(1), column }, Vec::new())
            .project(Vec::new())
    }

    pub(crate) fn derived(&self) -> &Derived {
        &self.0.derived
    }

    /// Whether any node of the tree passes the test.
    pub fn contains(&self, test: &mut dyn FnMut(&Logical) -> bool) -> bool {
        test(self) || descend(|| self.inputs().iter().any(|input| input.contains(test)))
    }

    /// Whether two runs may give different rows.
    pub fn is_volatile(&self) -> bool {
        self.contains(&mut |plan| plan.node().is_volatile())
    }

    pub fn node(&self) -> &Node {
        &self.0.node
    }

    pub fn inputs(&self) -> &[Logical] {
        &self.0.inputs
    }

    pub fn columns(&self) -> &[Column] {
        &self.0.columns
    }

    pub fn ids(&self) -> impl Iterator<Item = ColumnId> {
        self.columns().iter().map(|column| column.id)
    }

    pub fn id_set(&self) -> ColumnSet {
        self.ids().collect()
    }

    /// Tells this very tree from an equal one, for as long as it lives.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    #[must_use]
    pub fn with_inputs(&self, inputs: Vec<Logical>) -> Self {
        let same = inputs.len() == self.inputs().len()
            && inputs.iter().zip(self.inputs()).all(|(new, old)| new.address() == old.address());
        if same { self.clone() } else { Self::new(self.node().clone(), inputs) }
    }

    /// This plan as the one input of `node`.
    #[must_use]
    pub fn under(self, node: Node) -> Self {
        Self::new(node, vec![self])
    }

    #[must_use]
    pub fn project(self, outputs: Vec<Named>) -> Self {
        let unchanged = |(named, id): (&Named, ColumnId)| named.id == id && named.expr.as_column() == Some(id);
        let same = outputs.len() == self.columns().len() && outputs.iter().zip(self.ids()).all(unchanged);
        if same { self } else { self.under(Node::Project(outputs)) }
    }

    #[must_use]
    pub fn select(self, columns: &[Column]) -> Self {
        self.project(columns.iter().map(Named::pass).collect())
    }

    /// Adds columns to those that are there.
    #[must_use]
    pub fn extend(self, added: Vec<Named>) -> Self {
        if added.is_empty() {
            return self;
        }
        // A long chain of these shares its references to columns, which are most of its size.
        let pass = |named: &Named| match named.expr.as_column() == Some(named.id) {
            true => named.clone(),
            false => Named::pass(&named.column()),
        };
        let outputs = match self.node() {
            Node::Project(outputs) => outputs.iter().map(pass).chain(added).collect(),
            _ => self.columns().iter().map(Named::pass).chain(added).collect(),
        };
        self.under(Node::Project(outputs))
    }

    #[must_use]
    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.under(Node::Filter(Expr::all(conditions))) }
    }

    #[must_use]
    pub fn join(self, right: Logical, join: Join) -> Self {
        Self::new(Node::Join(join), vec![self, right])
    }
}

fn columns_of(node: &Node, inputs: &[Logical]) -> Arc<[Column]> {
    let input = |index: usize, padded: bool| {
        inputs[index]
            .columns()
            .iter()
            .map(move |column| Column { nullable: padded || column.nullable, ..column.clone() })
    };
    let result =
        |id: ColumnId, call: &Expr| Column { id, data_type: call.data_type().clone(), nullable: call.nullable() };
    match node {
        Node::Scan { fields, .. } => fields.iter().map(|(_, column)| column.clone()).collect(),
        Node::Range { column, .. } => [column.clone()].into(),
        Node::Project(outputs) => outputs.iter().map(Named::column).collect(),
        Node::Join(join) => match join.kind {
            JoinKind::Semi | JoinKind::Anti => inputs[0].0.columns.clone(),
            JoinKind::Mark(id) => {
                input(0, false).chain([Column { id, data_type: DataType::Boolean, nullable: false }]).collect()
            }
            kind => {
                let left = input(0, matches!(kind, JoinKind::Right | JoinKind::Full));
                left.chain(input(1, !matches!(kind, JoinKind::Inner | JoinKind::Right))).collect()
            }
        },
        Node::Aggregate { keys, calls } => {
            keys.iter().map(Named::column).chain(calls.iter().map(|call| result(call.id, &call.call))).collect()
        }
        Node::Window { calls, .. } => {
            input(0, false).chain(calls.iter().map(|call| result(call.id, &call.call))).collect()
        }
        Node::Call { column, .. } => input(0, false).chain([column.clone()]).collect(),
        Node::Generate { columns, .. } => input(0, false).chain(columns.iter().cloned()).collect(),
        Node::Values { columns, .. }
        | Node::Expand { columns, .. }
        | Node::MapPartitions { columns, .. }
        | Node::Union(columns)
        | Node::Recursive { columns, .. }
        | Node::Previous { columns, .. }
        | Node::Shared { columns, .. } => columns.as_slice().into(),
        Node::Filter(_)
        | Node::Sort { .. }
        | Node::Limit { .. }
        | Node::Tail(_)
        | Node::Repartition { .. }
        | Node::Sample { .. }
        | Node::Observe { .. } => inputs[0].0.columns.clone(),
    }
}
