//! `RFormula`. Its model is a pipeline of other stages, the same ones that Spark saves for it.

use firesteel_ml::prelude::*;

use crate::encode::{Encoder, Entries, fit_encoder};
use crate::index::Indexer;
use crate::terms::{Resolved, resolve};
use crate::{assemble, index};

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["feature.RFormula", "feature.RFormulaModel"],
    r#"{"forceIndexLabel": false, "stringIndexerOrderType": "frequencyDesc"}"#,
    fit,
    load,
)];

const PIPELINE: &str = "pipelineModel";

record! {
    struct Rewriter { vector_col: String, prefixes_to_rewrite: Entries<String, String> }
    struct Pruner { columns_to_prune: Vec<String> }
}

enum Stage {
    Index(Indexer),
    Encode(Encoder),
    Hint,
    Interact,
    Assemble,
    /// Gives the assembled features the names of the formula's columns.
    Rewrite(Rewriter),
    Prune(Pruner),
}

type Open = fn(&Folder) -> Result<Stage>;

/// In the order of the variants.
const CLASSES: [(&str, Open); 7] = [
    ("feature.StringIndexerModel", |folder| folder.record().map(Stage::Index)),
    ("feature.OneHotEncoderModel", |folder| folder.record().map(Stage::Encode)),
    ("feature.VectorSizeHint", |_| Ok(Stage::Hint)),
    ("feature.Interaction", |_| Ok(Stage::Interact)),
    ("feature.VectorAssembler", |_| Ok(Stage::Assemble)),
    ("feature.VectorAttributeRewriter", |folder| folder.record().map(Stage::Rewrite)),
    ("feature.ColumnPruner", |folder| folder.record().map(Stage::Prune)),
];

impl Stage {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        match self {
            Self::Index(indexer) => indexer.transform(data, params),
            Self::Encode(encoder) => {
                encoder.transform(data, &params.with("dropLast", &params.optional("dropLast")?.unwrap_or(true)))
            }
            Self::Hint => assemble::hint_size(data, params),
            Self::Interact => assemble::interact(data, params),
            Self::Assemble => assemble::assemble(data, params),
            Self::Prune(pruner) => data.without(pruner.columns_to_prune.clone()),
            Self::Rewrite(Rewriter { vector_col, prefixes_to_rewrite }) => {
                let rewrite = |name: &String| {
                    prefixes_to_rewrite.0.iter().fold(name.clone(), |name, (from, to)| name.replace(from, to))
                };
                let renamed = |place: &Attribute| Attribute { name: place.name.as_ref().map(rewrite), ..place.clone() };
                let places = data.attributes(vector_col)?.places().unwrap_or_default().iter().map(renamed).collect();
                data.replacing(vec![(vector_col.clone(), Expr::column(vector_col), Attributes::of_places(places))])
            }
        }
    }

    /// Gives its class.
    fn save(&self, folder: &Folder) -> Result<&'static str> {
        let (place, written) = match self {
            Self::Index(indexer) => (0, folder.write_record(indexer)),
            Self::Encode(encoder) => (1, folder.write_record(encoder)),
            Self::Hint => (2, Ok(())),
            Self::Interact => (3, Ok(())),
            Self::Assemble => (4, Ok(())),
            Self::Rewrite(rewriter) => (5, folder.write_record(rewriter)),
            Self::Prune(pruner) => (6, folder.write_record(pruner)),
        };
        written.map(|()| CLASSES[place].0)
    }
}

struct Formula {
    resolved: Resolved,
    stages: Vec<(Stage, Params)>,
}

struct Fitting<'a> {
    params: &'a Params,
    /// As the stages so far leave it.
    data: Data,
    stages: Vec<(Stage, Params)>,
    temporary: Vec<String>,
    prefixes: Vec<(String, String)>,
}

impl Fitting<'_> {
    fn blank(&self) -> Params {
        let mut blank = Params::default();
        blank.uid = format!("{}_{}", self.params.uid, self.stages.len());
        blank
    }

    fn push(&mut self, stage: Stage, params: Params) -> Result<()> {
        self.data = stage.transform(&self.data, &params)?;
        self.stages.push((stage, params));
        Ok(())
    }

    /// A column for the stages' own use, whose name in the features' metadata becomes `shown`.
    fn column(&mut self, shown: String) -> String {
        self.temporary.push(format!("{}_part{}", self.params.uid, self.temporary.len()));
        self.prefixes.push((format!("{}_", self.temporary[self.temporary.len() - 1]), shown));
        self.temporary[self.temporary.len() - 1].clone()
    }

    fn index(&mut self, input: &String, output: &String, order: &String) -> Result<()> {
        let params = self.blank().with("inputCol", input).with("outputCol", output).with("stringOrderType", order);
        let params = params.with("handleInvalid", &self.params.text("handleInvalid")?);
        self.push(Stage::Index(index::fit(&self.data, &params)?), params)
    }

    /// The column that stands for one of the formula's.
    fn prepare(&mut self, name: &String) -> Result<String> {
        let data_type = self.data.column(name)?.1.data_type;
        if data_type.is_vector() {
            let params = self.blank().with("inputCol", name).with("size", &crate::vector_size(&self.data, name)?);
            self.push(Stage::Hint, params.with("handleInvalid", &"optimistic".to_owned()))?;
        } else if data_type == DataType::String {
            let indexed = self.column(format!("{name}_"));
            return self.index(name, &indexed, &self.params.text("stringIndexerOrderType")?).map(|()| indexed);
        }
        Ok(name.clone())
    }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let resolved = resolve(&params.text("formula")?, data)?;
    let mut fitting =
        Fitting { params, data: data.clone(), stages: Vec::new(), temporary: Vec::new(), prefixes: Vec::new() };
    let prepared = resolved
        .terms
        .iter()
        .flatten()
        .unique()
        .map(|name| Ok((name, fitting.prepare(name)?)))
        .collect::<Result<SteadyMap<_, _>>>()?;
    // With no intercept, the first category's last value takes its place.
    let (mut inputs, mut drops_last) = (Vec::new(), resolved.has_intercept);
    for term in &resolved.terms {
        let parts = term.iter().map(|name| prepared[name].clone()).collect_vec();
        if parts.len() == 1 && parts == *term {
            inputs.extend(parts);
            continue;
        }
        let output = fitting.column(if let [name] = &term[..] { format!("{name}_") } else { String::new() });
        let own = fitting.blank().with("inputCols", &parts);
        if parts.len() == 1 {
            let own = own.with("outputCols", &vec![output.clone()]).with("handleInvalid", &"error".to_owned());
            let own = own.with("dropLast", &std::mem::replace(&mut drops_last, true));
            fitting.push(Stage::Encode(fit_encoder(&fitting.data, &own)?), own)?;
        } else {
            fitting.push(Stage::Interact, own.with("outputCol", &output))?;
        }
        inputs.push(output);
    }
    let vector_col = params.text("featuresCol")?;
    let assembler = fitting.blank().with("inputCols", &inputs).with("outputCol", &vector_col);
    fitting.push(Stage::Assemble, assembler.with("handleInvalid", &params.text("handleInvalid")?))?;
    fitting.push(
        Stage::Rewrite(Rewriter { vector_col, prefixes_to_rewrite: Entries(fitting.prefixes.clone()) }),
        fitting.blank(),
    )?;
    fitting.push(Stage::Prune(Pruner { columns_to_prune: fitting.temporary.clone() }), fitting.blank())?;
    if params.flag("forceIndexLabel")?
        || data.column(&resolved.label).is_ok_and(|(_, field)| field.data_type == DataType::String)
    {
        fitting.index(&resolved.label, &params.text("labelCol")?, &"frequencyDesc".into())?;
    }
    Ok(Fit::of(Formula { resolved, stages: fitting.stages }))
}

fn stage_path(place: usize, count: usize, uid: &str) -> String {
    format!("{PIPELINE}/stages/{place:0width$}_{uid}", width = count.to_string().len())
}

fn load(folder: &Folder) -> Result<Arc<dyn Model>> {
    let uids: Vec<String> = folder.part(PIPELINE, &["PipelineModel"])?.1.params.get("stageUids")?;
    let stage = |(place, uid): (usize, &String)| {
        let (class, part) = folder.part(&stage_path(place, uids.len(), uid), &CLASSES.map(|class| class.0))?;
        Ok((CLASSES[class].1(&part)?, part.params))
    };
    Ok(Arc::new(Formula {
        resolved: folder.record()?,
        stages: uids.iter().enumerate().map(stage).collect::<Result<_>>()?,
    }))
}

impl Formula {
    fn resolved_text(&self) -> String {
        let term =
            |term: &Vec<String>| if let [name] = &term[..] { name.clone() } else { format!("{{{}}}", term.join(",")) };
        let Resolved { label, terms, has_intercept } = &self.resolved;
        format!(
            "ResolvedRFormula(label={label}, terms=[{}], hasIntercept={has_intercept})",
            terms.iter().map(term).join(",")
        )
    }
}

impl Model for Formula {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (data, name) = (
            self.stages.iter().try_fold(data.clone(), |data, (stage, params)| stage.transform(&data, params))?,
            params.text("labelCol")?,
        );
        if data.has(&name) || !data.has(&self.resolved.label) {
            return Ok(data);
        }
        let label = data
            .column_that(&self.resolved.label, "a number or a boolean", |it| {
                it.is_numeric() || *it == DataType::Boolean
            })?
            .0;
        data.with(name, label.cast(DataType::Double), Attributes::Unknown)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        if ask.name == "resolvedFormulaString" { Ok(self.resolved_text().into()) } else { Err(ask.unknown()) }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("resolvedFormula={}", self.resolved_text()))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        for (place, (stage, params)) in self.stages.iter().enumerate() {
            folder.write_part(&stage_path(place, self.stages.len(), &params.uid), params, &|part| stage.save(part))?;
        }
        let mut pipeline = Params::default()
            .with("stageUids", &self.stages.iter().map(|(_, params)| params.uid.clone()).collect_vec());
        pipeline.uid = format!("{}_pipeline", folder.params.uid);
        folder
            .write_part(PIPELINE, &pipeline, &|_| Ok("PipelineModel"))
            .and_then(|()| folder.write_record(&self.resolved))
    }
}
