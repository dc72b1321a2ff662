//! A `CHAR` column is compared as if all operands were padded to one length, so `c = 'a'` finds `'a  '`.

use firesteel_expr::Expr;
use firesteel_types::{DataType, Result, char_length_in};

use super::Resolved;
use crate::Analyzer;

impl Analyzer<'_> {
    /// The operands of a call, padded if it compares `CHAR` columns with each other or with constants.
    pub(super) fn operands(&self, function: &str, args: &[Resolved]) -> Result<Vec<Expr>> {
        let plain = args.iter().map(|arg| arg.expr.clone());
        let declared = |arg: &Resolved| char_length_in(arg.metadata.as_deref()?);
        let compares = matches!(function, "=" | "!=" | "<=>" | "<" | "<=" | ">" | ">=" | "in" | "between");
        if !compares || args.iter().all(|arg| declared(arg).is_none()) {
            return Ok(plain.collect());
        }
        let length = |arg: &Resolved| match arg.expr.data_type() {
            DataType::Null => Some(0),
            DataType::String => declared(arg)
                .or_else(|| Some(arg.expr.constant().ok()??.as_str().map_or(0, |text| text.chars().count()))),
            _ => None,
        };
        let Some(longest) = args.iter().try_fold(0, |longest, arg| Some(length(arg)?.max(longest))) else {
            return Ok(plain.collect());
        };
        let pad = |operand: Expr| {
            let width =
                self.call("greatest", [self.call("length", [operand.clone()])?, Expr::literal(longest as i32)])?;
            self.call("rpad", [operand, width])
        };
        plain.map(pad).collect()
    }
}
