//! Functions that take a regular expression in Java's dialect.

mod chain;
mod dialect;
mod engine;
mod split;

use arrow::buffer::OffsetBuffer;
use engine::{Regex, each_match};
use firesteel_expr::kernel::{Reader, collect, natives, primitives};
use firesteel_expr::prelude::*;
use firesteel_types::arrow::list_array;

use crate::{byte_offset, char_count};

pub(crate) fn definitions() -> Vec<Definition> {
    let mut definitions = vec![
        scalar("rlike")
            .aliases(&["regexp", "regexp_like"])
            .doc("Whether a regular expression matches somewhere in a string.")
            .title(|name, args| format!("{}({})", name.to_uppercase(), args.join(", ")))
            .takes([STRING, STRING])
            .returns(BOOLEAN)
            .prepare(|call| {
                let regexes = call.prepared(1, Regex::new);
                Ok(kernel!(|text: &str, pattern: &str| regexes.get(pattern)?.is_match(text)?))
            }),
        scalar("regexp_extract")
            .doc("A group of the first match.")
            .takes([STRING, STRING, INT])
            .defaults([1.into()])
            .bind(extract),
        scalar("regexp_substr")
            .doc("The first match, or null.")
            .takes([STRING, STRING])
            .returns(STRING)
            .nullable()
            .prepare(|call| {
                let regexes = call.prepared(1, Regex::new);
                Ok(kernel!(|text: &str, pattern: &str| regexes
                    .get(pattern)?
                    .find(text, 0)?
                    .map(|found| &text[found])
                    .filter(|found| !found.is_empty())))
            }),
        scalar("regexp_instr")
            .doc("Where the first match starts, or 0.")
            .takes([STRING, STRING, INT])
            .defaults([0.into()])
            .returns(INT)
            .prepare(|call| {
                let regexes = call.prepared(1, Regex::new);
                Ok(kernel!(|text: &str, pattern: &str, _group: i32| {
                    regexes.get(pattern)?.find(text, 0)?.map_or(0, |found| char_count(&text[..found.start]) as i32 + 1)
                }))
            }),
        scalar("regexp_count").doc("The number of matches.").takes([STRING, STRING]).returns(INT).prepare(|call| {
            let regexes = call.prepared(1, Regex::new);
            Ok(kernel!(|text: &str, pattern: &str| {
                let (regex, mut count) = (regexes.get(pattern)?, 0);
                each_match(text, 0, |start| Ok(regex.find(text, start)?.inspect(|_| count += 1))).map(|()| count)?
            }))
        }),
        scalar("regexp_replace")
            .doc("Replaces every match from a position on. `$1` in the replacement stands for a group.")
            .takes([STRING, STRING, STRING, INT])
            .defaults([1.into()])
            .returns(STRING)
            .prepare(|call| {
                if call.constant(3)?.as_int().is_some_and(|position| position < 1) {
                    return Err(call.mismatch("VALUE_OUT_OF_RANGE"));
                }
                let regexes = call.prepared(1, Regex::new);
                Ok(writer!(|out: &mut String, text: &str, pattern: &str, replacement: &str, position: i32| {
                    replace(&*regexes.get(pattern)?, text, replacement, position as usize - 1, out)?
                }))
            }),
    ];
    definitions.extend(split::definitions());
    definitions
}

#[inline(always)]
fn group<'a>(text: &'a str, slots: &[i32], group: i32) -> Result<&'a str> {
    match usize::try_from(group).ok().and_then(|group| slots.get(2 * group..2 * group + 2)) {
        Some(span) => Ok(&text[span[0] as usize..span[1] as usize]),
        None => Err(no_such_group(group, slots.len() / 2 - 1)),
    }
}

#[cold]
fn no_such_group(group: i32, last: usize) -> Error {
    error!(
        Runtime,
        "INVALID_PARAMETER_VALUE.REGEX_GROUP_INDEX", "The pattern has groups 0 to {last}, and no group {group}."
    )
}

/// Matching is a function of its own, so that the calls which take different groups of one match share it.
fn extract(call: Call) -> Result<Expr> {
    let regexes = call.prepared(1, Regex::new);
    let find_groups = Kernel::rows(move |arguments| {
        let (texts, patterns) =
            (Reader::<&str>::new(&arguments.vectors[0])?, Reader::<&str>::new(&arguments.vectors[1])?);
        let capacity = regexes.constant().map_or(0, |regex| 2 * regex.groups() * arguments.rows);
        let (nulls, mut slots, mut offsets) = (arguments.nulls(), Vec::with_capacity(capacity), vec![0]);
        for row in 0..arguments.rows {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let (text, regex, before) = (texts.at(row), regexes.get(patterns.at(row))?, slots.len());
                slots.resize(before + 2 * regex.groups(), 0);
                if regex.capture(text, text.is_ascii(), 0, &mut slots[before..])?.is_none() {
                    slots.truncate(before);
                }
            }
            offsets.push(slots.len() as i32);
        }
        list_array(OffsetBuffer::new(offsets.into()), primitives(slots, None), nulls)
    });
    let spans =
        Expr::strict("regexp_groups", (), call.args[..2].to_vec(), DataType::array(DataType::Int, false), find_groups);
    let cut_group = Kernel::rows(|arguments| {
        let (texts, groups) = (Reader::<&str>::new(&arguments.vectors[0])?, Reader::<i32>::new(&arguments.vectors[2])?);
        let spans = arguments.vectors[1].array.as_list::<i32>();
        let slots = natives::<i32>(spans.values())?;
        collect(arguments.rows, arguments.vectors.first(), arguments.nulls(), |row| {
            let bounds = &spans.offsets()[arguments.vectors[1].index(row)..];
            match &slots[bounds[0] as usize..bounds[1] as usize] {
                [] => Ok(""),
                slots => group(texts.at(row), slots, groups.at(row)),
            }
        })
    });
    Ok(Expr::strict(
        "regexp_extract",
        (),
        vec![call.args[0].clone(), spans, call.args[2].clone()],
        DataType::String,
        cut_group,
    ))
}

fn replace(regex: &Regex, text: &str, replacement: &str, skipped: usize, out: &mut String) -> Result<()> {
    let (before, text) = text.split_at(byte_offset(text, skipped));
    out.push_str(before);
    if skipped > 0 && text.is_empty() {
        return Ok(());
    }
    let is_plain = !replacement.contains(['$', '\\']);
    let (mut slots, mut done, is_ascii) =
        (if is_plain { Vec::new() } else { vec![0; 2 * regex.groups()] }, 0, text.is_ascii());
    each_match(text, 0, |start| {
        let found =
            if is_plain { regex.find(text, start)? } else { regex.capture(text, is_ascii, start, &mut slots)? };
        let Some(found) = found else { return Ok(None) };
        out.push_str(&text[done..found.start]);
        done = found.end;
        if is_plain {
            out.push_str(replacement);
        } else if expand(regex, replacement, text, &slots, out).is_none() {
            bail!(
                Runtime,
                "INVALID_REGEXP_REPLACE",
                "The replacement '{replacement}' names a group that the pattern lacks, or ends in an escape."
            );
        }
        Ok(Some(found))
    })?;
    out.push_str(&text[done..]);
    Ok(())
}

fn expand(regex: &Regex, replacement: &str, text: &str, slots: &[i32], out: &mut String) -> Option<()> {
    let mut chars = replacement.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' => out.push(chars.next()?),
            '$' if chars.next_if_eq(&'{').is_some() => {
                let name: String = chars.by_ref().take_while(|c| *c != '}').collect();
                out.push_str(group(text, slots, regex.group_named(&name)? as i32).ok()?);
            }
            '$' => {
                // Further digits count as long as there is such a group.
                let mut index = chars.next()?.to_digit(10)?;
                while let Some(longer) = chars
                    .peek()
                    .and_then(|c| Some(index * 10 + c.to_digit(10)?))
                    .filter(|longer| (*longer as usize) < regex.groups())
                {
                    index = longer;
                    chars.next();
                }
                out.push_str(group(text, slots, index as i32).ok()?);
            }
            _ => out.push(c),
        }
    }
    Some(())
}
