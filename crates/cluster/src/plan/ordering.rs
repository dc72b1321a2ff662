//! Sorts and limits, which see all rows as one sequence.

use firesteel_logical::{Logical, Node};
use firesteel_operators::Route;
use firesteel_types::{Result, internal};

use super::exchanges::read_here;
use super::grouping::settle_volatile;
use super::{Part, Planner, Want};
use crate::driver::Stage;

/// A limit looks at one partition, and then at this many times more until it has its rows.
const GROWTH: usize = 4;

impl Planner {
    pub(super) async fn sort(&self, node: &Node, input: &Logical, want: &Want) -> Result<Part> {
        let part = self.plan(input, want.below_exchange(node)).await?;
        if self.stays(&part) || (part.is_here() && want.first.is_some()) {
            return Ok(part.under(node.clone()));
        }
        let (mut part, node) = settle_volatile(part, node);
        let Node::Sort { keys, .. } = &node else { return Err(internal!("{node:?} is not a sort.")) };
        if let Some(first) = want.first {
            let limit = Node::Limit { skip: 0, fetch: Some(first) };
            let best = self.on_each_partition_with(vec![part], |rows| Logical::new(node.clone(), rows).under(limit));
            return Ok(self.gather(best.await?, false).await?.under(node));
        } else if part.places.len() != 1 {
            let stage = self.run_in_place(part).await?;
            part = match self.is_few(&stage, want) {
                true => read_here(&stage, stage.partitions()),
                false => self.by_ranges(&stage, keys, self.buckets_for(stage.size().0, want)).await?,
            };
        }
        Ok(Part { is_recut: true, ..self.in_place(part, node, Some(&want.needed)).await? })
    }

    pub(super) async fn limit(&self, node: &Node, input: &Logical, want: &Want) -> Result<Part> {
        let first =
            if let Node::Limit { skip, fetch } = node { fetch.map(|it| it.saturating_add(*skip)) } else { None };
        let part = self.plan(input, Want { first, heavy: false, ..want.below_exchange(node) }).await?;
        let enough = match (node, first) {
            _ if part.is_here() => part,
            (Node::Tail(_), _) => self.gather(self.in_place(part, node.clone(), None).await?, false).await?,
            (_, None) => self.gather(part, false).await?,
            (_, Some(first)) => self.first_rows(part, first).await?,
        };
        Ok(enough.under(node.clone()))
    }

    /// At least this many rows from the first on, or all that there are.
    async fn first_rows(&self, part: Part, rows: usize) -> Result<Part> {
        let cut = self.in_place(part, Node::Limit { skip: 0, fetch: Some(rows) }, None).await?;
        let (stage, mut ran) = (Stage::new(&self.driver, self.work(cut, Route::RoundRobin, 1)), 0);
        while ran < stage.partitions() && stage.size().0 < rows {
            ran = if ran == 0 { 1 } else { (GROWTH * ran).max(1 + self.parallelism).min(stage.partitions()) };
            stage.ensure(0..ran).await?;
        }
        Ok(read_here(&stage, ran))
    }
}
