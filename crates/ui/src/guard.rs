//! Keeps out other users of the machine, and other sites in the user's browser.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::{StatusCode, uri::Authority};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) struct Guard {
    pub token: String,
    pub address: SocketAddr,
}

pub(crate) fn new_token() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

impl Guard {
    /// On loopback, any other name can only be a site that has pointed its own name here.
    fn is_our_host(&self, host: &str) -> bool {
        let is_loopback = |name: &str| name == "localhost" || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        !self.address.ip().is_loopback()
            || host.parse::<Authority>().is_ok_and(|it| is_loopback(it.host().trim_matches(['[', ']'])))
    }

    fn refusal(&self, request: &Request) -> Option<(StatusCode, &'static str)> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let host = header(header::HOST).unwrap_or_default();
        let is_elsewhere =
            header(header::ORIGIN).is_some_and(|origin| origin.split_once("://").is_none_or(|(_, at)| at != host));
        if !self.is_our_host(host) || is_elsewhere {
            return Some((StatusCode::FORBIDDEN, "This request comes from another site."));
        }
        let pairs = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let in_query = pairs.filter(|(key, _)| key == "token").map(|(_, token)| token);
        let mut offered =
            in_query.chain(header(header::AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer ")).map(Into::into));
        let is_known = offered.any(|token| token.as_bytes().ct_eq(self.token.as_bytes()).into());
        // The script and the style hold nothing of the engine's, and a page cannot send a token for them.
        let is_open = request.uri().path().starts_with("/assets/");
        (!is_known && !is_open).then_some((StatusCode::UNAUTHORIZED, "Add ?token=..., as in `sparkContext.uiWebUrl`."))
    }
}

pub(crate) async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.refusal(&request) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
