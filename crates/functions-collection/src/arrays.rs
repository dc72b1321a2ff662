//! Makes, joins and cuts arrays.

use arrow::buffer::OffsetBuffer;
use firesteel_expr::Widening;
use firesteel_expr::kernel::{Lists, Reader, collect_written, primitives};
use firesteel_expr::prelude::*;
use firesteel_types::arrow::{list_array, struct_array};

use crate::picks::{Choice, MAX_ITEMS, Operand, join, null_test, pool, too_many};
use crate::{element_of, unify_with_elements};

pub(crate) fn definitions() -> Vec<Definition> {
    let insert_at = |name, position: i32| {
        scalar(name).takes([ARRAY, ANY]).bind(move |mut call| {
            call.args.insert(1, Expr::literal(position));
            bind_insert(false, call)
        })
    };
    vec![
        scalar("array").doc("An array of the values.").bind(|mut call| {
            let element = call.unify(0..call.args.len())?;
            Ok(call.lenient(DataType::array(element, call.any_nullable()), false, Kernel::rows(make_arrays)))
        }),
        scalar("array_concat").bind(|mut call| {
            call.name = "concat";
            let result = call.unify(0..call.args.len())?;
            Ok(call.strict(result, Kernel::rows(concatenate)))
        }),
        scalar("array_reverse").takes([ARRAY]).bind(|call| {
            Ok(call.strict(
                call.type_of(0).clone(),
                Kernel::unary(|array| {
                    let lists = Lists::of(array)?;
                    choose_from(&lists, |row| lists.range(row).rev())
                }),
            ))
        }),
        scalar("array_compact").doc("An array without its nulls.").takes([ARRAY]).bind(|call| {
            Ok(call.strict(
                DataType::array(element_of(&call, 0).0, false),
                Kernel::unary(|array| {
                    let lists = Lists::of(array)?;
                    let is_null = null_test(&lists.items);
                    choose_from(&lists, |row| lists.range(row).filter(|at| !is_null(*at)))
                }),
            ))
        }),
        scalar("flatten").doc("The arrays inside an array, joined.").takes([ARRAY]).bind(|call| {
            match element_of(&call, 0) {
                (inner @ DataType::Array(..), nulls) => {
                    Ok(call.strict(inner, Kernel::unary(flatten)).with_nullable(nulls || call.any_nullable()))
                }
                _ => Err(call.wrong_type(0, "an ARRAY of ARRAY")),
            }
        }),
        scalar("slice")
            .doc("So many elements from a start, counted from 1 or back from -1.")
            .takes([ARRAY, INT, INT])
            .bind(|call| Ok(call.strict(call.type_of(0).clone(), Kernel::rows(slice)))),
        scalar("array_repeat").doc("An array that holds a value so many times.").takes([ANY, INT]).bind(|call| {
            let result = DataType::array(call.type_of(0).clone(), call.args[0].nullable());
            Ok(call.lenient(result, call.args[1].nullable(), Kernel::rows(repeat)))
        }),
        scalar("array_insert")
            .doc("An array with a value put at a position, counted from 1 or back from -1.")
            .takes([ARRAY, INT, ANY])
            .bind(|call| bind_insert(call.settings.flag("spark.sql.legacy.negativeIndexInArrayInsert"), call)),
        insert_at("array_append", -1).doc("An array with a value added at its end."),
        insert_at("array_prepend", 1).doc("An array with a value added at its start."),
        scalar("arrays_zip").doc("An array of structs, each with the arrays' elements at one position.").bind(
            |mut call| {
                call.expect_all(&[ARRAY])?;
                let fields = (0..call.args.len()).map(|at| Field::new(at.to_string(), element_of(&call, at).0, true));
                Ok(call.strict(DataType::array(DataType::structure(fields), false), Kernel::rows(zip)))
            },
        ),
        scalar("array_join")
            .doc("The elements with a separator between them. Nulls are left out, or replaced.")
            .takes([ARRAY, STRING, STRING])
            .exact()
            .optional(1)
            .bind(|mut call| {
                if element_of(&call, 0).0.is_nested() {
                    return Err(call.wrong_type(0, "ARRAY<STRING>"));
                }
                call.cast_argument(0, &DataType::array(DataType::String, true))?;
                Ok(call.strict(STRING, Kernel::rows(join_strings)))
            }),
        scalar("sequence")
            .doc("The numbers, dates or timestamps from a start to a stop, by a step.")
            .arity(2..=3)
            .bind(sequence),
    ]
}

pub(crate) fn choose_from<I: Iterator<Item = usize>>(lists: &Lists, chosen: impl Fn(usize) -> I) -> Result<ArrayRef> {
    let choice = Choice::of(lists.rows(), lists.nulls.clone(), |row, picks| {
        picks.extend(chosen(row));
        Ok(())
    });
    choice?.arrays(&lists.items)
}

/// The arguments' values, row by row.
pub(crate) fn interleave(vectors: &[Vector], rows: usize) -> Result<ArrayRef> {
    if vectors.is_empty() {
        return Ok(Arc::new(arrow::array::NullArray::new(0)));
    }
    let arrays: Vec<&dyn Array> = vectors.iter().map(|vector| vector.array.as_ref()).collect();
    let origins = (0..rows).flat_map(|row| vectors.iter().enumerate().map(move |(at, vector)| (at, vector.index(row))));
    Ok(arrow::compute::interleave(&arrays, &origins.collect::<Vec<_>>())?)
}

fn make_arrays(arguments: &Arguments) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::from_repeated_length(arguments.vectors.len(), arguments.rows);
    list_array(offsets, interleave(arguments.vectors, arguments.rows)?, None)
}

pub(crate) fn chain(operands: &[Operand], arguments: &Arguments) -> Result<Choice> {
    Choice::of(arguments.rows, arguments.nulls(), |row, picks| {
        operands.iter().for_each(|operand| picks.extend(operand.range(row)));
        Ok(())
    })
}

fn concatenate(arguments: &Arguments) -> Result<ArrayRef> {
    let (operands, items) = pool(arguments.vectors)?;
    chain(&operands, arguments)?.arrays(&items)
}

fn flatten(array: &ArrayRef) -> Result<ArrayRef> {
    let outer = Lists::of(array)?;
    let inner = Lists::of(&outer.items)?;
    let offsets: Vec<i32> = outer.offsets.iter().map(|at| inner.offsets[*at as usize]).collect();
    let complete = (0..outer.rows()).map(|row| !outer.is_null(row) && !outer.range(row).any(|at| inner.is_null(at)));
    list_array(OffsetBuffer::new(offsets.into()), inner.items.clone(), Some(complete.collect()))
}

fn slice(arguments: &Arguments) -> Result<ArrayRef> {
    let arrays = Operand::new(&arguments.vectors[0])?;
    let (starts, lengths) = (Reader::<i32>::new(&arguments.vectors[1])?, Reader::<i32>::new(&arguments.vectors[2])?);
    let choice = Choice::of(arguments.rows, arguments.nulls(), |row, picks| {
        let range = arrays.range(row);
        let skipped = match (starts.at(row), lengths.at(row)) {
            (0, _) => bail!(Runtime, "INVALID_PARAMETER_VALUE.START", "A slice starts at 1, or counts back from -1."),
            (_, ..0) => bail!(Runtime, "INVALID_PARAMETER_VALUE.LENGTH", "A slice's length must not be negative."),
            (start @ 1.., _) => start as usize - 1,
            (start, _) => range.len().checked_sub(start.unsigned_abs() as usize).unwrap_or(range.len()),
        };
        picks.extend(range.skip(skipped).take(lengths.at(row) as usize));
        Ok(())
    });
    choice?.arrays(&arrays.lists.items)
}

fn repeat(arguments: &Arguments) -> Result<ArrayRef> {
    let (values, counts) = (&arguments.vectors[0], Reader::<i32>::new(&arguments.vectors[1])?);
    let choice = Choice::of(arguments.rows, arguments.vectors[1].nulls(arguments.rows), |row, picks| {
        let count = counts.at(row).max(0) as usize;
        picks.reserve(count).map(|()| picks.extend(std::iter::repeat_n(values.index(row), count)))
    });
    choice?.arrays(&values.array)
}

/// In Spark 3.4, -1 meant the place before the last element.
fn bind_insert(before_last: bool, mut call: Call) -> Result<Expr> {
    let element = unify_with_elements(&mut call, 2, Widening::Tight)?;
    let kernel = Kernel::rows(move |arguments| insert(arguments, before_last));
    Ok(call.lenient(DataType::array(element, true), call.args[..2].iter().any(Expr::nullable), kernel))
}

fn insert(arguments: &Arguments, before_last: bool) -> Result<ArrayRef> {
    let (arrays, values) = (Operand::new(&arguments.vectors[0])?, &arguments.vectors[2]);
    let positions = Reader::<i32>::new(&arguments.vectors[1])?;
    let nulls = Arguments { vectors: &arguments.vectors[..2], ..*arguments }.nulls();
    let choice = Choice::of(arguments.rows, nulls, |row, picks| {
        let (range, position) = (arrays.range(row), i64::from(positions.at(row)));
        if position == 0 {
            bail!(Runtime, "INVALID_INDEX_OF_ZERO", "There is no position 0: the first is 1, and the last is -1.");
        }
        picks.reserve(position.unsigned_abs() as usize)?;
        // A position beyond either end is reached over nulls.
        let length = range.len() as i64;
        let before = if position > 0 { position - 1 } else { length + position + i64::from(!before_last) };
        let old = |at: i64| (0..length).contains(&at).then(|| range.start + at as usize);
        (0..before).for_each(|at| picks.push_or_null(old(at)));
        picks.push(arrays.lists.items.len() + values.index(row));
        (before..length).for_each(|at| picks.push_or_null(old(at)));
        Ok(())
    });
    choice?.arrays(&join([&arrays.lists.items, &values.array])?)
}

/// The items of each argument, padded with nulls to the longest in their row.
pub(crate) fn side_by_side(arguments: &Arguments) -> Result<(OffsetBuffer<i32>, Vec<ArrayRef>)> {
    let operands = arguments.vectors.iter().map(Operand::new).collect::<Result<Vec<_>>>()?;
    let (mut offsets, mut columns) = (OffsetBuffer::new_zeroed(arguments.rows), Vec::new());
    for operand in &operands {
        let choice = Choice::of(arguments.rows, arguments.nulls(), |row, picks| {
            let (longest, mut own) = (operands.iter().map(|other| other.range(row).len()).max(), operand.range(row));
            (0..longest.unwrap_or(0)).for_each(|_| picks.push_or_null(own.next()));
            Ok(())
        })?;
        columns.push(choice.gather(&operand.lists.items)?);
        offsets = choice.offsets;
    }
    Ok((offsets, columns))
}

fn zip(arguments: &Arguments) -> Result<ArrayRef> {
    let (offsets, columns) = side_by_side(arguments)?;
    let structs = struct_array(columns, None, offsets[arguments.rows] as usize)?;
    list_array(offsets, structs, arguments.nulls())
}

fn join_strings(arguments: &Arguments) -> Result<ArrayRef> {
    let (arrays, separators) = (Operand::new(&arguments.vectors[0])?, Reader::<&str>::new(&arguments.vectors[1])?);
    let stand_ins = arguments.vectors.get(2).map(Reader::<&str>::new).transpose()?;
    let texts = arrays.lists.items.as_string_view();
    collect_written(arguments.rows, arguments.nulls(), |row, out: &mut String| {
        let text_at =
            |at| if texts.is_valid(at) { Some(texts.value(at)) } else { stand_ins.as_ref().map(|texts| texts.at(row)) };
        for (index, text) in arrays.range(row).filter_map(text_at).enumerate() {
            out.push_str(if index > 0 { separators.at(row) } else { "" });
            out.push_str(text);
        }
        Ok(())
    })
}

fn sequence(mut call: Call) -> Result<Expr> {
    let is_interval = |kind: &DataType| kind.is_ansi_interval() || *kind == DataType::CalendarInterval;
    let by_interval = call.args.get(2).map(|step| is_interval(step.data_type()));
    let element = call.unify(0..if by_interval == Some(false) { 3 } else { 2 }).unwrap_or(DataType::Null);
    if (element.is_timestamp() || element == DataType::Date) && by_interval != Some(false) {
        return call.invoke("datetime_sequence", call.args.clone());
    }
    if !element.is_integral() || by_interval == Some(true) {
        return Err(call.mismatch("SEQUENCE_WRONG_INPUT_TYPES"));
    }
    call.expect_all(&[LONG])?;
    let longs = call.strict(DataType::array(DataType::Long, false), Kernel::rows(count_through));
    call.cast(longs, &DataType::array(element, false))
}

fn count_through(arguments: &Arguments) -> Result<ArrayRef> {
    let readers = arguments.vectors.iter().map(Reader::<i64>::new).collect::<Result<Vec<_>>>()?;
    let (nulls, mut numbers, mut lengths) = (arguments.nulls(), Vec::new(), vec![0; arguments.rows]);
    for row in (0..arguments.rows).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))) {
        let (start, stop) = (readers[0].at(row), readers[1].at(row));
        let step = readers.get(2).map_or(if start <= stop { 1 } else { -1 }, |steps| steps.at(row));
        if start != stop && (step == 0 || (start < stop) != (step > 0)) {
            bail!(IllegalArgument, "_LEGACY_ERROR_TEMP_3243", "Steps of {step} do not lead from {start} to {stop}.");
        }
        let steps = stop.abs_diff(start) / step.unsigned_abs().max(1);
        if steps >= (MAX_ITEMS - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers.extend((0..=steps as i64).map(|count| start.wrapping_add(count.wrapping_mul(step))));
        lengths[row] = steps as usize + 1;
    }
    list_array(OffsetBuffer::from_lengths(lengths), primitives(numbers, None), nulls)
}
