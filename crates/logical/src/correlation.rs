//! The columns that a subquery takes from the query around it.

use firesteel_expr::{Column, ColumnId, ColumnSet, Expr};
use firesteel_types::descend;

use crate::{Logical, Node};

impl Logical {
    /// The columns that the plan uses and does not make, in order of first use.
    pub fn outer_columns(&self) -> &[Column] {
        self.derived().outer_columns.get_or_init(|| {
            let mut outer: Vec<Column> = Vec::new();
            let mut add = |column: Column| {
                if outer.iter().all(|known| known.id != column.id) {
                    outer.push(column);
                }
            };
            for (index, input) in self.inputs().iter().enumerate() {
                let bound = self.bound_in(index);
                descend(|| input.outer_columns())
                    .iter()
                    .filter(|column| !bound.contains(&column.id))
                    .cloned()
                    .for_each(&mut add);
            }
            let own = self.input_ids();
            for expr in self.node().exprs() {
                expr.each_column(&mut |id, used| {
                    if !own.contains(&id) {
                        add(Column { id, data_type: used.data_type().clone(), nullable: true });
                    }
                });
            }
            outer
        })
    }

    pub fn is_correlated(&self) -> bool {
        !self.outer_columns().is_empty()
    }

    /// Puts expressions in the place of outer columns.
    #[must_use]
    pub fn substitute_outer(&self, definition: &dyn Fn(ColumnId) -> Option<Expr>) -> Logical {
        if self.outer_columns().iter().all(|column| definition(column.id).is_none()) {
            return self.clone();
        }
        let unless_in = |bound: &ColumnSet, id: ColumnId| if bound.contains(&id) { None } else { definition(id) };
        let input = |(index, input): (usize, &Logical)| {
            let bound = self.bound_in(index);
            descend(|| input.substitute_outer(&|id| unless_in(&bound, id)))
        };
        let own = self.input_ids();
        let node = self.node().map_exprs(&mut |expr| expr.substitute(&|id| unless_in(&own, id)));
        Logical::new(node, self.inputs().iter().enumerate().map(input).collect())
    }

    pub fn input_ids(&self) -> ColumnSet {
        self.inputs().iter().flat_map(Logical::ids).collect()
    }

    /// The columns that this node lends to one of its inputs.
    fn bound_in(&self, input: usize) -> ColumnSet {
        match self.node() {
            Node::Join(join) if join.lateral && input == 1 => self.inputs()[0].id_set(),
            _ => ColumnSet::default(),
        }
    }
}
