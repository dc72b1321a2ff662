//! Counts of the words of a vocabulary.

use firesteel_ml::prelude::*;

use crate::hashing::end_summed;
use crate::text::{lists_of, words};

const MODEL: &str = "feature.CountVectorizerModel";

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::estimator(
        ["feature.CountVectorizer", MODEL],
        r#"{"minTF": 1.0, "minDF": 1.0, "maxDF": 9.223372036854776e18, "vocabSize": 262144, "binary": false}"#,
        fit,
        Folder::load::<Vocabulary>,
    ),
    Operator::helper("countVectorizerModelFromVocabulary", |ask| {
        Ok(Answer::Models(MODEL, vec![(ask.value(0)?, Arc::new(Vocabulary { vocabulary: ask.value(1)? }))]))
    }),
];

record! {
    struct Vocabulary { vocabulary: Vec<String> }
}

/// A limit below 1 is a share of the whole.
fn absolute(limit: f64, whole: f64) -> f64 {
    if limit < 1.0 { limit * whole } else { limit }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let documents = data.select([words(data, &params.text("inputCol")?)?.alias("words")])?.kept()?;
    let (count,): (f64,) = documents.query("SELECT count(*) FROM t")?.only()?;
    let (least, most) = (absolute(params.number("minDF")?, count), absolute(params.number("maxDF")?, count));
    if most < least {
        return Err(bad_parameter!("`maxDF` must be at least `minDF`."));
    }
    let counts =
        "SELECT word, count(*) AS uses FROM t LATERAL VIEW explode(words) AS word WHERE word IS NOT NULL GROUP BY word";
    let allowed = format!(
        "WHERE word IN (SELECT word FROM t LATERAL VIEW explode(array_distinct(words)) AS word
            GROUP BY word HAVING count(*) BETWEEN {} AND {})",
        least.ceil() as i64,
        most as i64
    );
    let allowed = if least > 1.0 || most < count { &allowed } else { "" };
    let chosen = documents.query(&format!(
        "SELECT word FROM ({counts}) {allowed} ORDER BY uses DESC, word LIMIT {}",
        params.count("vocabSize")?
    ))?;
    Ok(Fit::of(Vocabulary { vocabulary: chosen.collect::<(String,)>()?.into_iter().map(|(word,)| word).collect() }))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Count {
    places: SteadyMap<String, usize>,
    size: usize,
    least: f64,
    is_binary: bool,
}

impl Transform for Count {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (lists, mut result, mut entries) = (lists_of(&columns[0])?, VectorsBuilder::default(), Vec::new());
        let words = lists.items.as_string_view();
        for range in (0..lists.rows()).map(|row| lists.range(row)) {
            let least = absolute(self.least, range.len() as f64);
            entries.extend(
                range.filter(|at| words.is_valid(*at)).filter_map(|at| Some((*self.places.get(words.value(at))?, 1.0))),
            );
            end_summed(&mut result, &mut entries, self.size, |count| {
                (count >= least).then_some(if self.is_binary { 1.0 } else { count })
            });
        }
        result.finish()
    }
}

impl Model for Vocabulary {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (places, size) = (self.vocabulary.iter().cloned().zip(0..).collect(), self.vocabulary.len());
        let count = Count { places, size, least: params.number("minTF")?, is_binary: params.flag("binary")? };
        data.with(
            params.text("outputCol")?,
            count.of([words(data, &params.text("inputCol")?)?])?,
            Attributes::of_places(vec![Attribute::default(); size]),
        )
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        ask.field_of(self)
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("vocabularySize={}", self.vocabulary.len()))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}
