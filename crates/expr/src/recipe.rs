//! How each function was made, so that another process can make its kernel again.
//!
//! A kernel is a closure, and cannot be sent. But every one is made while a call or a cast is bound, and binding the
//! same again makes the same kernels in the same order. So a function remembers the outermost binding that was under
//! way, and its place among the kernels that this made.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use firesteel_types::{DataType, Result, Settings, descend, internal};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Call, CastMode, Expr, Kernel, Lambdas, Lookup, SortKey, cast, store_cast};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Step {
    Call(CallStep),
    Cast(Expr, DataType, CastMode),
    Store(Expr, DataType, String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CallStep {
    name: std::borrow::Cow<'static, str>,
    args: Vec<Expr>,
    /// `DISTINCT`, `IGNORE NULLS` and `RESPECT NULLS`.
    modifiers: (bool, bool, bool),
    order: Vec<SortKey>,
    now: i64,
    /// For a call that may have lambdas, the number of parameters of each argument that is one.
    parameter_counts: Option<Vec<Option<usize>>>,
}

pub(crate) struct Recipe {
    /// Empty only while it is dropped.
    pub step: Option<Step>,
    pub settings: Settings,
    /// The lambdas that the binding asked for, in order.
    pub lambdas: Mutex<Vec<Expr>>,
    pub seed: OnceLock<i64>,
}

impl Drop for Recipe {
    fn drop(&mut self) {
        descend(|| {
            self.step = None;
            self.lambdas.get_mut().clear();
        });
    }
}

#[derive(Clone)]
pub(crate) struct Origin {
    pub recipe: Arc<Recipe>,
    pub place: usize,
}

/// Each kernel that a binding has made, with its function's name.
pub(crate) type Kernels = Vec<(&'static str, Kernel)>;

thread_local! {
    static UNDER_WAY: RefCell<Option<(Arc<Recipe>, Kernels)>> = const { RefCell::new(None) };
}

/// Puts back the binding that was under way before, even after a panic.
struct Resume(Option<(Arc<Recipe>, Kernels)>);

impl Drop for Resume {
    fn drop(&mut self) {
        UNDER_WAY.set(self.0.take());
    }
}

fn under<T>(recipe: Option<&Arc<Recipe>>, work: impl FnOnce() -> T) -> (T, Kernels) {
    let _resume = Resume(UNDER_WAY.replace(recipe.map(|recipe| (recipe.clone(), Vec::new()))));
    let result = work();
    (result, UNDER_WAY.take().map(|(_, kernels)| kernels).unwrap_or_default())
}

fn is_under_way() -> bool {
    UNDER_WAY.with_borrow(Option::is_some)
}

pub(crate) fn note(name: &'static str, kernel: &Kernel) -> Option<Origin> {
    UNDER_WAY.with_borrow_mut(|binding| {
        let (recipe, kernels) = binding.as_mut()?;
        kernels.push((name, kernel.clone()));
        Some(Origin { recipe: recipe.clone(), place: kernels.len() - 1 })
    })
}

/// A random number that is the same when the binding is done again.
pub(crate) fn random_seed() -> i64 {
    let draw = || RandomState::new().hash_one(0) as i64;
    UNDER_WAY.with_borrow(|binding| match binding {
        Some((recipe, kernels)) => recipe.seed.get_or_init(draw).wrapping_add((kernels.len() as i64) << 32),
        None => draw(),
    })
}

fn recipe_of(step: Step, settings: &Settings) -> Arc<Recipe> {
    Arc::new(Recipe { step: Some(step), settings: settings.clone(), lambdas: Mutex::default(), seed: OnceLock::new() })
}

pub(crate) fn record(step: Step, settings: &Settings, bind: impl FnOnce() -> Result<Expr>) -> Result<Expr> {
    if is_under_way() { bind() } else { under(Some(&recipe_of(step, settings)), bind).0 }
}

pub(crate) fn record_call(name: &'static str, mut call: Call, bind: &dyn Fn(Call) -> Result<Expr>) -> Result<Expr> {
    if is_under_way() {
        return bind(call);
    }
    let lambdas = call.lambdas.take();
    let counts = |lambdas: &&mut dyn Lambdas| (0..call.args.len()).map(|at| lambdas.parameter_count(at)).collect();
    let step = CallStep {
        name: name.into(),
        args: call.args.clone(),
        modifiers: (call.distinct, call.ignore_nulls, call.respect_nulls),
        order: call.order.clone(),
        now: call.now,
        parameter_counts: lambdas.as_ref().map(counts),
    };
    let recipe = recipe_of(Step::Call(step), call.settings);
    let mut noting = lambdas.map(|lambdas| Noting { lambdas, recipe: &recipe });
    let call = Call { lambdas: noting.as_mut().map(|noting| noting as &mut dyn Lambdas), ..call };
    under(Some(&recipe), || bind(call)).0
}

struct Noting<'a> {
    lambdas: &'a mut dyn Lambdas,
    recipe: &'a Recipe,
}

impl Lambdas for Noting<'_> {
    fn parameter_count(&self, argument: usize) -> Option<usize> {
        self.lambdas.parameter_count(argument)
    }

    /// The calls in a lambda's body are bindings of their own.
    fn resolve(&mut self, argument: usize, parameters: &[(DataType, bool)]) -> Result<Expr> {
        let lambda = under(None, || self.lambdas.resolve(argument, parameters)).0?;
        self.recipe.lambdas.lock().push(lambda.clone());
        Ok(lambda)
    }
}

struct Noted<'a>(&'a [Option<usize>], std::vec::IntoIter<Expr>);

impl Lambdas for Noted<'_> {
    fn parameter_count(&self, argument: usize) -> Option<usize> {
        *self.0.get(argument)?
    }

    fn resolve(&mut self, _: usize, _: &[(DataType, bool)]) -> Result<Expr> {
        self.1.next().ok_or_else(|| internal!("A call asks for more lambdas than it did at first."))
    }
}

impl Recipe {
    /// Binds again.
    pub fn follow(self: &Arc<Self>, lookup: Lookup) -> Result<Kernels> {
        let (bound, kernels) = under(Some(self), || match self.step.clone() {
            Some(Step::Call(step)) => self.call(step, lookup),
            Some(Step::Cast(expr, to, mode)) => cast(expr, &to, mode, &self.settings),
            Some(Step::Store(expr, to, column)) => store_cast(expr, &to, &column, &self.settings),
            None => Err(internal!("A recipe has no step.")),
        });
        bound.map(|_| kernels)
    }

    fn call(&self, step: CallStep, lookup: Lookup) -> Result<Expr> {
        let CallStep { name, args, modifiers: (distinct, ignore_nulls, respect_nulls), order, now, .. } = step;
        let definition = lookup(&name).ok_or_else(|| internal!("`{name}` is not in the table of functions."))?;
        let lambdas = self.lambdas.lock().clone();
        let mut noted = step.parameter_counts.as_deref().map(|counts| Noted(counts, lambdas.into_iter()));
        let lambdas = noted.as_mut().map(|noted| noted as &mut dyn Lambdas);
        let call = Call::new(definition, args, &self.settings, lookup, now);
        definition.apply(Call { lambdas, distinct, ignore_nulls, respect_nulls, order, ..call })
    }
}
