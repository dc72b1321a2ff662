//! What may stand where the cursor is. The statement is unfinished, so this goes by nearby words and not by a parse.

use firesteel_sql::{Lexeme, lexemes};

use super::answer::Names;

const KEYWORDS: &str = "ADD ALL ALTER ANALYZE AND ANTI AS ASC BETWEEN BY CACHE CASE CAST COLUMN COLUMNS COMMENT CREATE \
    CROSS CUBE CURRENT DATABASE DATABASES DECLARE DELETE DESC DESCRIBE DISTINCT DROP ELSE END EXCEPT EXISTS EXPLAIN \
    EXTENDED FALSE FIRST FOLLOWING FROM FULL FUNCTION FUNCTIONS GROUP GROUPING HAVING IF ILIKE IN INNER INSERT INTERSECT \
    INTERVAL INTO IS JOIN LAST LATERAL LEFT LIKE LIMIT LOCATION MATCHED MERGE NATURAL NOT NULL NULLS OFFSET ON OPTIONS OR \
    ORDER OUTER OVER OVERWRITE PARTITION PARTITIONED PIVOT PRECEDING QUALIFY RANGE RECURSIVE REFRESH RENAME REPLACE RESET \
    RIGHT ROLLUP ROW ROWS SCHEMA SELECT SEMI SET SHOW TABLE TABLES TBLPROPERTIES TEMPORARY THEN TRUE TRUNCATE UNBOUNDED \
    UNCACHE UNION UNPIVOT UPDATE USE USING VALUES VIEW VIEWS WHEN WHERE WINDOW WITH";
const BEFORE_TABLES: &str = "FROM JOIN INTO OVERWRITE UPDATE TABLE VIEW DESCRIBE EXTENDED USING";
/// The words after which commas no longer separate tables.
const AFTER_TABLES: &str = "SELECT WHERE GROUP ORDER HAVING ON SET VALUES WINDOW";

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

pub(super) fn is_keyword(word: &str) -> bool {
    is_among(KEYWORDS, word)
}

/// A name with its dots, or any other token.
#[derive(Default)]
struct Term<'a> {
    text: &'a str,
    start: usize,
    parts: Vec<String>,
    last_part_start: usize,
    is_table: bool,
}

/// Those of the statement that the cursor is in. A dot with nothing after it gives its name an empty last part.
fn terms_of(text: &str, cursor: usize) -> Vec<Term<'_>> {
    let (mut terms, mut lists_tables) = (Vec::<Term>::new(), false);
    for (kind, range) in lexemes(text).into_iter().filter(|(kind, _)| *kind != Lexeme::Comment) {
        let word = &text[range.clone()];
        let unquoted = || word.strip_prefix('`').and_then(|it| it.strip_suffix('`')).unwrap_or(word).replace("``", "`");
        let name = matches!(kind, Lexeme::Word | Lexeme::QuotedName).then(unquoted);
        let before = terms.last().map_or("", |term| term.text);
        let is_table = is_among(BEFORE_TABLES, before) || (lists_tables && before == ",");
        let touching = terms.last_mut().filter(|it| it.start + it.text.len() == range.start && !it.parts.is_empty());
        match (touching, name) {
            _ if word == ";" && range.start >= cursor => break,
            _ if word == ";" => (terms, lists_tables) = (Vec::new(), false),
            (Some(term), name) if word == "." || (name.is_some() && term.text.ends_with('.')) => {
                term.last_part_start = if name.is_some() { range.start } else { range.end };
                term.parts.pop_if(|_| name.is_some());
                term.parts.push(name.unwrap_or_default());
                term.text = &text[term.start..range.end];
            }
            (_, name) => {
                lists_tables = word.eq_ignore_ascii_case("FROM") || (lists_tables && !is_among(AFTER_TABLES, word));
                let (start, parts) = (range.start, Vec::from_iter(name));
                terms.push(Term { text: word, start, parts, last_part_start: start, is_table });
            }
        }
    }
    terms
}

/// The tables that a statement names, each with what it calls it.
fn tables_of<'a>(terms: &'a [Term]) -> impl Iterator<Item = (&'a Vec<String>, &'a String)> {
    terms.iter().enumerate().filter(|(_, term)| term.is_table).filter_map(|(place, table)| {
        let next = terms[place + 1..].iter().find(|term| !term.text.eq_ignore_ascii_case("AS"));
        let alias = next.filter(|term| !is_keyword(term.text)).and_then(|term| term.parts.first());
        Some((&table.parts, alias.or(table.parts.last())?))
    })
}

fn quoted_if_needed(name: String) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && name.parse::<u128>().is_err();
    if is_plain { name } else { format!("`{}`", name.replace('`', "``")) }
}

/// Where the candidates would start, and the candidates.
pub(super) fn complete(text: &str, cursor: usize, names: &dyn Fn(Names) -> Vec<String>) -> (usize, Vec<String>) {
    // A word is put at the cursor, so that there is always a name to complete, and it is known what kind of name.
    let marked = format!("{}_{}", &text[..cursor], &text[cursor..]);
    let terms = terms_of(&marked, cursor);
    let holds_cursor = |term: &Term| (term.last_part_start..term.start + term.text.len()).contains(&cursor);
    let Some(place) = terms.iter().position(|term| !term.parts.is_empty() && holds_cursor(term)) else {
        return (cursor, Vec::new());
    };
    let (term, before) = (&terms[place], place.checked_sub(1).map_or("", |before| terms[before].text));
    let (typed, qualifier) = (text[term.last_part_start..cursor].to_lowercase(), &term.parts[..term.parts.len() - 1]);
    let columns = tables_of(&terms)
        .filter(|(_, alias)| qualifier.last().is_none_or(|wanted| wanted.eq_ignore_ascii_case(alias)))
        .map(|(table, _)| Names::Columns(table.clone()));
    let wanted = match qualifier {
        [] if is_among("USE DATABASE SCHEMA", before) => vec![Names::Databases],
        [] if term.is_table => vec![Names::Tables(None), Names::Databases],
        database if term.is_table => vec![Names::Tables(Some(database.to_vec()))],
        _ => columns.collect(),
    };
    let fitting = |names: Vec<String>| -> Vec<_> {
        names.into_iter().filter(|name| name.to_lowercase().starts_with(&typed)).map(quoted_if_needed).collect()
    };
    let mut found = fitting(wanted.into_iter().flat_map(names).collect());
    // The user's own names come first, or they would be lost among these.
    if found.is_empty() && qualifier.is_empty() && !typed.is_empty() {
        let is_lower = text[term.last_part_start..cursor] == typed;
        found = fitting(KEYWORDS.split(' ').map(|it| if is_lower { it.to_lowercase() } else { it.into() }).collect());
        if found.is_empty() || (place > 0 && is_lower) {
            found.extend(fitting(names(Names::Functions)));
        }
    }
    found.sort();
    found.dedup();
    (term.last_part_start, found)
}
