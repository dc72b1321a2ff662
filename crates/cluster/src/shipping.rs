//! A plan as a flat list that can be sent, with each node after its inputs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::buffer::Buffer;
use bytes::Bytes;
use firesteel_expr::{Column, Expr};
use firesteel_logical::{Logical, Node, Packed, Routine, Source};
use firesteel_operators::{Route, Segment};
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{Result, descend, internal};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::protocol::Id;
use crate::torrent::Parcel;

/// With the parcels of its attachments.
type Enclosed = (Packed, Vec<Parcel>);

#[derive(Serialize, Deserialize)]
enum Shape {
    Scan(Enclosed, Vec<(usize, Column)>),
    Values(Bytes, Vec<Column>),
    Call(Enclosed, Vec<Expr>, Column),
    MapPartitions(Enclosed, Vec<Column>),
    Plain(Node),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Shipped(Vec<(Shape, Vec<usize>)>);

#[derive(Serialize, Deserialize)]
pub(crate) struct StagePlan {
    pub plan: Shipped,
    pub route: Route,
    pub buckets: usize,
}

pub(crate) trait Unpacker {
    fn source(&self, packed: &Packed) -> Result<Arc<dyn Source>>;
    fn routine(&self, packed: &Packed) -> Result<Arc<dyn Routine>>;
}

type Attach<'a> = &'a mut dyn FnMut(&Path) -> Result<Parcel>;

impl Shipped {
    pub fn of(plan: &Logical, attach: Attach) -> Result<Self> {
        let mut shipped = Self::default();
        shipped.add(plan, attach, &mut HashMap::default())?;
        Ok(shipped)
    }

    fn add(&mut self, plan: &Logical, attach: Attach, places: &mut HashMap<usize, usize>) -> Result<usize> {
        if let Some(place) = places.get(&plan.address()) {
            return Ok(*place);
        }
        let inputs = plan.inputs().iter().map(|input| descend(|| self.add(input, attach, places)));
        let inputs = inputs.collect::<Result<_>>()?;
        let mut enclose = |packed: Option<Packed>| -> Result<Enclosed> {
            let packed = packed.ok_or_else(|| internal!("A stage holds something that only the driver can run."))?;
            let parcels = packed.attachments.iter().map(|path| attach(path)).collect::<Result<_>>()?;
            Ok((packed, parcels))
        };
        let shape = match plan.node().clone() {
            Node::Scan { source, fields } => Shape::Scan(enclose(source.pack()?)?, fields),
            Node::Values { batch, columns } => {
                Shape::Values(Segment::encode(batch.columns().to_vec(), batch.num_rows(), false)?.into(), columns)
            }
            Node::Call { routine, args, column } => Shape::Call(enclose(routine.pack()?)?, args, column),
            Node::MapPartitions { routine, columns } => Shape::MapPartitions(enclose(routine.pack()?)?, columns),
            plain => Shape::Plain(plain),
        };
        self.0.push((shape, inputs));
        places.insert(plan.address(), self.0.len() - 1);
        Ok(self.0.len() - 1)
    }

    pub fn attachments(&self) -> Vec<Parcel> {
        let parcels = self.0.iter().filter_map(|(shape, _)| match shape {
            Shape::Scan(enclosed, _) | Shape::Call(enclosed, ..) | Shape::MapPartitions(enclosed, _) => {
                Some(&enclosed.1)
            }
            Shape::Values(..) | Shape::Plain(_) => None,
        });
        parcels.flatten().cloned().collect()
    }

    /// `files` has this process's copy of each attachment.
    pub fn assemble(self, files: &HashMap<Id, PathBuf>, unpacker: &dyn Unpacker) -> Result<Logical> {
        let opened = |(mut packed, parcels): Enclosed| {
            packed.attachments = parcels.iter().filter_map(|parcel| files.get(&parcel.id).cloned()).collect();
            packed
        };
        let mut plans: Vec<Logical> = Vec::new();
        for (shape, inputs) in self.0 {
            let node = match shape {
                Shape::Scan(source, fields) => Node::Scan { source: unpacker.source(&opened(source))?, fields },
                Shape::Values(bytes, columns) => {
                    let (rows, types) = (Segment::decode(Buffer::from(bytes))?, columns.iter().map(|it| &it.data_type));
                    Node::Values {
                        batch: batch_of(&schema_of(types), rows.columns().to_vec(), rows.num_rows())?,
                        columns,
                    }
                }
                Shape::Call(routine, args, column) => {
                    Node::Call { routine: unpacker.routine(&opened(routine))?, args, column }
                }
                Shape::MapPartitions(routine, columns) => {
                    Node::MapPartitions { routine: unpacker.routine(&opened(routine))?, columns }
                }
                Shape::Plain(node) => node,
            };
            plans.push(Logical::new(node, inputs.into_iter().map(|input| plans[input].clone()).collect()));
        }
        plans.pop().ok_or_else(|| internal!("A plan came with no nodes."))
    }
}
