//! The SQL shell's prompt: editing over several lines, colours, completion and history.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Instant;

use firesteel_sql::{Lexeme, lexemes, split_statements};
use firesteel_types::{Error, Result, error};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use super::answer::{Layout, Question};
use super::completion::{complete, is_keyword};
use super::console::Console;
use crate::settings::user_folder;

const KEPT_ENTRIES: usize = 5000;

struct Assistant<'a>(&'a Console);

fn is_farewell(text: &str) -> bool {
    ["exit", "quit"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

impl Helper for Assistant<'_> {}

impl Hinter for Assistant<'_> {
    type Hint = String;
}

impl Validator for Assistant<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let text = context.input();
        let last = lexemes(text).into_iter().rfind(|(kind, _)| *kind != Lexeme::Comment);
        // Only a script that is still open keeps its last semicolon.
        let is_open = split_statements(text).last().is_some_and(|statement| statement.ends_with(';'));
        let is_whole = (last.is_none_or(|(_, range)| &text[range] == ";") && !is_open) || is_farewell(text);
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for Assistant<'_> {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        let (mut shown, mut done) = (String::new(), 0);
        for (kind, range) in lexemes(line) {
            let style = match kind {
                Lexeme::Word if is_keyword(&line[range.clone()]) && !line[..range.start].ends_with('.') => "1;34",
                Lexeme::String | Lexeme::Unclosed => "32",
                Lexeme::Number => "35",
                Lexeme::Comment => "2",
                _ => continue,
            };
            shown += &format!("{}\x1b[{style}m{}\x1b[0m", &line[done..range.start], &line[range.clone()]);
            done = range.end;
        }
        (shown + &line[done..]).into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

impl Completer for Assistant<'_> {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(complete(line, cursor, &|wanted| {
            let mut names = Vec::new();
            // What only looks like a table has no columns.
            _ = self.0.ask(Question::Names(wanted), &mut |name| {
                names.extend(Some(name).filter(|name| !name.contains(char::is_control)));
                Ok(())
            });
            names
        }))
    }
}

fn failed(cause: ReadlineError) -> Error {
    error!(Execution, "IO_ERROR", "The terminal cannot be read: {cause}.")
}

fn history_file() -> Option<PathBuf> {
    let folder = user_folder("XDG_STATE_HOME", ".local/state");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("sql-history"))
}

/// Until `exit`, `quit` or Ctrl-D.
pub(super) fn converse(console: &Console, layout: Layout) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(KEPT_ENTRIES);
    let mut editor = Editor::<_, FileHistory>::with_config(config.map_err(failed)?.build()).map_err(failed)?;
    let history = history_file();
    editor.set_helper(Some(Assistant(console)));
    history.iter().for_each(|file| _ = editor.load_history(file));
    eprintln!("Firesteel {}. End a statement with `;`. Tab completes, and Ctrl-D leaves.", env!("CARGO_PKG_VERSION"));
    console.ui_url.iter().for_each(|url| eprintln!("The web UI is at {url}"));
    loop {
        let text = match editor.readline("sql> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            read => read.map_err(failed)?,
        };
        // A shell is of use without its history, as in a home that cannot be written.
        if firesteel::redacted("", &text) == text && editor.add_history_entry(&text).is_ok() {
            history.iter().for_each(|file| _ = editor.append_history(file));
        }
        for statement in split_statements(&text) {
            if is_farewell(statement) {
                return Ok(());
            }
            let began = Instant::now();
            match super::print_result(console, statement, layout) {
                Ok(()) => eprintln!("Time: {:.3} s", began.elapsed().as_secs_f64()),
                Err(failure) if failure.condition() == "SESSION_LOST" => return Err(failure),
                Err(failure) => {
                    eprintln!("{failure}");
                    break;
                }
            }
        }
    }
}
