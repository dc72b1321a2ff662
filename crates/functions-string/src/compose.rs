//! Functions that build a string out of others.

use firesteel_expr::kernel::{Lists, Reader, collect_written};
use firesteel_expr::prelude::*;

use crate::slices::{subbytes, substring};
use crate::{byte_offset, char_count, check_length, is_binary};

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        scalar("concat").aliases(&["||"]).titled("concat").doc("Joins strings, binaries or arrays.").bind(concat),
        scalar("concat_ws")
            .doc("Joins the strings, and those in arrays, that are not null, with a separator between them.")
            .takes([STRING, Param::OneOf(&[STRING, ARRAY])])
            .optional(1)
            .repeating()
            .bind(|mut call| {
                for argument in 1..call.args.len() {
                    if ARRAY.accepts(call.type_of(argument)) {
                        call.cast_argument(argument, &DataType::array(DataType::String, true))?;
                    }
                }
                Ok(call.lenient(STRING, call.args[0].nullable(), Kernel::rows(concat_with_separator)))
            }),
        scalar("elt")
            .doc("The nth of the other arguments.")
            .takes([INT, STRING_OR_BINARY])
            .repeating()
            .nullable()
            .bind(elt),
        scalar("reverse")
            .doc("A string, a binary or an array, backwards.")
            .takes([Param::OneOf(&[STRING, BINARY, ARRAY])])
            .bind(|call| match call.type_of(0) {
                DataType::String => {
                    Ok(call.strict(STRING, writer!(|out: &mut String, text: &str| out.extend(text.chars().rev()))))
                }
                DataType::Binary => {
                    Ok(call.strict(BINARY, writer!(|out: &mut Vec<u8>, bytes: &[u8]| out.extend(bytes.iter().rev()))))
                }
                _ => call.invoke("array_reverse", call.args.clone()),
            }),
        scalar("repeat").doc("A string, so many times over.").takes([STRING, INT]).returns(STRING).kernel(kernel!(
            |text: &str, count: i32| {
                check_length(text.len() * count.max(0) as usize).map(|_| text.repeat(count.max(0) as usize))?
            }
        )),
        scalar("space")
            .doc("So many spaces.")
            .takes([INT])
            .bind(|call| call.invoke("repeat", vec![Expr::literal(" "), call.args[0].clone()])),
        padder("lpad", true).doc("Pads on the left, or cuts, to a length."),
        padder("rpad", false).doc("Pads on the right, or cuts, to a length."),
        scalar("replace")
            .doc("Replaces every occurrence of one string by another.")
            .takes([STRING; 3])
            .defaults(["".into()])
            .returns(STRING)
            .kernel(writer!(|out: &mut String, text: &str, old: &str, new: &str| replace(text, old, new, out))),
        scalar("overlay")
            .doc("Replaces a stretch of a string or a binary by another.")
            .takes([STRING_OR_BINARY, STRING_OR_BINARY, INT, INT])
            .defaults([(-1).into()])
            .bind(overlay),
        scalar("quote")
            .doc("A string in single quotes, with those inside it escaped.")
            .takes([STRING])
            .returns(STRING)
            .nullable()
            .kernel(kernel!(|text: &str| format!("'{}'", text.replace('\'', "\\'")))),
    ]
}

fn replace(text: &str, old: &str, new: &str, out: &mut String) {
    let mut done = 0;
    for at in old.bytes().take(1).flat_map(|first| memchr::memchr_iter(first, text.as_bytes())) {
        if at >= done && text[at..].starts_with(old) {
            out.extend([&text[done..at], new]);
            done = at + old.len();
        }
    }
    out.push_str(&text[done..]);
}

/// Casts the arguments from `first` on to strings, unless all are binaries and `setting` is off.
fn unify_text(call: &mut Call, first: usize, setting: &str) -> Result<Param> {
    let all_binary = call.args.len() > first && (first..call.args.len()).all(|argument| is_binary(call, argument));
    let param = if all_binary && !call.settings.flag(setting) { BINARY } else { STRING };
    (first..call.args.len()).try_for_each(|argument| call.expect(argument, param)).map(|()| param)
}

fn concat(mut call: Call) -> Result<Expr> {
    if call.args.iter().any(|arg| ARRAY.accepts(arg.data_type())) {
        return call.invoke("array_concat", call.args.clone());
    }
    let result = unify_text(&mut call, 0, "spark.sql.function.concatBinaryAsString")?;
    let parts = |arg: &Expr| match arg.as_call() {
        Some(("concat", inner)) => inner.to_vec(),
        _ => vec![arg.clone()],
    };
    call.args = call.args.iter().flat_map(parts).collect();
    let kernel = Kernel::rows(move |arguments| {
        if result == BINARY {
            let parts = arguments.vectors.iter().map(Reader::<&[u8]>::new).collect::<Result<Vec<_>>>()?;
            return collect_written(arguments.rows, arguments.nulls(), |row, out: &mut Vec<u8>| {
                parts.iter().for_each(|part| out.extend_from_slice(part.at(row)));
                Ok(())
            });
        }
        let parts = arguments.vectors.iter().map(Reader::<&str>::new).collect::<Result<Vec<_>>>()?;
        collect_written(arguments.rows, arguments.nulls(), |row, out: &mut String| {
            out.extend(parts.iter().map(|part| part.at(row)));
            Ok(())
        })
    });
    Ok(call.strict(result, kernel))
}

fn concat_with_separator(arguments: &Arguments) -> Result<ArrayRef> {
    let (separators, vectors) = (Reader::<&str>::new(&arguments.vectors[0])?, &arguments.vectors[1..]);
    let as_lists = |vector: &Vector| vector.array.as_list_opt::<i32>().map(|lists| Lists::of(lists)).transpose();
    let lists = vectors.iter().map(as_lists).collect::<Result<Vec<_>>>()?;
    let texts: Vec<_> = vectors
        .iter()
        .zip(&lists)
        .map(|(vector, lists)| lists.as_ref().map_or(&vector.array, |lists| &lists.items).as_string_view())
        .collect();
    collect_written(arguments.rows, arguments.vectors[0].nulls(arguments.rows), |row, out: &mut String| {
        let mut separator = "";
        for ((vector, lists), texts) in vectors.iter().zip(&lists).zip(&texts) {
            let index = vector.index(row);
            for at in
                lists.as_ref().map_or(index..index + 1, |lists| lists.range(index)).filter(|at| texts.is_valid(*at))
            {
                out.extend([separator, texts.value(at)]);
                separator = separators.at(row);
            }
        }
        Ok(())
    })
}

fn elt(mut call: Call) -> Result<Expr> {
    let result = DataType::from(unify_text(&mut call, 1, "spark.sql.function.eltOutputAsString")?);
    let (ansi, count, null) =
        (call.settings.ansi, call.args.len() - 1, arrow::array::new_null_array(&result.to_arrow(), 1));
    let kernel = Kernel::rows(move |arguments| {
        let positions = Reader::<Option<i32>>::new(&arguments.vectors[0])?;
        let origin = |row| match positions.at(row).map(|position| position as usize) {
            Some(at) if (1..=count).contains(&at) => Ok((at, arguments.vectors[at].index(row))),
            Some(at) if ansi => {
                bail!(IndexOutOfBounds, "INVALID_ARRAY_INDEX", "There is no value {} among {count}.", at as i32)
            }
            _ => Ok((0, 0)),
        };
        let arrays: Vec<&dyn Array> = [null.as_ref()]
            .into_iter()
            .chain(arguments.vectors[1..].iter().map(|vector| vector.array.as_ref()))
            .collect();
        Ok(arrow::compute::interleave(&arrays, &(0..arguments.rows).map(origin).collect::<Result<Vec<_>>>()?)?)
    });
    Ok(call.lenient(result, true, kernel))
}

fn padder(name: &'static str, left: bool) -> Definition {
    let typed_title = match left {
        true => |args: &[String], types: &[&DataType]| {
            (types == [&DataType::Binary, &DataType::Int]).then(|| format!("lpad({}, X'00')", args.join(", ")))
        },
        false => |args: &[String], types: &[&DataType]| {
            (types == [&DataType::Binary, &DataType::Int]).then(|| format!("rpad({}, X'00')", args.join(", ")))
        },
    };
    scalar(name)
        .title(|name, args| format!("{name}({}{})", args.join(", "), if args.len() == 2 { ",  " } else { "" }))
        .typed_title(typed_title)
        .takes([STRING_OR_BINARY, INT, STRING_OR_BINARY])
        .optional(1)
        .bind(move |mut call| {
            if call.args.len() == 2 {
                let zero = Literal::new(Value::Binary([0].into()), DataType::Binary);
                call.args.push(Expr::literal(if is_binary(&call, 0) { zero } else { " ".into() }));
            }
            if is_binary(&call, 0) && is_binary(&call, 2) {
                return Ok(call.strict(
                    BINARY,
                    writer!(|out: &mut Vec<u8>, bytes: &[u8], length: i32, padding: &[u8]| {
                        let kept = subbytes(bytes, 1, length);
                        out.extend(padding.iter().cycle().take(check_length(length.max(0) as usize)? - kept.len()));
                        let at = if left { out.len() } else { 0 };
                        out.splice(at..at, kept.iter().copied());
                    }),
                ));
            }
            call.expect_all(&[STRING, INT, STRING])?;
            Ok(call.strict(
                STRING,
                writer!(|out: &mut String, text: &str, length: i32, padding: &str| {
                    let length = check_length(length.max(0) as usize)?;
                    let kept = &text[..byte_offset(text, length)];
                    out.extend(padding.chars().cycle().take(length - char_count(kept)));
                    out.insert_str(if left { out.len() } else { 0 }, kept);
                }),
            ))
        })
}

fn overlay(call: Call) -> Result<Expr> {
    let resume =
        |position: i32, length: i32, own: usize| position.wrapping_add(if length >= 0 { length } else { own as i32 });
    match (is_binary(&call, 0), is_binary(&call, 1)) {
        (true, true) => Ok(call.strict(
            BINARY,
            kernel!(|bytes: &[u8], new: &[u8], position: i32, length: i32| {
                [
                    subbytes(bytes, 1, position.wrapping_sub(1)),
                    new,
                    subbytes(bytes, resume(position, length, new.len()), i32::MAX),
                ]
                .concat()
            }),
        )),
        (false, false) => Ok(call.strict(
            STRING,
            writer!(|out: &mut String, text: &str, new: &str, position: i32, length: i32| {
                out.extend([
                    substring(text, 1, position.wrapping_sub(1)),
                    new,
                    substring(text, resume(position, length, char_count(new)), i32::MAX),
                ]);
            }),
        )),
        _ => Err(call.mismatch("DATA_DIFF_TYPES")),
    }
}
