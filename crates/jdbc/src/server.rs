//! Where a database is and how to log in, from a JDBC URL and the options beside it.

use std::collections::BTreeMap;

use firesteel_functions_structured::Options;
use firesteel_types::{Error, Result, bail, error, unsupported};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::dialect::Dialect;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Security {
    Plain,
    /// Encrypted if the server can.
    Preferred,
    Encrypted,
    /// By a certificate from a trusted authority.
    Certified,
    /// By a certificate that also names the host.
    Identified,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Server {
    pub dialect: Dialect,
    pub hosts: Vec<(String, u16)>,
    pub database: String,
    pub user: String,
    pub password: Option<String>,
    pub security: Security,
    /// A file of trusted certificates, in the place of the machine's.
    pub authority: Option<String>,
    pub schema: Option<String>,
    /// What PostgreSQL's server gets on its command line.
    pub server_options: Option<String>,
    /// Run on each new connection that reads.
    pub first_statement: Option<String>,
    pub timeout_seconds: u64,
}

fn malformed<T>() -> Result<T> {
    bail!(
        IllegalArgument,
        "INVALID_OPTIONS.JDBC_URL",
        "The option `url` must be like jdbc:postgresql://host:5432/database."
    )
}

impl Server {
    pub fn new(options: &Options) -> Result<Self> {
        let url = options.get("url").and_then(|url| url.strip_prefix("jdbc:")?.split_once(':'));
        let (dialect, port, rest) = match url {
            Some(("postgresql", rest)) => (Dialect::Postgres, 5432, rest),
            Some(("mysql" | "mariadb", rest)) => (Dialect::MySql, 3306, rest),
            Some((other, _)) => {
                return Err(unsupported!("JDBC for `{other}`. It has drivers for postgresql, mysql and mariadb"));
            }
            None => return malformed(),
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = match place.strip_prefix("//") {
            Some(place) => place.split_once('/').unwrap_or((place, "")),
            None if dialect == Dialect::Postgres => ("", place),
            None => return malformed(),
        };
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "true")));
        let spaces = if dialect == Dialect::Postgres { " " } else { "+" };
        let given: BTreeMap<_, _> =
            pairs.map(|(key, value)| (key.to_lowercase(), decode(&value.replace('+', spaces)))).collect();
        let get = |name: &str| given.get(&name.to_lowercase()).map(String::as_str).or(options.get(name));
        let refused = [
            "sslcert",
            "sslkey",
            "keytab",
            "clientCertificateKeyStoreUrl",
            "trustCertificateKeyStoreUrl",
            "keyStore",
            "trustStore",
            "sessionVariables",
        ];
        if let Some(name) = refused.iter().find(|name| get(name).is_some()) {
            return Err(unsupported!("the JDBC option `{name}`"));
        }
        let host = |text: &str| {
            let (name, given) = text
                .rsplit_once(':')
                .filter(|(_, port)| !port.ends_with(']'))
                .map_or((text, None), |(name, port)| (name, Some(port)));
            let name = Some(name.trim_matches(['[', ']'])).filter(|name| !name.is_empty()).unwrap_or("localhost");
            Some((name.to_owned(), given.map_or(Some(port), |port| port.parse().ok())?))
                .filter(|_| !text.contains(['@', ';']))
        };
        let authority = get("sslrootcert").or(get("serverSslCert")).map(String::from);
        Ok(Self {
            hosts: hosts.split(',').map(host).collect::<Option<_>>().map_or_else(malformed, Ok)?,
            database: if database.contains([';', '=']) { malformed()? } else { decode(database) },
            user: get("user").map(String::from).or_else(|| std::env::var("USER").ok()).unwrap_or_default(),
            password: get("password").map(String::from),
            security: security(&get, dialect)?,
            schema: get("currentSchema").map(String::from),
            server_options: get("options").map(String::from),
            first_statement: options.get("sessionInitStatement").map(String::from),
            timeout_seconds: options.number("queryTimeout")?.unwrap_or(0),
            authority,
            dialect,
        })
    }

    pub fn failure(&self, is_connection: bool, cause: impl std::fmt::Display) -> Error {
        let condition = if is_connection { "FAILED_JDBC.CONNECTION" } else { "FAILED_JDBC.UNCLASSIFIED" };
        let secrets = self.password.iter().filter(|password| !password.is_empty());
        let cause = secrets.fold(cause.to_string(), |cause, password| cause.replace(password, "***"));
        error!(Execution, condition, "{self}: {cause}")
    }
}

fn security<'a>(get: &dyn Fn(&str) -> Option<&'a str>, dialect: Dialect) -> Result<Security> {
    let flag = |name| get(name).map(|value| value.eq_ignore_ascii_case("true"));
    let trusts_all = flag("trustServerCertificate") == Some(true)
        || get("sslfactory").is_some_and(|it| it.ends_with("NonValidatingFactory"));
    Ok(match get("sslmode").map(|mode| mode.to_lowercase().replace('_', "-")).as_deref() {
        Some("disable" | "disabled") => Security::Plain,
        Some("allow" | "prefer" | "preferred") => Security::Preferred,
        Some("require" | "required" | "trust") => Security::Encrypted,
        Some("verify-ca") => Security::Certified,
        Some("verify-full" | "verify-identity") => Security::Identified,
        Some(other) => bail!(IllegalArgument, "INVALID_OPTIONS.SSL_MODE", "`{other}` is no value of `sslmode`."),
        None => match flag("ssl").or(flag("useSSL")).or(flag("requireSSL").filter(|required| *required)) {
            Some(true) if trusts_all || flag("verifyServerCertificate") == Some(false) => Security::Encrypted,
            Some(true) => Security::Identified,
            Some(false) if dialect == Dialect::MySql => Security::Plain,
            _ => Security::Preferred,
        },
    })
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.hosts.iter().take(1).try_for_each(|(host, port)| write!(f, "{host}:{port}/{}", self.database))
    }
}
