//! The tables that `show` prints and notebooks display.

use std::fmt::Write;

use arrow::array::AsArray;
use firesteel_plan::{Expr, PlanKind};
use firesteel_types::Result;
use unicode_width::UnicodeWidthChar;

use crate::Frame;

const MIN_WIDTH: usize = 3;

struct Cells {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    has_more: bool,
}

impl Frame {
    /// The first rows as text. Cells are cut to `truncate` characters and set right, unless it is 0.
    pub fn show(&self, rows: usize, truncate: usize, vertical: bool) -> Result<String> {
        let cells = self.cells(rows, truncate)?;
        Ok(if vertical { cells.records() } else { cells.grid(truncate > 0) } + &cells.footer())
    }

    pub fn html(&self, rows: usize, truncate: usize) -> Result<String> {
        let cells = self.cells(rows, truncate)?;
        let escape =
            |text: &String| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
        let line = |tag: &str, row: &Vec<String>| {
            format!(
                "<tr><{tag}>{}</{tag}></tr>\n",
                row.iter().map(escape).collect::<Vec<_>>().join(&format!("</{tag}><{tag}>"))
            )
        };
        let body: String = cells.rows.iter().map(|row| line("td", row)).collect();
        let footer = if cells.has_more { cells.footer() + "\n" } else { String::new() };
        Ok(format!("<table border='1'>\n{}{body}</table>\n{footer}", line("th", &cells.header)))
    }

    fn cells(&self, count: usize, truncate: usize) -> Result<Cells> {
        let one_more = i32::try_from(count.saturating_add(1)).unwrap_or(i32::MAX);
        let first =
            self.session.frame(&PlanKind::Limit { input: self.plan(), count: Expr::literal(one_more) }.plan())?;
        let mut rows = Vec::new();
        for batch in first.map_columns(&|column| Expr::call("to_pretty_string", [column]))?.execute()? {
            let batch = batch?;
            let row = |row| {
                batch
                    .columns()
                    .iter()
                    .map(|column| cut(escape(column.as_string::<i32>().value(row)), truncate))
                    .collect()
            };
            rows.extend((0..batch.num_rows()).map(row));
        }
        let has_more = rows.len() > count;
        rows.truncate(count);
        Ok(Cells { header: self.fields().iter().map(|field| escape(&field.name)).collect(), rows, has_more })
    }
}

impl Cells {
    fn grid(&self, set_right: bool) -> String {
        let lines = || std::iter::once(&self.header).chain(&self.rows);
        let widths: Vec<_> = (0..self.header.len()).map(|column| widest(lines().map(|row| &row[column]))).collect();
        let rule = format!("+{}+\n", widths.iter().map(|&width| "-".repeat(width)).collect::<Vec<_>>().join("+"));
        let line = |row: &Vec<String>| {
            format!(
                "|{}|\n",
                row.iter().zip(&widths).map(|(cell, &width)| pad(cell, width, set_right)).collect::<Vec<_>>().join("|")
            )
        };
        format!("{rule}{}{rule}{}{rule}", line(&self.header), self.rows.iter().map(line).collect::<String>())
    }

    fn records(&self) -> String {
        let (name_width, value_width) = (widest(self.header.iter()), widest(self.rows.iter().flatten()));
        let mut text = if self.rows.is_empty() { "(0 rows)".into() } else { String::new() };
        for (index, row) in self.rows.iter().enumerate() {
            let title = format!("-RECORD {index}");
            text += &format!("{title}{}\n", "-".repeat((name_width + value_width + 5).saturating_sub(title.len())));
            for (name, value) in self.header.iter().zip(row) {
                writeln!(text, " {} | {} ", pad(name, name_width, false), pad(value, value_width, false)).ok();
            }
        }
        text
    }

    fn footer(&self) -> String {
        match (self.has_more, self.rows.len()) {
            (false, _) => String::new(),
            (true, 1) => "only showing top 1 row".into(),
            (true, count) => format!("only showing top {count} rows"),
        }
    }
}

/// Control characters would break the lines of the table.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{7}'..='\r' => escaped.extend(['\\', ['a', 'b', 't', 'n', 'v', 'f', 'r'][character as usize - 7]]),
            plain => escaped.push(plain),
        }
    }
    escaped
}

fn cut(text: String, limit: usize) -> String {
    match limit {
        _ if limit == 0 || text.chars().nth(limit).is_none() => text,
        ..4 => text.chars().take(limit).collect(),
        _ => text.chars().take(limit - 3).chain("...".chars()).collect(),
    }
}

/// East Asian wide characters take two cells, and so do those that the JVM holds as two.
fn width(text: &str) -> usize {
    text.chars().map(|character| character.width().unwrap_or(1).max(character.len_utf16())).sum()
}

fn widest<'a>(cells: impl Iterator<Item = &'a String>) -> usize {
    cells.map(|cell| width(cell)).fold(MIN_WIDTH, usize::max)
}

fn pad(text: &str, to: usize, set_right: bool) -> String {
    let spaces = " ".repeat(to - width(text));
    if set_right { spaces + text } else { format!("{text}{spaces}") }
}
