//! Cuts a string into many parts by a regular expression.

use arrow::buffer::OffsetBuffer;
use firesteel_expr::kernel::{Lists, Prepared, Reader, ViewBuilder};
use firesteel_expr::prelude::*;
use firesteel_types::arrow::list_array;

use super::engine::{Regex, each_match};
use super::group;

pub(super) fn definitions() -> Vec<Definition> {
    vec![
        scalar("split")
            .doc("The parts between the matches of a regular expression; no more than a limit, if that is positive.")
            .takes([STRING, STRING, INT])
            .defaults([(-1).into()])
            .returns(DataType::array(DataType::String, false))
            .prepare(|call| Ok(parts(call.prepared(1, Regex::new), split))),
        scalar("regexp_extract_all")
            .doc("A group of every match.")
            .takes([STRING, STRING, INT])
            .defaults([1.into()])
            .returns(DataType::array(DataType::String, true))
            .prepare(|call| {
                Ok(parts(call.prepared(1, Regex::new), |regex, text, index, parts| {
                    let (mut slots, is_ascii) = (vec![0; 2 * regex.groups()], text.is_ascii());
                    each_match(text, 0, |start| {
                        let Some(found) = regex.capture(text, is_ascii, start, &mut slots)? else { return Ok(None) };
                        parts.push(group(text, &slots, index)?);
                        Ok(Some(found))
                    })
                }))
            }),
        scalar("str_to_map")
            .doc(
                "A map from text, with one regular expression between the entries and one between a key and its value.",
            )
            .takes([STRING; 3])
            .exact()
            .defaults([",".into(), ":".into()])
            .bind(to_map),
    ]
}

struct Parts {
    texts: ViewBuilder<str>,
    row: usize,
}

impl Parts {
    #[inline]
    fn push(&mut self, part: &str) {
        self.texts.push_part_of(self.row, part);
    }
}

/// A kernel over a string, a pattern and a number.
fn parts(
    regexes: Prepared<Regex>,
    cut: impl Fn(&Regex, &str, i32, &mut Parts) -> Result<()> + Send + Sync + 'static,
) -> Kernel {
    Kernel::rows(move |arguments| {
        let (texts, patterns) =
            (Reader::<&str>::new(&arguments.vectors[0])?, Reader::<&str>::new(&arguments.vectors[1])?);
        let (numbers, nulls, mut offsets) = (Reader::<i32>::new(&arguments.vectors[2])?, arguments.nulls(), vec![0]);
        let mut parts = Parts { texts: ViewBuilder::sharing(4 * arguments.rows, arguments.vectors.first()), row: 0 };
        for row in 0..arguments.rows {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                parts.row = row;
                cut(&*regexes.get(patterns.at(row))?, texts.at(row), numbers.at(row), &mut parts)?;
            }
            offsets.push(parts.texts.len() as i32);
        }
        list_array(OffsetBuffer::new(offsets.into()), parts.texts.finish(None), nulls)
    })
}

#[inline]
fn split(regex: &Regex, text: &str, limit: i32, parts: &mut Parts) -> Result<()> {
    let (mut done, mut cuts_left) = (0, if limit > 0 { limit - 1 } else { i32::MAX });
    if let Some(separator) = regex.byte {
        for (at, _) in text.bytes().enumerate().filter(|(_, byte)| *byte == separator).take(cuts_left as usize) {
            parts.push(&text[std::mem::replace(&mut done, at + 1)..at]);
        }
        parts.push(&text[done..]);
        return Ok(());
    }
    each_match(text, 0, |start| {
        let found =
            regex.find(text, start)?.filter(|found| cuts_left > 0 && (found.start < text.len() || !regex.is_empty()));
        if let Some(found) = found.as_ref().filter(|found| found.end > 0) {
            parts.push(&text[done..found.start]);
            (done, cuts_left) = (found.end, cuts_left - 1);
        }
        Ok(found)
    })?;
    parts.push(&text[done..]);
    Ok(())
}

fn to_map(call: Call) -> Result<Expr> {
    let entries = call.invoke("split", call.args[..2].to_vec())?;
    let side = |name, is_key: bool| {
        let regexes = call.prepared(2, Regex::new);
        let kernel = Kernel::rows(move |arguments| {
            let lists =
                Lists::of(&firesteel_expr::kernel::with_nulls(&arguments.array(0)?, arguments.nulls().as_ref())?)?;
            let (entries, patterns) = (lists.items.as_string_view(), Reader::<&str>::new(&arguments.vectors[1])?);
            let mut rows = (0..lists.rows()).flat_map(|row| lists.range(row).map(move |_| row));
            lists.with_elements(firesteel_expr::kernel::collect(entries.len(), None, None, |at| {
                let entry = entries.value(at);
                let found = regexes.get(patterns.at(rows.next().unwrap_or(0)))?.find(entry, 0)?;
                Ok(if is_key {
                    Some(found.map_or(entry, |found| &entry[..found.start]))
                } else {
                    found.map(|found| &entry[found.end..])
                })
            })?)
        });
        Expr::strict(
            name,
            (),
            vec![entries.clone(), call.args[2].clone()],
            DataType::array(DataType::String, true),
            kernel,
        )
    };
    call.invoke("map_from_arrays", vec![side("entry_keys", true), side("entry_values", false)])
}
