//! Paths such as `$.a[0]`, and the functions that pick values out of JSON text.

use arrow::buffer::OffsetBuffer;
use firesteel_expr::kernel::{Reader, ViewBuilder};
use firesteel_expr::prelude::*;
use firesteel_types::arrow::{list_array, struct_array};

use crate::json::{Scanner, Syntax, Token};

#[derive(PartialEq)]
pub(crate) enum Step {
    Field(String),
    Index(usize),
    /// `[*]`
    Each,
}

pub(crate) fn parse_path(path: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let quoted = |quote: &str| rest.strip_prefix('[')?.strip_prefix(quote)?.split_once(&format!("{quote}]"));
        let step;
        (step, rest) = if let Some((name, after)) = quoted("'").or_else(|| quoted("\"")) {
            (Step::Field(name.into()), after)
        } else if let Some(after) = rest.strip_prefix('.') {
            let (name, after) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
            (Step::Field(Some(name).filter(|name| !name.is_empty())?.into()), after)
        } else {
            let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
            (if index == "*" { Step::Each } else { Step::Index(index.parse().ok()?) }, after)
        };
        steps.push(step);
    }
    Some(steps)
}

fn scan(text: &str) -> Scanner<'_> {
    Scanner::new(text, Syntax { single_quotes: true, control_characters: true, ..Syntax::default() })
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// A string is written without its quotes.
    Raw,
    Quoted,
    /// Arrays are written without their brackets.
    Flat,
}

/// Writes what the path selects in the next value, and tells whether that is anything.
fn select(scanner: &mut Scanner, path: &[Step], style: Style, out: &mut String) -> Option<bool> {
    let separate = |out: &mut String| out.push_str(if out.is_empty() || out.ends_with('[') { "" } else { "," });
    let mut found = false;
    match (scanner.token()?, path) {
        (Token::String(text), []) if style == Style::Raw => return Some(true).inspect(|_| out.push_str(&text)),
        (Token::Array, []) if style == Style::Flat => found = select_each(scanner, path, style, out)? > 0,
        (token, []) => {
            separate(out);
            found = scanner.copy(token, out).map(|()| true)?;
        }
        (Token::Object, [Step::Field(wanted), rest @ ..]) => scanner.members(b'}', |scanner, _| {
            match scanner.name()? == *wanted && !found && scanner.peek() != Some(b'n') {
                true => select(scanner, rest, style, out).map(|selected| found = selected),
                false => scanner.skip_value(),
            }
        })?,
        (Token::Array, [Step::Index(wanted), rest @ ..]) => scanner.members(b']', |scanner, position| {
            let style = if rest.first() == Some(&Step::Each) { Style::Quoted } else { style };
            if position == *wanted {
                select(scanner, rest, style, out).map(|selected| found = selected)
            } else {
                scanner.skip_value()
            }
        })?,
        (Token::Array, [Step::Each, rest @ ..]) => {
            let (flattens, mut elements) = (rest.first() == Some(&Step::Each), String::new());
            let inner = if flattens || style == Style::Flat { Style::Flat } else { Style::Quoted };
            let count = select_each(scanner, &rest[usize::from(flattens)..], inner, &mut elements)?;
            let in_brackets = flattens || style == Style::Quoted || count > 1;
            found = count > 0;
            if found || in_brackets {
                separate(out);
                out.extend(if in_brackets { ["[", &elements, "]"] } else { ["", &elements, ""] });
            }
        }
        (token, _) => scanner.skip_rest(&token)?,
    }
    Some(found)
}

fn select_each(scanner: &mut Scanner, path: &[Step], style: Style, out: &mut String) -> Option<usize> {
    let mut count = 0;
    scanner.members(b']', |scanner, _| select(scanner, path, style, out).map(|found| count += usize::from(found)))?;
    Some(count)
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        scalar("get_json_object")
            .doc("The part of a JSON text at a path.")
            .takes([STRING, STRING])
            .returns(STRING)
            .nullable()
            .prepare(|call| {
                let paths = call.prepared(1, |path| Ok(parse_path(path)));
                Ok(writer!(|out: &mut String, text: &str, path: &str| {
                    paths.get(path)?.as_deref().and_then(|path| select(&mut scan(text), path, Style::Raw, out))
                        == Some(true)
                }))
            }),
        scalar("json_array_length")
            .doc("The number of elements in a JSON array.")
            .takes([STRING])
            .exact()
            .returns(INT)
            .nullable()
            .kernel(kernel!(|text: &str| {
                let (mut scanner, mut count) = (scan(text), 0);
                let is_array = matches!(scanner.token(), Some(Token::Array));
                is_array
                    .then(|| scanner.members(b']', |scanner, _| scanner.skip_value().map(|()| count += 1)))
                    .flatten()
                    .map(|()| count)
            })),
        scalar("json_object_keys").doc("The names in a JSON object.").takes([STRING]).exact().nullable().bind(|call| {
            Ok(call.by_value(DataType::array(DataType::String, true), |row| {
                let mut names = Vec::new();
                let whole = each_field(row[0].as_str().unwrap_or_default(), |name, scanner| {
                    names.push(Value::String(name.into()));
                    scanner.skip_value()
                });
                Ok(whole.map_or(Value::Null, |()| Value::Array(names)))
            }))
        }),
        generator("json_tuple").doc("One row with the named fields of a JSON object.").arity(2..=usize::MAX).bind(
            |call| {
                if !call.args.iter().all(|arg| *arg.data_type() == DataType::String) {
                    return Err(call.mismatch("NON_STRING_TYPE"));
                }
                let fields =
                    (0..call.args.len() - 1).map(|index| Field::new(format!("c{index}"), DataType::String, true));
                Ok(call.lenient(DataType::array(DataType::structure(fields), false), false, Kernel::rows(tuples)))
            },
        ),
    ]
}

fn each_field(text: &str, mut visit: impl FnMut(&str, &mut Scanner) -> Option<()>) -> Option<()> {
    let mut scanner = scan(text);
    matches!(scanner.token()?, Token::Object).then_some(())?;
    scanner.members(b'}', |scanner, _| visit(&scanner.name()?, scanner))
}

fn tuples(arguments: &Arguments) -> Result<ArrayRef> {
    let texts = arguments.vectors.iter().map(Reader::<Option<&str>>::new).collect::<Result<Vec<_>>>()?;
    let mut columns: Vec<_> =
        texts[1..].iter().map(|_| (ViewBuilder::<str>::new(arguments.rows), Vec::new())).collect();
    let mut values = vec![(String::new(), false); columns.len()];
    for row in 0..arguments.rows {
        values.iter_mut().for_each(|(_, found)| *found = false);
        let whole = each_field(texts[0].at(row).unwrap_or_default(), |name, scanner| {
            for (_, (value, found)) in
                texts[1..].iter().zip(&mut values).filter(|(wanted, _)| wanted.at(row) == Some(name))
            {
                value.clear();
                *found = scanner.peek() != Some(b'n') && select(&mut scanner.clone(), &[], Style::Raw, value)?;
            }
            scanner.skip_value()
        });
        for ((strings, valid), (value, found)) in columns.iter_mut().zip(&values) {
            valid.push(*found && whole.is_some());
            strings.push(if valid[row] { value } else { "" });
        }
    }
    let columns = columns.into_iter().map(|(strings, valid)| strings.finish(Some(valid.into()))).collect();
    list_array(
        OffsetBuffer::from_repeated_length(1, arguments.rows),
        struct_array(columns, None, arguments.rows)?,
        None,
    )
}
