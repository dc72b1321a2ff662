//! Generates `docs/functions.md` from the table, and checks the table itself.

use std::collections::HashSet;
use std::fmt::Write;

use firesteel_expr::Definition;

use crate::refused::REFUSED;
use crate::{FAMILIES, all};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md");

const INTRODUCTION: &str = "# Functions

Each function takes the arguments, and gives the values, types, column names and errors, that it does in Spark 4.3.
[Compatibility](compatibility.md) lists the exceptions. `cast`, `struct`, `grouping`, `window`, `session_window`, the
`_outer` generators, the table functions `range`, `collations` and `sql_keywords`, and the functions that tell of the
session are part of the analyzer, and are not listed here.

This page is generated from the table of functions:
`UPDATE_DOCS=1 cargo test --release --workspace --lib reference`.
";

fn row(definition: &Definition) -> String {
    let names: Vec<_> =
        [&definition.name].into_iter().chain(definition.aliases).map(|name| format!("`{name}`")).collect();
    let arguments = match (*definition.arity.start(), *definition.arity.end()) {
        (least, usize::MAX) => format!("{least} or more"),
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("{least} to {most}"),
    };
    format!("| {} | {arguments} | {} |\n", names.join(", ").replace('|', r"\|"), definition.doc)
}

fn page() -> String {
    let mut page = String::from(INTRODUCTION);
    for (title, definitions) in FAMILIES {
        let mut listed: Vec<_> = definitions().into_iter().filter(|definition| !definition.doc.is_empty()).collect();
        listed.sort_by_key(|definition| definition.name);
        write!(page, "\n## {title}\n\n| Function | Arguments | Result |\n|---|---|---|\n").unwrap();
        page.extend(listed.iter().map(row));
    }
    page.push_str("\n## Refused\n\nThese fail with `UNSUPPORTED_FEATURE`.\n\n| Because it | Functions |\n|---|---|\n");
    page.extend(REFUSED.iter().map(|(reason, names)| format!("| {reason} | `{}` |\n", names.replace(' ', "`, `"))));
    page
}

#[test]
fn the_page_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == page(),
        "docs/functions.md is stale: run this test with UPDATE_DOCS=1"
    );
}

#[test]
fn no_name_is_defined_twice() {
    let mut seen = HashSet::new();
    let names = all().iter().flat_map(|definition| definition.aliases.iter().chain([&definition.name]));
    assert_eq!(names.filter(|name| !seen.insert(*name)).collect::<Vec<_>>(), Vec::<&&str>::new());
}
