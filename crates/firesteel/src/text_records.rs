//! `spark.read.json(frame)` and `spark.read.csv(frame)`: a frame of strings, read as a file's lines would be.

use arrow::array::AsArray;
use firesteel_plan::{Expr, Files, Options, PlanKind};
use firesteel_types::{Fields, Result, bail};

use crate::{Frame, Write};

impl Frame {
    /// The first column holds the records. Without a schema they are read once now, to infer one.
    pub fn parse_records(&self, format: &str, schema: Option<Fields>, mut options: Options) -> Result<Frame> {
        let (input, columns) = self.by_position();
        let Some(text) = columns.into_iter().next() else {
            bail!(Analysis, "DATAFRAME_INPUT_NOT_STRING_TYPE", "The frame needs a column of {format} text.");
        };
        let mut lines = self.session.frame(&PlanKind::Project { input, columns: vec![text.clone()] }.plan())?;
        let schema = schema.map_or_else(|| lines.infer_schema(format, &options), Ok)?;
        let header = options.extract_if(.., |(key, _)| key.eq_ignore_ascii_case("header")).last();
        if header.is_some_and(|(_, value)| value.eq_ignore_ascii_case("true"))
            && let Some(first) = lines.first_string()?
        {
            let condition = Expr::call("not", [Expr::call("=", [text, Expr::literal(first)])]);
            lines = self.session.frame(&PlanKind::Filter { input: lines.plan(), condition }.plan())?;
        }
        self.session.frame(
            &PlanKind::Parse { input: lines.plan(), format: format.into(), schema: Some(schema), options }.plan(),
        )
    }

    /// The formats infer from files, so the records pass through one, each on a single line.
    fn infer_schema(&self, format: &str, options: &Options) -> Result<Fields> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("records").display().to_string();
        let lines =
            self.map_columns(&|text| Expr::call("translate", [text, Expr::literal("\r\n"), Expr::literal("  ")]))?;
        let one_file =
            self.session.frame(&PlanKind::Repartition { input: lines.plan(), partitions: 1, shuffle: false }.plan())?;
        one_file.save(Some(&path), &Write { format: Some("text".into()), ..Write::default() })?;
        let files = Files { format: Some(format.into()), paths: vec![path], schema: None, options: options.clone() };
        Ok(self.session.frame(&PlanKind::Files(files).plan())?.fields().into())
    }

    fn first_string(&self) -> Result<Option<String>> {
        let batch = self
            .as_strings()?
            .execute()?
            .find(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0))
            .transpose()?;
        Ok(batch.map(|batch| batch.column(0).as_string::<i32>().value(0).into()))
    }
}
