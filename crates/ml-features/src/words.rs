//! Word2Vec: skip-grams with a hierarchical softmax (Mikolov and others, 2013).
//!
//! In each round every partition trains its own copy, and the driver averages the vectors that they changed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use firesteel_expr::XorShift;
use firesteel_ml::prelude::*;
use firesteel_plan::PlanKind;

use crate::text::{lists_of, words};

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["feature.Word2Vec", "feature.Word2VecModel"],
    r#"{"vectorSize": 100, "minCount": 5, "numPartitions": 1, "stepSize": 0.025, "maxIter": 1, "windowSize": 5,
        "maxSentenceLength": 1000}"#,
    fit,
    load,
)];

/// Beyond this, the logistic function is taken to be 0 or 1.
const REACH: f32 = 6.0;
const TABLE_SIZE: usize = 1000;
/// The step size falls after so many words.
const WORDS_PER_STEP: u64 = 10_000;
/// The words' and the forks' numbers together: what one task may give.
const MOST_NUMBERS: usize = 1 << 28;

record! {
    struct Saved { word: String, vector: Vec<f32> }
    struct Shown { word: String, vector: Vector }
    struct Synonym { word: String, similarity: f64 }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Embedding {
    numbers: SteadyMap<String, usize>,
    size: usize,
    #[serde(with = "raw")]
    vectors: Vec<f32>,
}

/// From lists of words to blocks of their numbers, in which -1 ends a sentence.
#[derive(Serialize, Deserialize)]
pub(crate) struct Numbering(SteadyMap<String, usize>, usize);

impl Step for Numbering {
    type State = ();

    fn types(&self) -> Vec<DataType> {
        vec![DataType::Binary]
    }

    fn next(&self, (): &mut (), batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        let Some(lists) = batch.map(|batch| lists_of(batch.column(0))).transpose()? else { return Ok(Vec::new()) };
        let (words, mut text) = (lists.items.as_string_view(), Vec::new());
        for row in 0..lists.rows() {
            let known = lists
                .range(row)
                .filter(|at| words.is_valid(*at))
                .filter_map(|at| Some(*self.0.get(words.value(at))? as i32));
            known.chunks(self.1).into_iter().for_each(|sentence| text.extend(sentence.chain([-1])));
        }
        Ok(vec![row_of_cells(vec![raw::cell(text)?])?])
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Learning {
    size: usize,
    window: usize,
    /// The words' vectors, and then those of the forks of a Huffman tree.
    #[serde(with = "raw")]
    vectors: Vec<f32>,
    /// For each word, the forks above it from the root down, each with whether it is on the second branch.
    paths: Arc<Vec<Vec<(usize, bool)>>>,
    seed: i64,
    step: f64,
    /// How much of all training is done, and how much more with each word of one partition.
    progress: (f64, f64),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Learnt {
    #[serde(with = "raw")]
    vectors: Vec<f32>,
    /// How many partitions changed each vector.
    #[serde(with = "raw")]
    changes: Vec<u32>,
    #[serde(skip)]
    random: Option<XorShift>,
    /// The words seen, and those seen when the step size last fell.
    seen: (u64, u64),
}

impl Learning {
    #[inline(always)]
    fn teach(
        &self,
        learnt: &mut Learnt,
        [word, neighbour]: [usize; 2],
        (step, table): (f64, &[f32]),
        pull: &mut [f32],
    ) {
        let (words, forks) = learnt.vectors.split_at_mut(self.paths.len() * self.size);
        let own = &mut words[neighbour * self.size..][..self.size];
        pull.fill(0.0);
        for (fork, is_second) in &self.paths[word] {
            let theirs = &mut forks[fork * self.size..][..self.size];
            let score = wide::sum_over(own, theirs, |a, b| a * b);
            if score.abs() < REACH {
                let chance = table[(f64::from(score + REACH) * (TABLE_SIZE / REACH as usize / 2) as f64) as usize];
                let error = (f64::from(f32::from(!is_second) - chance) * step) as f32;
                for ((pull, theirs), own) in pull.iter_mut().zip(theirs).zip(&*own) {
                    (*pull, *theirs) = (*pull + error * *theirs, *theirs + error * own);
                }
                learnt.changes[self.paths.len() + fork] = 1;
            }
        }
        own.iter_mut().zip(pull).for_each(|(own, pull)| *own += *pull);
        learnt.changes[neighbour] = 1;
    }
}

impl Pass for Learning {
    type Sum = Learnt;

    fn start(&self, partition: usize) -> Learnt {
        let random = Some(XorShift::new(self.seed ^ ((partition as i64 + 1) << 16)));
        Learnt { vectors: self.vectors.clone(), changes: vec![0; 2 * self.paths.len()], random, seen: (0, 0) }
    }

    fn add(&self, learnt: &mut Learnt, batch: &RecordBatch) -> Result<()> {
        let odds = (0..TABLE_SIZE).map(|at| ((2.0 * at as f64 / TABLE_SIZE as f64 - 1.0) * f64::from(REACH)).exp());
        let (table, mut pull) = (odds.map(|odds| (odds / (odds + 1.0)) as f32).collect_vec(), vec![0.0; self.size]);
        for text in (0..batch.num_rows()).map(|row| raw::in_cell::<i32>(batch.column(0), row)) {
            for sentence in text.split(|word| *word < 0) {
                let (seen, counted) = learnt.seen;
                let counted = if seen - counted > WORDS_PER_STEP { seen } else { counted };
                let done = if counted == 0 { 0.0 } else { self.progress.0 + self.progress.1 * counted as f64 };
                let step = self.step * (1.0 - done).max(1e-4);
                learnt.seen = (seen + sentence.len() as u64, counted);
                for (place, word) in sentence.iter().enumerate() {
                    let reach =
                        self.window - learnt.random.as_mut().map_or(0, |it| it.next_below(self.window as u32) as usize);
                    let before = &sentence[place.saturating_sub(reach)..place];
                    wide!(for near in before.iter().chain(sentence[place + 1..].iter().take(reach)) {
                        self.teach(learnt, [*word as usize, *near as usize], (step, &table), &mut pull);
                    });
                }
            }
        }
        Ok(())
    }

    fn merge(&self, all: &mut Learnt, more: Learnt) -> Result<()> {
        let each =
            izip!(all.vectors.chunks_mut(self.size), &mut all.changes, more.vectors.chunks(self.size), more.changes);
        for (mean, count, more, _) in each.filter(|(.., changes)| *changes > 0) {
            *count += 1;
            mean.iter_mut().zip(more).for_each(|(mean, more)| *mean += (more - *mean) / *count as f32);
        }
        Ok(())
    }
}

/// Huffman's, for counts that fall.
fn paths(counts: &[i64]) -> Vec<Vec<(usize, bool)>> {
    let (words, mut parents) = (counts.len(), vec![None; 2 * counts.len()]);
    // Among equals a fork goes first, and then a later word.
    let mut waiting: BinaryHeap<_> =
        counts.iter().enumerate().map(|(word, count)| Reverse((*count, 2 * words - word, word))).collect();
    for fork in 0..words - 1 {
        let pair = [false, true].into_iter().filter_map(|is_second| Some((waiting.pop()?.0, is_second)));
        let count = pair.map(|((count, _, node), is_second)| (parents[node] = Some((fork, is_second)), count).1).sum();
        waiting.push(Reverse((count, fork, words + fork)));
    }
    let path = |word: usize| {
        std::iter::successors(parents[word], |(fork, _)| parents[words + fork])
            .collect_vec()
            .into_iter()
            .rev()
            .collect()
    };
    (0..words).map(path).collect()
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (sentences, size) =
        (data.select([words(data, &params.text("inputCol")?)?.alias("words")])?.kept()?, params.count("vectorSize")?);
    let counts = format!(
        "SELECT word, count(*) FROM t LATERAL VIEW explode(words) AS word WHERE word IS NOT NULL
         GROUP BY 1 HAVING count(*) >= {} ORDER BY 2 DESC, 1",
        params.count("minCount")?
    );
    let (vocabulary, counts): (Vec<String>, Vec<i64>) =
        sentences.query(&counts)?.collect::<(String, i64)>()?.into_iter().unzip();
    if vocabulary.is_empty() || 2 * vocabulary.len() * size > MOST_NUMBERS {
        return Err(bad_input!(
            "{} words reach `minCount`. Some must, and their vectors may take 512 MB.",
            vocabulary.len()
        ));
    }
    let (numbers, partitions) =
        (vocabulary.into_iter().zip(0..).collect::<SteadyMap<_, _>>(), params.count("numPartitions")?);
    let dealt = sentences.then(|input| PlanKind::Repartition { input, partitions, shuffle: partitions > 1 })?;
    let (text, paths) =
        (dealt.map(Numbering(numbers.clone(), params.count("maxSentenceLength")?))?.kept()?, Arc::new(paths(&counts)));
    let (seed, rounds, total) =
        (params.get::<i64>("seed")?, params.count("maxIter")?, counts.iter().sum::<i64>() as f64);
    let mut random = XorShift::new(seed);
    let mut vectors = (0..counts.len() * size)
        .map(|_| ((random.next_int() & 0xff_ffff) as f32 / 16_777_216.0 - 0.5) / size as f32)
        .collect_vec();
    vectors.resize(2 * vectors.len(), 0.0);
    for round in 0..rounds {
        let (whole, seed) = (rounds as f64 * total + 1.0, seed ^ ((-(round as i64) - 2) << 8));
        let (window, step, progress) = (
            params.count("windowSize")?,
            params.number("stepSize")?,
            (round as f64 * total / whole, partitions as f64 / whole),
        );
        vectors = text.sum(Learning { size, window, vectors, paths: paths.clone(), seed, step, progress })?.vectors;
    }
    vectors.truncate(counts.len() * size);
    Ok(Fit::of(Embedding { numbers, size, vectors }))
}

fn load(folder: &Folder) -> Result<Arc<dyn Model>> {
    let (words, vectors): (Vec<_>, Vec<_>) =
        folder.records::<Saved>("data")?.into_iter().map(|it| (it.word, it.vector)).unzip();
    let size = vectors
        .iter()
        .map(Vec::len)
        .all_equal_value()
        .map_err(|_| folder.damaged("its vectors are missing, or differ in size"))?;
    Ok(Arc::new(Embedding { numbers: words.into_iter().zip(0..).collect(), size, vectors: vectors.concat() }))
}

impl Embedding {
    fn vector(&self, number: usize) -> impl Iterator<Item = f64> {
        self.vectors[number * self.size..][..self.size].iter().map(|part| f64::from(*part))
    }

    fn each_word(&self) -> impl Iterator<Item = (String, usize)> {
        self.numbers.iter().map(|(word, number)| (word.clone(), *number)).sorted_by_key(|(_, number)| *number)
    }

    fn synonyms(&self, ask: &Ask) -> Result<Answer> {
        let word = ask.value::<String>(0).ok();
        let target = match &word {
            Some(word) => self
                .vector(*self.numbers.get(word).ok_or_else(|| bad_parameter!("`{word}` is not in the vocabulary."))?)
                .collect(),
            None => ask.value::<Vector>(0)?.values,
        };
        expect_size(target.len(), self.size)?;
        let similarity = |number: usize| {
            let (product, square) = self
                .vector(number)
                .zip(&target)
                .fold((0.0, 0.0), |sums, (own, other)| (sums.0 + own * other, sums.1 + own * own));
            f64::from((product / (square * dot(&target, &target)).sqrt().max(f64::MIN_POSITIVE)) as f32)
        };
        let others = self
            .numbers
            .iter()
            .filter(|(other, _)| Some(*other) != word.as_ref())
            .map(|(other, number)| (similarity(*number), other));
        let best = others.k_smallest_by(ask.value::<usize>(1)?.min(self.numbers.len()), |a, b| {
            b.0.total_cmp(&a.0).then(a.1.cmp(b.1))
        });
        ask.records(best.map(|(similarity, word)| Synonym { word: word.clone(), similarity }))
    }
}

impl Transform for Embedding {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (lists, mut result) = (lists_of(&columns[0])?, VectorsBuilder::default());
        let words = lists.items.as_string_view();
        for range in (0..lists.rows()).map(|row| lists.range(row)) {
            if range.is_empty() {
                result.end_sparse(self.size);
                continue;
            }
            let (first, share) = (result.values.len(), 1.0 / range.len() as f64);
            result.values.resize(first + self.size, 0.0);
            for number in range.filter(|at| words.is_valid(*at)).filter_map(|at| self.numbers.get(words.value(at))) {
                result.values[first..].iter_mut().zip(self.vector(*number)).for_each(|(sum, part)| *sum += part);
            }
            result.values[first..].iter_mut().for_each(|sum| *sum *= share);
            result.end_dense();
        }
        result.finish()
    }
}

impl Model for Embedding {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        data.with(
            params.text("outputCol")?,
            self.of([words(data, &params.text("inputCol")?)?])?,
            Attributes::sized(self.size),
        )
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "getVectors" => ask.records(
                self.each_word().map(|(word, number)| Shown { word, vector: self.vector(number).collect_vec().into() }),
            ),
            "findSynonyms" => self.synonyms(ask),
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("numWords={}, vectorSize={}", self.numbers.len(), self.size))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        let saved = self
            .each_word()
            .map(|(word, number)| Saved { word, vector: self.vector(number).map(|part| part as f32).collect() });
        folder.write_records("data", &saved.collect_vec())
    }
}
