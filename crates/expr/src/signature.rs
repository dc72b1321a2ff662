//! Declares a function's parameters, and gives its binding the tools that most need.

use arrow::array::ArrayRef;
use firesteel_types::arrow::array_of;
use firesteel_types::{DataType, Error, Literal, Result, Value, Zone, bail, error};

use crate::kernel::retype;
use crate::text::{Style, value_to_string};
use crate::{Call, CastMode, Definition, Expr, Function, Kernel, Param, cast, wider_type};

/// A definition whose arguments are checked and cast before its own binding sees them.
pub struct Signature {
    definition: Definition,
    params: Vec<Param>,
    defaults: Vec<Literal>,
    optional: usize,
    repeats: bool,
    exact: bool,
    result: DataType,
    nullable: bool,
}

impl Definition {
    pub fn takes(self, params: impl Into<Vec<Param>>) -> Signature {
        Signature {
            definition: self,
            params: params.into(),
            defaults: Vec::new(),
            optional: 0,
            repeats: false,
            exact: false,
            result: DataType::Null,
            nullable: false,
        }
    }

    /// Result columns are named by this, whichever alias was called.
    pub fn titled(self, name: &'static str) -> Self {
        self.title(move |_, args| format!("{name}({})", args.join(", ")))
    }

    /// Result columns are named as in `(a + b)`.
    pub fn infix(self, symbol: &'static str) -> Self {
        self.title(move |_, args| format!("({})", args.join(&format!(" {symbol} "))))
    }
}

impl Signature {
    /// The last parameters take these values when they are left out. Titles show them.
    pub fn defaults(mut self, defaults: impl Into<Vec<Literal>>) -> Self {
        self.defaults = defaults.into();
        self.optional = self.defaults.len();
        self
    }

    /// The last `count` parameters may be left out.
    pub fn optional(self, count: usize) -> Self {
        Self { optional: count, ..self }
    }

    /// The last parameter may be given many times.
    pub fn repeating(self) -> Self {
        Self { repeats: true, ..self }
    }

    /// Only an untyped null is cast.
    pub fn exact(self) -> Self {
        Self { exact: true, ..self }
    }

    pub fn returns(self, result: impl Into<DataType>) -> Self {
        Self { result: result.into(), ..self }
    }

    /// The result is nullable even when no argument is.
    pub fn nullable(self) -> Self {
        Self { nullable: true, ..self }
    }

    /// A strict function.
    pub fn kernel(self, kernel: Kernel) -> Definition {
        self.prepare(move |_| Ok(kernel.clone()))
    }

    /// A strict function whose kernel depends on the settings or on constant arguments.
    pub fn prepare(self, prepare: impl Fn(&Call) -> Result<Kernel> + Send + Sync + 'static) -> Definition {
        let result = self.result.clone();
        self.bind(move |call| Ok(call.strict(result.clone(), prepare(&call)?)))
    }

    pub fn bind(self, bind: impl Fn(Call) -> Result<Expr> + Send + Sync + 'static) -> Definition {
        let Self { mut definition, params, defaults, optional, repeats, exact, nullable, .. } = self;
        let least = params.len() - optional;
        if !defaults.is_empty() {
            let (plain, shown) = (definition.clone(), defaults.clone());
            definition = definition.title(move |name, args| {
                let left_out = shown.iter().skip(args.len().saturating_sub(least)).map(default_title);
                plain.title_for(name, &args.iter().cloned().chain(left_out).collect::<Vec<_>>())
            });
        }
        definition.arity(least..=if repeats { usize::MAX } else { params.len() }).bind(move |mut call| {
            let param = |argument: usize| params[argument.min(params.len() - 1)];
            let needs_cast =
                |at: &usize| !param(*at).accepts(call.type_of(*at)) && *call.type_of(*at) != DataType::Null;
            if exact && let Some(argument) = (0..call.args.len()).find(needs_cast) {
                return Err(call.wrong_type(argument, &param(argument).to_string()));
            }
            call.args.extend(defaults.iter().skip(call.args.len() - least).cloned().map(Expr::literal));
            call.expect_all(&params)?;
            bind(call).map(|bound| bound.with_nullable(nullable || bound.nullable()))
        })
    }
}

fn default_title(default: &Literal) -> String {
    value_to_string(&default.value, &default.data_type, Style::Pretty, &Zone::utc()).unwrap_or_default()
}

/// The name of the function that gives the microseconds from 1970 to the start of the query.
pub const QUERY_START: &str = "query_start";

impl Kernel {
    /// For a function that is not worth a vectorised kernel. `compute` sees nulls too.
    pub fn values(result: DataType, compute: impl Fn(Vec<Value>) -> Result<Value> + Send + Sync + 'static) -> Self {
        Self::rows(move |arguments| {
            let row = |row| compute(arguments.vectors.iter().map(|vector| vector.value(row)).collect());
            array_of(&(0..arguments.rows).map(row).collect::<Result<Vec<_>>>()?, &result)
        })
    }

    /// For a function of one argument.
    pub fn unary(compute: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self::rows(move |arguments| compute(&arguments.vectors[0].array))
    }

    /// Labels the stored values that a kernel gives with the type that they have.
    #[must_use]
    pub fn giving(self, result: &DataType) -> Self {
        match (self, result.to_arrow()) {
            (Self::Rows(kernel), arrow_type) if arrow_type.is_temporal() || matches!(result, DataType::Decimal(..)) => {
                Self::rows(move |arguments| retype(kernel(arguments)?, &arrow_type))
            }
            (kernel, _) => kernel,
        }
    }
}

impl Call<'_> {
    pub fn type_of(&self, argument: usize) -> &DataType {
        self.args[argument].data_type()
    }

    /// A cast in the session's mode.
    pub fn cast(&self, expr: Expr, to: &DataType) -> Result<Expr> {
        cast(expr, to, CastMode::of(self.settings), self.settings)
    }

    pub fn cast_argument(&mut self, argument: usize, to: &DataType) -> Result<()> {
        self.args[argument] = self.cast(self.args[argument].clone(), to)?;
        Ok(())
    }

    /// Checks one argument, and casts it as Spark does implicitly.
    pub fn expect(&mut self, argument: usize, param: Param) -> Result<()> {
        let to = param.implicit_type(self.type_of(argument), self.settings);
        self.cast_argument(argument, &to.ok_or_else(|| self.wrong_type(argument, &param.to_string()))?)
    }

    /// [`Call::expect`] for every argument. The last of `params` repeats.
    pub fn expect_all(&mut self, params: &[Param]) -> Result<()> {
        (0..self.args.len()).try_for_each(|argument| self.expect(argument, params[argument.min(params.len() - 1)]))
    }

    /// Casts these arguments to their common type, and gives it.
    pub fn unify(&mut self, arguments: impl IntoIterator<Item = usize>) -> Result<DataType> {
        let arguments: Vec<usize> = arguments.into_iter().collect();
        let types: Vec<DataType> = arguments.iter().map(|argument| self.type_of(*argument).clone()).collect();
        let common = wider_type(&types, self.settings).ok_or_else(|| self.mismatch("DATA_DIFF_TYPES"))?;
        arguments.into_iter().try_for_each(|argument| self.cast_argument(argument, &common))?;
        Ok(common)
    }

    /// The error for arguments whose types do not go together.
    pub fn mismatch(&self, kind: &str) -> Error {
        let types: Vec<String> = self.args.iter().map(|arg| arg.data_type().sql()).collect();
        error!(Analysis, format!("DATATYPE_MISMATCH.{kind}"), "`{}` cannot take {}.", self.name, types.join(", "))
    }

    /// An argument's value, if it is given, is the same for all rows, and can be computed without an error.
    pub fn known(&self, argument: usize) -> Option<Value> {
        self.args.get(argument)?.constant().ok()?
    }

    /// The value of an argument that must be constant. Null if it is left out.
    pub fn constant(&self, argument: usize) -> Result<Value> {
        match self.args.get(argument).map_or(Ok(Some(Value::Null)), Expr::constant)? {
            Some(value) => Ok(value),
            None => bail!(
                Analysis,
                "DATATYPE_MISMATCH.NON_FOLDABLE_INPUT",
                "Argument {} of `{}` must be a constant.",
                argument + 1,
                self.name
            ),
        }
    }

    /// A value that is made from the time at which the query begins.
    ///
    /// A DataFrame may run long after it is analyzed, so the optimizer
    /// puts that run's time in place of [`QUERY_START`].
    pub fn of_clock(&self, result: DataType, value: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Expr {
        let now = self.now;
        let start = Function::new(QUERY_START, (), Kernel::values(DataType::Long, move |_| Ok(Value::Int(now))))
            .apply(Vec::new(), DataType::Long);
        let kernel =
            Kernel::values(result.clone(), move |row| Ok(Value::Int(value(row[0].as_int().unwrap_or_default()))));
        self.function(kernel).apply(vec![start], result)
    }

    /// The call, null whenever an argument is.
    pub fn strict(&self, result: impl Into<DataType>, kernel: Kernel) -> Expr {
        let result = result.into();
        if self.args.iter().any(|arg| arg.as_literal() == Some(&Value::Null)) {
            return Expr::null(result);
        }
        self.function(kernel.giving(&result)).strict().apply(self.args.clone(), result)
    }

    /// The call, with a kernel that decides for itself what nulls mean.
    pub fn lenient(&self, result: impl Into<DataType>, nullable: bool, kernel: Kernel) -> Expr {
        let result = result.into();
        self.function(kernel.giving(&result)).apply(self.args.clone(), result).with_nullable(nullable)
    }

    /// The strict call, computed on one row's [`Value`]s at a time.
    pub fn by_value(
        &self,
        result: impl Into<DataType>,
        compute: impl Fn(Vec<Value>) -> Result<Value> + Send + Sync + 'static,
    ) -> Expr {
        let result = result.into();
        let strictly =
            move |row: Vec<Value>| if row.iter().any(Value::is_null) { Ok(Value::Null) } else { compute(row) };
        self.strict(result.clone(), Kernel::values(result, strictly))
    }

    /// A volatile call whose kernel keeps a state for each partition. `start` is given the partition's seed: its
    /// index plus the constant argument at `seed`, or plus a random number if there is none.
    pub fn seeded<S: Send + 'static>(
        &self,
        seed: usize,
        result: impl Into<DataType>,
        start: fn(i64) -> S,
        run: impl Fn(&mut S, &crate::Arguments) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Expr> {
        let seed = match self.args.get(seed) {
            None => crate::recipe::random_seed(),
            Some(given) if given.is_foldable() => self.constant(seed)?.as_int().unwrap_or(0),
            Some(_) => {
                bail!(Analysis, "SEED_EXPRESSION_IS_UNFOLDABLE", "The seed of `{}` must be a constant.", self.name)
            }
        };
        let key = crate::ColumnId::fresh();
        let kernel = Kernel::rows(move |arguments| {
            let start = || start(seed.wrapping_add(arguments.partition.index as i64));
            arguments.partition.with_state(key, start, |state| run(state, arguments))
        });
        Ok(self.function(kernel).volatile().apply(self.args.clone(), result.into()).with_nullable(false))
    }

    /// Fails unless values of this type can be compared.
    pub fn expect_orderable(&self, data_type: &DataType) -> Result<()> {
        if data_type.is_orderable() { Ok(()) } else { Err(self.mismatch("INVALID_ORDERING_TYPE")) }
    }

    pub fn any_nullable(&self) -> bool {
        self.args.iter().any(Expr::nullable)
    }

    /// Another function on these arguments under ANSI rules, as `try_` forms need. Errors in the arguments
    /// themselves stay errors; those of the function become nulls.
    pub fn attempt(&self, name: &str) -> Result<Expr> {
        let mut settings = self.settings.clone();
        settings.ansi = true;
        let hide = |arg: &Expr| match arg.is_foldable() {
            true => arg.clone(),
            false => crate::Column::fresh(arg.data_type().clone(), arg.nullable()).expr(),
        };
        let stand_ins: Vec<Expr> = self.args.iter().map(hide).collect();
        let call = Call { settings: &settings, args: Vec::new(), lambdas: None, order: Vec::new(), ..*self };
        let body = call.invoke(name, stand_ins.clone())?.null_on_error();
        let (positions, layout): (Vec<usize>, Vec<_>) =
            stand_ins.iter().enumerate().filter_map(|(position, arg)| Some((position, arg.as_column()?))).unzip();
        let (result, program) = (body.data_type().clone(), crate::Program::new(vec![body], layout));
        let kernel = Kernel::rows(move |arguments| {
            let columns = positions.iter().map(|position| arguments.array(*position)).collect::<Result<Vec<_>>>()?;
            program.frame(&columns, arguments.rows, arguments.partition).array(&program.exprs()[0])
        });
        Ok(self.lenient(result, true, kernel))
    }
}

impl Expr {
    /// The same value, for a cast: next to a decimal it keeps all its type's digits, where a literal would not.
    #[must_use]
    pub fn unlike_literal(self) -> Self {
        if matches!(self.as_literal(), Some(Value::Int(_))) && self.data_type().is_integral() {
            Self::coalesce(vec![self])
        } else {
            self
        }
    }

    /// A strict call of a function that is in no table. `variant` covers what the kernel captured.
    pub fn strict(
        name: &'static str,
        variant: impl std::hash::Hash,
        args: Vec<Expr>,
        result: DataType,
        kernel: Kernel,
    ) -> Self {
        Function::new(name, variant, kernel.giving(&result)).strict().apply(args, result)
    }
}
