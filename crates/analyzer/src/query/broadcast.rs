//! Broadcast hints. They leave a mark only on a cluster: an embedded join moves no rows, and the mark would keep it
//! from being reordered.

use firesteel_logical::{Node, Scheme};
use firesteel_plan::{Expr, Plan, PlanKind};
use firesteel_types::Result;

use crate::{Analyzer, Relation};

pub(super) fn is_hint(name: &str) -> bool {
    ["broadcast", "broadcastjoin", "mapjoin"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

impl Analyzer<'_> {
    /// The hint is for the tables and aliases that it names, or else for its whole input.
    pub(super) fn broadcast(&mut self, input: &Plan, parameters: &[Expr]) -> Result<Relation> {
        let name = |parameter: &Expr| match parameter {
            Expr::Column { parts, .. } => parts.last().cloned(),
            Expr::Literal(name) => name.value.as_str().map(Into::into),
            _ => None,
        };
        let outer = self.to_broadcast.len();
        self.to_broadcast.extend(parameters.iter().filter_map(name));
        let relation = self.relation(input);
        self.to_broadcast.truncate(outer);
        relation.map(|relation| self.marked(relation, parameters.is_empty()))
    }

    pub(super) fn broadcast_if_named(&self, relation: Relation, kind: &PlanKind) -> Relation {
        let name = match kind {
            PlanKind::Table { name, .. } => name.last(),
            PlanKind::Alias { name, .. } => Some(name),
            _ => None,
        };
        let is_named = |name: &String| self.to_broadcast.iter().any(|hinted| self.settings.names_match(hinted, name));
        self.marked(relation, name.is_some_and(is_named))
    }

    fn marked(&self, relation: Relation, is_hinted: bool) -> Relation {
        match is_hinted && self.settings.is_cluster() {
            true => relation.under(Node::Repartition { scheme: Scheme::Broadcast, count: None }),
            false => relation,
        }
    }
}
