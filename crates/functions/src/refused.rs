//! Functions that Spark has and Firesteel refuses by name.

use firesteel_expr::prelude::*;

pub(crate) const REFUSED: &[(&str, &[&str])] = &[
    ("calls into a JVM", &["java_method", "reflect", "try_reflect"]),
    ("is geospatial", &["st_asbinary", "st_geogfromwkb", "st_geomfromwkb", "st_setsrid", "st_srid"]),
];

pub(crate) fn definitions() -> Vec<Definition> {
    let refuse = |reason: &'static str, name: &'static str| {
        scalar(name).bind(move |_| Err(unsupported!("the function `{name}`, which {reason}")))
    };
    REFUSED.iter().flat_map(|(reason, names)| names.iter().map(move |name| refuse(reason, name))).collect()
}
