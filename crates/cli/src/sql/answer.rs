//! What `firesteel sql` asks of a session, wherever that is. Every answer is text.

use arrow::array::AsArray;
use clap::{Args, ValueEnum};
use firesteel::{Frame, Job, Session};
use firesteel_types::Result;
use serde::{Deserialize, Serialize};

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Layout {
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// The most rows that a table shows. CSV and JSON give all.
    #[arg(long, default_value_t = 1000)]
    max_rows: usize,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
enum Format {
    Table,
    Csv,
    /// One object to a line.
    Json,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Run(String, Layout),
    /// Each name is one piece of the answer.
    Names(Names),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Names {
    Databases,
    /// Of a database, or of the current one.
    Tables(Option<Vec<String>>),
    Columns(Vec<String>),
    Functions,
}

/// Takes the pieces of an answer.
pub(super) type Output<'a> = &'a mut dyn FnMut(String) -> Result<()>;

pub(super) fn answer(session: &Session, question: Question, job: &Job, output: Output) -> Result<()> {
    match question {
        Question::Names(wanted) => names(&session.under(job), wanted)?.into_iter().try_for_each(output),
        Question::Run(statement, layout) => print_frame(&session.under(job).sql(&statement)?, layout, output),
    }
}

fn names(session: &Session, wanted: Names) -> Result<Vec<String>> {
    Ok(match wanted {
        Names::Databases => session.databases(None)?.into_iter().map(|it| it.name).collect(),
        Names::Tables(database) => session.tables(database.as_ref(), None)?.into_iter().map(|it| it.name).collect(),
        Names::Columns(table) => session.table(&table)?.fields().iter().map(|it| it.name.to_string()).collect(),
        Names::Functions => session.functions(None)?.into_iter().map(|it| it.name).collect(),
    })
}

fn print_frame(frame: &Frame, layout: Layout, output: Output) -> Result<()> {
    match layout.format {
        _ if frame.fields().is_empty() => Ok(()),
        Format::Table => output(frame.show(layout.max_rows, 0, false)?),
        Format::Json => print_lines(&frame.as_json()?, output, &|text| text.into()),
        Format::Csv => {
            let names: Vec<_> = frame.fields().iter().map(|field| csv_field(&field.name)).collect();
            output(names.join(",") + "\n")?;
            print_lines(&frame.as_strings()?, output, &csv_field)
        }
    }
}

/// Prints a frame of strings, with commas between columns and nothing for a null.
fn print_lines(frame: &Frame, output: Output, quote: &dyn Fn(&str) -> String) -> Result<()> {
    for batch in frame.execute()? {
        let batch = batch?;
        let mut columns: Vec<_> = batch.columns().iter().map(|column| column.as_string::<i32>().iter()).collect();
        let line = |_| {
            let cells = columns.iter_mut().map(|column| column.next().flatten().map(quote).unwrap_or_default());
            cells.collect::<Vec<_>>().join(",") + "\n"
        };
        output((0..batch.num_rows()).map(line).collect())?;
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
