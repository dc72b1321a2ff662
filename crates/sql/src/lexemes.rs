//! SQL text as an editor sees it: every piece has a kind, however unfinished the statement is.

use std::ops::Range;

use crate::lexer::{Kind, tokenize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lexeme {
    Word,
    QuotedName,
    String,
    Number,
    Symbol,
    Comment,
    /// From a quote or a comment that is not closed, to the end.
    Unclosed,
}

/// All but white space.
pub fn lexemes(text: &str) -> Vec<(Lexeme, Range<usize>)> {
    let (mut found, mut done) = (Vec::new(), 0);
    for token in tokenize(text, true) {
        if !text[done..token.range.start].trim().is_empty() {
            found.push((Lexeme::Comment, done..token.range.start));
        }
        let kind = match token.kind {
            Kind::End => break,
            Kind::Word => Lexeme::Word,
            Kind::Quoted => Lexeme::QuotedName,
            Kind::String => Lexeme::String,
            Kind::Number => Lexeme::Number,
            Kind::Symbol | Kind::Marker(_) if !text[token.range.clone()].starts_with(['\'', '"', '`']) => {
                Lexeme::Symbol
            }
            _ => {
                found.push((Lexeme::Unclosed, token.range.start..text.len()));
                break;
            }
        };
        done = token.range.end;
        found.push((kind, token.range));
    }
    found
}
