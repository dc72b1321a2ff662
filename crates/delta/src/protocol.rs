//! Which tables may be read and written here, and what a table's protocol must declare.

use firesteel_types::{DataType, Result, bail, unsupported};

use crate::actions::{Metadata, Protocol};

/// Before the name of a `CHECK` constraint, among a table's properties.
pub const CONSTRAINT_PREFIX: &str = "delta.constraints.";
const READER_FEATURES: [&str; 9] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];
/// Each with the writer's version that brought it. Some may be declared, but not used.
const OLDER_FEATURES: [(&str, i32); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    ("columnMapping", 5),
    ("identityColumns", 6),
];
/// Properties that ask for what no writer here does.
const REFUSED_FLAGS: [&str; 4] =
    ["enableRowTracking", "enableInCommitTimestamps", "enableIcebergCompatV1", "enableIcebergCompatV2"];

impl Protocol {
    pub fn first() -> Self {
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None }
    }

    pub fn check_readable(&self) -> Result<()> {
        match self.reader_features.iter().flatten().find(|feature| !READER_FEATURES.contains(&feature.as_str())) {
            _ if self.min_reader_version > 3 => {
                Err(unsupported!("Delta tables of reader version {}", self.min_reader_version))
            }
            unknown => {
                unknown.map_or(Ok(()), |feature| Err(unsupported!("reading Delta tables with the feature {feature}")))
            }
        }
    }

    /// Refuses what may put duties on a writer that are not known here.
    pub fn check_known(&self) -> Result<()> {
        let is_known = |feature: &str| {
            READER_FEATURES.contains(&feature)
                || feature == "domainMetadata"
                || OLDER_FEATURES.iter().any(|(name, _)| *name == feature)
        };
        match self.writer_features.iter().flatten().find(|feature| !is_known(feature)) {
            _ if self.min_writer_version > 7 => {
                Err(unsupported!("writing Delta tables of writer version {}", self.min_writer_version))
            }
            unknown => {
                unknown.map_or(Ok(()), |feature| Err(unsupported!("writing Delta tables with the feature {feature}")))
            }
        }
    }

    pub fn check_writable(&self, metadata: &Metadata) -> Result<()> {
        self.check_known()?;
        let used = [
            (metadata.maps_columns(), "column mapping"),
            (metadata.marks_a_column("delta.generationExpression"), "generated columns"),
            (metadata.marks_a_column("delta.identity"), "identity columns"),
            (metadata.marks_a_column("delta.invariants"), "column invariants"),
            (metadata.marks_a_column("CURRENT_DEFAULT"), "column defaults"),
        ];
        let flags = REFUSED_FLAGS.into_iter().filter(|name| metadata.flag(&format!("delta.{name}")));
        let mut refused = used.into_iter().filter(|(is_used, _)| *is_used).map(|(_, name)| name).chain(flags);
        if let Some(feature) = refused.next() {
            return Err(unsupported!("writing Delta tables with {feature}"));
        }
        let is_foreign = |part: &DataType| {
            use DataType::*;
            matches!(part, Null | Time(_) | YearMonth(..) | DayTime(..) | CalendarInterval | Collated(_))
        };
        for field in metadata.fields()? {
            if field.data_type.contains(&is_foreign) {
                let (name, data_type) = (&field.name, field.data_type.sql());
                bail!(
                    Analysis,
                    "DELTA_UNSUPPORTED_DATA_TYPES",
                    "Delta cannot hold the column `{name}` of type {data_type}."
                );
            }
        }
        Ok(())
    }

    /// This protocol, raised as far as a table with this metadata needs.
    pub fn raised_for(mut self, metadata: &Metadata) -> Result<Self> {
        let fields = metadata.fields()?;
        if fields.iter().any(|field| field.data_type.contains(&|part| matches!(part, DataType::UserDefined(_)))) {
            return Err(unsupported!("user-defined types in Delta tables. `vector_to_array` makes a vector an array"));
        }
        let has = |wanted: DataType| fields.iter().any(|field| field.data_type.contains(&|part| *part == wanted));
        let needed = [
            ("appendOnly", metadata.flag("delta.appendOnly")),
            ("invariants", fields.iter().any(|field| !field.nullable)),
            ("checkConstraints", metadata.configuration.keys().any(|key| key.starts_with(CONSTRAINT_PREFIX))),
            ("changeDataFeed", metadata.flag("delta.enableChangeDataFeed")),
            ("timestampNtz", has(DataType::TimestampNtz)),
            ("variantType", has(DataType::Variant)),
        ];
        needed.into_iter().filter(|(_, is_needed)| *is_needed).for_each(|(feature, _)| self.declare(feature));
        Ok(self)
    }

    fn declare(&mut self, feature: &str) {
        let since = OLDER_FEATURES.iter().find(|(name, _)| *name == feature).map(|(_, version)| *version);
        if let (Some(since), ..7) = (since, self.min_writer_version) {
            self.min_writer_version = self.min_writer_version.max(since);
            return;
        }
        let add = |features: &mut Vec<String>| {
            features.extend((!features.iter().any(|it| it == feature)).then(|| feature.into()))
        };
        let implied = OLDER_FEATURES
            .iter()
            .filter(|(_, since)| *since <= self.min_writer_version)
            .map(|(name, _)| (*name).into());
        let implied: Vec<String> = implied.collect();
        let writer = self.writer_features.get_or_insert(implied);
        add(writer);
        if since.is_none() {
            let mapping = writer.iter().filter(|name| *name == "columnMapping").cloned().collect();
            add(self.reader_features.get_or_insert(mapping));
            self.min_reader_version = 3;
        }
        self.min_writer_version = 7;
    }
}
