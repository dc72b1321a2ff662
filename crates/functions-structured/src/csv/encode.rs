//! Columns to CSV records.

use firesteel_expr::prelude::*;
use firesteel_expr::text;

use super::Csv;

impl Csv {
    /// Writes one row, without a line end.
    pub(crate) fn row_writer<'a>(
        &'a self,
        fields: &'a [Field],
        columns: &'a [ArrayRef],
    ) -> Result<impl FnMut(usize, &mut String) + 'a> {
        let printer = |(column, field): (&'a ArrayRef, &'a Field)| {
            let print = match field.data_type.is_nested() || field.data_type == DataType::Binary {
                true => {
                    text::printer_with_null(column, &field.data_type, self.style, &self.scalars.zone, Some(&self.null))?
                }
                false => self.scalars.printer(column, &field.data_type)?,
            };
            Ok((print, column.logical_nulls()))
        };
        let (printers, mut cell) =
            (columns.iter().zip(fields).map(printer).collect::<Result<Vec<_>>>()?, String::new());
        Ok(move |row, out: &mut String| {
            for (index, (print, nulls)) in printers.iter().enumerate() {
                cell.clear();
                let present = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| print(row, &mut cell));
                self.write_cell(index, present.map(|()| cell.as_str()), out);
            }
        })
    }

    pub(super) fn write_cell(&self, index: usize, value: Option<&str>, out: &mut String) {
        if index > 0 {
            out.push_str(&self.delimiter);
        }
        let mut text = value.unwrap_or(&self.null);
        if self.trims_start != Some(false) {
            text = text.trim_start_matches(|c| c <= ' ');
        }
        if self.trims_end != Some(false) {
            text = text.trim_end_matches(|c| c <= ' ');
        }
        if text.is_empty() && value.is_some() {
            return out.push_str(self.empty.as_deref().unwrap_or("\"\""));
        }
        let Some(quote) = self.quote.filter(|_| self.quotes_all || self.needs_quotes(index, text)) else {
            return out.push_str(text);
        };
        out.push(quote.into());
        for c in text.chars() {
            match u8::try_from(c).ok() {
                Some(byte) if byte == quote => out.extend(self.escape.map(char::from)),
                byte if byte == self.escape => out.extend(byte.and(self.escape_of_escape).map(char::from)),
                _ => {}
            }
            out.push(c);
        }
        out.push(quote.into());
    }

    fn needs_quotes(&self, index: usize, text: &str) -> bool {
        let (first, delimiter) = (text.bytes().next(), self.delimiter.as_bytes());
        let is_special = |(at, byte): (usize, u8)| {
            matches!(byte, b'\n' | b'\r')
                || (byte == delimiter[0] && text.as_bytes()[at..].starts_with(delimiter))
                || (Some(byte) == self.quote && (self.escapes_quotes || at == 0))
        };
        text.bytes().enumerate().any(is_special) || (index == 0 && first == Some(self.comment.unwrap_or(b'#')))
    }
}
