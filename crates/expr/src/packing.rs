//! Values that hold expressions, as bytes for another process of the same build.
//!
//! Expressions share nodes and may be very deep. So each node, recipe and set of settings is written once, in a table
//! that comes first and in which every entry follows those that it names. Serde has no place for such a table, and so
//! the thread holds it.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use firesteel_types::{DataType, Error, Result, Settings, descend, internal};
use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_bytes::ByteBuf;

use crate::recipe::{Kernels, Origin, Recipe, Step};
use crate::{Expr, Function, Lookup, Op};

static LOOKUP: OnceLock<Lookup> = OnceLock::new();

/// Names the table of functions that [`unpack`] binds with.
pub fn unpack_functions_from(lookup: Lookup) {
    LOOKUP.get_or_init(|| lookup);
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Kind {
    Expr,
    Recipe,
    Settings,
}

enum Unpacked {
    Expr(Expr),
    Recipe(Arc<Recipe>, Kernels),
    Settings(Settings),
}

#[derive(Default)]
struct Table {
    entries: Vec<(Kind, ByteBuf)>,
    /// By address.
    places: HashMap<usize, usize>,
    /// Keeps those addresses from being used again.
    held: Vec<Expr>,
    settings: Vec<(Settings, usize)>,
    unpacked: Vec<Unpacked>,
}

thread_local! {
    static TABLE: RefCell<Table> = RefCell::default();
}

fn with_own_table<T>(work: impl FnOnce() -> T) -> T {
    let outer = TABLE.take();
    let result = work();
    TABLE.set(outer);
    result
}

fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    rmp_serde::to_vec(value).map_err(|cause| internal!("A plan cannot be packed: {cause}"))
}

fn unreadable(cause: rmp_serde::decode::Error) -> Error {
    internal!("A packed value cannot be read: {cause}")
}

pub fn pack<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    with_own_table(|| {
        let body = encode(value)?;
        Ok([encode(&TABLE.take().entries)?, body].concat())
    })
}

pub fn unpack<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T> {
    with_own_table(|| {
        read_table(&mut bytes)?;
        rmp_serde::from_slice(bytes).map_err(unreadable)
    })
}

fn read_table(bytes: &mut &[u8]) -> Result<()> {
    for (kind, entry) in rmp_serde::from_read::<_, Vec<(Kind, ByteBuf)>>(bytes).map_err(unreadable)? {
        let unpacked = match kind {
            Kind::Expr => {
                let (op, args, data_type, nullable): (Op, Vec<Expr>, DataType, bool) =
                    rmp_serde::from_slice(&entry).map_err(unreadable)?;
                Unpacked::Expr(Expr::new(op, args, data_type, nullable))
            }
            Kind::Recipe => read_recipe(&entry)?,
            Kind::Settings => Unpacked::Settings(rmp_serde::from_slice(&entry).map_err(unreadable)?),
        };
        TABLE.with_borrow_mut(|table| table.unpacked.push(unpacked));
    }
    Ok(())
}

fn read_recipe(entry: &[u8]) -> Result<Unpacked> {
    let (step, settings, lambdas, seed): (Option<Step>, usize, Vec<Expr>, Option<i64>) =
        rmp_serde::from_slice(entry).map_err(unreadable)?;
    let settings = find(settings, |found| if let Unpacked::Settings(it) = found { Some(it.clone()) } else { None })?;
    let seed = seed.map_or_else(OnceLock::new, OnceLock::from);
    let recipe = Arc::new(Recipe { step, settings, lambdas: lambdas.into(), seed });
    let kernels = recipe.follow(*LOOKUP.get().ok_or_else(|| internal!("There is no table of functions."))?)?;
    Ok(Unpacked::Recipe(recipe, kernels))
}

fn find<T>(place: usize, take: impl FnOnce(&Unpacked) -> Option<T>) -> Result<T> {
    let found = TABLE.with_borrow(|table| table.unpacked.get(place).and_then(take));
    found.ok_or_else(|| internal!("A packed expression was not bound again as it was at first."))
}

fn append(kind: Kind, entry: Vec<u8>) -> usize {
    TABLE.with_borrow_mut(|table| {
        table.entries.push((kind, entry.into()));
        table.entries.len() - 1
    })
}

fn place_of(address: usize, kind: Kind, write: &dyn Fn() -> Result<Vec<u8>>) -> Result<usize> {
    if let Some(place) = TABLE.with_borrow(|table| table.places.get(&address).copied()) {
        return Ok(place);
    }
    let place = append(kind, descend(write)?);
    TABLE.with_borrow_mut(|table| table.places.insert(address, place));
    Ok(place)
}

fn place_of_expr(expr: &Expr) -> Result<usize> {
    place_of(expr.address(), Kind::Expr, &|| {
        TABLE.with_borrow_mut(|table| table.held.push(expr.clone()));
        encode(&(expr.op(), expr.args(), expr.data_type(), expr.nullable()))
    })
}

fn place_of_settings(settings: &Settings) -> Result<usize> {
    let known = |table: &Table| table.settings.iter().find(|(known, _)| known == settings).map(|(_, place)| *place);
    if let Some(place) = TABLE.with_borrow(known) {
        return Ok(place);
    }
    let place = append(Kind::Settings, encode(settings)?);
    TABLE.with_borrow_mut(|table| table.settings.push((settings.clone(), place)));
    Ok(place)
}

/// A function's recipe, its kernel's place in what that makes, its name, its variant, and whether it is strict and
/// volatile.
type PackedFunction = (usize, usize, String, u64, bool, bool);

fn pack_function(function: &Function) -> Result<PackedFunction> {
    let Function { name, variant, strict, volatile, origin, .. } = function;
    let Origin { recipe, place } = origin.as_ref().ok_or_else(|| internal!("`{name}` was made outside a binding."))?;
    let recipe = place_of(Arc::as_ptr(recipe) as usize, Kind::Recipe, &|| {
        let lambdas = recipe.lambdas.lock().clone();
        encode(&(&recipe.step, place_of_settings(&recipe.settings)?, lambdas, recipe.seed.get()))
    })?;
    Ok((recipe, *place, (*name).into(), *variant, *strict, *volatile))
}

fn unpack_function((recipe, place, called, variant, strict, volatile): PackedFunction) -> Result<Function> {
    find(recipe, |found| {
        let Unpacked::Recipe(recipe, kernels) = found else { return None };
        let (name, kernel) = kernels.get(place).filter(|(name, _)| *name == called)?.clone();
        Some(Function {
            name,
            variant,
            origin: Some(Origin { recipe: recipe.clone(), place }),
            kernel,
            strict,
            volatile,
        })
    })
}

impl Serialize for Expr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        place_of_expr(self).map_err(|cause| ser::Error::custom(cause.message()))?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let take = |found: &Unpacked| if let Unpacked::Expr(expr) = found { Some(expr.clone()) } else { None };
        find(usize::deserialize(deserializer)?, take).map_err(de::Error::custom)
    }
}

impl Serialize for Function {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        pack_function(self).map_err(|cause| ser::Error::custom(cause.message()))?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Function {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        unpack_function(PackedFunction::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
