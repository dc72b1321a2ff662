//! Time zones and offsets in patterns.

use firesteel_types::{Result, Zone, unsupported};

use crate::text::write_padded;

/// Abbreviations, a zone that uses each, and their long names.
const NAMES: [(&str, &str, &str); 22] = [
    ("UTC", "UTC", "Coordinated Universal Time"),
    ("GMT", "GMT", "Greenwich Mean Time"),
    ("BST", "Europe/London", "British Summer Time"),
    ("WET", "Europe/Lisbon", "Western European Standard Time"),
    ("WEST", "Europe/Lisbon", "Western European Summer Time"),
    ("CET", "Europe/Paris", "Central European Standard Time"),
    ("CEST", "Europe/Paris", "Central European Summer Time"),
    ("EET", "Europe/Bucharest", "Eastern European Standard Time"),
    ("EEST", "Europe/Bucharest", "Eastern European Summer Time"),
    ("MSK", "Europe/Moscow", "Moscow Standard Time"),
    ("JST", "Asia/Tokyo", "Japan Standard Time"),
    ("KST", "Asia/Seoul", "Korean Standard Time"),
    ("AEST", "Australia/Sydney", "Australian Eastern Standard Time"),
    ("AEDT", "Australia/Sydney", "Australian Eastern Daylight Time"),
    ("EST", "America/New_York", "Eastern Standard Time"),
    ("EDT", "America/New_York", "Eastern Daylight Time"),
    ("CST", "America/Chicago", "Central Standard Time"),
    ("CDT", "America/Chicago", "Central Daylight Time"),
    ("MST", "America/Denver", "Mountain Standard Time"),
    ("MDT", "America/Denver", "Mountain Daylight Time"),
    ("PST", "America/Los_Angeles", "Pacific Standard Time"),
    ("PDT", "America/Los_Angeles", "Pacific Daylight Time"),
];

pub(super) fn write_name(zone: &Zone, instant: i64, full: bool, out: &mut String) -> Result<()> {
    let info_at = |micros| zone.rules().to_offset_info(jiff::Timestamp::from_microsecond(micros).unwrap_or_default());
    // Java has no name for the local mean time that zones kept before standard time.
    let info = Some(info_at(instant)).filter(|info| info.abbreviation() != "LMT").unwrap_or_else(|| info_at(0));
    let short = info.abbreviation();
    let is_shared = short == "CST" && !zone.name().starts_with("America");
    out.push_str(match NAMES.iter().find(|(known, ..)| *known == short && !is_shared) {
        _ if zone.rules().iana_name().is_none() => zone.name(),
        Some((.., long)) if full => long,
        _ if full || short.starts_with(['+', '-']) => {
            return Err(unsupported!("this name of the zone {}", zone.name()));
        }
        _ => short,
    });
    Ok(())
}

pub(super) fn write_offset(letter: u8, count: usize, offset: i32, out: &mut String) {
    let is_named = letter == b'O' || (letter, count) == (b'Z', 4);
    let (letter, count) = match (letter, count) {
        (b'Z', 5) | (b'O' | b'Z', 4) => (b'X', 5),
        (b'Z', _) => (b'x', 2),
        other => other,
    };
    out.push_str(if is_named { "GMT" } else { "" });
    if offset == 0 && letter != b'x' {
        return out.push_str(if is_named { "" } else { "Z" });
    }
    let seconds = u64::from(offset.unsigned_abs());
    let separator = if count == 3 || count == 5 || is_named { ":" } else { "" };
    out.push(if offset < 0 { '-' } else { '+' });
    write_padded(seconds / 3600, if letter == b'O' { 1 } else { 2 }, out);
    let shows_seconds = seconds % 60 != 0 && (count >= 4 || is_named);
    if count > 1 || seconds / 60 % 60 != 0 || shows_seconds {
        out.push_str(separator);
        write_padded(seconds / 60 % 60, 2, out);
    }
    if shows_seconds {
        out.push_str(separator);
        write_padded(seconds % 60, 2, out);
    }
}

/// The zone at the start of `text`, and its length.
pub(super) fn parse(letter: u8, count: usize, text: &str) -> Option<(Zone, usize)> {
    let length = match (letter, count) {
        (b'z' | b'V' | b'O', _) | (b'Z', 4) => return parse_name(letter, text),
        (b'X', _) | (b'Z', 5) if text.starts_with(['Z', 'z']) => return Some((Zone::utc(), 1)),
        (b'Z', 1..=3) | (_, 2) => length_of_first(&["+0000"], text),
        (_, 1) => length_of_first(&["+0000", "+00"], text),
        (_, 3) => length_of_first(&["+00:00"], text),
        (_, 4) => length_of_first(&["+000000", "+0000"], text),
        _ => length_of_first(&["+00:00:00", "+00:00"], text),
    }?;
    Some((Zone::parse(&text[..length]).ok()?, length))
}

fn length_of_first(shapes: &[&str], text: &str) -> Option<usize> {
    let alike = |(shape, byte): (u8, u8)| match shape {
        b'+' => byte == b'+' || byte == b'-',
        b'0' => byte.is_ascii_digit(),
        _ => shape == byte,
    };
    shapes
        .iter()
        .find(|shape| shape.len() <= text.len() && shape.bytes().zip(text.bytes()).all(alike))
        .map(|shape| shape.len())
}

fn parse_name(letter: u8, text: &str) -> Option<(Zone, usize)> {
    let longest =
        text.bytes().take(40).take_while(|byte| byte.is_ascii_alphanumeric() || b"/_+-:".contains(byte)).count();
    let named =
        |name: &str| NAMES.iter().find(|(short, ..)| letter == b'z' && *short == name).map(|(_, zone, _)| *zone);
    if let Some((_, zone, long)) = NAMES.iter().find(|(.., long)| letter == b'z' && text.starts_with(long)) {
        return Some((Zone::parse(zone).ok()?, long.len()));
    }
    (1..=longest)
        .rev()
        .find_map(|length| Some((Zone::parse(named(&text[..length]).unwrap_or(&text[..length])).ok()?, length)))
}
