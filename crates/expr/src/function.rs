//! A function that is bound to its argument types, ready to run.

use std::any::Any;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Datum, UInt32Array};
use firesteel_types::arrow::value_at;
use firesteel_types::{DataType, Result, Value};

use crate::recipe::{self, Origin};
use crate::{ColumnId, Expr, Frame, Op, Partition};

/// An expression's values for a batch: one for each row, or a single one for all.
#[derive(Clone, Debug)]
pub struct Vector {
    pub array: ArrayRef,
    pub constant: bool,
}

impl Vector {
    pub fn of(array: ArrayRef) -> Self {
        Self { array, constant: false }
    }

    /// Where in `array` a row's value is.
    #[inline]
    pub fn index(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    pub fn value(&self, row: usize) -> Value {
        value_at(&self.array, self.index(row))
    }

    /// One value for each row.
    pub fn expand(&self, rows: usize) -> Result<ArrayRef> {
        if !self.constant || rows == 1 {
            return Ok(self.array.clone());
        }
        Ok(arrow::compute::take(&self.array, &UInt32Array::from(vec![0; rows]), None)?)
    }
}

impl Datum for Vector {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.constant)
    }
}

/// What a kernel is given. When every argument is constant it gets one row, and none is marked constant,
/// so a kernel of one argument never sees a constant.
pub struct Arguments<'a> {
    pub vectors: &'a [Vector],
    /// The length of the result. Never 0.
    pub rows: usize,
    pub partition: &'a Partition,
}

type RowsKernel = dyn Fn(&Arguments) -> Result<ArrayRef> + Send + Sync;
type LazyKernel = dyn Fn(&[Expr], &Frame) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
pub enum Kernel {
    /// Takes evaluated arguments.
    Rows(Arc<RowsKernel>),
    /// Evaluates its own arguments, as higher-order functions must.
    Lazy(Arc<LazyKernel>),
    /// Run by the operators for grouping and windows, which know the type inside.
    Aggregate(Arc<dyn Any + Send + Sync>),
    /// Run by the window operator alone.
    Window(Arc<dyn Any + Send + Sync>),
}

impl Kernel {
    pub fn rows(kernel: impl Fn(&Arguments) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self::Rows(Arc::new(kernel))
    }

    pub fn lazy(kernel: impl Fn(&[Expr], &Frame) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self::Lazy(Arc::new(kernel))
    }
}

/// Functions of the same name and variant are held to compute the same from the same arguments.
#[derive(Clone)]
pub struct Function {
    pub name: &'static str,
    pub(crate) variant: u64,
    /// Nothing for a function that was made outside of any binding, and so cannot be packed.
    pub(crate) origin: Option<Origin>,
    pub kernel: Kernel,
    /// Null whenever an argument is null. The optimizer relies on it.
    pub strict: bool,
    pub volatile: bool,
}

impl Function {
    /// `variant` must cover all that the kernel captured: modes, zones, prepared constants.
    pub fn new(name: &'static str, variant: impl Hash, kernel: Kernel) -> Self {
        let variant = foldhash::quality::FixedState::default().hash_one(variant);
        Self { name, variant, origin: recipe::note(name, &kernel), kernel, strict: false, volatile: false }
    }

    #[must_use]
    pub fn strict(self) -> Self {
        Self { strict: true, ..self }
    }

    /// Never folded, moved or merged with another call.
    #[must_use]
    pub fn volatile(self) -> Self {
        Self { volatile: true, variant: ColumnId::fresh().0, ..self }
    }

    /// The call, nullable if an argument is. See [`Expr::with_nullable`] for other rules.
    pub fn apply(self, args: Vec<Expr>, data_type: DataType) -> Expr {
        let nullable = args.iter().any(Expr::nullable);
        Expr::new(Op::Function(self), args, data_type, nullable)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.variant) == (other.name, other.variant)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, self.variant).hash(state);
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
