//! The three shapes of work that travel to the data. Each is a serde value, known elsewhere by its type's name.

use std::any::type_name;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use firesteel_expr::Kernel;
use firesteel_functions_vector::{APPLY_MODEL, raw};
use firesteel_plan::Expr;
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{DataType, Literal, Result, UserType, Value, internal};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Family;

/// Adds up something over all rows. It may be run twice on a partition, so it must depend on nothing but its input.
pub trait Pass: Serialize + DeserializeOwned + Send + Sync + 'static {
    type Sum: Serialize + DeserializeOwned + Send;

    fn start(&self, partition: usize) -> Self::Sum;

    fn add(&self, sum: &mut Self::Sum, batch: &RecordBatch) -> Result<()>;

    /// Called beside the data, after a partition's last batch.
    fn end(&self, _sum: &mut Self::Sum) -> Result<()> {
        Ok(())
    }

    /// Called on the driver, in the order of the partitions.
    fn merge(&self, sum: &mut Self::Sum, more: Self::Sum) -> Result<()>;
}

/// Turns each partition into other rows.
pub trait Step: Serialize + DeserializeOwned + Send + Sync + 'static {
    type State: Default + Send;

    fn types(&self) -> Vec<DataType>;

    /// Is given each batch, and then nothing.
    fn next(&self, state: &mut Self::State, batch: Option<&RecordBatch>, partition: usize) -> Result<Vec<RecordBatch>>;
}

/// Computes a column from others, row by row.
pub trait Transform: Serialize + DeserializeOwned + Send + Sync + 'static {
    fn result(&self) -> DataType {
        DataType::vector()
    }

    /// As Spark declares it, which is by the result's class.
    fn is_nullable(&self) -> bool {
        !self.result().is_numeric() && self.result() != DataType::Boolean
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef>;

    fn of(&self, columns: impl IntoIterator<Item = Expr>) -> Result<Expr> {
        let class = Some("Model".into());
        let kind = UserType { jvm_class: class, python_class: None, pickled_class: None, stored: DataType::Binary };
        let model = Literal::new(
            Value::Binary(named(type_name::<Applying<Self>>(), self)?.into()),
            DataType::user_defined(kind),
        );
        Ok(Expr::call(APPLY_MODEL, [Expr::Literal(model)].into_iter().chain(columns)))
    }
}

/// A pass or a step, for the host to run on each partition.
pub trait Task: Send + Sync {
    fn name(&self) -> &'static str;

    fn types(&self) -> Vec<DataType>;

    /// What [`open_task`] takes.
    fn to_bytes(&self) -> Result<Vec<u8>>;

    fn start(self: Arc<Self>, partition: usize) -> Run;
}

/// Is given each batch of a partition, and then nothing.
pub type Run = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Vec<RecordBatch>> + Send>;

/// Names a transform, so that one type can also be a pass.
struct Applying<T>(std::marker::PhantomData<T>);
pub(crate) struct Summing<P>(pub P);
pub(crate) struct Stepping<S>(pub S);

impl<P: Pass> Task for Summing<P> {
    fn name(&self) -> &'static str {
        type_name::<P>()
    }

    fn types(&self) -> Vec<DataType> {
        vec![DataType::Binary]
    }

    fn to_bytes(&self) -> Result<Vec<u8>> {
        named(self.name(), &self.0)
    }

    fn start(self: Arc<Self>, partition: usize) -> Run {
        let mut sum = None;
        Box::new(move |batch| match (batch, &mut sum) {
            (Some(batch), sum) => {
                self.0.add(sum.get_or_insert_with(|| self.0.start(partition)), batch).map(|()| Vec::new())
            }
            (None, None) => Ok(Vec::new()),
            (None, Some(sum)) => {
                self.0.end(sum)?;
                Ok(vec![row_of_cells(vec![raw::cell(encode(Vec::new(), sum)?)?])?])
            }
        })
    }
}

impl<S: Step> Task for Stepping<S> {
    fn name(&self) -> &'static str {
        type_name::<S>()
    }

    fn types(&self) -> Vec<DataType> {
        self.0.types()
    }

    fn to_bytes(&self) -> Result<Vec<u8>> {
        named(self.name(), &self.0)
    }

    fn start(self: Arc<Self>, partition: usize) -> Run {
        let mut state = S::State::default();
        Box::new(move |batch| self.0.next(&mut state, batch, partition))
    }
}

/// A block of a layout that an algorithm made for itself is one row of binary cells.
pub fn row_of_cells(cells: Vec<ArrayRef>) -> Result<RecordBatch> {
    batch_of(&schema_of(cells.iter().map(|_| &DataType::Binary)), cells, 1)
}

fn encode(mut bytes: Vec<u8>, value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::encode::write(&mut bytes, value).map_err(|cause| internal!("A model cannot be packed: {cause}"))?;
    Ok(bytes)
}

fn named(name: &str, value: &impl Serialize) -> Result<Vec<u8>> {
    encode([name.as_bytes(), b"\n"].concat(), value)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|cause| internal!("A packed model cannot be read: {cause}"))
}

enum Opened {
    Task(Arc<dyn Task>),
    Transform(Kernel, DataType, bool),
}

/// What makes a pass, a step or a transform again from its bytes. Each must be listed in its crate's [`Family`].
pub struct Kind {
    name: fn() -> &'static str,
    open: fn(&[u8]) -> Result<Opened>,
}

impl Kind {
    pub const fn pass<P: Pass>() -> Self {
        Self { name: type_name::<P>, open: |bytes| Ok(Opened::Task(Arc::new(Summing(decode::<P>(bytes)?)))) }
    }

    pub const fn step<S: Step>() -> Self {
        Self { name: type_name::<S>, open: |bytes| Ok(Opened::Task(Arc::new(Stepping(decode::<S>(bytes)?)))) }
    }

    pub const fn transform<T: Transform>() -> Self {
        fn open<T: Transform>(bytes: &[u8]) -> Result<Opened> {
            let transform: T = decode(bytes)?;
            let (result, nullable) = (transform.result(), transform.is_nullable());
            let kernel = Kernel::rows(move |arguments| {
                let columns = arguments.vectors.iter().map(|vector| vector.expand(arguments.rows));
                transform.apply(&columns.collect::<Result<Vec<_>>>()?)
            });
            Ok(Opened::Transform(kernel, result, nullable))
        }
        Self { name: type_name::<Applying<T>>, open: open::<T> }
    }

    /// So that a kind which nobody listed fails in an embedded engine too.
    pub fn named<'a>(families: &'a [Family], name: &str) -> Result<&'a Self> {
        let found = families.iter().flat_map(|family| family.kinds).find(|kind| (kind.name)() == name);
        found.ok_or_else(|| internal!("No family lists `{name}`."))
    }
}

fn open(families: &[Family], bytes: &[u8]) -> Result<Opened> {
    let end = bytes.iter().position(|byte| *byte == b'\n').ok_or_else(|| internal!("A model has no name."))?;
    (Kind::named(families, &String::from_utf8_lossy(&bytes[..end]))?.open)(&bytes[end + 1..])
}

pub fn open_task(families: &[Family], bytes: &[u8]) -> Result<Arc<dyn Task>> {
    match open(families, bytes)? {
        Opened::Task(task) => Ok(task),
        Opened::Transform(..) => Err(internal!("A transform is no task.")),
    }
}

pub fn bind_model(families: &[Family], bytes: &[u8]) -> Result<(Kernel, DataType, bool)> {
    match open(families, bytes)? {
        Opened::Transform(kernel, result, nullable) => Ok((kernel, result, nullable)),
        Opened::Task(_) => Err(internal!("A task is no transform.")),
    }
}
