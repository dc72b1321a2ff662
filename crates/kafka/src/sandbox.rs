//! librdkafka's mock cluster as a program, for examples and tests. It speaks Kafka's protocol on loopback, and keeps
//! about 5 MiB of each partition in memory.

use firesteel_types::{Result, bail};
use rdkafka::mocking::MockCluster;

use crate::config::failed;

/// Prints the brokers' addresses, and then answers each line of its input with `ok`, until that input ends.
///
/// The lines are `topic NAME PARTITIONS`, `down` and `up`.
pub fn run_sandbox(brokers: i32) -> Result<()> {
    let cluster = MockCluster::new(brokers).map_err(failed)?;
    println!("{}", cluster.bootstrap_servers());
    for line in std::io::stdin().lines() {
        let line = line?;
        let done = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["topic", name, count] if let Ok(count @ 1..=10_000) = count.parse() => {
                cluster.create_topic(name, count, 1)
            }
            ["down"] => (1..=brokers).try_for_each(|broker| cluster.broker_down(broker)),
            ["up"] => (1..=brokers).try_for_each(|broker| cluster.broker_up(broker)),
            _ => bail!(
                IllegalArgument,
                "INVALID_PARAMETER_VALUE",
                "`{line}` is not `topic NAME PARTITIONS`, `down` or `up`."
            ),
        };
        done.map_err(failed)?;
        println!("ok");
    }
    Ok(())
}
