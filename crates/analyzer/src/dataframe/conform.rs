//! `to(schema)`: matches columns and fields by name, and casts them as an insertion would.

use firesteel_expr::{Call, Column, Expr, Lambdas, Op, store_cast};
use firesteel_types::{DataType, Field, Result, bail, internal};

use crate::Analyzer;
use crate::expression::Resolved;
use crate::relation::Relation;

/// A lambda of one parameter, written in Rust.
struct Closure<'c>(&'c dyn Fn(Expr) -> Result<Expr>);

impl Lambdas for Closure<'_> {
    fn parameter_count(&self, argument: usize) -> Option<usize> {
        (argument == 1).then_some(1)
    }

    fn resolve(&mut self, _argument: usize, parameters: &[(DataType, bool)]) -> Result<Expr> {
        let element = Column::fresh(parameters[0].0.clone(), parameters[0].1);
        let body = self.0(element.expr())?;
        let (data_type, nullable) = (body.data_type().clone(), body.nullable());
        Ok(Expr::new(Op::Lambda(vec![element.id]), vec![body], data_type, nullable))
    }
}

impl Analyzer<'_> {
    pub(crate) fn each_element(&self, array: Expr, change: &dyn Fn(Expr) -> Result<Expr>) -> Result<Expr> {
        let transform =
            firesteel_functions::lookup("transform").ok_or_else(|| internal!("`transform` is not built in."))?;
        let call = Call::new(
            transform,
            vec![array, Expr::null(DataType::Null)],
            self.settings,
            firesteel_functions::lookup,
            self.now,
        );
        transform.apply(Call { lambdas: Some(&mut Closure(change)), ..call })
    }

    pub(crate) fn conform(&self, input: Relation, schema: &[Field]) -> Result<Relation> {
        let fields = input.fields();
        let column = |target: &Field| {
            let found = self.field_named(&fields, &target.name).map(|index| &input.output[index]);
            let metadata = target.metadata.clone().or(found.and_then(|attribute| attribute.metadata.clone()));
            Ok(Resolved {
                metadata,
                ..Resolved::named(self.conformed(found.map(|attribute| attribute.expr()), target)?, &target.name)
            })
        };
        Ok(Self::named(&input, input.logical.clone(), schema.iter().map(column).collect::<Result<_>>()?))
    }

    fn conformed(&self, value: Option<Expr>, target: &Field) -> Result<Expr> {
        let value = match value {
            None if target.nullable => return Ok(Expr::null(target.data_type.without_length_limits())),
            None => bail!(
                Analysis,
                "UNRESOLVED_COLUMN.WITHOUT_SUGGESTION",
                "The name `{}` cannot be resolved, and it may not be null.",
                target.name
            ),
            Some(value) if value.nullable() && !target.nullable => bail!(
                Analysis,
                "NULLABLE_COLUMN_OR_FIELD",
                "`{}` may be null, and the schema forbids that.",
                target.name
            ),
            Some(value) => value,
        };
        match (value.data_type(), &target.data_type) {
            (DataType::Struct(fields), DataType::Struct(targets)) => {
                let field = |target: &Field| {
                    let found = self.field_named(fields, &target.name).map(|index| {
                        Ok::<_, firesteel_types::Error>(
                            self.field_at(&value, index)?.with_nullable(fields[index].nullable),
                        )
                    });
                    self.conformed(found.transpose()?, target)
                };
                self.rebuilt_struct(
                    &value,
                    targets.iter().map(|target| Ok((&*target.name, field(target)?))).collect::<Result<_>>()?,
                )
            }
            (DataType::Array(..), DataType::Array(element, nulls)) => self.each_element(value, &|item| {
                self.conformed(Some(item), &Field::new(target.name.clone(), (**element).clone(), *nulls))
            }),
            (found, wanted) => match store_cast(value.clone(), wanted, &target.name, self.settings) {
                Ok(stored) => Ok(stored),
                Err(_) => bail!(
                    Analysis,
                    "INVALID_COLUMN_OR_FIELD_DATA_TYPE",
                    "`{}` is a {}, which cannot be stored as {}.",
                    target.name,
                    found.sql(),
                    wanted.sql()
                ),
            },
        }
    }
}
