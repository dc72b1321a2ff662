//! `PIVOT` and `UNPIVOT`.

use std::sync::Arc;

use firesteel_plan::{Expr, Pivot, Plan, PlanKind, Unpivot};
use firesteel_types::Result;

use super::from::with_alias;
use crate::parser::Parser;

impl Parser<'_> {
    pub(super) fn is_pivot(&self) -> bool {
        self.is_any_at(0, &["PIVOT (", "UNPIVOT (", "UNPIVOT INCLUDE", "UNPIVOT EXCLUDE"])
    }

    pub(super) fn pivot_or_unpivot(&mut self, input: Arc<Plan>) -> Result<Arc<Plan>> {
        let plan = if self.eat("PIVOT") {
            PlanKind::Pivot(self.enclosed(|parser| parser.pivot(input))?)
        } else {
            self.expect("UNPIVOT")?;
            let include_nulls = self.choose(&[("INCLUDE NULLS", true), ("EXCLUDE NULLS", false)]).unwrap_or(false);
            PlanKind::Unpivot(self.enclosed(|parser| parser.unpivot(input, include_nulls))?)
        };
        let alias = if self.is_join() || self.is("ON") { None } else { self.plain_alias()? };
        Ok(with_alias(plan.plan(), alias.map(|name| (name, Vec::new()))))
    }

    fn pivot(&mut self, input: Arc<Plan>) -> Result<Pivot> {
        let aggregates = self.list(Self::named_expression)?;
        self.expect("FOR")?;
        let column = match <[Expr; 1]>::try_from(self.one_or_several(Self::column)?) {
            Ok([only]) => only,
            Err(several) => Expr::call("struct", several),
        };
        self.expect("IN")?;
        Ok(Pivot { input, keys: None, column, values: self.enclosed_list(Self::named_expression)?, aggregates })
    }

    fn unpivot(&mut self, input: Arc<Plan>, include_nulls: bool) -> Result<Unpivot> {
        let value_columns = self.one_or_several(Self::identifier)?;
        self.expect("FOR")?;
        let name_column = self.identifier()?;
        self.expect("IN")?;
        let values = self.enclosed_list(|parser| Ok((parser.one_or_several(Self::column)?, parser.plain_alias()?)))?;
        Ok(Unpivot { input, ids: None, values: Some(values), name_column, value_columns, include_nulls })
    }

    fn one_or_several<T>(&mut self, rule: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.is("(") { self.enclosed_list(rule) } else { Ok(vec![rule(self)?]) }
    }

    fn column(&mut self) -> Result<Expr> {
        let start = self.at;
        Ok(Expr::Column { parts: self.name()?, plan_id: None, span: self.span(start) })
    }

    fn plain_alias(&mut self) -> Result<Option<String>> {
        (self.eat("AS") || self.is_bare_alias()).then(|| self.strict_identifier()).transpose()
    }
}
