//! A DataFrame as algorithms see it, and what they ask of the engine.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use firesteel_plan::{CommonTable, Expr, NamedColumn, Plan, PlanKind};
use firesteel_storage::Location;
use firesteel_types::arrow::{array_of, batch_of, schema_of, value_at};
use firesteel_types::{DataType, Field, Result, Settings, Value, internal};

use crate::attributes::Attributes;
use crate::task::{Stepping, Summing, decode};
use crate::{Pass, Step, Task, Typed, bad_input, bad_parameter};

/// A session under one job. Batches are in the inside form.
pub trait Host: Send + Sync {
    fn settings(&self) -> Arc<Settings>;

    /// How many tasks can run at once.
    fn parallelism(&self) -> usize;

    fn analyze(&self, plan: &Plan) -> Result<(Arc<Plan>, Vec<Field>)>;

    fn partitions(&self, plan: &Plan) -> Result<usize>;

    /// The same rows, kept in the block store from when they are first computed until no plan reads them.
    fn keep(&self, plan: &Plan) -> Result<Arc<Plan>>;

    /// Frees what [`Host::keep`] kept for this plan. It is computed again if it is read again.
    fn release(&self, plan: &Plan) -> Result<()>;

    /// The cells of two layouts, block by block. Their partitions must be alike.
    fn beside(&self, left: &Plan, right: &Plan) -> Result<Arc<Plan>>;

    fn map(&self, plan: &Plan, task: Arc<dyn Task>) -> Result<Arc<Plan>>;

    fn each(&self, plan: &Plan, take: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()>;

    fn write(&self, plan: &Plan, format: &str, folder: &Location) -> Result<()>;

    /// Forgets what was read from there.
    fn files_changed(&self, folder: &Location);

    fn check_cancelled(&self) -> Result<()>;
}

#[derive(Clone)]
pub struct Data {
    pub host: Arc<dyn Host>,
    pub plan: Arc<Plan>,
    pub fields: Vec<Field>,
}

/// A name, the values, and what is known of them. One with an empty name is left out.
pub type NewColumn = (String, Expr, Attributes);

impl Data {
    pub fn new(host: &Arc<dyn Host>, plan: &Plan) -> Result<Self> {
        host.analyze(plan).map(|(plan, fields)| Self { host: host.clone(), plan, fields })
    }

    pub fn of_columns(host: &Arc<dyn Host>, fields: Vec<Field>, columns: Vec<ArrayRef>) -> Result<Self> {
        let (schema, rows) = (schema_of(fields.iter().map(|field| &field.data_type)), columns[0].len());
        let batches = vec![batch_of(&schema, columns, rows)?];
        Self::new(host, &PlanKind::Local { fields: fields.into(), batches }.plan())
    }

    pub fn of_values(host: &Arc<dyn Host>, fields: Vec<Field>, rows: &[Value]) -> Result<Self> {
        let structs = array_of(rows, &DataType::structure(fields.clone()))?;
        Self::of_columns(host, fields, structs.as_struct().columns().to_vec())
    }

    /// A row for each record.
    pub fn of_records<T: Typed>(host: &Arc<dyn Host>, records: &[T]) -> Result<Self> {
        Self::of_values(host, T::fields(), &records.iter().map(T::to_value).collect::<Vec<_>>())
    }

    pub fn then(&self, step: impl FnOnce(Arc<Plan>) -> PlanKind) -> Result<Self> {
        Self::new(&self.host, &step(self.plan.clone()).plan())
    }

    pub fn select(&self, columns: impl IntoIterator<Item = Expr>) -> Result<Self> {
        self.then(|input| PlanKind::Project { input, columns: columns.into_iter().collect() })
    }

    pub fn filter(&self, condition: Expr) -> Result<Self> {
        self.then(|input| PlanKind::Filter { input, condition })
    }

    pub fn without(&self, names: Vec<String>) -> Result<Self> {
        self.then(|input| PlanKind::Drop { input, names, columns: Vec::new() })
    }

    pub fn renamed(&self, names: &[&str]) -> Result<Self> {
        self.then(|input| PlanKind::Rename { input, names: names.iter().map(|name| (*name).into()).collect() })
    }

    /// The text sees this as `t`, and these further tables. Users' names never go into it.
    pub fn query_with(&self, text: &str, tables: &[(&str, &Self)]) -> Result<Self> {
        self.query_over(text, &[&[("t", self)], tables].concat())
    }

    /// The text sees these tables, beside the session's own.
    pub fn query_over(&self, text: &str, tables: &[(&str, &Self)]) -> Result<Self> {
        let table = |(name, data): &(&str, &Self)| CommonTable {
            name: (*name).into(),
            columns: Vec::new(),
            query: data.plan.clone(),
            max_recursion: None,
        };
        let tables = tables.iter().map(table).collect();
        let body = firesteel_sql::parse_query(text, &self.host.settings())?;
        self.then(|_| PlanKind::With { tables, recursive: false, body })
    }

    pub fn query(&self, text: &str) -> Result<Self> {
        self.query_with(text, &[])
    }

    pub fn has(&self, name: &str) -> bool {
        self.own_field(name).is_some()
    }

    fn own_field(&self, name: &str) -> Option<&Field> {
        let settings = self.host.settings();
        self.fields.iter().find(|field| settings.names_match(&field.name, name))
    }

    /// A column by its whole name, or else a nested field.
    pub fn column(&self, name: &str) -> Result<(Expr, Field)> {
        if let Some(field) = self.own_field(name) {
            return Ok((Expr::column(name), field.clone()));
        }
        let column = Expr::Column { parts: firesteel_sql::parse_column_name(name)?, plan_id: None, span: None };
        Ok((column.clone(), self.select([column])?.fields.swap_remove(0)))
    }

    /// `wanted` says in words what passes the test.
    pub fn column_that(&self, name: &str, wanted: &str, test: impl Fn(&DataType) -> bool) -> Result<(Expr, Field)> {
        let (column, field) = self.column(name)?;
        match test(&field.data_type) {
            true => Ok((column, field)),
            false => Err(bad_input!("The column `{name}` must be {wanted}, but is {}.", field.data_type)),
        }
    }

    /// As doubles.
    pub fn numbers(&self, name: &str) -> Result<Expr> {
        Ok(self.column_that(name, "numeric", DataType::is_numeric)?.0.cast(DataType::Double))
    }

    /// An array of numbers becomes one.
    pub fn vectors(&self, name: &str) -> Result<Expr> {
        let is_array = |found: &DataType| matches!(found, DataType::Array(element, _) if element.is_numeric());
        let (column, field) = self.column_that(name, "a vector", |found| found.is_vector() || is_array(found))?;
        Ok(if field.data_type.is_vector() { column } else { Expr::call("array_to_vector", [column]) })
    }

    pub fn attributes(&self, name: &str) -> Result<Attributes> {
        Ok(Attributes::of(&self.column(name)?.1))
    }

    /// With these columns, in the place of any of the same names.
    pub fn replacing(&self, columns: Vec<NewColumn>) -> Result<Self> {
        let named = |(name, value, known): NewColumn| NamedColumn { name, value, metadata: known.to_metadata() };
        let columns: Vec<_> = columns.into_iter().filter(|(name, ..)| !name.is_empty()).map(named).collect();
        if columns.is_empty() { Ok(self.clone()) } else { self.then(|input| PlanKind::WithColumns { input, columns }) }
    }

    pub fn with_all(&self, columns: Vec<NewColumn>) -> Result<Self> {
        match columns.iter().find(|(name, ..)| !name.is_empty() && self.fields.iter().any(|it| *it.name == **name)) {
            Some((name, ..)) => Err(bad_parameter!("The output column `{name}` already exists.")),
            None => self.replacing(columns),
        }
    }

    pub fn with(&self, name: String, value: Expr, known: Attributes) -> Result<Self> {
        self.with_all(vec![(name, value, known)])
    }

    pub fn kept(&self) -> Result<Self> {
        Self::new(&self.host, &*self.host.keep(&self.plan)?)
    }

    pub fn dealt(&self, partitions: usize) -> Result<Self> {
        self.then(|input| PlanKind::Repartition { input, partitions, shuffle: true })
    }

    pub fn dealt_by(&self, key: Expr, partitions: usize) -> Result<Self> {
        self.then(|input| PlanKind::RepartitionBy { input, keys: vec![key], partitions: Some(partitions) })
    }

    /// With a partition for each core at most, for passes whose sums are large.
    pub fn in_few_partitions(&self) -> Result<Self> {
        self.then(|input| PlanKind::Repartition { input, partitions: self.host.parallelism(), shuffle: false })
    }

    /// Its columns are named `_0`, `_1` and so on.
    pub fn map(&self, step: impl Step) -> Result<Self> {
        Self::new(&self.host, &*self.host.map(&self.plan, Arc::new(Stepping(step)))?)
    }

    /// Sends the pass to every partition, and merges what they give.
    pub fn sum<P: Pass>(&self, pass: P) -> Result<P::Sum> {
        let (task, mut total) = (Arc::new(Summing(pass)), None);
        self.host.each(&*self.host.map(&self.plan, task.clone())?, &mut |batch| {
            for more in batch.column(0).as_binary_view().iter().flatten() {
                match &mut total {
                    Some(total) => task.0.merge(total, decode(more)?)?,
                    None => total = Some(decode(more)?),
                }
            }
            Ok(())
        })?;
        Ok(total.unwrap_or_else(|| task.0.start(0)))
    }

    pub fn each(&self, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        self.host.each(&self.plan, &mut take)
    }

    /// Each row as a struct.
    pub fn values(&self) -> Result<Vec<Value>> {
        let mut rows = Vec::new();
        self.each(|batch| {
            let row = |row| Value::Struct(batch.columns().iter().map(|column| value_at(column, row)).collect());
            rows.extend((0..batch.num_rows()).map(row));
            Ok(())
        })?;
        Ok(rows)
    }

    /// Each row as a record or a tuple, by position.
    pub fn collect<T: Typed>(&self) -> Result<Vec<T>> {
        let unfit = || bad_input!("A value is null, or is not of the kind that is expected: {}.", T::data_type());
        self.values()?.iter().map(|row| T::from_value(row).ok_or_else(unfit)).collect()
    }

    /// The row of an aggregate with no keys.
    pub fn only<T: Typed>(&self) -> Result<T> {
        self.collect()?.pop().ok_or_else(|| internal!("An aggregate gave no row."))
    }
}
