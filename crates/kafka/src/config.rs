//! The options that begin with `kafka.`, from the Java client's names to librdkafka's.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use firesteel_functions_structured::Options;
use firesteel_types::{Error, Result, bail, error, unsupported};
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};
use regex::Regex;
use serde::{Deserialize, Serialize};

/// Where the Java client's defaults differ from librdkafka's, or where a micro-batch must not wait.
const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("group.id", "firesteel"),
    ("isolation.level", "read_uncommitted"),
    ("fetch.wait.max.ms", "10"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "100"),
    ("queued.max.messages.kbytes", "8192"),
];
/// Reading depends on these.
const CONSUMER_FIXED: &[(&str, &str)] = &[
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
];
const PRODUCER_DEFAULTS: &[(&str, &str)] = &[("partitioner", "murmur2_random"), ("delivery.timeout.ms", "120000")];
const DEFAULTS: &[(&str, &str)] = &[("reconnect.backoff.max.ms", "1000"), ("socket.nagle.disable", "true")];

const RENAMED: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
];
/// They tune the Java client, and change no result.
const IGNORED: &[&str] = &[
    "buffer.memory",
    "default.api.timeout.ms",
    "max.block.ms",
    "max.poll.records",
    "ssl.keystore.type",
    "ssl.truststore.password",
    "ssl.truststore.type",
];
/// Whoever writes a query's options must not thereby load code into the engine or run commands in it.
const REFUSED: &[&str] = &["plugin.library.paths", "sasl.kerberos.kinit.cmd", "ssl.engine.location", "ssl.providers"];
const DEFAULT_PATIENCE: Duration = Duration::from_secs(120);

/// It holds passwords, and so has no `Debug`.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Config {
    properties: BTreeMap<String, String>,
    /// How long the brokers may be out of reach.
    pub patience: Duration,
}

/// The user name and password of a login module for PLAIN or SCRAM.
fn credentials(jaas: &str) -> Result<Vec<(String, String)>> {
    static PAIR: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#));
    let unescaped = |text: &str| text.split("\\\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join("\\");
    let found: Vec<_> = (PAIR.iter().flat_map(|pair| pair.captures_iter(jaas)))
        .filter(|pair| ["username", "password"].contains(&&pair[1]))
        .filter_map(|pair| {
            Some((format!("sasl.{}", &pair[1]), unescaped(pair.iter().skip(2).flatten().next()?.as_str())))
        })
        .collect();
    if found.len() == 2 {
        Ok(found)
    } else {
        Err(unsupported!("a `kafka.sasl.jaas.config` with no username and password"))
    }
}

fn translate(name: &str, value: &str, options: &Options) -> Result<Vec<(String, String)>> {
    let is_type = |store: &str, kind: &str| {
        options.get(&format!("kafka.ssl.{store}.type")).is_some_and(|given| given.eq_ignore_ascii_case(kind))
    };
    let names: &[&str] = match name {
        "sasl.jaas.config" => return credentials(value),
        "ssl.endpoint.identification.algorithm" if value.is_empty() => return Ok(vec![(name.into(), "none".into())]),
        "ssl.truststore.location" if is_type("truststore", "PEM") => &["ssl.ca.location"],
        "ssl.keystore.location" if is_type("keystore", "PEM") => &["ssl.certificate.location", "ssl.key.location"],
        "ssl.keystore.location" if is_type("keystore", "PKCS12") => &[name],
        "ssl.truststore.location" | "ssl.keystore.location" => {
            return Err(unsupported!(
                "a Java key store as `kafka.{name}`. Convert it to PEM, and set its type to that"
            ));
        }
        _ if IGNORED.contains(&name) => &[],
        _ if REFUSED.contains(&name) => return Err(unsupported!("the option `kafka.{name}`")),
        _ => &[RENAMED.iter().find(|(java, _)| *java == name).map_or(name, |(_, ours)| ours)],
    };
    Ok(names.iter().map(|name| ((*name).into(), value.into())).collect())
}

impl Config {
    pub fn for_consumer(options: &Options) -> Result<Self> {
        let mut config = Self::new(options, CONSUMER_DEFAULTS)?;
        for (name, value) in CONSUMER_FIXED {
            if config.properties.insert((*name).into(), (*value).into()).is_some() {
                bail!(
                    IllegalArgument,
                    "INVALID_OPTIONS.KAFKA",
                    "`kafka.{name}` cannot be set: a query keeps its own offsets. See `startingOffsets`."
                );
            }
        }
        Ok(config)
    }

    /// As in Java, retries keep the order and add no duplicates, unless an option rules that out.
    pub fn for_producer(options: &Options) -> Result<Self> {
        let mut config = Self::new(options, PRODUCER_DEFAULTS)?;
        let is_weakened = options.get("kafka.acks").is_some_and(|acks| !["all", "-1"].contains(&acks))
            || options.get("kafka.retries") == Some("0");
        config.properties.entry("enable.idempotence".into()).or_insert((!is_weakened).to_string());
        Ok(config)
    }

    fn new(options: &Options, defaults: &[(&str, &str)]) -> Result<Self> {
        let mut properties: BTreeMap<_, _> =
            DEFAULTS.iter().chain(defaults).map(|(name, value)| ((*name).into(), (*value).into())).collect();
        for (name, value) in options.pairs() {
            properties.extend(
                name.strip_prefix("kafka.")
                    .map(|name| translate(name, &value, options))
                    .transpose()?
                    .unwrap_or_default(),
            );
        }
        if !properties.contains_key("bootstrap.servers") {
            bail!(IllegalArgument, "INVALID_OPTIONS.KAFKA", "Kafka needs the option `kafka.bootstrap.servers`.");
        }
        let patience = options.number("kafkaConsumer.pollTimeoutMs")?.map_or(DEFAULT_PATIENCE, Duration::from_millis);
        Ok(Self { properties, patience })
    }

    pub fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(&self, context: C) -> Result<T> {
        let mut config: ClientConfig = self.properties.clone().into_iter().collect();
        // A poll that meets a log line gives nothing, and would hide the errors behind it.
        config.set_log_level(RDKafkaLogLevel::Emerg);
        config.create_with_context(context).map_err(|cause| match cause {
            // Its own text would show the value.
            KafkaError::ClientConfig(_, _, name, _) => {
                error!(
                    IllegalArgument,
                    "INVALID_OPTIONS.KAFKA",
                    "librdkafka does not know the option `kafka.{name}`, or does not take its value."
                )
            }
            other => failed(other),
        })
    }
}

pub(crate) fn failed(cause: impl std::fmt::Display) -> Error {
    error!(Execution, "KAFKA_ERROR", "Kafka failed: {cause}")
}

/// Remembers why a connection last failed, which a call that merely times out does not say.
#[derive(Default)]
pub(crate) struct Troubles(Mutex<String>);

impl Troubles {
    pub fn explain(&self, what: impl std::fmt::Display) -> Error {
        failed(format!("{what}. {}", self.0.lock()).trim_end())
    }
}

impl ClientContext for Troubles {
    fn error(&self, error: KafkaError, reason: &str) {
        use rdkafka::types::RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            reason.clone_into(&mut self.0.lock());
        }
    }
}

impl ConsumerContext for Troubles {}

#[cfg(test)]
mod tests {
    use super::*;

    fn properties(pairs: &[(&str, &str)]) -> Result<BTreeMap<String, String>> {
        let pairs = pairs.iter().chain(&[("kafka.bootstrap.servers", "127.0.0.1:1")]);
        let options = Options::new(&pairs.map(|(name, value)| ((*name).into(), (*value).into())).collect::<Vec<_>>());
        Config::for_consumer(&options).map(|config| config.properties)
    }

    #[test]
    fn javas_security_options_are_translated() {
        let found = properties(&[
            (
                "kafka.sasl.jaas.config",
                r#"a.ScramLoginModule required username='me' password="x password=\"y\"; \\z";"#,
            ),
            ("kafka.ssl.truststore.type", "pem"),
            ("kafka.ssl.truststore.location", "/ca.pem"),
            ("kafka.ssl.endpoint.identification.algorithm", ""),
        ])
        .unwrap();
        assert_eq!((&*found["sasl.username"], &*found["sasl.password"]), ("me", r#"x password="y"; \z"#));
        assert_eq!((&*found["ssl.ca.location"], &*found["ssl.endpoint.identification.algorithm"]), ("/ca.pem", "none"));
        assert_eq!(
            properties(&[("kafka.ssl.truststore.location", "/a.jks")]).unwrap_err().condition(),
            "UNSUPPORTED_FEATURE"
        );
    }
}
