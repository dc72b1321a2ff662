//! `firesteel sql`: runs a script, or is a shell when its input is a terminal.

mod answer;
mod completion;
mod console;
mod editor;
pub(crate) mod remote;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use clap::Args;
use firesteel_types::Result;

use crate::settings::{SettingFlags, assignment, read_text};
use answer::{Layout, Question};
use console::Console;

#[derive(Args)]
pub(crate) struct Sql {
    /// Statements, separated by semicolons. Without -e or -f they are read from standard input.
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    execute: Option<String>,
    /// A file of statements.
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// A file of statements to run first. May be repeated.
    #[arg(short, long, value_name = "FILE")]
    init: Vec<PathBuf>,
    /// A value for `${NAME}` in the statements. May be repeated.
    #[arg(short, long, visible_aliases = ["hivevar", "hiveconf"], value_name = "NAME=VALUE", value_parser = assignment)]
    define: Vec<(String, String)>,
    /// The database to start in.
    #[arg(long)]
    database: Option<String>,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    settings: SettingFlags,
}

impl Sql {
    pub fn run(mut self) -> Result<()> {
        let script = match (self.execute, self.file) {
            (Some(text), _) => Some(text),
            (_, Some(file)) => Some(read_text(&file)?),
            _ if std::io::stdin().is_terminal() => None,
            _ => Some(std::io::read_to_string(std::io::stdin())?),
        };
        let entry = self.database.iter().map(|name| Ok(format!("USE `{}`", name.replace('`', "``"))));
        let first = entry.chain(self.init.iter().map(|file| read_text(file))).collect::<Result<Vec<_>>>()?;
        self.settings.conf.append(&mut self.define);
        let console = Console::open(self.settings.settings_without_waiting()?, script.is_none())?;
        let mut statements = first.iter().chain(&script).flat_map(|text| firesteel_sql::split_statements(text));
        let outcome = statements.try_for_each(|statement| print_result(&console, statement, self.layout));
        let outcome =
            outcome.and_then(|()| if script.is_none() { editor::converse(&console, self.layout) } else { Ok(()) });
        console.close();
        outcome
    }
}

fn print_result(console: &Console, statement: &str, layout: Layout) -> Result<()> {
    console.ask(Question::Run(statement.into(), layout), &mut |text| Ok(std::io::stdout().write_all(text.as_bytes())?))
}
