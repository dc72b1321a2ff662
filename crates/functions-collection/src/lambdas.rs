//! Higher-order functions. A lambda runs once for a whole batch, on a frame with one row for each item.

use arrow::array::UInt32Array;
use arrow::buffer::OffsetBuffer;
use firesteel_expr::kernel::{Keys, Lists, collect, primitives};
use firesteel_expr::prelude::*;
use firesteel_expr::{Frame, Op, Widening, common_type};
use firesteel_types::arrow::{list_array, map_array};
use foldhash::HashMap;

use crate::arrays::{choose_from, side_by_side};
use crate::maps::MapMaker;
use crate::picks::{Choice, gather, pool};
use crate::{element_of, entry_of};

/// How a lambda's parameter shows in a title.
pub(crate) const LAMBDA_VARIABLE: &str = "namedlambdavariable()";

/// Types a lambda that takes the first `least` or more of `offered`, and gives the type of its body.
pub(crate) fn resolve(
    call: &mut Call,
    argument: usize,
    offered: &[(DataType, bool)],
    least: usize,
) -> Result<DataType> {
    let name = call.name;
    let lambdas = call.lambdas.as_mut().ok_or_else(|| internal!("`{name}` was bound without its lambdas."))?;
    let count = lambdas.parameter_count(argument).unwrap_or(least);
    if !(least..=offered.len()).contains(&count) {
        bail!(
            Analysis,
            "INVALID_LAMBDA_FUNCTION_CALL.NUM_ARGS_MISMATCH",
            "A lambda of `{name}` cannot have {count} parameters."
        );
    }
    call.args[argument] = lambdas.resolve(argument, &offered[..count])?;
    Ok(call.type_of(argument).clone())
}

/// Casts the body of a lambda that has been resolved.
pub(crate) fn cast_body(call: &mut Call, argument: usize, to: &DataType) -> Result<()> {
    let body = call.cast(call.args[argument].args()[0].clone(), to)?;
    call.args[argument] = Expr::new(call.args[argument].op().clone(), vec![body.clone()], to.clone(), body.nullable());
    Ok(())
}

fn resolve_condition(call: &mut Call, offered: &[(DataType, bool)], least: usize) -> Result<()> {
    match resolve(call, 1, offered, least)? {
        DataType::Boolean | DataType::Null => cast_body(call, 1, &DataType::Boolean),
        _ => Err(call.wrong_type(1, "BOOLEAN")),
    }
}

/// Runs a lambda on `values`, each of which belongs to the row of `frame` that `owners` names.
pub(crate) fn apply(lambda: &Expr, frame: &Frame, owners: Vec<u32>, values: &[ArrayRef]) -> Result<ArrayRef> {
    let inner = frame.choose(UInt32Array::from(owners));
    if let Op::Lambda(parameters) = lambda.op() {
        parameters.iter().zip(values).for_each(|(parameter, values)| inner.bind(*parameter, values.clone()));
    }
    inner.array(lambda)
}

fn owners(offsets: &OffsetBuffer<i32>) -> Vec<u32> {
    let mut owners = Vec::with_capacity(offsets[offsets.len() - 1] as usize);
    offsets.lengths().enumerate().for_each(|(row, length)| owners.extend(std::iter::repeat_n(row as u32, length)));
    owners
}

/// A kernel that gives `finish` the first argument, and the lambda's result for each of its elements or entries.
fn over_items(finish: impl Fn(Lists, ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static) -> Kernel {
    Kernel::lazy(move |args, frame| {
        let lists = Lists::of(&frame.array(&args[0])?)?;
        let second = match args[1].op() {
            Op::Lambda(parameters) if parameters.len() == 2 && ARRAY.accepts(args[0].data_type()) => {
                primitives(lists.offsets.lengths().flat_map(|length| 0..length as i32).collect(), None)
            }
            _ => lists.values.clone(),
        };
        let results = apply(&args[1], frame, owners(&lists.offsets), &[lists.items.clone(), second])?;
        finish(lists, results)
    })
}

fn element_and_index(call: &Call) -> [(DataType, bool); 2] {
    [element_of(call, 0), (DataType::Int, false)]
}

fn key_and_value(call: &Call) -> [(DataType, bool); 2] {
    let (key, value, nulls) = entry_of(call, 0);
    [(key, false), (value, nulls)]
}

fn holds(results: &ArrayRef) -> impl Fn(&usize) -> bool + Copy {
    let results = results.as_boolean();
    move |at| results.value(*at) && results.is_valid(*at)
}

fn quantifier(name: &'static str, decisive: bool) -> Definition {
    scalar(name).takes([ARRAY, ANY]).bind(move |mut call| {
        let offered = [element_of(&call, 0)];
        resolve_condition(&mut call, &offered, 1)?;
        let two_valued = decisive && !call.settings.flag("spark.sql.legacy.followThreeValuedLogicInArrayExists");
        let kernel = over_items(move |lists, results| {
            let results = results.as_boolean();
            collect(lists.rows(), None, lists.nulls.clone(), |row| {
                Ok(match lists.range(row).any(|at| results.is_valid(at) && results.value(at) == decisive) {
                    true => Some(decisive),
                    false => (two_valued || lists.range(row).all(|at| results.is_valid(at))).then_some(!decisive),
                })
            })
        });
        Ok(call.lenient(BOOLEAN, call.any_nullable(), kernel))
    })
}

/// A call that is null where its first argument is.
fn bound(call: &Call, result: DataType, kernel: Kernel) -> Result<Expr> {
    Ok(call.lenient(result, call.args[0].nullable(), kernel))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        scalar("transform")
            .doc("Applies a function to each element, or to it and its index.")
            .takes([ARRAY, ANY])
            .bind(|mut call| {
                let offered = element_and_index(&call);
                let result = DataType::array(resolve(&mut call, 1, &offered, 1)?, call.args[1].nullable());
                bound(&call, result, over_items(|lists, results| lists.with_elements(results)))
            }),
        scalar("filter").doc("The elements for which a function is true.").takes([ARRAY, ANY]).bind(|mut call| {
            let offered = element_and_index(&call);
            resolve_condition(&mut call, &offered, 1)?;
            let kernel =
                over_items(|lists, results| choose_from(&lists, |row| lists.range(row).filter(holds(&results))));
            bound(&call, call.type_of(0).clone(), kernel)
        }),
        quantifier("exists", true).doc("Whether a function is true for some element."),
        quantifier("forall", false).doc("Whether a function is true for every element."),
        scalar("map_filter").doc("The entries for which a function is true.").takes([MAP, ANY]).bind(|mut call| {
            let offered = key_and_value(&call);
            resolve_condition(&mut call, &offered, 2)?;
            bound(&call, call.type_of(0).clone(), over_items(filter_entries))
        }),
        scalar("transform_keys").doc("Replaces each key by a function of its entry.").takes([MAP, ANY]).bind(
            |mut call| {
                let offered = key_and_value(&call);
                let (key, [_, (value, nulls)]) = (resolve(&mut call, 1, &offered, 2)?, offered);
                let maker = MapMaker::new(&call, &key)?;
                bound(
                    &call,
                    DataType::map(key, value, nulls),
                    over_items(move |maps, items| maker.make(&Lists { items, ..maps })),
                )
            },
        ),
        scalar("transform_values").doc("Replaces each value by a function of its entry.").takes([MAP, ANY]).bind(
            |mut call| {
                let offered = key_and_value(&call);
                let result =
                    DataType::map(offered[0].0.clone(), resolve(&mut call, 1, &offered, 2)?, call.args[1].nullable());
                bound(&call, result, over_items(|maps, values| maps.with_entries(maps.items.clone(), values)))
            },
        ),
        scalar("zip_with")
            .doc("Applies a function to the elements of two arrays, position by position.")
            .takes([ARRAY, ARRAY, ANY])
            .bind(zip_with),
        scalar("map_zip_with")
            .doc("Applies a function to each key of two maps and its two values.")
            .takes([MAP, MAP, ANY])
            .bind(map_zip_with),
    ]
}

fn filter_entries(maps: Lists, results: ArrayRef) -> Result<ArrayRef> {
    let choice = Choice::of(maps.rows(), maps.nulls.clone(), |row, picks| {
        picks.extend(maps.range(row).filter(holds(&results)));
        Ok(())
    });
    choice?.maps(&maps.items, &maps.values)
}

/// A call over two collections and a lambda, null where either collection is.
fn over_pairs(call: &Call, result: DataType, run: fn(&Arguments, &Expr, &Frame) -> Result<ArrayRef>) -> Result<Expr> {
    let kernel = Kernel::lazy(move |args, frame| {
        let vectors = [frame.evaluate(&args[0])?, frame.evaluate(&args[1])?];
        run(&Arguments { vectors: &vectors, rows: frame.rows(), partition: frame.partition }, &args[2], frame)
    });
    Ok(call.lenient(result, call.args[..2].iter().any(Expr::nullable), kernel))
}

fn zip_with(mut call: Call) -> Result<Expr> {
    let offered = [0, 1].map(|side| (element_of(&call, side).0, true));
    let result = DataType::array(resolve(&mut call, 2, &offered, 2)?, call.args[2].nullable());
    over_pairs(&call, result, |arguments, lambda, frame| {
        let (offsets, sides) = side_by_side(arguments)?;
        let results = apply(lambda, frame, owners(&offsets), &sides)?;
        list_array(offsets, results, arguments.nulls())
    })
}

fn map_zip_with(mut call: Call) -> Result<Expr> {
    let [(left_key, left, _), (right_key, right, _)] = [0, 1].map(|side| entry_of(&call, side));
    let key = common_type(&left_key, &right_key, Widening::Decimals, call.settings);
    let key = key.ok_or_else(|| call.mismatch("MAP_ZIP_WITH_DIFF_TYPES"))?;
    call.expect_orderable(&key)?;
    call.cast_argument(0, &DataType::map(key.clone(), left.clone(), true))?;
    call.cast_argument(1, &DataType::map(key.clone(), right.clone(), true))?;
    let value = resolve(&mut call, 2, &[(key.clone(), false), (left, true), (right, true)], 3)?;
    over_pairs(&call, DataType::map(key, value, call.args[2].nullable()), zip_maps)
}

fn zip_maps(arguments: &Arguments, lambda: &Expr, frame: &Frame) -> Result<ArrayRef> {
    let (operands, items) = pool(arguments.vectors)?;
    let keys = Keys::of(&items)?;
    let mut sides: [Vec<Option<u32>>; 2] = Default::default();
    let choice = Choice::of(arguments.rows, arguments.nulls(), |row, picks| {
        let mut places = HashMap::default();
        for (side, at) in (0..2).flat_map(|side| operands[side].range(row).map(move |at| (side, at))) {
            let place = *places.entry(keys.at(at)).or_insert_with(|| {
                picks.push(at);
                sides.iter_mut().for_each(|positions| positions.push(None));
                picks.positions.len() - 1
            });
            sides[side][place] = Some((at - side * operands[0].lists.items.len()) as u32);
        }
        Ok(())
    })?;
    let [left, right] =
        [0, 1].map(|side| gather(&operands[side].lists.values, &std::mem::take(&mut sides[side]).into()));
    let keys = choice.gather(&items)?;
    let results = apply(lambda, frame, owners(&choice.offsets), &[keys.clone(), left?, right?])?;
    map_array(choice.offsets, keys, results, choice.nulls)
}
