//! Transformers of features, and the estimators that fit them.
//!
//! A result has the form, dense or sparse, and the metadata that it has in Spark. Text hashes to the same places, so a
//! model that Spark trained reads these features rightly.

mod assemble;
mod buckets;
mod counts;
mod encode;
mod formula;
mod hashing;
mod impute;
mod index;
mod libsvm;
mod neighbours;
mod project;
mod scale;
mod select;
mod targets;
mod terms;
mod text;
mod words;

use firesteel_ml::prelude::*;

pub use libsvm::{libsvm_lines, read_libsvm};

pub const FAMILY: Family = Family {
    operators: &[
        assemble::OPERATORS,
        buckets::OPERATORS,
        counts::OPERATORS,
        encode::OPERATORS,
        formula::OPERATORS,
        hashing::OPERATORS,
        impute::OPERATORS,
        index::OPERATORS,
        neighbours::OPERATORS,
        project::OPERATORS,
        scale::OPERATORS,
        select::OPERATORS,
        targets::OPERATORS,
        text::OPERATORS,
        words::OPERATORS,
    ],
    kinds: &[
        Kind::transform::<assemble::Assemble>(),
        Kind::transform::<assemble::HasSize>(),
        Kind::transform::<assemble::Interact>(),
        Kind::transform::<buckets::Binarize>(),
        Kind::transform::<buckets::Bucket>(),
        Kind::transform::<counts::Count>(),
        Kind::transform::<encode::OneHot>(),
        Kind::transform::<encode::Recode>(),
        Kind::pass::<encode::Distinguishing>(),
        Kind::transform::<hashing::HashColumns>(),
        Kind::transform::<hashing::HashTerms>(),
        Kind::transform::<index::Index>(),
        Kind::transform::<index::Label>(),
        Kind::transform::<libsvm::Parse>(),
        Kind::transform::<libsvm::Print>(),
        Kind::transform::<neighbours::Hashes>(),
        Kind::transform::<neighbours::Distance>(),
        Kind::transform::<project::Components>(),
        Kind::transform::<project::Cosines>(),
        Kind::transform::<project::Expand>(),
        Kind::transform::<scale::Affine>(),
        Kind::transform::<scale::Normalize>(),
        Kind::transform::<select::Slice>(),
        Kind::transform::<targets::Blend>(),
        Kind::transform::<text::Grams>(),
        Kind::transform::<text::Sieve>(),
        Kind::transform::<words::Embedding>(),
        Kind::step::<words::Numbering>(),
        Kind::pass::<words::Learning>(),
    ],
};

/// What `handleInvalid` says to do with a row that cannot be transformed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Invalid {
    Error,
    Skip,
    Keep,
}

impl Invalid {
    fn of(params: &Params) -> Result<Self> {
        params.choose("handleInvalid", &[("error", Self::Error), ("skip", Self::Skip), ("keep", Self::Keep)])
    }

    fn error_or_keep(params: &Params) -> Result<Self> {
        params.choose("handleInvalid", &[("error", Self::Error), ("keep", Self::Keep)])
    }
}

fn input_vectors(data: &Data, params: &Params) -> Result<Expr> {
    data.vectors(&params.text("inputCol")?)
}

/// From the vectors of `inputCol` to `outputCol`.
fn map_vectors(data: &Data, params: &Params, transform: &impl Transform, known: Attributes) -> Result<Data> {
    data.with(params.text("outputCol")?, transform.of([input_vectors(data, params)?])?, known)
}

/// From the metadata, or else from the first row.
fn vector_size(data: &Data, name: &str) -> Result<usize> {
    let first = || data.select([data.vectors(name)?])?.query("SELECT * FROM t LIMIT 1")?.collect::<(Vector,)>();
    data.attributes(name)?.size().map_or_else(|| Ok(first()?.first().ok_or_else(no_rows)?.0.len()), Ok)
}

fn not_null(value: Expr) -> Expr {
    Expr::call("isnotnull", [value])
}

/// Without the rows in which one of these columns is null or NaN.
fn without_missing(data: &Data, columns: Vec<String>) -> Result<Data> {
    data.then(|input| firesteel_plan::PlanKind::DropNulls { input, columns, min_non_nulls: None })
}

/// As Java prints it.
fn digits(number: f64) -> String {
    let mut text = String::new();
    firesteel_expr::text::write_double(number, &mut text);
    text
}
