//! The relations of `DataFrame.na` and `DataFrame.stat`.

use firesteel_plan::{PlanKind, Statistic};
use firesteel_types::{Result, unsupported};

use super::Converter;
use crate::decode::required;
use crate::proto::relation::RelType;

impl Converter<'_> {
    pub(super) fn missing_values_or_statistic(&mut self, relation: RelType) -> Result<PlanKind> {
        Ok(match relation {
            RelType::FillNa(it) => {
                let values = it.values.into_iter().map(|value| self.literal(value)).collect::<Result<_>>()?;
                PlanKind::FillNulls { input: self.input(it.input)?, columns: it.cols, values }
            }
            RelType::DropNa(it) => {
                let min_non_nulls = it.min_non_nulls.map(|count| count.max(0) as usize);
                PlanKind::DropNulls { input: self.input(it.input)?, columns: it.cols, min_non_nulls }
            }
            RelType::Replace(it) => {
                let value = |part| self.literal(required(part, "value")?);
                let pairs =
                    it.replacements.into_iter().map(|pair| Ok((value(pair.old_value)?, value(pair.new_value)?)));
                let replacements = pairs.collect::<Result<_>>()?;
                PlanKind::Replace { input: self.input(it.input)?, columns: it.cols, replacements }
            }
            other => self.statistic(other)?,
        })
    }

    fn statistic(&mut self, relation: RelType) -> Result<PlanKind> {
        let (input, statistic) = match relation {
            RelType::Summary(it) => (it.input, Statistic::Summary(it.statistics)),
            RelType::Describe(it) => (it.input, Statistic::Describe(it.cols)),
            RelType::Crosstab(it) => (it.input, Statistic::Crosstab(it.col1, it.col2)),
            RelType::Cov(it) => (it.input, Statistic::Covariance(it.col1, it.col2)),
            RelType::Corr(it) => (it.input, Statistic::Correlation(it.col1, it.col2)),
            RelType::FreqItems(it) => {
                (it.input, Statistic::FrequentItems { columns: it.cols, support: it.support.unwrap_or(0.01) })
            }
            RelType::ApproxQuantile(it) => {
                let (columns, probabilities, relative_error) = (it.cols, it.probabilities, it.relative_error);
                (it.input, Statistic::ApproxQuantile { columns, probabilities, relative_error })
            }
            RelType::SampleBy(it) => {
                let strata = it
                    .fractions
                    .into_iter()
                    .map(|part| Ok((self.literal(required(part.stratum, "stratum")?)?, part.fraction)));
                let (fractions, seed) = (strata.collect::<Result<_>>()?, it.seed.unwrap_or_else(rand::random));
                (it.input, Statistic::SampleBy { column: self.needed(it.col)?, fractions, seed })
            }
            other => return Err(unsupported!("{}", feature_name(&other))),
        };
        Ok(PlanKind::Statistic { input: self.input(input)?, statistic })
    }
}

fn feature_name(relation: &RelType) -> &str {
    match relation {
        RelType::CommonInlineUserDefinedDataSource(_) => "Python data sources",
        RelType::RelationChanges(_) => "reading a table's changes",
        RelType::Extension(extension) => &extension.type_url,
        _ => "this relation",
    }
}
