//! Components. Each is named by its least vertex.
//!
//! Pregel would take as many supersteps as a component is wide, so these are kernels of their own.

use firesteel_types::Result;

use crate::block::Blocks;
use crate::kernel::Kernel;
use crate::{Graph, Neighbours, Vertex};

const NONE: Vertex = Vertex::MAX;

/// Union-find, in which a parent is never greater than its child.
pub(crate) struct Forest(Vec<Vertex>);

impl Forest {
    pub fn new(vertices: Vertex) -> Self {
        Self((0..vertices).collect())
    }

    /// Climbs from both vertices at once, and hangs each step under the other side's (Rem's algorithm).
    #[inline]
    pub fn join(&mut self, a: Vertex, b: Vertex) {
        let (parents, mut a, mut b) = (&mut self.0, a as usize, b as usize);
        while parents[a] != parents[b] {
            if parents[a] < parents[b] {
                (a, b) = (b, a);
            }
            let above = parents[a] as usize;
            parents[a] = parents[b];
            if above == a {
                return;
            }
            a = above;
        }
    }

    pub fn roots(mut self) -> Vec<Vertex> {
        (0..self.0.len()).for_each(|vertex| self.0[vertex] = self.0[self.0[vertex] as usize]);
        self.0
    }
}

/// Tarjan's algorithm, with a stack of its own.
fn strong_components(targets: &Blocks) -> Vec<Vertex> {
    let count = targets.vertices().len();
    let (mut components, mut visited_at, mut clock) = (vec![NONE; count], vec![NONE; count], 0);
    // Each step of the path has the neighbours that are left, and the earliest open vertex that it reaches.
    let (mut open, mut path) = (Vec::new(), Vec::<(Vertex, std::slice::Iter<Vertex>, u32)>::new());
    for root in targets.vertices() {
        let mut next = Some(root).filter(|root| visited_at[*root as usize] == NONE);
        loop {
            if let Some(vertex) = next {
                (visited_at[vertex as usize], clock) = (clock, clock + 1);
                open.push(vertex);
                path.push((vertex, targets.of(vertex).iter(), clock - 1));
            }
            let Some((vertex, neighbours, earliest)) = path.last_mut() else { break };
            next = neighbours.by_ref().copied().find(|neighbour| {
                if components[*neighbour as usize] == NONE {
                    *earliest = visited_at[*neighbour as usize].min(*earliest);
                }
                visited_at[*neighbour as usize] == NONE
            });
            if next.is_some() {
                continue;
            }
            let (vertex, earliest) = (*vertex, *earliest);
            path.pop();
            if earliest == visited_at[vertex as usize] {
                let members = open.split_off(open.iter().rposition(|open| *open == vertex).unwrap_or(0));
                let least = members.iter().copied().min().unwrap_or(vertex);
                members.into_iter().for_each(|member| components[member as usize] = least);
            } else if let Some((_, _, above)) = path.last_mut() {
                *above = earliest.min(*above);
            }
        }
    }
    components
}

impl Graph {
    /// Each task spans its own edges with a forest, and the driver joins the forests.
    pub async fn components(&self) -> Result<Vec<Vertex>> {
        let plan = Kernel::Span { vertices: self.vertices }.over(self.in_few_partitions(self.edges.clone()));
        let mut forest = Forest::new(self.vertices);
        self.each_vertex_word(&plan, |vertex, root| forest.join(vertex, root as Vertex)).await?;
        Ok(forest.roots())
    }

    pub async fn strong_components(&self) -> Result<Vec<Vertex>> {
        Ok(strong_components(&self.in_hand(Neighbours::Targets).await?))
    }
}
