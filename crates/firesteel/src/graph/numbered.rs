//! Numbers a graph's vertices in the order of their ids, and turns results by number back into frames.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int32Array, UInt32Array, new_empty_array};
use firesteel_analyzer::Relation;
use firesteel_blocks::Dataset;
use firesteel_graph::{Graph, Vertex};
use firesteel_logical::{CacheKey, Logical};
use firesteel_operators::Table;
use firesteel_types::arrow::{batch_of, schema_of, value_at};
use firesteel_types::{DataType, Field, Result, Value, bail, unsupported};
use parking_lot::Mutex;

use super::GraphFrame;
use crate::Frame;
use crate::files::sources_of;

/// Their blocks are evicted like any others, so this bounds only the lists of ids and the disk.
const KEPT_GRAPHS: usize = 3;

pub struct NumberedGraph {
    pub graph: Graph,
    /// In order, so that a vertex's number is its place.
    pub(super) ids: ArrayRef,
    pub(super) id_type: DataType,
}

/// A graph by its vertices and edges.
type Known = ([CacheKey; 2], Arc<NumberedGraph>);

/// The graphs that a session used last.
#[derive(Clone, Default)]
pub(crate) struct NumberedGraphs(Arc<Mutex<VecDeque<Known>>>);

impl NumberedGraph {
    pub fn number_of(&self, id: &Value) -> Option<Vertex> {
        let (mut low, mut high) = (0, self.ids.len());
        while low < high {
            let middle = usize::midpoint(low, high);
            (low, high) = if value_at(&self.ids, middle) < *id { (middle + 1, high) } else { (low, middle) };
        }
        (low < self.ids.len() && value_at(&self.ids, low) == *id).then_some(low as Vertex)
    }

    pub fn ids_of(&self, vertices: Vec<Vertex>) -> Result<ArrayRef> {
        Ok(arrow::compute::take(&self.ids, &UInt32Array::from(vertices), None)?)
    }
}

/// Whether running it again is sure to give the same rows.
fn is_fixed(plan: &Logical) -> bool {
    let is_fixed = |source: &Arc<_>| Table::holding::<Dataset>(&**source).is_some() || !source.files().is_empty();
    !plan.is_volatile() && sources_of(plan).iter().all(is_fixed)
}

impl GraphFrame {
    pub(super) fn frame_of_columns(&self, columns: Vec<(&str, DataType, ArrayRef)>) -> Result<Frame> {
        let field = |(name, data_type, array): &(&str, DataType, ArrayRef)| {
            Field::new(*name, data_type.clone(), array.is_nullable())
        };
        let (fields, rows) = (columns.iter().map(field).collect::<Vec<_>>(), columns[0].2.len());
        let schema = schema_of(fields.iter().map(|field| &field.data_type));
        let batch = batch_of(&schema, columns.into_iter().map(|(.., array)| array).collect(), rows)?;
        Ok(self.session.frame_of(Relation::local(&fields, batch)))
    }

    /// The compact form, on which a `Program` runs. `weighted` has `src`, `dst` and `weight`, in place of the edges.
    pub fn numbered(&self, weighted: Option<&Frame>) -> Result<Arc<NumberedGraph>> {
        let ids = self.query("SELECT id FROM v", &[])?;
        let edges = weighted.cloned().map_or_else(|| self.query("SELECT src, dst FROM e", &[]), Ok)?;
        let plans = [&ids, &edges].map(Frame::current_plan);
        let (keys, known) = (plans.each_ref().map(Logical::cache_key), self.session.state.read().graphs.clone());
        if let Some((_, found)) = known.0.lock().iter().find(|(known, _)| *known == keys) {
            return Ok(found.clone());
        }
        let numbered = Arc::new(self.number(&edges)?);
        if plans.iter().all(is_fixed) {
            let mut known = known.0.lock();
            known.push_front((keys, numbered.clone()));
            known.truncate(KEPT_GRAPHS);
        }
        Ok(numbered)
    }

    fn sorted_ids(&self) -> Result<(ArrayRef, DataType)> {
        let sorted = self.query("SELECT id FROM v ORDER BY id", &[])?;
        let id_type = sorted.fields().swap_remove(0).data_type;
        if id_type.has_collation() {
            return Err(unsupported!("vertex ids with a collation"));
        }
        let parts = self.session.execute(&sorted.relation.plan())?.map(|batch| Ok(batch?.column(0).clone()));
        let parts: Vec<ArrayRef> =
            [Ok(new_empty_array(&id_type.to_arrow()))].into_iter().chain(parts).collect::<Result<_>>()?;
        let ids = arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let runs = arrow::compute::partition(std::slice::from_ref(&ids))?;
        if ids.logical_null_count() > 0 {
            bail!(IllegalArgument, "INVALID_GRAPH.NULL_ID", "A vertex's `id` is null.");
        } else if runs.len() < ids.len() {
            bail!(
                IllegalArgument,
                "INVALID_GRAPH.DUPLICATE_ID",
                "Some vertices have the same `id`. Each must have its own."
            );
        } else if i32::try_from(ids.len()).is_err() {
            bail!(IllegalArgument, "INVALID_GRAPH.TOO_LARGE", "A graph may have two billion vertices at most.");
        }
        Ok((ids, id_type))
    }

    fn number(&self, edges: &Frame) -> Result<NumberedGraph> {
        let (ids, id_type) = self.sorted_ids()?;
        let (count, ends) = (ids.len(), edges.fields());
        let weight = if ends.len() > 2 { ", weight" } else { "" };
        let are_whole = count > 0 && id_type.is_integral() && ends[..2].iter().all(|end| end.data_type.is_integral());
        let limits = are_whole.then(|| value_at(&ids, 0).as_int().zip(value_at(&ids, count - 1).as_int())).flatten();
        let numbered = match limits.filter(|(least, most)| most.abs_diff(*least) == count as u64 - 1) {
            // Ids with no gaps need no join.
            Some((least, most)) => {
                let number =
                    |end| format!("if({end} BETWEEN {least} AND {most}, int({end} - bigint('{least}')), NULL)");
                self.query(
                    &format!("SELECT {}, {}{weight} FROM ends", number("src"), number("dst")),
                    &[("ends", edges)],
                )?
            }
            None => {
                let places = Arc::new(Int32Array::from_iter_values(0..count as i32));
                let numbers =
                    self.frame_of_columns(vec![("id", id_type.clone(), ids.clone()), ("n", DataType::Int, places)])?;
                let text = format!(
                    "SELECT s.n, d.n{weight} FROM ends LEFT JOIN numbers s ON src = s.id LEFT JOIN numbers d ON dst = d.id"
                );
                self.query(&text, &[("ends", edges), ("numbers", &numbers)])?
            }
        };
        let (engine, plan) = (self.session.engine(), self.session.optimize(&numbered.relation.plan())?);
        Ok(NumberedGraph {
            graph: Graph::new(&engine.runtime, &engine.cache.store, plan, count as Vertex),
            ids,
            id_type,
        })
    }

    /// The vertices with these further columns, which are in order of number. One of the same name is replaced.
    pub(super) fn vertices_with(
        &self,
        numbered: &NumberedGraph,
        mut added: Vec<(&str, DataType, ArrayRef)>,
    ) -> Result<Frame> {
        let names = added.iter().map(|(name, ..)| (*name).to_owned()).collect();
        added.insert(0, ("id", numbered.id_type.clone(), numbered.ids.clone()));
        let results = self.frame_of_columns(added)?;
        if self.vertices.fields().len() == 1 {
            return Ok(results);
        }
        let rest = firesteel_plan::PlanKind::Drop { input: self.vertices.plan(), names, columns: Vec::new() };
        let tables = [("rest", &self.session.frame(&rest.plan())?), ("results", &results)];
        self.query("SELECT rest.*, results.* EXCEPT (id) FROM rest JOIN results ON rest.id = results.id", &tables)
    }
}
