//! Searches whose results are paths, grown by one edge in each round.

use firesteel_plan::Expr;
use firesteel_types::{Result, bail};
use itertools::Itertools;

use super::{GraphFrame, expect_positive};
use crate::Frame;

const ATTRIBUTES: [&str; 3] = ["src_attributes", "edge_attributes", "dst_attributes"];

/// Follows every path from some vertices, and carries values along each.
pub struct Exploration {
    pub starts: Expr,
    pub hops: i32,
    /// Each with its name, its first value and its next.
    pub accumulators: Vec<(String, Expr, Expr)>,
    /// A path ends where this holds.
    pub stop: Option<Expr>,
    /// A path is a result where this holds. Without it, where it stops.
    pub target: Option<Expr>,
    pub edge_filter: Option<Expr>,
    pub skips_loops: bool,
}

impl GraphFrame {
    /// Every shortest path from the first vertices to the others, as `from`, `e0`, `v1`, `e1` and so on up to `to`.
    pub fn breadth_first_search(&self, from: Expr, to: Expr, edge_filter: Expr, most_edges: i32) -> Result<Frame> {
        let (goals, steps) = (self.vertices_where(to)?, self.edges_where(edge_filter)?);
        let mut levels = vec![self.settle(&self.query("SELECT id FROM t", &[("t", &self.vertices_where(from)?)])?)?];
        while let Some(last) = levels.last().filter(|_| levels.len() <= most_edges.max(0) as usize + 1) {
            let reached = self.query(
                "SELECT id FROM last WHERE id IN (SELECT id FROM goals)",
                &[("last", last), ("goals", &goals)],
            )?;
            if !self.is_empty(&reached)? {
                levels.pop();
                levels.push(reached);
                return self.paths_through(&levels, &steps);
            } else if self.is_empty(last)? {
                break;
            }
            let text = "SELECT DISTINCT v.id FROM last JOIN steps ON src = last.id JOIN v ON dst = v.id ANTI JOIN seen ON v.id = seen.id";
            let next = self.query(text, &[("last", last), ("steps", &steps), ("seen", &self.union(&levels)?)])?;
            levels.push(self.settle(&next)?);
        }
        self.query("SELECT * FROM v LIMIT 0", &[])
    }

    /// The paths that have a vertex of each level in turn.
    fn paths_through(&self, levels: &[Frame], steps: &Frame) -> Result<Frame> {
        let (last, names) = (levels.len() - 1, (0..levels.len()).map(|level| format!("level{level}")).collect_vec());
        let vertex = |level: usize| format!("(SELECT * FROM v WHERE id IN (SELECT id FROM level{level})) v{level}");
        let step = |at: usize| {
            format!(" JOIN steps e{at} ON e{at}.src = v{at}.id JOIN {} ON e{at}.dst = v{}.id", vertex(at + 1), at + 1)
        };
        let inner = (0..last).flat_map(|at| [format!("v{at}"), format!("e{at}")]).skip(1);
        let text = format!(
            "SELECT struct(v0.*) AS `from`, {} struct(v{last}.*) AS `to` FROM {}{}",
            inner.map(|name| format!("struct({name}.*) AS {name},")).join(" "),
            vertex(0),
            (0..last).map(step).join("")
        );
        self.query(&text, &names.iter().map(String::as_str).zip(levels).chain([("steps", steps)]).collect_vec())
    }

    /// Every path from the first vertices to the others that repeats no vertex, as `path` and `len`.
    pub fn all_paths(&self, ends: [Expr; 2], edge_filter: Expr, most_edges: i32, is_directed: bool) -> Result<Frame> {
        let ([starts, goals], steps) = (ends.map(|end| self.vertices_where(end)), self.edges_where(edge_filter)?);
        let backward = if is_directed { "" } else { "UNION SELECT dst, src FROM t" };
        let steps = self.query(&format!("SELECT src, dst FROM t {backward}"), &[("t", &steps)])?;
        let mut lengths = vec![self.query("SELECT id, array(id) AS path FROM t", &[("t", &starts?)])?];
        while let Some(last) = lengths.last().filter(|_| lengths.len() <= most_edges.max(0) as usize) {
            let text = "SELECT dst AS id, array_append(path, dst) AS path FROM last JOIN steps ON src = id WHERE NOT array_contains(path, dst)";
            let longer = self.settle(&self.query(text, &[("last", last), ("steps", &steps)])?)?;
            if self.is_empty(&longer)? {
                break;
            }
            lengths.push(longer);
        }
        expect_positive("max_path_length", most_edges)?;
        let text = "SELECT path, bigint(size(path) - 1) AS len FROM paths WHERE id IN (SELECT id FROM goals)";
        self.query(text, &[("paths", &self.union(&lengths)?), ("goals", &goals?)])
    }

    /// Each cycle once, as `found_cycles`: its ids from the least round to the least again.
    pub fn cycles(&self) -> Result<Frame> {
        let components = self.strongly_connected_components()?;
        let text = "SELECT DISTINCT src, dst FROM e JOIN c a ON src = a.id JOIN c b ON dst = b.id WHERE a.component = b.component";
        let steps = self.settle(&self.query(text, &[("c", &components)])?)?;
        let (mut open, mut found) =
            (self.query("SELECT DISTINCT src AS id, array(src) AS path FROM t", &[("t", &steps)])?, Vec::new());
        loop {
            let text = "SELECT dst AS id, array_append(path, dst) AS path FROM open JOIN steps ON src = id
                        WHERE dst = path[0] OR (dst > path[0] AND NOT array_contains(path, dst))";
            let longer = self.settle(&self.query(text, &[("open", &open), ("steps", &steps)])?)?;
            found.push(self.query("SELECT path AS found_cycles FROM t WHERE id = path[0]", &[("t", &longer)])?);
            open = self.query("SELECT * FROM t WHERE id != path[0]", &[("t", &longer)])?;
            if self.is_empty(&open)? {
                return self.union(&found);
            }
        }
    }

    /// `id`, `hop` and the accumulators, for each path that is a result.
    pub fn explore(&self, plan: &Exploration) -> Result<Frame> {
        let Some(target) = plan.target.as_ref().or(plan.stop.as_ref()) else {
            bail!(IllegalArgument, "INVALID_PARAMETER_VALUE", "Give a stopping condition, a target condition or both.");
        };
        let mut steps = self.triplets_of(&self.vertices, ATTRIBUTES)?;
        steps = plan.edge_filter.clone().map_or(Ok(steps.clone()), |condition| self.filter(&steps, condition))?;
        let text = format!(
            "SELECT src_attributes.id AS src_id, dst_attributes.id AS dst_id, * FROM t WHERE {} OR src_attributes.id != dst_attributes.id",
            !plan.skips_loops
        );
        let steps = self.settle(&self.query(&text, &[("t", &steps)])?)?;
        let row = |first: Vec<Expr>, value: &dyn Fn(&(String, Expr, Expr)) -> Expr| {
            first.into_iter().chain(plan.accumulators.iter().map(|it| value(it).alias(&it.0))).collect_vec()
        };
        let starts = self.vertices_where(plan.starts.clone())?;
        let (mut open, mut found) =
            (self.select(&starts, row(vec![Expr::column("id")], &|it| it.1.clone()))?, Vec::new());
        for hop in 1..=expect_positive("max_hops", plan.hops)? as i32 {
            let text = "SELECT open.* EXCEPT (id), steps.* FROM open JOIN steps ON open.id = src_id";
            let joined = self.query(text, &[("open", &open), ("steps", &steps)])?;
            let holds = |condition: Option<&Expr>| {
                Expr::call("coalesce", condition.cloned().into_iter().chain([Expr::literal(false)]))
            };
            let marks = vec![holds(Some(target)).alias("_is_target"), holds(plan.stop.as_ref()).alias("_stops")];
            let first = [vec![Expr::column("dst_id").alias("id"), Expr::literal(hop).alias("hop")], marks].concat();
            let taken = self.settle(&self.select(&joined, row(first, &|it| it.2.clone()))?)?;
            found.push(self.query("SELECT * EXCEPT (_is_target, _stops) FROM t WHERE _is_target", &[("t", &taken)])?);
            open = self.query("SELECT * EXCEPT (hop, _is_target, _stops) FROM t WHERE NOT _stops", &[("t", &taken)])?;
            if self.is_empty(&open)? {
                break;
            }
        }
        self.union(&found)
    }
}
