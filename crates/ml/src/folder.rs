//! Spark's layout of a saved operator or model: a line of JSON under `metadata`, and Parquet tables beside it.

use std::sync::Arc;

use firesteel_plan::{Files, PlanKind};
use firesteel_storage::Location;
use firesteel_types::{Error, Field, Result, bail, error};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};

use crate::operator::PACKAGE;
use crate::params::{Values, from_json, to_json};
use crate::{Data, Host, Model, Params, Typed};

/// The version of Spark whose layout is written.
const WRITTEN_VERSION: &str = "4.3.0";
/// Older versions stored several models otherwise.
const OLDEST_MAJOR_VERSION: u32 = 3;

pub struct Folder {
    pub host: Arc<dyn Host>,
    location: Location,
    pub params: Params,
    /// The line of metadata. A model that is being saved may add to it.
    pub metadata: Map<String, Json>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head<'a> {
    class: String,
    uid: String,
    spark_version: String,
    #[serde(borrow)]
    param_map: &'a RawValue,
    #[serde(borrow)]
    default_param_map: Option<&'a RawValue>,
}

impl Folder {
    fn files(&self, name: &str, format: &str, schema: Option<Vec<Field>>) -> Result<Data> {
        let files = Files {
            format: Some(format.into()),
            paths: vec![self.location.join(name).url()],
            schema,
            options: Vec::new(),
        };
        Data::new(&self.host, &PlanKind::Files(files).plan())
    }

    /// With these fields, or with its own.
    pub fn table(&self, name: &str, fields: Option<Vec<Field>>) -> Result<Data> {
        self.files(name, "parquet", fields)
    }

    /// A field that the files lack is null.
    pub fn records<T: Typed>(&self, name: &str) -> Result<Vec<T>> {
        let rows = self.table(name, Some(T::fields()))?.values()?;
        rows.iter()
            .map(|row| T::from_value(row).ok_or_else(|| self.damaged(&format!("`{name}` lacks values"))))
            .collect()
    }

    /// The one row of `data`.
    pub fn record<T: Typed>(&self) -> Result<T> {
        self.records("data")?.pop().ok_or_else(|| self.damaged("`data` is empty"))
    }

    /// For a model that is its own record.
    pub fn load<M: Typed + Model + 'static>(&self) -> Result<Arc<dyn Model>> {
        Ok(Arc::new(self.record::<M>()?))
    }

    /// A whole number in the metadata.
    pub fn count(&self, key: &str) -> Result<usize> {
        let found = self.metadata.get(key).and_then(Json::as_u64);
        found.map(|count| count as usize).ok_or_else(|| self.damaged(&format!("its metadata has no `{key}`")))
    }

    pub fn note(&mut self, key: &str, value: impl Into<Json>) {
        self.metadata.insert(key.into(), value.into());
    }

    pub fn damaged(&self, how: &str) -> Error {
        error!(IllegalArgument, "INVALID_ML_MODEL", "The model at {} cannot be loaded: {how}.", self.location)
    }

    /// The first line of a folder of text.
    pub fn line(&self, name: &str) -> Result<String> {
        Ok(self.files(name, "text", None)?.collect::<(String,)>()?.into_iter().next().unwrap_or_default().0)
    }

    pub fn write_line(&self, name: &str, line: &Json) -> Result<()> {
        self.host.write(&Data::of_records(&self.host, &[(line.to_string(),)])?.plan, "text", &self.location.join(name))
    }

    pub fn write_table(&self, name: &str, data: &Data) -> Result<()> {
        self.host.write(&data.plan, "parquet", &self.location.join(name))
    }

    pub fn write_records<T: Typed>(&self, name: &str, records: &[T]) -> Result<()> {
        let in_one_file = |input| PlanKind::Repartition { input, partitions: 1, shuffle: false };
        self.write_table(name, &Data::of_records(&self.host, records)?.then(in_one_file)?)
    }

    pub fn write_record<T: Typed>(&self, record: &T) -> Result<()> {
        self.write_records("data", std::slice::from_ref(record))
    }

    /// The metadata of an instance of this class, with these of the parameters.
    pub fn head(&self, class: &str, uid: &str, names: &[&str]) -> Result<String> {
        let entry = |name: &&str| Some(self.params.optional(name).transpose()?.map(|value| ((*name).into(), value)));
        let params = names.iter().filter_map(entry).collect::<Result<_>>()?;
        Ok(Json::Object(head(&format!("{PACKAGE}{class}"), uid, &params, &Values::new())).to_string())
    }

    /// Its parameters are those that were set, and the saved defaults that differ from `defaults`.
    pub(crate) fn open(host: &Arc<dyn Host>, path: &str, class: &str, defaults: &str) -> Result<Self> {
        Self::at(host, Location::parse(path, &host.settings())?, &[class.trim_start_matches(PACKAGE)], defaults)
            .map(|(_, it)| it)
    }

    /// An operator or a model within this one, with the place of its class among these.
    pub fn part(&self, name: &str, classes: &[&str]) -> Result<(usize, Self)> {
        Self::at(&self.host, self.inside(name)?, classes, "{}")
    }

    /// `write` adds the part's tables, and tells its class.
    pub fn write_part(&self, name: &str, params: &Params, write: &dyn Fn(&Self) -> Result<&'static str>) -> Result<()> {
        let part = Self {
            host: self.host.clone(),
            location: self.inside(name)?,
            params: params.clone(),
            metadata: Map::new(),
        };
        let class = format!("{PACKAGE}{}", write(&part)?);
        part.write_line("metadata", &head(&class, &params.uid, &params.set, &Values::new()).into())
    }

    /// A part's name may hold a uid, which comes from a file or a client.
    fn inside(&self, name: &str) -> Result<Location> {
        if name.split('/').any(|step| step == "..") {
            Err(self.damaged("a part is outside it"))
        } else {
            Ok(self.location.join(name))
        }
    }

    fn at(host: &Arc<dyn Host>, location: Location, classes: &[&str], defaults: &str) -> Result<(usize, Self)> {
        let mut folder = Self { host: host.clone(), location, params: Params::default(), metadata: Map::new() };
        let line = &folder.line("metadata")?;
        let unreadable = |cause| folder.damaged(&format!("its metadata is not valid: {cause}"));
        let head: Head = serde_json::from_str(line).map_err(unreadable)?;
        let metadata = serde_json::from_str(line).map_err(unreadable)?;
        let Some(place) = classes.iter().position(|class| head.class.strip_prefix(PACKAGE) == Some(class)) else {
            return Err(folder.damaged(&format!("it is a {}, not a {}", head.class, classes.join(" or a "))));
        };
        if head.spark_version.split('.').next().and_then(|it| it.parse().ok()) < Some(OLDEST_MAJOR_VERSION) {
            return Err(folder.damaged(&format!("Spark {} saved it. Save it again with Spark 3", head.spark_version)));
        }
        let (ours, mut set) = (from_json(defaults)?, from_json(head.default_param_map.map_or("{}", RawValue::get))?);
        set.retain(|name, theirs| ours.get(name).is_some_and(|ours| ours != theirs));
        set.extend(from_json(head.param_map.get())?);
        (folder.params, folder.metadata) = (Params::new(&head.uid, &head.class, defaults, set)?, metadata);
        Ok((place, folder))
    }

    /// What was there stays until the new folder is whole.
    pub(crate) fn save(
        host: &Arc<dyn Host>,
        (path, overwrites): (&str, bool),
        (class, defaults): (&str, &str),
        params: Params,
        model: Option<&dyn Model>,
    ) -> Result<()> {
        let (target, parent) = place_for_model(host, path)?;
        let exists = target.exists()?;
        if exists && !overwrites {
            bail!(
                Analysis,
                "PATH_ALREADY_EXISTS",
                "{target} exists. Use `write().overwrite().save(path)` to replace it."
            );
        }
        let location =
            if exists { parent.join(format!("{}.{}", target.name(), uuid::Uuid::new_v4())) } else { target.clone() };
        let metadata = head(class, &params.uid, &params.set, &from_json(defaults)?);
        let mut folder = Self { host: host.clone(), location, params, metadata };
        let written = model.map_or(Ok(()), |model| model.save(&mut folder));
        let written = written.and_then(|()| folder.write_line("metadata", &folder.metadata.clone().into()));
        written.inspect_err(|_| _ = folder.location.delete_all())?;
        if exists {
            target.delete_all()?;
            if !folder.location.rename(&target)? {
                bail!(
                    Execution,
                    "IO_ERROR",
                    "The model is at {}, and could not be moved to {target}.",
                    folder.location
                );
            }
        }
        host.files_changed(&target);
        Ok(())
    }
}

/// With its parent.
pub(crate) fn place_for_model(host: &Arc<dyn Host>, path: &str) -> Result<(Location, Location)> {
    let place = Location::parse(path, &host.settings())?;
    let parent = place.parent();
    Ok((place, parent.ok_or_else(|| crate::bad_parameter!("A model cannot be saved at the root of a file system."))?))
}

fn head(class: &str, uid: &str, set: &Values, defaults: &Values) -> Map<String, Json> {
    let entries = [
        ("class", json!(class)),
        ("timestamp", json!(firesteel_expr::calendar::now() / 1000)),
        ("sparkVersion", json!(WRITTEN_VERSION)),
        ("uid", json!(uid)),
        ("paramMap", to_json(set)),
        ("defaultParamMap", to_json(defaults)),
    ];
    entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
}
