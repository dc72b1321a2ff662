//! An analyzed relation: a plan, and the names of the columns that users see.
//!
//! The plan may give more columns than are named. A projection only adds columns and changes the names, so
//! `ORDER BY` and `filter` can still reach what it left out, and the optimizer drops what nobody reached.

use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_expr::{Column, ColumnId, ColumnSet, Expr, store_cast};
use firesteel_logical::{Logical, Named, Node, Source};
use firesteel_plan::{Plan, PlanKind};
use firesteel_types::{Field, Result, Settings, descend};
use foldhash::HashMap;

use crate::query::Grouped;

#[derive(Clone, Debug)]
pub(crate) struct Attribute {
    pub name: Arc<str>,
    /// The names that may stand before it, such as catalog, database and table.
    pub qualifier: Arc<[String]>,
    pub column: Column,
    pub metadata: Option<Arc<str>>,
}

impl Attribute {
    pub fn new(name: impl Into<Arc<str>>, column: Column) -> Self {
        Self { name: name.into(), qualifier: Arc::default(), column, metadata: None }
    }

    pub fn fresh(field: &Field) -> Self {
        let column = Column::fresh(field.data_type.without_length_limits(), field.nullable);
        Self { metadata: field.metadata.clone(), ..Self::new(field.name.clone(), column) }
    }

    /// Whether it is a file's `_metadata`, which only its name reaches.
    pub fn is_file_metadata(&self) -> bool {
        &*self.name == "_metadata" && self.metadata.as_ref().is_some_and(|marks| marks.contains("\"firesteel.hidden\""))
    }

    pub fn expr(&self) -> Expr {
        self.column.expr()
    }

    pub fn field(&self) -> Field {
        Field {
            // Once it is selected and stored, it is a column like any other.
            metadata: self.metadata.clone().filter(|_| !self.is_file_metadata()),
            ..Field::new(self.name.clone(), self.column.data_type.clone(), self.column.nullable)
        }
    }

    pub fn full_name(&self) -> String {
        self.qualifier.iter().map(String::as_str).chain([&*self.name]).collect::<Vec<_>>().join(".")
    }
}

/// A relation that another was made from, and the new ids that its columns were given on the way.
#[derive(Clone, Debug)]
pub(crate) struct Parent {
    pub relation: Relation,
    pub renamed: Arc<HashMap<ColumnId, ColumnId>>,
}

#[derive(Clone, Debug)]
pub struct Relation(Arc<Parts>);

#[derive(Clone, Debug)]
pub struct Parts {
    pub(crate) logical: Logical,
    pub(crate) output: Arc<[Attribute]>,
    /// The key columns that a `USING` join merged, which a qualified name still reaches.
    pub(crate) hidden: Arc<[Attribute]>,
    pub(crate) parents: Vec<Parent>,
    /// Whether the plan still gives all columns of the first parent.
    pub(crate) transparent: bool,
    /// Present while aggregates can still be added, as `HAVING` and `ORDER BY` may need.
    pub(crate) grouped: Option<Arc<Grouped>>,
    pub(crate) plan_id: Option<i64>,
}

impl Drop for Parts {
    fn drop(&mut self) {
        descend(|| (self.parents.clear(), self.grouped.take()));
    }
}

impl std::ops::Deref for Relation {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Relation {
    /// A plan that gives exactly the fields, in order.
    pub fn plan(&self) -> Logical {
        self.logical.clone().project(self.output.iter().map(|attribute| Named::fresh(attribute.expr())).collect())
    }

    pub fn fields(&self) -> Vec<Field> {
        self.output.iter().map(Attribute::field).collect()
    }

    /// Names the columns of a plan, by position.
    pub fn of(plan: Logical, fields: &[Field]) -> Self {
        let named = |(field, column): (&Field, &Column)| Attribute {
            metadata: field.metadata.clone(),
            ..Attribute::new(field.name.clone(), column.clone())
        };
        let output = fields.iter().zip(plan.columns()).map(named).collect();
        Self::new(plan, output)
    }

    pub fn scan(source: Arc<dyn Source>) -> Self {
        let output: Vec<_> = source.fields().iter().map(Attribute::fresh).collect();
        let fields = output.iter().map(|attribute| attribute.column.clone()).enumerate().collect();
        let (hidden, output): (Vec<_>, _) = output.into_iter().partition(Attribute::is_file_metadata);
        Self::new(Logical::new(Node::Scan { source, fields }, Vec::new()), output)
            .edit(|parts| parts.hidden = hidden.into())
    }

    /// Rows at hand, in the inside form.
    pub fn local(fields: &[Field], batch: RecordBatch) -> Self {
        let output: Vec<_> = fields.iter().map(Attribute::fresh).collect();
        let columns = output.iter().map(|attribute| attribute.column.clone()).collect();
        Self::new(Logical::new(Node::Values { batch, columns }, Vec::new()), output)
    }

    /// The same columns, known under this table name alone.
    #[must_use]
    pub fn qualified(&self, name: &[String]) -> Self {
        let qualifier: Arc<[String]> = name.into();
        let qualify = |attribute: &Attribute| Attribute { qualifier: qualifier.clone(), ..attribute.clone() };
        let hidden = self.hidden.iter().filter(|attribute| attribute.is_file_metadata()).map(qualify).collect();
        Self::new(self.logical.clone(), self.output.iter().map(qualify).collect())
            .made_from(self)
            .edit(|parts| parts.hidden = hidden)
    }

    /// The columns, by position, as a table with these fields stores them.
    pub fn stored_as(&self, fields: &[Field], settings: &Settings) -> Result<Self> {
        let stored = self.output.iter().zip(fields).map(|(attribute, field)| {
            store_cast(attribute.expr(), &field.data_type, &field.name, settings).map(Named::fresh)
        });
        Ok(Self::of(self.logical.clone().project(stored.collect::<Result<_>>()?), fields))
    }

    /// The same names and column ids over another plan, which gives the fields in order.
    #[must_use]
    pub fn with_rows(&self, rows: Logical) -> Self {
        let mut seen = ColumnSet::default();
        let pairs = self.output.iter().zip(rows.columns()).filter(|(named, _)| seen.insert(named.column.id));
        let outputs = pairs.map(|(named, column)| Named { id: named.column.id, expr: column.expr() }).collect();
        Self::new(rows.project(outputs), self.output.to_vec()).made_from(self)
    }

    /// As the input of a further plan.
    pub fn to_plan(&self) -> Arc<Plan> {
        PlanKind::Analyzed(Arc::new(self.clone())).plan()
    }

    pub(crate) fn new(logical: Logical, output: Vec<Attribute>) -> Self {
        let (hidden, parents) = (Arc::default(), Vec::new());
        Self(Arc::new(Parts {
            logical,
            output: output.into(),
            hidden,
            parents,
            transparent: false,
            grouped: None,
            plan_id: None,
        }))
    }

    pub(crate) fn one_row() -> Self {
        Self::new(Logical::one_row(), Vec::new())
    }

    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Parts)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    pub(crate) fn made_from(self, parent: &Relation) -> Self {
        self.edit(|parts| parts.parents.push(Parent { relation: parent.clone(), renamed: Arc::default() }))
    }

    /// Other names, over a plan that still gives all of this one's columns.
    pub(crate) fn renamed(&self, logical: Logical, output: Vec<Attribute>) -> Self {
        Self::new(logical, output)
            .made_from(self)
            .edit(|parts| (parts.transparent, parts.hidden) = (true, self.hidden.clone()))
    }

    /// The same names, over a plan that still gives all of this one's columns.
    pub(crate) fn with_plan(&self, logical: Logical) -> Self {
        self.renamed(logical, Vec::new()).edit(|parts| {
            (parts.output, parts.grouped) = (self.output.clone(), self.grouped.clone());
        })
    }

    /// Under an operator that keeps some rows as they are.
    pub(crate) fn under(&self, node: Node) -> Self {
        self.with_plan(self.logical.clone().under(node)).edit(|parts| parts.grouped = None)
    }

    /// The named columns, each once.
    pub(crate) fn named_columns(&self) -> Vec<Column> {
        let mut seen = ColumnSet::default();
        self.output
            .iter()
            .chain(&*self.hidden)
            .filter(|named| seen.insert(named.column.id))
            .map(|named| named.column.clone())
            .collect()
    }

    /// With new ids for all columns, so that it can stand beside another use of itself.
    pub(crate) fn with_fresh_ids(&self) -> Self {
        let columns = self.named_columns();
        let outputs: Vec<Named> = columns.iter().map(|column| Named::fresh(column.expr())).collect();
        let renamed: HashMap<_, _> = columns.iter().zip(&outputs).map(|(old, new)| (old.id, new.id)).collect();
        let rename = |attribute: &Attribute| Attribute {
            column: Column { id: renamed[&attribute.column.id], ..attribute.column.clone() },
            ..attribute.clone()
        };
        let hidden = self.hidden.iter().map(rename).collect();
        Self::new(self.logical.clone().project(outputs), self.output.iter().map(rename).collect()).edit(|parts| {
            parts.hidden = hidden;
            parts.parents.push(Parent { relation: self.clone(), renamed: renamed.into() });
        })
    }
}
