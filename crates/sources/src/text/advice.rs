//! Tells from a file's first lines when Spark's defaults will make nonsense of it. The result stays Spark's.

use std::io::Read;

use itertools::Itertools;

use super::lines::Separator;
use super::{Codec, TextFormat};
use crate::listing::DataFile;

const SAMPLE_BYTES: u64 = 8 << 10;
const SAMPLE_LINES: usize = 20;

/// It follows the file's name in a sentence.
pub(super) fn for_file(format: &TextFormat, file: &DataFile) -> Option<String> {
    let is_set = |names: &[&str]| names.iter().any(|name| format.options.get(name).is_some());
    let stored = file.open().ok().filter(|_| ["csv", "json"].contains(&format.name))?.stream(0..file.length);
    let mut bytes = Vec::new();
    Codec::of_file(file).decompress(stored).ok()?.take(SAMPLE_BYTES).read_to_end(&mut bytes).ok()?;
    if is_set(&["encoding", "charset"]) {
        format
            .charset
            .to_utf8(Box::new(std::io::Cursor::new(std::mem::take(&mut bytes))))
            .read_to_end(&mut bytes)
            .ok()?;
    } else if let Some(advice) = of_encoding(&bytes) {
        return Some(advice.into());
    }
    let text = String::from_utf8_lossy(&bytes);
    let comment = format.options.get("comment").filter(|mark| !mark.is_empty());
    let lines = text.trim_start_matches('\u{FEFF}').split(['\n', '\r']).map(|line| line.trim_matches(' '));
    let mut lines =
        lines.filter(|line| !line.is_empty() && comment.is_none_or(|mark| !line.starts_with(mark))).collect_vec();
    lines.truncate(SAMPLE_LINES.min(lines.len().saturating_sub(usize::from(bytes.len() as u64 >= SAMPLE_BYTES))));
    match format.name {
        _ if is_set(&["lineSep"]) => None,
        "csv" => of_csv(&lines, format.options.get("sep").or(format.options.get("delimiter"))).or_else(|| {
            let is_open = |line: &&str| line.contains(",\"") && line.replace("\\\"", "").matches('"').count() % 2 == 1;
            let is_spaced =
                |first: &&str| first.contains(',') && first.matches(',').count() == first.matches(", ").count();
            if !is_set(&["multiLine", "quote", "sep", "delimiter"]) && lines.iter().any(is_open) {
                Some(
                    "has a quoted value that spans lines, and each line is read as a row. Set the option `multiLine`."
                        .into(),
                )
            } else {
                let has_header = format.options.flag("header").is_ok_and(|header| header == Some(true));
                (has_header
                    && !is_set(&["ignoreLeadingWhiteSpace", "sep", "delimiter"])
                    && lines.first().is_some_and(is_spaced))
                .then(|| {
                    "has a space after each comma, which is kept. Set the option `ignoreLeadingWhiteSpace`.".into()
                })
            }
        }),
        _ => of_json(&lines).filter(|_| format.separator != Separator::None),
    }
}

fn of_encoding(bytes: &[u8]) -> Option<&'static str> {
    let is_broken = std::str::from_utf8(bytes).is_err_and(|cause| cause.error_len().is_some());
    match bytes {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => {
            Some("is UTF-16, and is read as UTF-8. Set the option `encoding` to UTF-16.")
        }
        [1..=255, 0, 1..=255, 0, ..] => Some("is UTF-16, and is read as UTF-8. Set the option `encoding` to UTF-16LE."),
        [0, 1..=255, 0, 1..=255, ..] => Some("is UTF-16, and is read as UTF-8. Set the option `encoding` to UTF-16BE."),
        _ if is_broken => {
            Some("is not UTF-8, so some letters are lost. Set the option `encoding`, perhaps to windows-1252.")
        }
        _ => None,
    }
}

/// How many cells each line has, if no quote spans lines.
fn cell_counts(lines: &[&str], separator: &str) -> Vec<usize> {
    let count = |line: &&str| 1 + line.split('"').step_by(2).map(|bare| bare.matches(separator).count()).sum::<usize>();
    lines.iter().map(count).collect()
}

fn of_csv(lines: &[&str], given: Option<&str>) -> Option<String> {
    let own = cell_counts(lines, &given.unwrap_or(",").replace("\\t", "\t"));
    // The usual number of cells, if it is more than one and most lines have it.
    let usual = |counts: &[usize]| {
        let (cells, times) =
            counts.iter().copied().counts().into_iter().max_by_key(|(cells, times)| (*times, *cells))?;
        (cells > 1 && 2 * times > counts.len()).then_some(cells)
    };
    if given.is_none() && own.first() == Some(&1) {
        let others = [(";", "semicolons", ";"), ("\t", "tabs", "\\t"), ("|", "bars", "|")];
        let fits = |(separator, ..): &(&str, &str, &str)| usual(&cell_counts(lines, separator)) > usual(&own);
        if let Some((_, name, option)) = others.into_iter().find(fits) {
            return Some(format!(
                "has {name} between its values, and is read as one column. Set the option `sep` to \"{option}\"."
            ));
        }
    }
    let (first, cells) = (*own.first()?, usual(&own)?);
    let is_title =
        first == 1 || lines[0].trim_end_matches(given.unwrap_or(",")).split(given.unwrap_or(",")).count() == 1;
    (is_title && lines.len() > 2 && !lines[0].starts_with(',') && (first < cells || cells > 2)).then(|| {
        let mark = lines[0].chars().next().unwrap_or_default();
        format!(
            "begins with a title, which is read as its first row, above lines of {cells} values. Remove that line, or if \
             no other begins with `{mark}`, set the option `comment` to that."
        )
    })
}

fn of_json(lines: &[&str]) -> Option<String> {
    let first = lines.first().filter(|first| first.starts_with(['{', '[']) && lines.len() > 1)?;
    let is_open = first.ends_with(['{', '[', ',', ':']);
    is_open.then(|| "has a document that spans lines, and each line is read as one. Set the option `multiLine`.".into())
}
