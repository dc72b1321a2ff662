//! XML: to and from structs, and XPath.

mod file;
mod rows;
mod xpath;
mod xpath_syntax;

use firesteel_expr::prelude::*;
use roxmltree::Document;

pub use file::XmlFile;

const MAX_NESTING: usize = 200;

pub(crate) fn definitions() -> Vec<Definition> {
    [rows::definitions(), xpath::definitions()].into_iter().flatten().collect()
}

/// A document type is refused, and with it every entity that could reach outside the text.
fn parse(text: &str) -> Result<Document<'_>> {
    let invalid = |cause: &dyn std::fmt::Display| {
        error!(Runtime, "MALFORMED_RECORD_IN_PARSING.WITHOUT_SUGGESTION", "Invalid XML: {cause}.")
    };
    if nesting(text) > MAX_NESTING {
        return Err(invalid(&format_args!("it nests deeper than {MAX_NESTING}")));
    }
    Document::parse(text.trim_start()).map_err(|cause| invalid(&cause))
}

/// How deep elements nest, found without the recursion that the parser uses.
fn nesting(text: &str) -> usize {
    let step = |depth: &mut usize, (_, tag): (usize, &str)| {
        *depth = if tag.starts_with('/') { depth.saturating_sub(1) } else { *depth + usize::from(!tag.ends_with('/')) };
        Some(*depth)
    };
    tags(text).scan(0, step).max().unwrap_or(0)
}

/// Where each tag starts, and what is between its brackets. Comments, CDATA and instructions are passed over.
fn tags(whole: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut text = whole;
    std::iter::from_fn(move || {
        loop {
            let (_, tag) = text.split_once('<')?;
            let opaque = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];
            if let Some((start, end)) = opaque.into_iter().find(|(start, _)| tag.starts_with(start)) {
                text = tag[start.len()..].split_once(end).map_or("", |(_, rest)| rest);
                continue;
            }
            let mut quote = None;
            let end = tag.find(|c| {
                quote = if quote == Some(c) { None } else { quote.or(matches!(c, '"' | '\'').then_some(c)) };
                c == '>' && quote.is_none()
            });
            let inside;
            (inside, text) = tag.split_at(end.unwrap_or(tag.len()));
            return Some((whole.len() - tag.len() - 1, inside));
        }
    })
}
