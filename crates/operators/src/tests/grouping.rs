use std::collections::BTreeMap;

use firesteel_expr::ColumnId;
use firesteel_logical::{AggregateCall, Named};
use itertools::Itertools;

use super::*;

#[test]
fn groups_match_a_map_of_lists() {
    let runtimes = runtimes();
    for seed in 0..60 {
        let random = &mut XorShift::new(seed);
        let width = pick(&[0, 1, 1, 2, 3], random);
        let types: Vec<DataType> = (0..=width).map(|_| pick(&key_types(), random)).collect();
        let size = if seed == 7 { 900_000 } else { pick(&[0, 30, 20_000, 60_000], random) };
        let (input, rows) = table(&types, size, pick(&[4, 900, 1 << 24], random), random);
        let all = [
            ("count", width, true),
            ("count", width, false),
            ("sum", width + 1, false),
            ("min", width, false),
            ("max", width, false),
        ];
        let ordered = [
            ("first", width, false),
            ("last", width, false),
            ("collect_list", width, false),
            ("collect_list", width, true),
        ];
        let mut wanted = pick(&[all[..1].to_vec(), all.to_vec(), [&all[..], &ordered].concat()], random);
        wanted.retain(|(name, ..)| types[width] != DataType::Boolean || !["min", "max"].contains(name));
        let bound = |(name, column, distinct): &(&str, usize, bool)| AggregateCall {
            id: ColumnId::fresh(),
            call: call(name, vec![input.columns()[*column].expr()]),
            distinct: *distinct,
            filter: None,
        };
        let node = Node::Aggregate {
            keys: input.columns()[..width].iter().map(Named::pass).collect(),
            calls: wanted.iter().map(bound).collect(),
        };
        let mut groups: BTreeMap<Row, Vec<&Row>> = (width == 0).then(Default::default).into_iter().collect();
        rows.iter().for_each(|row| groups.entry(row[..width].to_vec()).or_default().push(row));
        let result = |group: &[&Row], (name, column, distinct): &(&str, usize, bool)| {
            let values = group.iter().map(|row| &row[*column]);
            if *distinct { naive_aggregate(name, values.unique()) } else { naive_aggregate(name, values) }
        };
        let expected = groups
            .iter()
            .map(|(key, group)| key.iter().cloned().chain(wanted.iter().map(|call| result(group, call))).collect_vec());
        let (expected, plan) = (expected.collect_vec(), input.under(node));
        for runtime in &runtimes[..if size > 100_000 { 1 } else { 2 }] {
            match run(&plan, runtime) {
                // What is kept of one group cannot spill.
                Err(error) if groups.values().any(|group| 256 * group.len() > runtime.budget().limit()) => {
                    assert_eq!(error.condition(), "UNABLE_TO_ACQUIRE_MEMORY");
                    continue;
                }
                found => assert!(sorted(found.unwrap()) == expected, "seed {seed} on {runtime:?}"),
            }
            // The tasks of a query that failed let go of theirs on their own threads.
            let mut waits = (0..10_000).map(|_| std::thread::sleep(std::time::Duration::from_millis(1)));
            while runtime.budget().working() > 0 {
                assert!(waits.next().is_some(), "seed {seed} left memory reserved");
            }
        }
    }
}
