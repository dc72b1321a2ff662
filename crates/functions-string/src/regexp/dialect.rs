//! Rewrites a regular expression from Java's dialect into that of the `regex` family of crates.

use std::fmt::Write;

const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
const BEFORE_LAST_LINE_END: &str = r"(?=(?:\r\n|[\n\r\x{85}\x{2028}\x{2029}])?\z)";

pub(super) struct Translation {
    pub pattern: String,
    /// Whether it has a possessive quantifier, which automata would silently read as two greedy ones.
    pub is_possessive: bool,
    pub has_end_anchor: bool,
    pub has_line_anchor: bool,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    dot_all: bool,
    multiline: bool,
    unix_lines: bool,
    ignore_case: bool,
    unicode_case: bool,
    unicode_classes: bool,
    comments: bool,
}

struct Translator<'a> {
    rest: &'a str,
    out: Translation,
    flags: Flags,
    outer_flags: Vec<Flags>,
    class_depth: usize,
    exact_ends: bool,
}

/// Java's `$` also matches before a last line end, which takes look-ahead. Without `exact_ends` it is a plain
/// end of text, which is the same for text that does not end a line.
pub(super) fn translate(java: &str, exact_ends: bool) -> Option<Translation> {
    let out =
        Translation { pattern: String::new(), is_possessive: false, has_end_anchor: false, has_line_anchor: false };
    let mut translator =
        Translator { rest: java, out, flags: Flags::default(), outer_flags: Vec::new(), class_depth: 0, exact_ends };
    while let Some(c) = translator.next() {
        translator.symbol(c)?;
    }
    Some(translator.out)
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|c| self.rest = &self.rest[c.len_utf8()..])
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: &str) -> &'a str {
        let (taken, rest) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    fn emit(&mut self, text: &str) {
        self.out.pattern.push_str(text);
    }

    fn literal(&mut self, c: char) {
        let keeps_case = !c.is_ascii() && self.class_depth == 0 && self.flags.ignore_case && !self.flags.unicode_case;
        _ = match c {
            _ if c.is_ascii_alphanumeric() => write!(self.out.pattern, "{c}"),
            _ if keeps_case => write!(self.out.pattern, r"(?-i:\x{{{:x}}})", c as u32),
            _ => write!(self.out.pattern, r"\x{{{:x}}}", c as u32),
        };
    }

    fn end_anchor(&mut self) {
        self.out.has_end_anchor = true;
        self.emit(if self.exact_ends { BEFORE_LAST_LINE_END } else { r"\z" });
    }

    fn symbol(&mut self, c: char) -> Option<()> {
        match c {
            '\\' => self.escape()?,
            '#' if self.flags.comments => _ = self.until("\n"),
            _ if self.flags.comments && c.is_ascii_whitespace() => {}
            '[' => {
                self.class_depth += 1;
                let opening = if self.skip("^") { "[^" } else { "[" };
                self.emit(opening);
                self.skip("]").then(|| self.literal(']'));
            }
            ']' if self.class_depth > 0 => {
                self.class_depth -= 1;
                self.emit("]");
            }
            '&' if self.class_depth > 0 && self.skip("&") => self.emit("&&"),
            '-' if self.class_depth > 0
                && !self.out.pattern.ends_with(['[', ']', '^', '-'])
                && !self.rest.starts_with([']', '[']) =>
            {
                self.emit("-")
            }
            _ if self.class_depth > 0 => self.literal(c),
            '(' => self.group()?,
            ')' => {
                self.flags = self.outer_flags.pop()?;
                self.emit(")");
            }
            '.' if self.flags.dot_all => self.emit("(?s:.)"),
            '.' => self.emit(&format!("[^{}]", if self.flags.unix_lines { r"\n" } else { LINE_ENDS })),
            '^' | '$' if self.flags.multiline => {
                (self.out.has_end_anchor, self.out.has_line_anchor) = (true, true);
                self.emit(match (c, self.exact_ends) {
                    ('^', true) => r"(?:\A|(?<=\n)|(?<=\r)(?!\n))(?!\z)",
                    ('^', false) => "(?m:^)",
                    (_, true) => r"(?:\z|(?=\r)|(?<!\r)(?=\n))",
                    (_, false) => "(?m:$)",
                });
            }
            '$' => self.end_anchor(),
            '^' | '|' => self.out.pattern.push(c),
            '*' | '+' | '?' | '{' => {
                self.out.pattern.push(c);
                if c == '{' {
                    (self.rest.starts_with(|c: char| c.is_ascii_digit()) && self.rest.contains('}')).then_some(())?;
                    let counts = self.until("}");
                    self.emit(&format!("{counts}}}"));
                }
                self.out.is_possessive |= self.rest.starts_with('+');
            }
            _ => self.literal(c),
        }
        Some(())
    }

    fn group(&mut self) -> Option<()> {
        self.outer_flags.push(self.flags);
        if let Some(opening) = ["?:", "?=", "?!", "?>", "?<=", "?<!"].into_iter().find(|opening| self.skip(opening)) {
            self.emit(&format!("({opening}"));
        } else if self.skip("?<") {
            let name = self.until(">");
            self.emit(&format!("(?P<{name}>"));
        } else if self.skip("?") {
            let end = self.set_flags()?;
            if end == ')' {
                self.outer_flags.pop();
            }
            self.emit(&format!("(?{}i{end}", if self.flags.ignore_case { "" } else { "-" }));
        } else {
            self.emit("(");
        }
        Some(())
    }

    /// Gives the character that ends the flags.
    fn set_flags(&mut self) -> Option<char> {
        let mut on = true;
        loop {
            match self.next()? {
                end @ (')' | ':') => return Some(end),
                '-' => on = false,
                's' => self.flags.dot_all = on,
                'm' => self.flags.multiline = on,
                'd' => self.flags.unix_lines = on,
                'i' => self.flags.ignore_case = on,
                'u' => self.flags.unicode_case = on,
                'U' => (self.flags.unicode_classes, self.flags.unicode_case) = (on, on),
                'x' => self.flags.comments = on,
                _ => return None,
            }
        }
    }

    fn code(&mut self, radix: u32, most_digits: usize) -> Option<u32> {
        let (digits, rest) =
            self.rest.split_at(self.rest.chars().take(most_digits).take_while(|c| c.is_digit(radix)).count());
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok()
    }

    fn escape(&mut self) -> Option<()> {
        let c = self.next()?;
        let class = |members: &str| format!("[{}{members}]", if c.is_ascii_uppercase() { "^" } else { "" });
        match c {
            'd' | 'D' | 'w' | 'W' | 's' | 'S' if self.flags.unicode_classes => self.emit(&format!(r"[\{c}]")),
            'd' | 'D' => self.emit(&class("0-9")),
            'w' | 'W' => self.emit(&class("0-9A-Za-z_")),
            's' | 'S' => self.emit(&class(r" \t-\r")),
            'h' | 'H' => self.emit(&class(r" \t\x{a0}\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}")),
            'v' | 'V' => self.emit(&class(&format!(r"\x0b\f{LINE_ENDS}"))),
            'R' => self.emit(&format!(r"(?:\r\n|[\x0b\f{LINE_ENDS}])")),
            'p' | 'P' => {
                let name = if self.skip("{") { self.until("}").to_owned() } else { self.next()?.into() };
                self.emit(&class(&property(&name)));
            }
            'Q' => self.until(r"\E").chars().for_each(|c| self.literal(c)),
            'Z' => self.end_anchor(),
            'a' | 'f' | 'n' | 'r' | 't' | 'A' | 'b' | 'B' | 'z' | 'G' | '1'..='9' => self.emit(&format!(r"\{c}")),
            'k' if self.skip("<") => {
                let name = self.until(">");
                self.emit(&format!(r"\k<{name}>"));
            }
            _ if c.is_ascii_alphanumeric() => {
                let code = self.character_code(c)?;
                self.literal(char::from_u32(code)?);
            }
            _ => self.literal(c),
        }
        Some(())
    }

    fn character_code(&mut self, letter: char) -> Option<u32> {
        match letter {
            'e' => Some(0x1B),
            'c' => Some(self.next()? as u32 ^ 64),
            '0' => self.code(8, 3),
            'x' if self.skip("{") => u32::from_str_radix(self.until("}"), 16).ok(),
            'x' => self.code(16, 2),
            'u' => match self.code(16, 4)? {
                high @ 0xD800..0xDC00 if self.skip(r"\u") => {
                    Some(0x10000 + ((high & 0x3FF) << 10) + (self.code(16, 4)? & 0x3FF))
                }
                code => Some(code),
            },
            _ => None,
        }
    }
}

/// The members of a named class. Java's POSIX classes are ASCII only.
fn property(name: &str) -> String {
    const POSIX: &str = "Lower Upper ASCII Alpha Digit Alnum Punct Graph Print Blank Cntrl XDigit Space";
    match name {
        _ if POSIX.split(' ').any(|known| known == name) => format!("[:{}:]", name.to_lowercase()),
        "javaLowerCase" | "javaUpperCase" | "javaWhitespace" | "javaLetter" | "javaAlphabetic" => {
            format!(r"\p{{{}}}", &name[4..])
        }
        "javaDigit" | "IsDigit" => r"\p{Nd}".into(),
        "javaLetterOrDigit" => r"\p{L}\p{Nd}".into(),
        _ => format!(r"\p{{{}}}", name.strip_prefix("Is").unwrap_or(name)),
    }
}
