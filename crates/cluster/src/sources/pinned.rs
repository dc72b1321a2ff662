//! A source with the splits that the driver chose, so that every executor cuts a scan alike and none prunes it again.

use std::sync::Arc;

use firesteel_logical::{Packed, Source};
use firesteel_operators::{Bounds, Layout, Readers, Runtime, Scannable, Splits, Table};
use firesteel_types::{Result, Value, internal};
use futures::StreamExt;

use super::source_of_stages;
use crate::shipping::Unpacker;

pub(crate) struct Pinned {
    pub inner: Arc<dyn Scannable>,
    pub layout: Layout,
    pub rows: usize,
}

impl Pinned {
    pub const KIND: &str = "pinned";

    fn packed(&self) -> Result<Packed> {
        let inner = self.inner.pack()?.ok_or_else(|| internal!("{} cannot be packed.", self.inner.describe()))?;
        let mut packed = Packed::new(Self::KIND, &(&inner, &self.layout, self.rows))?;
        packed.attachments = inner.attachments;
        Ok(packed)
    }

    pub fn unpack(packed: &Packed, unpacker: &dyn Unpacker) -> Result<Arc<dyn Source>> {
        let (mut inner, layout, rows): (Packed, Layout, usize) = packed.open()?;
        inner.attachments = packed.attachments.clone();
        let source = unpacker.source(&inner)?;
        let inner = Table::of(&*source).ok_or_else(|| internal!("{} cannot be scanned.", source.describe()))?.0.clone();
        Ok(Arc::new(Table(Arc::new(Self { inner, layout, rows }))))
    }
}

source_of_stages!(Pinned, this => this.inner.describe(), this.inner.fields(), this.packed());

impl Scannable for Pinned {
    fn file_name_field(&self) -> Option<usize> {
        self.inner.file_name_field()
    }

    fn splits(self: Arc<Self>, fields: &[usize], runtime: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        Ok(Arc::new(Chosen(self.inner.clone().splits(fields, runtime)?, self)))
    }
}

struct Chosen(Arc<dyn Splits>, Arc<Pinned>);

impl Chosen {
    /// Nothing for the one split of a scan that has none.
    fn split(&self, place: usize) -> Option<usize> {
        self.1.layout.kept.get(place).copied()
    }
}

impl Splits for Chosen {
    fn groups(&self) -> Vec<usize> {
        self.1.layout.groups.clone()
    }

    fn rows(&self) -> usize {
        self.1.rows
    }

    fn bounds(&self, split: usize, field: usize) -> Option<Bounds> {
        self.0.bounds(self.split(split)?, field)
    }

    fn constant(&self, split: usize, field: usize) -> Option<Value> {
        self.0.constant(self.split(split)?, field)
    }

    fn open(self: Arc<Self>, split: usize) -> Readers {
        futures::stream::iter(self.split(split)).flat_map(move |split| self.0.clone().open(split)).boxed()
    }
}
