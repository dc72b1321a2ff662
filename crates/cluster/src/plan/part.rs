//! A piece of a plan that has not run yet, and what is known of how its rows lie.

use firesteel_expr::{Column, ColumnSet, Expr};
use firesteel_logical::{Logical, Named, Node, Scheme};
use firesteel_operators::{Route, columns_that_settle, even_groups};
use firesteel_types::DataType;

use crate::driver::Place;

#[derive(Clone)]
pub(crate) struct Part {
    pub plan: Logical,
    /// One for each partition, which then needs nothing of the others. None for a part that the driver runs.
    pub places: Vec<Place>,
    /// Each of these would send every row to the partition that it is in.
    pub routes: Vec<Route>,
    /// A rough upper bound, and at least 1.
    pub rows: usize,
    /// Whether the planner chose its partitions, so that their count may not be the one that users expect.
    pub is_recut: bool,
    /// Whether the user asked to broadcast it.
    pub is_hinted: bool,
}

/// The same route over other columns. Nothing unless `rename` covers all that it reads.
pub(super) fn translate(route: &Route, rename: &dyn Fn(&Expr) -> Option<Expr>) -> Option<Route> {
    let over = |expr: &Expr| {
        let mut is_covered = true;
        let translated = expr.replace(&mut |part| {
            let renamed = rename(part).filter(|_| !part.is_foldable());
            is_covered &= renamed.is_some() || part.as_column().is_none();
            renamed
        });
        (is_covered && !expr.is_volatile()).then_some(translated)
    };
    match route {
        Route::Hash(keys, level) => Some(Route::Hash(keys.iter().map(over).collect::<Option<_>>()?, *level)),
        Route::Value(value) => over(value).map(Route::Value),
        Route::RoundRobin | Route::Range(..) => None,
    }
}

/// The routes that still hold for the columns that are made of these expressions.
pub(super) fn carry(routes: &[Route], outputs: &[Named]) -> Vec<Route> {
    let rename = |old: &Expr| outputs.iter().find(|named| named.expr == *old).map(|named| named.column().expr());
    routes.iter().filter_map(|route| translate(route, &rename)).collect()
}

impl Part {
    pub fn new(plan: Logical, places: Vec<Place>, rows: usize) -> Self {
        Self { plan, places, routes: Vec::new(), rows: rows.max(1), is_recut: false, is_hinted: false }
    }

    /// A node over several parts, with the partitions of the first.
    pub fn over(node: Node, parts: Vec<Self>) -> Self {
        let rows = parts.iter().fold(0, |rows: usize, part| rows.saturating_add(part.rows));
        let (is_recut, plans) = (parts.iter().any(|part| part.is_recut), parts.iter().map(|part| part.plan.clone()));
        let plan = Logical::new(node, plans.collect());
        let places = parts.into_iter().next().map(|first| first.places).unwrap_or_default();
        Self { is_recut, ..Self::new(plan, places, rows) }
    }

    pub fn is_here(&self) -> bool {
        self.places.is_empty()
    }

    /// Unless the part is here, the node must need nothing of other partitions.
    pub fn under(self, node: Node) -> Self {
        let (routes, rows) = self.after(&node);
        Self { plan: self.plan.under(node), routes, rows, ..self }
    }

    /// The routes and the rows after a node that moves no row to another partition.
    pub fn after(&self, node: &Node) -> (Vec<Route>, usize) {
        match node {
            Node::Aggregate { keys, .. } if keys.is_empty() => (Vec::new(), self.places.len().max(1)),
            Node::Project(outputs) | Node::Aggregate { keys: outputs, .. } => (carry(&self.routes, outputs), self.rows),
            Node::Expand { rows, .. } => (Vec::new(), self.rows.saturating_mul(rows.len())),
            Node::Limit { fetch: Some(rows), .. } | Node::Tail(rows) => {
                (self.routes.clone(), rows.saturating_mul(self.places.len().max(1)).clamp(1, self.rows))
            }
            _ => (self.routes.clone(), self.rows),
        }
    }

    fn select(self, columns: impl Iterator<Item = Column>) -> Self {
        let outputs: Vec<Named> = columns.map(|column| Named::pass(&column)).collect();
        Self { routes: carry(&self.routes, &outputs), plan: self.plan.project(outputs), ..self }
    }

    /// With those of the routes that read only its columns.
    pub fn routed_by(self, routes: &[Route]) -> Self {
        Self { routes: carry(routes, &self.plan.columns().iter().map(Named::pass).collect::<Vec<_>>()), ..self }
    }

    pub fn with_only(self, needed: &ColumnSet) -> Self {
        if self.plan.ids().all(|id| needed.contains(&id)) {
            return self;
        }
        let columns = self.plan.columns().to_vec();
        self.select(columns.into_iter().filter(|column| needed.contains(&column.id)))
    }

    pub fn with_columns_of(self, plan: &Logical) -> Self {
        self.select(plan.columns().iter().cloned())
    }

    /// Its columns under other ids, by position.
    pub fn renamed(self, columns: &[Column]) -> Self {
        let outputs = columns.iter().zip(self.plan.columns()).map(|(new, old)| Named { id: new.id, expr: old.expr() });
        let node = Node::Project(outputs.collect());
        self.under(node)
    }

    /// Whether a route sends rows that agree in `keys` the same way.
    pub fn is_settled(&self, route: &Route, keys: &[Expr]) -> bool {
        let settling = match route {
            Route::Value(value) => columns_that_settle(value, self.plan.columns()),
            hash => hash.exprs(),
        };
        !settling.is_empty() && settling.iter().all(|key| keys.contains(key))
    }

    /// Whether rows that agree in `keys` are sure to be in the same partition.
    pub fn is_clustered_by(&self, keys: &[Expr]) -> bool {
        self.places.len() == 1 || self.routes.iter().any(|route| self.is_settled(route, keys))
    }

    /// Joins neighbouring partitions until there are no more than `count`.
    pub fn coalesced(self, count: usize) -> Self {
        if count >= self.places.len() {
            return self;
        }
        let mut places = self.places.iter();
        let mut first_of =
            |length: usize| places.by_ref().take(length).fold(None, |first, place| first.or(Some(place)));
        let places = even_groups(self.places.len(), count).into_iter().filter_map(&mut first_of).cloned().collect();
        let plan = self.plan.under(Node::Repartition { scheme: Scheme::Coalesce, count: Some(count) });
        Self { plan, places, routes: Vec::new(), ..self }
    }

    /// Joins partitions, or adds empty ones.
    pub fn with_partitions(mut self, count: usize) -> Self {
        self.is_recut = false;
        let Some(lacking @ 1..) = count.checked_sub(self.places.len()) else { return self.coalesced(count.max(1)) };
        let (columns, column) = (self.plan.columns().to_vec(), Column::fresh(DataType::Long, false));
        let nothing =
            Logical::new(Node::Range { start: 0, end: 0, step: 1, partitions: Some(lacking), column }, Vec::new());
        let nulls = columns.iter().map(|column| Named::fresh(Expr::null(column.data_type.clone()))).collect();
        self.places.resize(count, Place::Anywhere);
        Self {
            plan: Logical::new(Node::Union(columns), vec![self.plan, nothing.project(nulls)]),
            routes: Vec::new(),
            ..self
        }
    }
}
