//! `LIKE`: a pattern is a run of pieces with `%` between them, each of which is taken at its first fit.

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use firesteel_expr::prelude::*;
use memchr::memmem::Finder;

use crate::short_word::ShortWord;

/// `None` stands for `_`.
type Symbols = Vec<Option<char>>;

enum Piece {
    Text(Box<Finder<'static>>),
    WithGaps(Symbols),
}

impl Piece {
    fn new(symbols: Symbols) -> Self {
        match symbols.iter().copied().collect::<Option<String>>() {
            Some(text) => Self::Text(Box::new(Finder::new(&text).into_owned())),
            None => Self::WithGaps(symbols),
        }
    }

    #[inline]
    fn strip_start<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self {
            Self::Text(finder) if finder.needle().is_empty() => Some(text),
            Self::Text(finder) => text.as_bytes().starts_with(finder.needle()).then(|| &text[finder.needle().len()..]),
            Self::WithGaps(symbols) => {
                let mut chars = text.chars();
                symbols.iter().all(|symbol| fits(*symbol, chars.next())).then_some(chars.as_str())
            }
        }
    }

    #[inline]
    fn ends(&self, text: &str) -> bool {
        match self {
            Self::Text(finder) => finder.needle().is_empty() || text.as_bytes().ends_with(finder.needle()),
            Self::WithGaps(symbols) => {
                let mut chars = text.chars();
                symbols.iter().rev().all(|symbol| fits(*symbol, chars.next_back()))
            }
        }
    }

    /// What follows its first occurrence.
    #[inline]
    fn skip_past<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self {
            Self::Text(finder) => finder.find(text.as_bytes()).map(|at| &text[at + finder.needle().len()..]),
            Self::WithGaps(_) => text.char_indices().find_map(|(at, _)| self.strip_start(&text[at..])),
        }
    }
}

fn fits(symbol: Option<char>, found: Option<char>) -> bool {
    found.is_some() && (symbol.is_none() || symbol == found)
}

pub(crate) struct Wildcards(Vec<Piece>);

impl Wildcards {
    fn parse(pattern: &str, escape: char) -> Result<Self> {
        let (mut pieces, mut symbols, mut chars) = (Vec::new(), Symbols::new(), pattern.chars());
        while let Some(c) = chars.next() {
            match c {
                _ if c == escape => match chars.next() {
                    Some(next) if next == '_' || next == '%' || next == escape => symbols.push(Some(next)),
                    Some(next) => bail!(
                        Analysis,
                        "INVALID_FORMAT.ESC_IN_THE_MIDDLE",
                        "In '{pattern}', `{next}` cannot be escaped."
                    ),
                    None => {
                        bail!(Analysis, "INVALID_FORMAT.ESC_AT_THE_END", "'{pattern}' ends in its escape character.")
                    }
                },
                '%' => pieces.push(Piece::new(std::mem::take(&mut symbols))),
                _ => symbols.push((c != '_').then_some(c)),
            }
        }
        pieces.push(Piece::new(symbols));
        Ok(Self(pieces))
    }

    /// Plain text, with `%` before or after it.
    pub fn around(text: &str, before: bool, after: bool) -> Self {
        let pieces = [before.then_some(""), Some(text), after.then_some("")].into_iter().flatten();
        Self(pieces.map(|piece| Piece::new(piece.chars().map(Some).collect())).collect())
    }

    #[inline]
    fn matches(&self, text: &str) -> bool {
        match &self.0[..] {
            [first, middle @ .., last] => first
                .strip_start(text)
                .and_then(|rest| middle.iter().try_fold(rest, |rest, piece| piece.skip_past(rest)))
                .is_some_and(|rest| last.ends(rest)),
            whole => whole.iter().all(|piece| piece.strip_start(text) == Some("")),
        }
    }

    /// The word of `%word%`, if it is short.
    fn short_word(&self) -> Option<ShortWord> {
        let [Piece::Text(first), Piece::Text(word), Piece::Text(last)] = &self.0[..] else { return None };
        ShortWord::new(word.needle()).filter(|_| first.needle().is_empty() && last.needle().is_empty())
    }

    /// Tests the first argument.
    pub fn kernel(self) -> Kernel {
        let short_word = self.short_word();
        Kernel::rows(move |arguments| {
            let array = arguments.array(0)?;
            let texts = array.as_string_view();
            let matches = |row| self.matches(texts.value(row));
            let results = match &short_word {
                Some(word) => word.search(texts, &matches),
                None => BooleanBuffer::collect_bool(texts.len(), matches),
            };
            Ok(Arc::new(BooleanArray::new(results, arguments.nulls())))
        })
    }
}

fn title(name: &str, args: &[String]) -> String {
    match args {
        [text, pattern, ..] if name == "ilike" => format!("ilike({text}, {pattern})"),
        [text, pattern, escape] if escape != "\\" => format!("{text} LIKE {pattern} ESCAPE '{escape}'"),
        _ => args[..args.len().min(2)].join(" LIKE "),
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        scalar("like")
            .doc("Whether a string fits a pattern, in which `_` is any character and `%` any run of them.")
            .title(title)
            .takes([STRING; 3])
            .optional(1)
            .returns(BOOLEAN)
            .prepare(|call| {
                let escape = match call.args.get(2).map(|_| call.known(2)) {
                    None => Some('\\'),
                    Some(given) => given.and_then(|given| given.as_str()?.parse().ok()),
                };
                let escape = escape.ok_or_else(|| {
                    error!(Analysis, "INVALID_ESCAPE_CHAR", "The escape must be one constant character.")
                })?;
                if let Some(constant) =
                    call.known(1).and_then(|pattern| Wildcards::parse(pattern.as_str()?, escape).ok())
                {
                    return Ok(constant.kernel());
                }
                let patterns = call.prepared(1, move |pattern| Wildcards::parse(pattern, escape));
                Ok(kernel!(|text: &str, pattern: &str| patterns.get(pattern)?.matches(text)))
            }),
        scalar("ilike").doc("Like `like`, whatever the letter case.").title(title).takes([STRING; 3]).optional(1).bind(
            |call| {
                let mut args = call.args.clone();
                for arg in &mut args[..2] {
                    *arg = call.invoke("lower", vec![arg.clone()])?;
                }
                call.invoke("like", args)
            },
        ),
    ]
}
