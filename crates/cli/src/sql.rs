//! `firesteel sql`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use arrow::array::AsArray;
use clap::{Args, ValueEnum};
use firesteel::Frame;
use firesteel_types::Result;

use crate::settings::{SettingFlags, read_text};

#[derive(Args)]
pub(crate) struct Sql {
    /// Statements, separated by semicolons. Without -e or -f they are read from standard input.
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    execute: Option<String>,
    /// A file of statements.
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// The most rows that a table shows. CSV and JSON give all.
    #[arg(long, default_value_t = 1000)]
    max_rows: usize,
    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Csv,
    /// One object to a line.
    Json,
}

impl Sql {
    pub fn run(self) -> Result<()> {
        let script = match (self.execute, self.file) {
            (Some(text), _) => text,
            (_, Some(file)) => read_text(&file)?,
            _ => std::io::read_to_string(std::io::stdin())?,
        };
        let (session, mut output) = (self.settings.engine()?.session(), BufWriter::new(std::io::stdout().lock()));
        for statement in firesteel_sql::split_statements(&script) {
            let frame = session.sql(statement)?;
            match self.format {
                _ if frame.fields().is_empty() => {}
                Format::Table => output.write_all(frame.show(self.max_rows, 0, false)?.as_bytes())?,
                Format::Json => print_lines(&frame.as_json()?, &mut output, &|text| text.into())?,
                Format::Csv => {
                    let names: Vec<_> = frame.fields().iter().map(|field| csv_field(&field.name)).collect();
                    writeln!(output, "{}", names.join(","))?;
                    print_lines(&frame.as_strings()?, &mut output, &csv_field)?;
                }
            }
            output.flush()?;
        }
        Ok(())
    }
}

/// Prints a frame of strings, with commas between columns and nothing for a null.
fn print_lines(frame: &Frame, output: &mut dyn Write, quote: &dyn Fn(&str) -> String) -> Result<()> {
    for batch in frame.execute()? {
        let batch = batch?;
        let mut columns: Vec<_> = batch.columns().iter().map(|column| column.as_string::<i32>().iter()).collect();
        for _ in 0..batch.num_rows() {
            let cells: Vec<_> =
                columns.iter_mut().map(|column| column.next().flatten().map(quote).unwrap_or_default()).collect();
            writeln!(output, "{}", cells.join(","))?;
        }
    }
    Ok(())
}

/// An empty string is quoted, to tell it from a null.
fn csv_field(text: &str) -> String {
    if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.into()
    }
}
