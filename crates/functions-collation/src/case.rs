//! Changes of case, where a collation gives other results than a plain string does.

use firesteel_expr::prelude::*;
use firesteel_types::Collation;

use crate::plain;

/// A word goes on over an apostrophe or a full stop between two letters.
fn title_case(text: &str) -> String {
    let (mut title, mut in_word) = (String::with_capacity(text.len()), false);
    for (place, letter) in text.char_indices() {
        let letter_follows = text[place + letter.len_utf8()..].starts_with(char::is_alphabetic);
        match letter {
            'Σ' if in_word && !letter_follows => title.push('ς'),
            _ if in_word => title.extend(letter.to_lowercase()),
            _ => {
                let mut capitals = letter.to_uppercase();
                title.extend(capitals.next().into_iter().chain(capitals.flat_map(char::to_lowercase)));
            }
        }
        let joins =
            matches!(letter, '_' | '\u{300}'..='\u{36f}') || (matches!(letter, '\'' | '’' | '.') && letter_follows);
        in_word = letter.is_alphanumeric() || (in_word && joins);
    }
    title
}

pub(crate) fn bind(call: &Call, collation: Collation) -> Result<Option<Expr>> {
    let (name, language) = (call.name, collation.locale().map(|locale| locale.name));
    // Spark applies a language's rules only to text that is not all ASCII.
    let change: fn(&str) -> String = match (name, language) {
        ("upper", Some("tr" | "az")) => {
            |text| if text.is_ascii() { text.to_uppercase() } else { text.replace('i', "İ").to_uppercase() }
        }
        ("lower", Some("tr" | "az")) => |text| {
            if text.is_ascii() {
                text.to_lowercase()
            } else {
                text.replace('I', "ı").replace('İ', "i").to_lowercase()
            }
        },
        ("upper", Some("lt" | "el" | "hy")) | ("lower", Some("lt")) | ("initcap", Some("lt" | "nl" | "tr" | "az")) => {
            return Err(unsupported!("`{name}` on strings with the collation {collation}"));
        }
        ("initcap", _) if language.is_some() || collation.ignores_case => title_case,
        _ => return Ok(None),
    };
    call.invoke(name, call.args.iter().map(plain).collect())?;
    Ok(Some(
        call.by_value(DataType::String, move |row| {
            Ok(Value::String(change(row[0].as_str().unwrap_or_default()).into()))
        }),
    ))
}
