//! Locality-sensitive hashing, for the Euclidean and the Jaccard distance. One seed gives the hashes that Spark has.

use arrow::buffer::OffsetBuffer;
use firesteel_ml::prelude::*;
use firesteel_plan::PlanKind;
use firesteel_types::arrow::list_array;

use crate::project::Components;
use crate::{input_vectors, vector_size};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::estimator(
        ["feature.BucketedRandomProjectionLSH", "feature.BucketedRandomProjectionLSHModel"],
        r#"{"numHashTables": 1}"#,
        fit_projections,
        |folder| Ok(Arc::new(Functions::Projections(folder.record::<Projections>()?.rand_unit_vectors))),
    ),
    Operator::estimator(
        ["feature.MinHashLSH", "feature.MinHashLSHModel"],
        r#"{"numHashTables": 1}"#,
        fit_permutations,
        |folder| Ok(Arc::new(Functions::Permutations(folder.record::<Permutations>()?.rand_coefficients))),
    ),
];

const PRIME: usize = 2_038_074_743;

record! {
    struct Projections { rand_unit_vectors: Matrix }
    struct Permutations { rand_coefficients: Vec<usize> }
}

#[derive(Clone, Serialize, Deserialize)]
enum Functions {
    Projections(Matrix),
    /// A factor and an offset for each.
    Permutations(Vec<usize>),
}

fn fit_projections(data: &Data, params: &Params) -> Result<Fit> {
    let (size, tables, mut random) = (
        vector_size(data, &params.text("inputCol")?)?,
        params.count("numHashTables")?,
        JavaRandom::new(params.get("seed")?),
    );
    let direction = |_| {
        let direction = (0..size).map(|_| random.next_gaussian()).collect_vec();
        let length = dot(&direction, &direction).sqrt();
        direction.into_iter().map(move |part| part / length)
    };
    Ok(Fit::of(Functions::Projections(Matrix::by_rows(tables, size, (0..tables).flat_map(direction).collect()))))
}

fn fit_permutations(data: &Data, params: &Params) -> Result<Fit> {
    input_vectors(data, params)?;
    let mut random = JavaRandom::new(params.get("seed")?);
    let coefficients = (0..params.count("numHashTables")?)
        .flat_map(|_| [1, 0].map(|least| least + random.next_below(PRIME as u64 - 1) as usize));
    Ok(Fit::of(Functions::Permutations(coefficients.collect())))
}

/// With the length of a bucket.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hashes(Functions, f64);

impl Transform for Hashes {
    fn result(&self) -> DataType {
        DataType::array(DataType::vector(), true)
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let hashes: Vec<f64> = match &self.0 {
            Functions::Projections(directions) => {
                let projected = Components(directions.clone()).apply(columns)?;
                Vectors::of(&projected)?.values().iter().map(|distance| (distance / self.1).floor()).collect()
            }
            Functions::Permutations(coefficients) => {
                let least = |(row, pair): (Row, &[usize; 2])| {
                    row.nonzero().map(|(index, _)| ((1 + index) * pair[0] + pair[1]) % PRIME).min()
                };
                let all = Vectors::of(&columns[0])?
                    .rows()
                    .cartesian_product(coefficients.as_chunks().0)
                    .map(|it| Some(least(it)? as f64));
                all.collect::<Option<_>>().ok_or_else(|| bad_input!("A vector is all zeros, and so has no MinHash."))?
            }
        };
        let (count, rows) = (hashes.len(), columns[0].len());
        list_array(OffsetBuffer::from_repeated_length(count / rows, rows), dense_vectors(hashes, count)?, None)
    }
}

/// Jaccard's, or else Euclid's.
#[derive(Serialize, Deserialize)]
pub(crate) struct Distance(bool);

impl Transform for Distance {
    fn result(&self) -> DataType {
        DataType::Double
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let distance = |(a, b): (Row, Row)| {
            let pairs = a.nonzero().merge_join_by(b.nonzero(), |a, b| a.0.cmp(&b.0));
            if !self.0 {
                return pairs
                    .map(|pair| pair.or((0, 0.0), (0, 0.0)))
                    .fold(0.0, |sum, (a, b)| sum + (a.1 - b.1).powi(2))
                    .sqrt();
            }
            let (both, either) =
                pairs.fold((0.0, 0.0), |(both, either), pair| (both + f64::from(pair.is_both()), either + 1.0));
            1.0 - both / either
        };
        Ok(primitives(
            Vectors::of(&columns[0])?.rows().zip(Vectors::of(&columns[1])?.rows()).map(distance).collect(),
            None,
        ))
    }
}

fn distance_column(ask: &Ask) -> String {
    ask.value(3).unwrap_or("distCol".into())
}

impl Functions {
    fn hashes(&self, params: &Params, vectors: Expr) -> Result<Expr> {
        Hashes(self.clone(), if let Self::Projections(_) = self { params.number("bucketLength")? } else { 1.0 })
            .of([vectors])
    }

    fn distance(&self, vectors: [Expr; 2]) -> Result<Expr> {
        Distance(matches!(self, Self::Permutations(_))).of(vectors)
    }

    /// Hashes that are already there are used.
    fn hashed(&self, data: &Data, params: &Params) -> Result<Data> {
        if data.has(&params.text("outputCol")?) { Ok(data.clone()) } else { self.transform(data, params) }
    }

    fn nearest(&self, ask: &Ask) -> Result<Data> {
        let (data, key, name) = (
            self.hashed(ask.data(0)?, ask.params)?,
            Expr::Literal(ask.value::<Vector>(1)?.literal()),
            distance_column(ask),
        );
        let both = [Expr::column(ask.params.text("outputCol")?), self.hashes(ask.params, key.clone())?];
        let agree = Expr::Lambda {
            parameters: vec!["a".into(), "b".into()],
            body: Box::new(Expr::call("=", ["a", "b"].map(Expr::column))),
        };
        let shares_bucket = Expr::call(
            "array_contains",
            [Expr::call("zip_with", both.into_iter().chain([agree])), Expr::literal(true)],
        );
        let near = data.filter(shares_bucket)?.with(
            name.clone(),
            self.distance([input_vectors(&data, ask.params)?, key])?,
            Attributes::Unknown,
        )?;
        let (order, count) = (vec![Expr::column(name).ascending()], Expr::literal(ask.value::<i32>(2)?));
        near.then(|input| PlanKind::Limit { input: PlanKind::Sort { input, order, global: true }.plan(), count })
    }

    fn join(&self, ask: &Ask) -> Result<Data> {
        let side = |place| {
            let data = self.hashed(ask.data(place)?, ask.params)?;
            let columns = [
                Expr::call("struct", [Expr::star()]),
                input_vectors(&data, ask.params)?,
                Expr::column(ask.params.text("outputCol")?),
            ];
            data.select(columns)?.renamed(&["row", "vector", "hashes"])?.query(
                "SELECT row, vector, pos, vector_to_array(col)[0] AS hash
                 FROM t LATERAL VIEW posexplode(hashes) AS pos, col",
            )
        };
        let pairs =
            "SELECT t.row AS datasetA, u.row AS datasetB, t.vector AS a, u.vector AS b FROM t JOIN u USING (pos, hash)";
        let (pairs, name) = (side(0)?.query_with(pairs, &[("u", &side(1)?)])?, distance_column(ask));
        let distance = self.distance(["a", "b"].map(Expr::column))?;
        let close = pairs.filter(Expr::call("<", [distance.clone(), Expr::literal(ask.value::<f64>(2)?)]))?;
        close
            .select([Expr::column("datasetA"), Expr::column("datasetB"), distance.alias(name)])?
            .then(PlanKind::Distinct)
    }
}

impl Model for Functions {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        data.with(params.text("outputCol")?, self.hashes(params, input_vectors(data, params)?)?, Attributes::Unknown)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "approxNearestNeighbors" => self.nearest(ask).map(Answer::Data),
            "approxSimilarityJoin" => self.join(ask).map(Answer::Data),
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, params: &Params) -> Result<String> {
        Ok(format!("numHashTables={}", params.count("numHashTables")?))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        match self.clone() {
            Self::Projections(rand_unit_vectors) => folder.write_record(&Projections { rand_unit_vectors }),
            Self::Permutations(rand_coefficients) => folder.write_record(&Permutations { rand_coefficients }),
        }
    }
}
