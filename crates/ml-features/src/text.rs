//! From text to lists of words, and from those to others. The engine's own functions do the splitting.

use arrow::array::{BooleanArray, StringViewArray, StringViewBuilder};
use arrow::buffer::OffsetBuffer;
use firesteel_expr::kernel::Lists;
use firesteel_ml::prelude::*;
use firesteel_types::arrow::list_array;

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::transformer("feature.Tokenizer", "{}", |data, params| {
        let plain = params.with("pattern", &r"\s".to_owned()).with("minTokenLength", &0);
        tokenize(data, &plain.with("gaps", &true).with("toLowercase", &true))
    }),
    Operator::transformer(
        "feature.RegexTokenizer",
        r#"{"minTokenLength": 1, "gaps": true, "pattern": "\\s+", "toLowercase": true}"#,
        tokenize,
    ),
    Operator::transformer(
        "feature.StopWordsRemover",
        r#"{"caseSensitive": false, "locale": "en_US"}"#,
        remove_stop_words,
    ),
    Operator::transformer("feature.NGram", r#"{"n": 2}"#, |data, params| {
        data.with(
            params.text("outputCol")?,
            Grams(params.count("n")?).of([words(data, &params.text("inputCol")?)?])?,
            Attributes::Unknown,
        )
    }),
    Operator::helper("stopWordsRemoverGetDefaultOrUS", |_| Ok("en_US".to_owned().into())),
    Operator::helper("stopWordsRemoverLoadDefaultStopWords", |ask| match ask.value::<String>(0)?.as_str() {
        "english" => Ok(english().into()),
        other => Err(unsupported!("built-in stop words for `{other}`. Give them as `stopWords`")),
    }),
];

/// The Snowball project's list, as Spark has it by default.
const ENGLISH: &str =
    "i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her
    hers herself it its itself they them their theirs themselves what which who whom this that these those am is are was
    were be been being have has had having do does did doing a an the and but if or because as until while of at by for
    with about against between into through during before after above below to from up down in out on off over under
    again further then once here there when where why how all any both each few more most other some such no nor not
    only own same so than too very s t can will just don should now i'll you'll he'll she'll we'll they'll i'd you'd
    he'd she'd we'd they'd i'm you're he's she's it's we're they're i've we've you've they've isn't aren't wasn't
    weren't haven't hasn't hadn't don't doesn't didn't won't wouldn't shan't shouldn't mustn't can't couldn't cannot
    could here's how's let's ought that's there's what's when's where's who's why's would";

fn english() -> Vec<String> {
    ENGLISH.split_whitespace().map(String::from).collect()
}

pub(crate) fn words(data: &Data, name: &str) -> Result<Expr> {
    Ok(data
        .column_that(
            name,
            "an array of strings",
            |found| matches!(found, DataType::Array(it, _) if **it == DataType::String),
        )?
        .0)
}

pub(crate) fn lists_of(column: &ArrayRef) -> Result<Lists> {
    if column.null_count() > 0 {
        Err(bad_input!("A text or a list of words is null. Drop such rows, or fill them in."))
    } else {
        Lists::of(column)
    }
}

/// Which words of each list stay.
#[derive(Serialize, Deserialize)]
pub(crate) enum Sieve {
    /// Those of at least so many UTF-16 units.
    Long(usize),
    /// All but the empty ones at the end of a split, as in Java.
    Trimmed,
    /// All but these, which are in lower case if case is ignored.
    Except(SteadySet<String>, bool),
}

impl Sieve {
    fn mark(&self, words: &StringViewArray, range: std::ops::Range<usize>, stays: &mut Vec<bool>) {
        let mut lower = String::new();
        let last = range
            .clone()
            .rfind(|at| matches!(self, Self::Trimmed) && (range.len() == 1 || !words.value(*at).is_empty()));
        stays.extend(range.map(|at| match (self, words.value(at)) {
            (Self::Long(least), word) => word.len() >= 3 * least || word.encode_utf16().count() >= *least,
            (Self::Trimmed, _) => Some(at) <= last,
            _ if words.is_null(at) => true,
            (Self::Except(stop, false), word) => !stop.contains(word),
            (Self::Except(stop, true), word) if !word.is_ascii() => !stop.contains(&word.to_lowercase()),
            (Self::Except(stop, true), word) => {
                word.clone_into(&mut lower);
                lower.make_ascii_lowercase();
                !stop.contains(&lower)
            }
        }));
    }
}

impl Transform for Sieve {
    fn result(&self) -> DataType {
        DataType::array(DataType::String, true)
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (lists, mut stays) = (lists_of(&columns[0])?, Vec::new());
        (0..lists.rows()).for_each(|row| self.mark(lists.items.as_string_view(), lists.range(row), &mut stays));
        let offsets = OffsetBuffer::from_lengths(
            (0..lists.rows()).map(|row| stays[lists.range(row)].iter().filter(|it| **it).count()),
        );
        list_array(offsets, arrow::compute::filter(&lists.items, &BooleanArray::from(stays))?, None)
    }
}

fn tokenize(data: &Data, params: &Params) -> Result<Data> {
    let text = data.column_that(&params.text("inputCol")?, "a string", |found| *found == DataType::String)?.0;
    let (text, pattern) = (
        if params.flag("toLowercase")? { Expr::call("lower", [text]) } else { text },
        Expr::literal(params.text("pattern")?),
    );
    let (has_gaps, least) = (params.flag("gaps")?, params.count("minTokenLength")?);
    let parts = if has_gaps {
        Expr::call("split", [text, pattern])
    } else {
        Expr::call("regexp_extract_all", [text, pattern, Expr::literal(0)])
    };
    let sieve = if has_gaps && least == 0 { Sieve::Trimmed } else { Sieve::Long(least) };
    data.with(params.text("outputCol")?, sieve.of([parts])?, Attributes::Unknown)
}

fn remove_stop_words(data: &Data, params: &Params) -> Result<Data> {
    let (ignores_case, locale) = (!params.flag("caseSensitive")?, params.text("locale")?);
    if ignores_case && matches!(locale.split(['_', '-']).next(), Some("tr" | "az" | "lt")) {
        return Err(unsupported!("the lower case of the locale `{locale}`"));
    }
    let stop = params
        .optional("stopWords")?
        .unwrap_or_else(english)
        .into_iter()
        .map(|word| if ignores_case { word.to_lowercase() } else { word });
    let sieve = Sieve::Except(stop.collect(), ignores_case);
    let column =
        |(input, output): (String, String)| Ok((output, sieve.of([words(data, &input)?])?, Attributes::Unknown));
    data.with_all(params.pairs()?.into_iter().map(column).collect::<Result<_>>()?)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Grams(usize);

impl Transform for Grams {
    fn result(&self) -> DataType {
        DataType::array(DataType::String, true)
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (lists, mut grams, mut gram) = (lists_of(&columns[0])?, StringViewBuilder::new(), String::new());
        let (words, count) = (lists.items.as_string_view(), |row| (lists.range(row).len() + 1).saturating_sub(self.0));
        for first in (0..lists.rows()).flat_map(|row| lists.range(row).take(count(row))) {
            gram.clear();
            (first..first + self.0)
                .for_each(|at| gram.extend([" ", if words.is_null(at) { "null" } else { words.value(at) }]));
            grams.append_value(&gram[1..]);
        }
        list_array(OffsetBuffer::from_lengths((0..lists.rows()).map(count)), Arc::new(grams.finish()), None)
    }
}
