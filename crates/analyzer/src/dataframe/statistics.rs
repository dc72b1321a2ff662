//! `describe`, `summary` and the methods of `DataFrame.stat`.

use firesteel_expr::{Column, Expr as Typed};
use firesteel_logical::{JoinKind, Node};
use firesteel_plan::{CastMode, Expr, Grouping, JoinCriteria, Statistic};
use firesteel_types::{DataType, Literal, Result, bail};
use itertools::Itertools;

use super::columns::column_named;
use crate::Analyzer;
use crate::level::Clause;
use crate::relation::{Attribute, Relation};

const DESCRIBE: [&str; 5] = ["count", "mean", "stddev", "min", "max"];
const SUMMARY: [&str; 8] = ["count", "mean", "stddev", "min", "25%", "50%", "75%", "max"];

fn as_double(column: Expr) -> Expr {
    Expr::Cast { child: column.into(), to: DataType::Double, mode: CastMode::Try, span: None }
}

fn doubles(values: &[f64]) -> Expr {
    Expr::call("array", values.iter().map(|value| Expr::literal(*value)))
}

/// One statistic of the column at a position.
fn summarized(statistic: &str, position: usize, data_type: &DataType) -> Result<Expr> {
    let column = Expr::Ordinal(position as i64 + 1);
    let number = if *data_type == DataType::String { as_double(column.clone()) } else { column.clone() };
    let percentile = statistic
        .strip_suffix('%')
        .and_then(|percent| percent.parse::<f64>().ok())
        .filter(|percent| (0.0..=100.0).contains(percent));
    Ok(match (statistic.to_lowercase().as_str(), percentile) {
        (name @ ("count" | "min" | "max" | "approx_count_distinct"), _) => Expr::call(name, [column]),
        (name @ ("mean" | "stddev"), _) => Expr::call(name, [number]),
        ("count_distinct", _) => {
            firesteel_plan::Function { name: "count".into(), args: vec![column], distinct: true, ..Default::default() }
                .into()
        }
        (_, Some(percent)) => Expr::call("approx_percentile", [number, Expr::literal(percent / 100.0)]),
        _ => bail!(
            IllegalArgument,
            "UNRECOGNIZED_STATISTIC",
            "`{statistic}` is no statistic. Use count, mean, stddev, min, max, or a percentile such as 25%."
        ),
    })
}

impl Analyzer<'_> {
    pub(crate) fn statistic(&mut self, input: Relation, statistic: &Statistic) -> Result<Relation> {
        let column = |name: &String| column_named(&input, name);
        let of_pair = |function: &str, a: &String, b: &String, otherwise: f64| {
            let args =
                [a, b].map(|name| Expr::call("coalesce", [column(name).cast(DataType::Double), Expr::literal(0.0)]));
            Expr::call("coalesce", [Expr::call(function, args), Expr::literal(otherwise)])
        };
        match statistic {
            Statistic::Describe(names) => {
                let columns = self.chosen_columns(&input, names)?;
                self.summary(Self::named(&input, input.logical.clone(), columns), &DESCRIBE)
            }
            Statistic::Summary(statistics) if statistics.is_empty() => self.summary(input, &SUMMARY),
            Statistic::Summary(statistics) => self.summary(input, &statistics.iter().map(String::as_str).collect_vec()),
            Statistic::Covariance(a, b) => {
                self.project(input.clone(), &[of_pair("covar_samp", a, b, 0.0).alias("cov")])
            }
            Statistic::Correlation(a, b) => {
                self.project(input.clone(), &[of_pair("corr", a, b, f64::NAN).alias("corr")])
            }
            Statistic::Crosstab(rows, columns) => {
                let text = |name| Expr::call("coalesce", [column(name).cast(DataType::String), Expr::literal("null")]);
                let (key, count) = (text(rows).alias(format!("{rows}_{columns}")), Expr::call("count", [Expr::star()]));
                let counts = self.pivot_relation(input.clone(), Some(&[key]), &text(columns), &[], &[count])?;
                self.fill_nulls(counts, &[], &[Literal::from(0_i64)])
            }
            Statistic::ApproxQuantile { columns, probabilities, relative_error } => {
                let accuracy = Expr::literal((1.0 / relative_error).ceil().min(i32::MAX.into()) as i32);
                let quantiles = |name| {
                    let number = Expr::call(
                        "nanvl",
                        [column(name).cast(DataType::Double), Expr::Literal(Literal::null(DataType::Double))],
                    );
                    Expr::call(
                        "coalesce",
                        [
                            Expr::call("approx_percentile", [number, doubles(probabilities), accuracy.clone()]),
                            doubles(&[]),
                        ],
                    )
                };
                self.project(
                    input.clone(),
                    &[Expr::call("array", columns.iter().map(quantiles)).alias("approx_quantile")],
                )
            }
            Statistic::FrequentItems { columns, support } => {
                columns.iter().try_fold(Relation::one_row(), |found, name| {
                    let items = self.frequent_items(&input, name, *support)?;
                    self.join_relations(&found, items, JoinKind::Inner, &JoinCriteria::None, false)
                })
            }
            Statistic::SampleBy { column, fractions, seed } => {
                let branch = |(stratum, fraction): &(Literal, f64)| {
                    (Expr::call("<=>", [column.clone(), Expr::Literal(stratum.clone())]), Expr::literal(*fraction))
                };
                let fraction = Expr::Case {
                    branches: fractions.iter().map(branch).collect(),
                    otherwise: Some(Expr::literal(0.0).into()),
                };
                self.filter(
                    input,
                    &Expr::call("<", [Expr::call("rand", [Expr::literal(*seed)]), fraction]),
                    Clause::Narrow,
                )
            }
        }
    }

    /// A row for each statistic of the numeric and string columns, all as text.
    fn summary(&mut self, input: Relation, statistics: &[&str]) -> Result<Relation> {
        let is_described = |(_, attribute): &(usize, &Attribute)| {
            attribute.column.data_type.is_numeric() || attribute.column.data_type == DataType::String
        };
        let described = input.output.iter().enumerate().filter(is_described).collect_vec();
        let cells = statistics.iter().cartesian_product(&described).map(|(statistic, (position, attribute))| {
            Ok(summarized(statistic, *position, &attribute.column.data_type)?.cast(DataType::String))
        });
        let values =
            self.select(input.clone(), Some(&Grouping::keys([])), &cells.collect::<Result<Vec<_>>>()?, None)?;
        let row = |(index, statistic): (usize, &&str)| {
            let cells = values.output[index * described.len()..].iter().take(described.len()).map(Attribute::expr);
            std::iter::once(Typed::literal(*statistic)).chain(cells).collect()
        };
        let names =
            std::iter::once("summary".into()).chain(described.iter().map(|(_, attribute)| attribute.name.clone()));
        let output = names.map(|name| Attribute::new(name, Column::fresh(DataType::String, true))).collect_vec();
        let expand = Node::Expand {
            rows: statistics.iter().enumerate().map(row).collect(),
            columns: output.iter().map(|named| named.column.clone()).collect(),
        };
        Ok(Relation::new(values.logical.clone().under(expand), output))
    }

    /// Exactly the frequent values, where Spark's estimate may add others.
    fn frequent_items(&mut self, input: &Relation, name: &str, support: f64) -> Result<Relation> {
        let count = Expr::call("count", [Expr::star()]);
        let total = Expr::Window { function: Expr::call("sum", [count.clone()]).into(), window: Box::default() };
        let is_frequent = Expr::call(">=", [count, Expr::call("*", [total, Expr::literal(support)])]);
        let counted = self.group_by(input.clone(), &Grouping::keys([column_named(input, name)]), &[is_frequent])?;
        let frequent = self.filter(counted, &Expr::Ordinal(2), Clause::Narrow)?;
        // Collecting arrays keeps a frequent null.
        let items = Expr::call("flatten", [Expr::call("collect_list", [Expr::call("array", [Expr::Ordinal(1)])])]);
        self.project(frequent, &[items.alias(format!("{name}_freqItems"))])
    }
}
