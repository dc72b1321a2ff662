//! Takes URLs apart as `java.net.URI` does, and codes text as HTML forms do.

use firesteel_expr::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_').remove(b' ');

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    /// The path and the query. A URL such as `mailto:a@b` has none.
    file: Option<&'a str>,
    fragment: Option<&'a str>,
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn escapes_are_whole(text: &str) -> bool {
    text.split('%')
        .skip(1)
        .all(|after| after.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)))
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let is_illegal = |c: char| {
            c.is_control() || c.is_whitespace() || matches!(c, '"' | '<' | '>' | '\\' | '^' | '`' | '{' | '|' | '}')
        };
        let (mut rest, fragment) = split_off(text, '#');
        if text.contains(is_illegal)
            || !escapes_are_whole(text)
            || fragment.is_some_and(|fragment| fragment.contains('#'))
        {
            return None;
        }
        let mut url = Self { fragment, ..Self::default() };
        if let Some((scheme, after)) = rest.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
            let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            (url.scheme, rest) = (Some(scheme), (is_scheme && !matches!(after, "" | "//")).then_some(after)?);
            if !rest.starts_with('/') {
                return Some(url);
            }
        }
        if let Some(after) = rest.strip_prefix("//") {
            let (authority, file) = after.split_at(after.find(['/', '?']).unwrap_or(after.len()));
            (url.authority, rest) = (Some(authority).filter(|authority| !authority.is_empty()), file);
        }
        (!split_off(rest, '?').0.contains(['[', ']'])).then_some(Self { file: Some(rest), ..url })
    }

    /// The user and the host, if the authority names a server.
    fn server(&self) -> Option<(Option<&'a str>, &'a str)> {
        let (user, address) =
            self.authority?.split_once('@').map_or((None, self.authority?), |(user, address)| (Some(user), address));
        let (host, port) = address.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((address, ""));
        let is_label = |label: &str| {
            !label.is_empty()
                && label.trim_matches('-') == label
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let name = host.strip_suffix('.').unwrap_or(host);
        let ends_in_word =
            name.rsplit_once('.').is_none_or(|(_, last)| last.starts_with(|c: char| c.is_ascii_alphabetic()));
        let is_host = host.starts_with('[')
            || (name.split('.').all(is_label) && ends_in_word)
            || host.parse::<std::net::Ipv4Addr>().is_ok();
        (is_host && port.bytes().all(|byte| byte.is_ascii_digit())).then_some((user, host))
    }

    fn part(&self, name: &str) -> Option<&'a str> {
        match name {
            "PROTOCOL" => self.scheme,
            "AUTHORITY" => self.authority,
            "USERINFO" => self.server()?.0,
            "HOST" => Some(self.server()?.1),
            "FILE" => self.file,
            "PATH" => Some(split_off(self.file?, '?').0),
            "QUERY" => split_off(self.file?, '?').1,
            "REF" => self.fragment,
            _ => None,
        }
    }
}

fn parser(name: &'static str, may_fail: bool) -> Definition {
    scalar(name).takes([STRING; 3]).exact().optional(1).returns(STRING).nullable().prepare(move |call| {
        let fails = may_fail && call.settings.ansi;
        let invalid = move |text: &str| match fails {
            true => bail!(
                IllegalArgument,
                "INVALID_URL",
                "'{text}' is no valid URL. Use `try_parse_url` to get NULL instead."
            ),
            false => Ok(None),
        };
        Ok(match call.args.len() {
            2 => {
                kernel!(|text: &str, part: &str| Url::parse(text)
                    .map_or_else(|| invalid(text), |url| Ok(url.part(part)))?)
            }
            _ => kernel!(|text: &str, part: &str, key: &str| {
                let query = Url::parse(text)
                    .map_or_else(|| invalid(text), |url| Ok(url.part(part).filter(|_| part == "QUERY")))?;
                query.and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')))
            }),
        })
    })
}

fn decoder(name: &'static str, fails: bool) -> Definition {
    scalar(name).takes([STRING]).returns(STRING).nullable().kernel(kernel!(
        |text: &str| match escapes_are_whole(text) {
            true => Some(percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()),
            false if fails =>
                bail!(IllegalArgument, "CANNOT_DECODE_URL", "'{text}' has a `%` without two hexadecimal digits."),
            false => None,
        }
    ))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        parser("parse_url", true).doc("The named part of a URL, or the value of one key in its query."),
        parser("try_parse_url", false).doc("Like `parse_url`, but null for a URL that is not valid."),
        decoder("url_decode", true).doc("Undoes `url_encode`."),
        decoder("try_url_decode", false).doc("Like `url_decode`, but null for text that is not valid."),
        scalar("url_encode")
            .doc("Text as an HTML form would send it.")
            .takes([STRING])
            .returns(STRING)
            .nullable()
            .kernel(writer!(|out: &mut String, text: &str| out.extend(
                utf8_percent_encode(text, ESCAPED).flat_map(str::chars).map(|c| if c == ' ' { '+' } else { c })
            ))),
    ]
}
