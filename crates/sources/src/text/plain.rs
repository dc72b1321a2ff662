//! Plain text: one string column, with a row for each line.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use bytes::Bytes;
use firesteel_types::{DataType, Field, Result, bail};

use super::lines::Separator;
use super::{Decode, Dialect, Encode, LINE_BYTES, TextFormat};
use crate::listing::DataFile;
use crate::strings::Views;

#[derive(Debug)]
pub(super) struct Plain;

fn lines_of(block: &Bytes, separator: &Separator) -> StringViewArray {
    let mut views = Views::new(block.clone(), block.len() / LINE_BYTES as usize);
    separator.each_line(block, |line| views.push(line));
    views.into_strings()
}

fn check_one_column(fields: &[Field]) -> Result<()> {
    if fields.len() > 1 {
        bail!(
            Analysis,
            "UNSUPPORTED_FEATURE.TEXT_MULTIPLE_COLUMNS",
            "Text files hold a single column, not {}.",
            fields.len()
        );
    }
    Ok(())
}

impl Dialect for Plain {
    fn holds(&self, data_type: &DataType) -> bool {
        data_type.without_length_limits() == DataType::String
    }

    fn infer(&self, _: &TextFormat, _: &[DataFile], _: usize) -> Result<Option<Vec<Field>>> {
        Ok(Some(vec![Field::new("value", DataType::String, true)]))
    }

    fn decoder(&self, format: &TextFormat, fields: &[Field], _: &[usize], _: bool) -> Result<Decode> {
        check_one_column(fields)?;
        let separator = format.separator.clone();
        Ok(Box::new(move |block| {
            let lines = lines_of(&block, &separator);
            Ok((lines.len(), vec![Arc::new(lines) as ArrayRef]))
        }))
    }

    fn encoder(&self, format: &TextFormat, fields: &[Field]) -> Result<(String, Encode)> {
        check_one_column(fields)?;
        let line_end = format.line_end.clone();
        let encode: Encode = Box::new(move |batch, out| {
            batch.column(0).as_string_view().iter().for_each(|line| out.extend([line.unwrap_or_default(), &line_end]));
            Ok(())
        });
        Ok((String::new(), encode))
    }
}
