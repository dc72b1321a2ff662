//! An entry in the table of functions: everything about one function in one place.
//!
//! Binding turns a call into an expression. It checks and casts the arguments, prepares constants,
//! and either attaches a kernel or rewrites the call to other functions.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use firesteel_types::{DataType, Error, Result, Settings, bail, error, internal};

use crate::{Expr, Function, Kernel, SortKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Scalar,
    /// Binds to an expression over calls with [`Kernel::Aggregate`], as `avg` may to a sum and a count.
    Aggregate,
    /// Binds to an expression over calls with [`Kernel::Window`].
    Window,
    /// Binds to an array of structs: each element is a row, each field a column.
    Generator,
}

type Bind = dyn Fn(Call) -> Result<Expr> + Send + Sync;
type Title = dyn Fn(&str, &[String]) -> String + Send + Sync;
type TypedTitle = fn(&[String], &[&DataType]) -> Option<String>;

/// The definition that binds every call with a collated argument, under the called function's name.
pub const COLLATED_CALL: &str = "collated_call";

const LEGACY_PREFIX: &str = "spark.sql.legacy.";

/// Finds a function by its lower-case name.
pub type Lookup = fn(&str) -> Option<&'static Definition>;

#[derive(Clone)]
pub struct Definition {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub kind: FunctionKind,
    pub arity: RangeInclusive<usize>,
    /// For `name => value` arguments. A parameter that is skipped is bound to an untyped null.
    pub parameters: &'static [&'static str],
    pub doc: &'static str,
    title: Option<Arc<Title>>,
    typed_title: Option<TypedTitle>,
    bind: Option<Arc<Bind>>,
}

pub fn scalar(name: &'static str) -> Definition {
    Definition {
        name,
        aliases: &[],
        kind: FunctionKind::Scalar,
        arity: 0..=usize::MAX,
        parameters: &[],
        doc: "",
        title: None,
        typed_title: None,
        bind: None,
    }
}

pub fn aggregate(name: &'static str) -> Definition {
    Definition { kind: FunctionKind::Aggregate, ..scalar(name) }
}

pub fn window(name: &'static str) -> Definition {
    Definition { kind: FunctionKind::Window, ..scalar(name) }
}

pub fn generator(name: &'static str) -> Definition {
    Definition { kind: FunctionKind::Generator, ..scalar(name) }
}

impl Definition {
    pub fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub fn arity(self, arity: RangeInclusive<usize>) -> Self {
        Self { arity, ..self }
    }

    pub fn parameters(self, parameters: &'static [&'static str]) -> Self {
        Self { parameters, ..self }
    }

    pub fn doc(self, doc: &'static str) -> Self {
        Self { doc, ..self }
    }

    /// How a result column is named, from the name as called and the arguments' own titles.
    pub fn title(self, title: impl Fn(&str, &[String]) -> String + Send + Sync + 'static) -> Self {
        Self { title: Some(Arc::new(title)), ..self }
    }

    /// For a title that depends on the arguments' types. Where it gives none, the plain title holds.
    pub fn typed_title(self, title: TypedTitle) -> Self {
        Self { typed_title: Some(title), ..self }
    }

    /// [`Definition::title_for`], for a caller that knows the arguments' types.
    pub fn title_with_types(&self, called: &str, args: &[String], types: &[&DataType]) -> String {
        self.typed_title.and_then(|title| title(args, types)).unwrap_or_else(|| self.title_for(called, args))
    }

    pub fn bind(self, bind: impl Fn(Call) -> Result<Expr> + Send + Sync + 'static) -> Self {
        Self { bind: Some(Arc::new(bind)), ..self }
    }

    pub fn title_for(&self, called: &str, args: &[String]) -> String {
        self.title.as_ref().map_or_else(|| format!("{called}({})", args.join(", ")), |title| title(called, args))
    }

    pub fn apply(&self, call: Call) -> Result<Expr> {
        if !self.arity.contains(&call.args.len()) {
            let expected = match (*self.arity.start(), *self.arity.end()) {
                (least, usize::MAX) => format!("at least {least}"),
                (least, most) if least == most => least.to_string(),
                (least, most) => format!("{least} to {most}"),
            };
            bail!(
                Analysis,
                "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
                "`{}` takes {expected} arguments, not {}.",
                self.name,
                call.args.len()
            );
        }
        let operands = call.args.iter().chain(call.order.iter().map(|key| &key.expr));
        let collated = operands.map(Expr::data_type).any(DataType::has_collation);
        let binder = collated.then(|| (call.lookup)(COLLATED_CALL)).flatten().unwrap_or(self);
        crate::recipe::record_call(self.name, call, &|call| binder.body(call))
    }

    fn body(&self, call: Call) -> Result<Expr> {
        self.bind.as_ref().ok_or_else(|| internal!("`{}` has no body.", self.name))?(call)
    }
}

/// The lambdas among a call's arguments, which cannot be typed until the function says what it passes them.
pub trait Lambdas {
    /// The number of parameters, or `None` if that argument is no lambda.
    fn parameter_count(&self, argument: usize) -> Option<usize>;

    /// An [`Op::Lambda`](crate::Op::Lambda) over parameters of these types and nullabilities. An argument
    /// that is no lambda becomes one that ignores its parameters.
    fn resolve(&mut self, argument: usize, parameters: &[(DataType, bool)]) -> Result<Expr>;
}

pub struct Call<'a> {
    /// The definition's own name, whichever alias was called.
    pub name: &'static str,
    /// A lambda's place is held by an untyped null.
    pub args: Vec<Expr>,
    pub settings: &'a Settings,
    pub lookup: Lookup,
    pub lambdas: Option<&'a mut dyn Lambdas>,
    pub distinct: bool,
    pub ignore_nulls: bool,
    /// Whether `RESPECT NULLS` was written.
    pub respect_nulls: bool,
    /// `WITHIN GROUP (ORDER BY ...)` for an aggregate; the window's order for a window function.
    pub order: Vec<SortKey>,
    /// When the query began, in microseconds since 1970.
    pub now: i64,
}

impl<'a> Call<'a> {
    pub fn new(definition: &Definition, args: Vec<Expr>, settings: &'a Settings, lookup: Lookup, now: i64) -> Self {
        Self {
            name: definition.name,
            args,
            settings,
            lookup,
            lambdas: None,
            distinct: false,
            ignore_nulls: false,
            respect_nulls: false,
            order: Vec::new(),
            now,
        }
    }

    /// Binds with the function's own body, whatever collations the arguments have.
    pub fn bind_as_it_is(self) -> Result<Expr> {
        (self.lookup)(self.name)
            .ok_or_else(|| internal!("`{}` is not in the table of functions.", self.name))?
            .body(self)
    }

    /// Binds another function, for rewrites.
    pub fn invoke(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let definition = (self.lookup)(name).ok_or_else(|| internal!("`{name}` is not in the table of functions."))?;
        definition.apply(Call::new(definition, args, self.settings, self.lookup, self.now))
    }

    /// This function with a kernel that may have captured the constant arguments, the modifiers and the settings.
    pub fn function(&self, kernel: Kernel) -> Function {
        let constants: Vec<_> =
            self.args.iter().map(|arg| (arg.is_foldable().then_some(arg), arg.data_type())).collect();
        let order: Vec<_> = self.order.iter().map(|key| (key.descending, key.nulls_first)).collect();
        let from_legacy = self.settings.explicit().range::<str, _>((Bound::Included(LEGACY_PREFIX), Bound::Unbounded));
        let legacy: Vec<_> = from_legacy.take_while(|(key, _)| key.starts_with(LEGACY_PREFIX)).collect();
        Function::new(
            self.name,
            (
                constants,
                order,
                (self.ignore_nulls, self.respect_nulls),
                self.settings.ansi,
                self.settings.zone.name(),
                legacy,
            ),
            kernel,
        )
    }

    /// The error for an argument of the wrong type.
    pub fn wrong_type(&self, argument: usize, expected: &str) -> Error {
        let (name, found) = (self.name, self.args[argument].data_type().sql());
        error!(
            Analysis,
            "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE",
            "Argument {} of `{name}` must be {expected}, not {found}.",
            argument + 1
        )
    }
}
