//! Scans, rows at hand, ranges and cached datasets. Small ones stay on the driver.

use std::any::Any;
use std::sync::Arc;

use firesteel_blocks::{Dataset, Elsewhere};
use firesteel_expr::{Column, Expr};
use firesteel_logical::{Logical, Named, Node, Source};
use firesteel_operators::{Layout, Route, Scannable, Table, even_groups};
use firesteel_types::{Result, unsupported};
use itertools::Itertools;

use super::part::carry;
use super::{Part, Planner, Want};
use crate::driver::{Inputs, Kept, Place};
use crate::sources::Pinned;

type Fields = [(usize, Column)];

fn scan_of(pinned: Pinned, fields: &Fields, places: Vec<Place>, routes: Vec<Route>) -> Part {
    let rows = pinned.rows;
    let node = Node::Scan { source: Arc::new(Table(Arc::new(pinned))), fields: fields.to_vec() };
    Part { routes, ..Part::new(Logical::new(node, Vec::new()), places, rows) }
}

impl Planner {
    /// The conditions only prune: the caller filters.
    pub(super) async fn leaf(&self, plan: &Logical, conditions: &[Expr], want: &Want) -> Result<Part> {
        let here = |rows: usize| Part::new(plan.clone(), Vec::new(), rows);
        let is_spread = |rows: usize| want.heavy || rows.max(1) > self.few_rows;
        let part = match plan.node().clone() {
            Node::Range { start, end, step, partitions, column } => {
                let (rows, count) =
                    (end.abs_diff(start) / step.unsigned_abs().max(1), partitions.unwrap_or(self.parallelism));
                if !is_spread(rows as usize) {
                    return Ok(here(rows as usize));
                }
                let range = Logical::new(Node::Range { start, end, step, partitions: Some(count), column }, Vec::new());
                Part::new(range, vec![Place::Anywhere; count.max(1)], rows as usize)
            }
            Node::Scan { source, fields } => {
                if let Some(kept) = self.kept(&*source).await? {
                    return self.scan_kept(kept, &fields, conditions, want);
                }
                let table = Table::of(&*source).ok_or_else(|| unsupported!("scanning {}", source.describe()))?;
                let (pinned, buckets) = self.pin(table.0.clone(), &fields, conditions)?;
                match is_spread(pinned.rows) && source.pack()?.is_some() {
                    true => self.scan_files(pinned, &fields, &buckets, want)?,
                    false => here(pinned.rows),
                }
            }
            Node::Values { batch, .. } => here(batch.num_rows()),
            _ => here(0),
        };
        if self.stays(&part) { Ok(part) } else { self.spread(part).await }
    }

    /// Also gives the fields that the source is bucketed by.
    fn pin(&self, inner: Arc<dyn Scannable>, fields: &Fields, conditions: &[Expr]) -> Result<(Pinned, Vec<usize>)> {
        let splits = inner.clone().splits(&fields.iter().map(|(field, _)| *field).collect_vec(), self.runtime())?;
        let (layout, all) = (Layout::of(&*splits, fields, conditions), splits.groups().iter().sum::<usize>());
        let rows = (splits.rows() as f64 * layout.kept.len() as f64 / all.max(1) as f64) as usize;
        Ok((Pinned { inner, layout, rows }, splits.arrangement().bucket_fields().to_vec()))
    }

    fn scan_files(&self, mut pinned: Pinned, fields: &Fields, buckets: &[usize], want: &Want) -> Result<Part> {
        let column = |bucket: &usize| fields.iter().find(|(field, _)| field == bucket).map(|(_, column)| column.expr());
        let keys = buckets.iter().map(column).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty());
        let hash = keys.map(|keys| firesteel_functions::call("hash", keys, &self.settings)).transpose()?;
        let Layout { kept, groups } = &mut pinned.layout;
        if !want.observed && hash.is_none() && !kept.is_empty() {
            let tasks = groups.iter().filter(|splits| **splits > 0).count().max(self.parallelism);
            *groups = even_groups(kept.len(), tasks.min(kept.len()));
        }
        let places = vec![Place::Anywhere; groups.len()];
        Ok(scan_of(pinned, fields, places, Vec::from_iter(hash.map(Route::Value))))
    }

    fn scan_kept(&self, kept: Arc<Kept>, fields: &Fields, conditions: &[Expr], want: &Want) -> Result<Part> {
        let (mut pinned, (columns, routes)) = (self.pin(kept.clone(), fields, conditions)?.0, &kept.routes);
        let read = fields.iter().map(|(field, column)| Named { id: column.id, expr: columns[*field].expr() });
        let routes = carry(routes, &read.collect_vec());
        let Layout { kept: partitions, groups } = &mut pinned.layout;
        if !want.observed && routes.is_empty() {
            groups.retain(|splits| *splits > 0);
        }
        let mut partitions = partitions.iter();
        let mut place =
            |splits: &usize| partitions.by_ref().take(*splits).last().map(|at| Place::Kept(kept.clone(), *at));
        let places = groups.iter().map(|splits| place(splits).unwrap_or_default()).collect();
        Ok(scan_of(pinned, fields, places, routes))
    }

    /// Nothing for a source that is not a dataset, or is so small that the driver keeps it.
    async fn kept(&self, source: &dyn Source) -> Result<Option<Arc<Kept>>> {
        let Some(dataset) = Table::holding::<Dataset>(source) else { return Ok(None) };
        let placed = dataset.elsewhere(|lineage, partitions| self.place(&dataset, lineage, partitions)).await?;
        Ok(placed.and_then(|placed| (placed as Arc<dyn Any + Send + Sync>).downcast().ok()))
    }

    async fn place(
        &self,
        dataset: &Dataset,
        lineage: Logical,
        partitions: usize,
    ) -> Result<Option<Arc<dyn Elsewhere>>> {
        let part = self.plan_whole(&lineage, &Want { observed: true, ..Want::default() }).await?;
        if self.stays(&part) && Inputs::of(&part.plan).is_empty() {
            return Ok(None);
        }
        let part = self.spread(part).await?.with_partitions(partitions);
        let kept = Kept::new(&self.driver, part, dataset.fields().to_vec(), dataset.level());
        if dataset.is_checkpoint() {
            self.run_in_place(self.scan_kept(kept.clone(), &[], &[], &Want::default())?).await?;
            kept.cut_lineage();
        }
        Ok(Some(kept))
    }
}
