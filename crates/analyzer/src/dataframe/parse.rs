//! Reads a column of text as CSV or JSON records.

use firesteel_plan::{self as ast, Options};
use firesteel_types::{DataType, Fields, Result, unsupported};

use crate::Analyzer;
use crate::relation::Relation;

impl Analyzer<'_> {
    pub(crate) fn parse(
        &mut self,
        input: Relation,
        format: &str,
        schema: Option<&Fields>,
        options: &Options,
    ) -> Result<Relation> {
        let Some(schema) = schema else {
            return Err(unsupported!("inferring a schema from a DataFrame of {format} text (give a schema)"));
        };
        if options.iter().any(|(key, value)| key.eq_ignore_ascii_case("header") && value.eq_ignore_ascii_case("true")) {
            return Err(unsupported!("a header line in a DataFrame of CSV text"));
        }
        let pairs = options.iter().flat_map(|(key, value)| [key, value]).map(|text| ast::Expr::literal(text.as_str()));
        let options = (!options.is_empty()).then(|| ast::Expr::call("map", pairs));
        let args = [ast::Expr::Ordinal(1), ast::Expr::literal(DataType::Struct(schema.clone()).sql())]
            .into_iter()
            .chain(options);
        let records = self.project(input, &[ast::Expr::call(&format!("from_{format}"), args).alias("record")])?;
        self.project(
            records,
            &[ast::Expr::Star { qualifier: vec!["record".into()], except: Vec::new(), plan_id: None }],
        )
    }
}
