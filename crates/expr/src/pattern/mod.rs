//! Java's datetime patterns, such as `yyyy-MM-dd HH:mm:ss`, compiled once to format and to parse.

mod format;
mod parse;
mod zones;

use std::iter::Peekable;
use std::str::Chars;

use firesteel_types::{Error, Result, Settings, error};

const MAX_NESTING: usize = 32;

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    /// A letter, and how often it is repeated.
    Field(u8, usize),
    Optional(Vec<Part>),
}

#[derive(Clone, Debug)]
pub struct Pattern {
    parts: Vec<Part>,
    /// With an era, years count from 1 in both directions.
    has_era: bool,
    /// Spark 2's rules: numbers of any width, any text after the last field, and the letters for weeks.
    lenient: bool,
    /// The commonest pattern, which has a parser of its own.
    plain: bool,
}

/// Whether the session asks for Spark 2's parser.
pub fn is_lenient(settings: &Settings) -> bool {
    settings.get("spark.sql.legacy.timeParserPolicy").is_some_and(|policy| policy.eq_ignore_ascii_case("LEGACY"))
}

/// Whether the session asks for an error where only Spark 2's parser would have read a text.
pub fn refuses_changed_meaning(settings: &Settings) -> bool {
    settings.get("spark.sql.legacy.timeParserPolicy").is_some_and(|policy| policy.eq_ignore_ascii_case("EXCEPTION"))
}

impl Pattern {
    pub fn for_formatting(text: &str, lenient: bool) -> Result<Self> {
        Compiler { text, parsing: false, lenient }.compile()
    }

    pub fn for_parsing(text: &str, lenient: bool) -> Result<Self> {
        Compiler { text, parsing: true, lenient }.compile()
    }
}

struct Compiler<'a> {
    text: &'a str,
    parsing: bool,
    lenient: bool,
}

impl Compiler<'_> {
    fn compile(&self) -> Result<Pattern> {
        let parts = self.parts(&mut self.text.chars().peekable(), 0)?;
        let has_era = parts.iter().any(|part| matches!(part, Part::Field(b'G', _)));
        Ok(Pattern { parts, has_era, lenient: self.lenient, plain: self.text == "yyyy-MM-dd HH:mm:ss" })
    }

    fn invalid(&self, reason: &str) -> Error {
        error!(Runtime, "INVALID_DATETIME_PATTERN.WITH_SUGGESTION", "The pattern '{}' {reason}.", self.text)
    }

    fn parts(&self, chars: &mut Peekable<Chars>, depth: usize) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        while let Some(c) = chars.next() {
            parts.push(match c {
                'a'..='z' | 'A'..='Z' => {
                    self.field(c as u8, 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count())?
                }
                '\'' if chars.next_if_eq(&c).is_some() => Part::Text(c.into()),
                '\'' => Part::Text(self.quoted(chars)?),
                '[' if depth < MAX_NESTING => Part::Optional(self.parts(chars, depth + 1)?),
                ']' if depth > 0 => break,
                '[' | ']' | '{' | '}' | '#' => return Err(self.invalid(&format!("has a stray `{c}`"))),
                _ => Part::Text(c.into()),
            });
        }
        Ok(parts)
    }

    fn quoted(&self, chars: &mut Peekable<Chars>) -> Result<String> {
        let mut text = String::new();
        loop {
            match chars.next().ok_or_else(|| self.invalid("has an unclosed quote"))? {
                '\'' if chars.next_if_eq(&'\'').is_none() => return Ok(text),
                c => text.push(c),
            }
        }
    }

    fn field(&self, letter: u8, count: usize) -> Result<Part> {
        let valid = match letter {
            b'Y' | b'W' | b'w' | b'u' | b'F' if self.lenient && !self.parsing => true,
            _ if self.lenient && b"GyMLdkHmsSEDahKzZ".contains(&letter) => {
                let longest = match letter {
                    b'G' | b'a' | b'Z' => 1,
                    b'M' | b'L' | b'E' | b'z' => 4,
                    _ if self.parsing && !b"ySD".contains(&letter) => 2,
                    _ if self.parsing && letter == b'D' => 3,
                    _ => 9,
                };
                return Ok(Part::Field(letter, count.min(longest)));
            }
            b'E' | b'F' | b'q' | b'Q' if self.parsing && !self.lenient => false,
            b'G' | b'M' | b'L' | b'E' | b'q' | b'Q' | b'z' => count <= 4,
            b'a' | b'F' => count == 1,
            b'd' | b'h' | b'H' | b'k' | b'K' | b'm' | b's' => count <= 2,
            b'D' => count <= 3,
            b'X' | b'x' | b'Z' => count <= 5,
            b'y' => count <= 6,
            b'S' => count <= 9,
            b'V' => count == 2,
            b'O' => count == 1 || count == 4,
            _ => false,
        };
        let letters = char::from(letter).to_string().repeat(count);
        let changed = |kind: &str| {
            let condition = format!("INCONSISTENT_BEHAVIOR_CROSS_VERSION.{kind}");
            error!(Upgrade, condition, "The pattern '{}' has `{letters}`, which only Spark 2 took here.", self.text)
        };
        match letter {
            _ if valid => Ok(Part::Field(letter, count)),
            b'Y' | b'W' | b'w' | b'u' | b'e' | b'c' => Err(changed("DATETIME_WEEK_BASED_PATTERN")),
            _ if b"GyMLdkHmsSEDFahKzZ".contains(&letter) => Err(changed("DATETIME_PATTERN_RECOGNITION")),
            _ => Err(self.invalid(&format!("cannot have `{letters}`"))),
        }
    }
}
