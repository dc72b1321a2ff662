//! What lies around each vertex: as sketches of what it reaches, and as a vector made from random walks.
//!
//! All of it is queries, so it spills and scales out. Every random choice is a hash, so a lost partition is made again
//! as it was.

use firesteel_plan::Expr;
use firesteel_types::{Result, Value, bail, internal};

use super::{GraphFrame, expect_positive};
use crate::Frame;
use crate::ml::{Data, Reply, library};

const MOST_HOPS: i32 = 256;
const MOST_STEPS: usize = 10_000;
const MOST_WIDTH: i32 = 1 << 16;
const STEPS_IN_A_QUERY: usize = 5;

/// Random walks that now and then return to their start.
pub struct Walks {
    pub is_directed: bool,
    pub per_vertex: i32,
    /// Each batch of steps draws anew the neighbours, of which a vertex has so many at most.
    pub batches: i32,
    pub steps: i32,
    pub neighbours: i32,
    pub restart: f64,
    pub seed: i64,
}

/// Hash2Vec: each vertex that is near in a walk adds to, or takes from, one element of the vector.
pub struct Hashing {
    pub context: i32,
    pub width: i32,
    /// Of the Gaussian by which nearness is weighed. With none, all of the context weighs alike.
    pub deviation: Option<f64>,
    /// For the element, and for the sign.
    pub seeds: [i32; 2],
    pub is_normalized: bool,
    /// Whether a normalized vector gets one more element, which tells its length before.
    pub keeps_norm: bool,
}

fn expect_within(name: &str, value: i32, most: i32) -> Result<usize> {
    if value > most {
        bail!(IllegalArgument, "INVALID_PARAMETER_VALUE", "`{name}` may be {most} at most, not {value}.");
    }
    expect_positive(name, value)
}

impl GraphFrame {
    /// For each vertex with edges, `hop_k` is a sketch of the ends of its paths of k edges.
    pub fn hyper_anf(&self, hops: i32, bits: i32, edge_filter: Expr) -> Result<Frame> {
        let hops = expect_within("n_hops", hops, MOST_HOPS)?;
        let edges =
            self.settle(&self.query("SELECT src, dst FROM kept", &[("kept", &self.edges_where(edge_filter)?)])?)?;
        let sketch = |end: &str| match edges.fields()[0].data_type.is_integral() {
            true => format!("hll_sketch_agg(bigint({end}), {bits})"),
            false => format!("hll_sketch_agg({end}, {bits})"),
        };
        let first =
            format!("SELECT src AS id, {} AS hop_0, {} AS hop_1 FROM links GROUP BY src", sketch("src"), sketch("dst"));
        let mut state = self.settle(&self.query(&first, &[("links", &edges)])?)?;
        // Where no path is long enough, the sketch is empty, and still of the size of the others.
        let nothing = format!("(SELECT hll_sketch_agg(bigint(NULL), {bits}))");
        for last in 1..hops {
            let text = format!(
                "SELECT state.*, coalesce(reach, {nothing}) AS hop_{} FROM state LEFT JOIN (
                     SELECT src, hll_union_agg(hop_{last}) AS reach FROM links JOIN state ON dst = id GROUP BY src
                 ) ON id = src",
                last + 1
            );
            state = self.settle(&self.query(&text, &[("links", &edges), ("state", &state)])?)?;
        }
        Ok(state)
    }

    /// `id`, and in `around` a sample of its neighbours.
    fn sample_neighbours(&self, is_directed: bool, most: usize, seed: &str) -> Result<Frame> {
        let backwards = if is_directed { "" } else { "UNION SELECT dst, src FROM e" };
        let text = format!(
            "SELECT src AS id, slice(sort_array(collect_list(struct(xxhash64(src, dst, {seed}), dst))), 1, {most}).dst AS around
             FROM (SELECT src, dst FROM e {backwards}) WHERE src IS NOT NULL AND dst IS NOT NULL GROUP BY src"
        );
        self.query(&text, &[])
    }

    /// One column of arrays, `random_walk`. A walk that can go no further returns to its start.
    pub fn random_walks(&self, walks: &Walks) -> Result<Frame> {
        let Walks { is_directed, restart, seed, .. } = *walks;
        let (copies, most) = (expect_positive("num_walks_per_node", walks.per_vertex)?, walks.neighbours);
        let (batches, steps) =
            (expect_positive("num_batches", walks.batches)?, expect_positive("walks_per_batch", walks.steps)?);
        if !(0.0..=1.0).contains(&restart) || batches * steps > MOST_STEPS {
            bail!(
                IllegalArgument,
                "INVALID_PARAMETER_VALUE",
                "`restart_probability` must be from 0 to 1, and a walk may have {MOST_STEPS} steps at most."
            );
        }
        let sample = |batch| {
            let most = expect_positive("max_neighbors_per_vertex", most)?;
            self.settle(&self.sample_neighbours(is_directed, most, &format!("'{seed}', {batch}"))?)
        };
        let mut near = sample(0)?;
        let start =
            format!("SELECT id AS origin, copy, id AS here, array(id) AS walk FROM near, range({copies}) r(copy)");
        let mut state = self.query(&start, &[("near", &near)])?;
        for step in 1..batches * steps {
            if step % steps == 0 {
                near = sample(step / steps)?;
            }
            let luck = |purpose: u8| format!("xxhash64(origin, copy, {step}, {purpose}, '{seed}')");
            let text = format!(
                "SELECT origin, copy, next AS here, array_append(walk, next) AS walk FROM (
                     SELECT *, if(around IS NULL OR pmod({}, 1000000000) < double('{restart}') * 1e9, origin,
                                  around[int(pmod({}, size(around)))]) AS next
                     FROM state LEFT JOIN near ON here = id)",
                luck(0),
                luck(1)
            );
            state = self.query(&text, &[("state", &state), ("near", &near)])?;
            if step % STEPS_IN_A_QUERY == 0 {
                state = self.settle(&state)?;
            }
        }
        self.settle(&self.query("SELECT walk AS random_walk FROM state", &[("state", &state)])?)
    }

    /// `id` and `embedding`, for each vertex in the walks.
    pub fn hashed_embeddings(&self, walks: &Frame, hashing: &Hashing) -> Result<Frame> {
        let Hashing { seeds: [place_seed, sign_seed], .. } = *hashing;
        let context = expect_within("context_size", hashing.context, MOST_STEPS as i32)?;
        let width = expect_within("embeddings_dim", hashing.width, MOST_WIDTH)?;
        let weight =
            hashing.deviation.map_or("1d".into(), |it| format!("exp(-pow((place - other_place) / double('{it}'), 2))"));
        let scaled = "transform(dense, it -> it / (norm + 1e-6))";
        let result = match (hashing.is_normalized, hashing.keeps_norm) {
            (false, _) => "dense".into(),
            (true, false) => scaled.into(),
            (true, true) => format!("array_append({scaled}, ln(norm + 1) / sqrt({width}))"),
        };
        // A dense vector is each sum after as many zeros as its gap from the last, which takes linear time.
        let text = format!(
            "WITH visits AS (
                 SELECT id, least(place, {context}) AS place,
                     slice(random_walk, greatest(place - {context}, 0) + 1, least(place, {context}) + {context} + 1) AS near
                 FROM walks LATERAL VIEW posexplode(random_walk) AS place, id WHERE id IS NOT NULL),
             sums AS (
                 SELECT id, int(pmod(xxhash64(other, {place_seed}), {width})) AS slot,
                     sum(if(place = other_place OR other IS NULL, 0d,
                            {weight} * (2 * pmod(xxhash64(other, {sign_seed}, 1), 2) - 1))) AS total
                 FROM visits LATERAL VIEW posexplode(near) AS other_place, other GROUP BY ALL),
             sparse AS (
                 SELECT id, sort_array(collect_list(struct(slot, total))) AS parts, sqrt(sum(total * total)) AS norm
                 FROM sums GROUP BY id),
             vectors AS (
                 SELECT id, norm, slice(flatten(zip_with(
                     zip_with(array_append(parts.slot, {width}), array_prepend(parts.slot, -1), (a, b) -> a - b - 1),
                     array_append(parts.total, 0d),
                     (gap, total) -> array_append(array_repeat(0d, gap), total))), 1, {width}) AS dense
                 FROM sparse)
             SELECT id, array_to_vector({result}) AS embedding FROM vectors"
        );
        self.settle(&self.query(&text, &[("walks", walks)])?)
    }

    /// The same by Word2Vec, with these parameters of `pyspark.ml`'s. Vertices that are too rare have no row.
    pub fn learnt_embeddings(&self, walks: &Frame, parameters: &[(&str, Value)]) -> Result<Frame> {
        let text = "SELECT cast(random_walk AS ARRAY<STRING>) AS words FROM walks";
        let (sentences, host, library) = (self.query(text, &[("walks", walks)])?, self.session.host(), library());
        let input = [("inputCol", Value::String("words".into()))];
        let set = parameters.iter().chain(&input).map(|(name, value)| ((*name).into(), value.clone())).collect();
        let model = library.fit("feature.Word2Vec", "embeddings", set, &Data::new(&host, &sentences.plan())?)?;
        let Reply::Data(vectors) = library.fetch(&host, &model, &[("getVectors".into(), Vec::new())])? else {
            return Err(internal!("Word2Vec gave no table of vectors."));
        };
        let text = "SELECT id, vector AS embedding FROM v JOIN vectors ON string(id) = word";
        self.query(text, &[("vectors", &self.session.frame(&vectors.plan)?)])
    }

    /// Adds `nbr_embedding`, the mean of a sample of each vertex's neighbours or else zeros, and appends it to `embedding`.
    pub fn with_neighbours_mean(&self, embeddings: &Frame, is_directed: bool, most: i32, seed: i64) -> Result<Frame> {
        let near =
            self.sample_neighbours(is_directed, expect_positive("max_neighbors", most)?, &format!("'{seed}'"))?;
        let text = "
            WITH means AS (
                SELECT links.id, aggregate_metrics(array('mean'), embedding, 1d).mean AS mean
                FROM (SELECT id, explode(around) AS other FROM near) links JOIN own ON other = own.id GROUP BY links.id),
            both AS (
                SELECT own.id, vector_to_array(embedding) AS first,
                    coalesce(mean, array_to_vector(array_repeat(0d, size(vector_to_array(embedding))))) AS second
                FROM own LEFT JOIN means ON own.id = means.id)
            SELECT id, array_to_vector(concat(first, vector_to_array(second))) AS embedding, second AS nbr_embedding FROM both";
        self.settle(&self.query(text, &[("near", &near), ("own", embeddings)])?)
    }
}
