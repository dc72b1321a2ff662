//! Reads and updates the parts of structs, arrays and maps.

use firesteel_expr::Expr;
use firesteel_types::{DataType, Field, Result, bail};
use itertools::Itertools;

use super::Resolved;
use crate::Analyzer;

impl Analyzer<'_> {
    pub(super) fn extract(&self, child: Resolved, key: Resolved) -> Result<Resolved> {
        let name = key.expr.as_literal().and_then(|value| value.as_str());
        let element = if let DataType::Array(element, _) = child.expr.data_type() { Some(&**element) } else { None };
        let by_name = |function: &str, fields: &[Field], name: &str| {
            let index = self.field_index(fields, name)?;
            let expr = self.call(function, [child.expr.clone(), Expr::literal(index as i32)])?.unlike_literal();
            let metadata = fields[index].metadata.clone().filter(|_| element.is_none());
            Ok(Resolved { metadata, ..Resolved::new(expr, format!("{}.{name}", child.title)) })
        };
        match (child.expr.data_type(), element, name) {
            (DataType::Struct(fields), _, Some(name)) => by_name("get_field", fields, name),
            (_, Some(DataType::Struct(fields)), Some(name)) => by_name("get_array_field", fields, name),
            (DataType::Struct(_), ..) => bail!(
                Analysis,
                "INVALID_EXTRACT_FIELD_TYPE",
                "A field's name must be a string literal, not `{}`.",
                key.title
            ),
            (DataType::Array(..) | DataType::Map(..), ..) => Ok(Resolved::new(
                self.call("get_item", [child.expr, key.expr])?,
                format!("{}[{}]", child.title, key.title),
            )),
            (other, ..) => {
                bail!(
                    Analysis,
                    "INVALID_EXTRACT_BASE_FIELD_TYPE",
                    "`{}` is a {}, not a struct, array or map.",
                    child.title,
                    other.sql()
                )
            }
        }
    }

    fn field_index(&self, fields: &[Field], name: &str) -> Result<usize> {
        match fields.iter().positions(|field| self.settings.names_match(&field.name, name)).at_most_one() {
            Ok(Some(index)) => Ok(index),
            Ok(None) => {
                let known = fields.iter().map(|field| format!("`{}`", field.name)).join(", ");
                bail!(Analysis, "FIELD_NOT_FOUND", "No such struct field `{name}` in {known}.")
            }
            Err(_) => bail!(Analysis, "AMBIGUOUS_REFERENCE_TO_FIELDS", "The struct has more than one field `{name}`."),
        }
    }

    pub(crate) fn field_at(&self, structure: &Expr, index: usize) -> Result<Expr> {
        self.call("get_field", [structure.clone(), Expr::literal(index as i32)])
    }

    pub(crate) fn named_struct<'n>(&self, fields: impl IntoIterator<Item = (&'n str, Expr)>) -> Result<Expr> {
        self.call("named_struct", fields.into_iter().flat_map(|(name, value)| [Expr::literal(name), value]))
    }

    /// A struct of these fields, null wherever `original` is.
    pub(crate) fn rebuilt_struct(&self, original: &Expr, fields: Vec<(&str, Expr)>) -> Result<Expr> {
        self.call("keep_nulls_of", [original.clone(), self.named_struct(fields)?])
    }

    pub(super) fn update_fields(&self, child: Resolved, path: &[String], value: Option<Resolved>) -> Result<Resolved> {
        let change = value.as_ref().map_or("dropfield()".into(), |value| format!("WithField({})", value.title));
        let expr = self.with_field(&child.expr, path, value.as_ref().map(|value| &value.expr))?;
        if matches!(expr.data_type(), DataType::Struct(fields) if fields.is_empty()) {
            bail!(Analysis, "DATATYPE_MISMATCH.CANNOT_DROP_ALL_FIELDS", "A struct must keep at least one field.");
        }
        Ok(Resolved::new(expr, format!("update_fields({}, {change})", child.title)))
    }

    /// Sets the field at `path`, or drops it when there is no value.
    pub(super) fn with_field(&self, structure: &Expr, path: &[String], value: Option<&Expr>) -> Result<Expr> {
        let (DataType::Struct(fields), Some((name, deeper))) = (structure.data_type(), path.split_first()) else {
            bail!(
                Analysis,
                "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE",
                "Only a struct has fields to change, not {}.",
                structure.data_type().sql()
            )
        };
        let replacement = match deeper {
            [] => value.cloned(),
            _ => Some(self.with_field(&self.field_at(structure, self.field_index(fields, name)?)?, deeper, value)?),
        };
        let mut rebuilt = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            if self.settings.names_match(&field.name, name) {
                rebuilt.extend(replacement.clone().map(|value| (name.as_str(), value)));
            } else {
                rebuilt.push((&field.name, self.field_at(structure, index)?.with_nullable(field.nullable)));
            }
        }
        if !fields.iter().any(|field| self.settings.names_match(&field.name, name)) {
            rebuilt.extend(replacement.map(|value| (name.as_str(), value)));
        }
        self.rebuilt_struct(structure, rebuilt)
    }
}
