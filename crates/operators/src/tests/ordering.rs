use std::cmp::Ordering;

use firesteel_expr::{ColumnId, SortKey};
use firesteel_logical::{Bound, WindowCall};

use super::*;

fn random_keys(columns: &[Column], random: &mut XorShift) -> Vec<SortKey> {
    let key = |column: &Column| SortKey {
        expr: column.expr(),
        descending: random.next_below(2) == 0,
        nulls_first: random.next_below(2) == 0,
    };
    columns.iter().map(key).collect()
}

fn compare(keys: &[SortKey], a: &[Value], b: &[Value]) -> Ordering {
    let by_key = |(key, (a, b)): (&SortKey, (&Value, &Value))| match a.is_null() || b.is_null() {
        true if key.nulls_first => a.cmp(b),
        false if !key.descending => a.cmp(b),
        _ => b.cmp(a),
    };
    keys.iter().zip(a.iter().zip(b)).map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

#[test]
fn sorts_are_stable_and_limits_keep_their_first_rows() {
    let runtimes = runtimes();
    for seed in 0..50 {
        let random = &mut XorShift::new(seed);
        let types: Vec<DataType> = (0..pick(&[1, 2, 3], random)).map(|_| pick(&key_types(), random)).collect();
        let (input, mut expected) =
            table(&types, pick(&[0, 1, 50, 20_000, 90_000], random), pick(&[4, 900, 1 << 24], random), random);
        let (keys, fetch) = (
            random_keys(&input.columns()[..types.len()], random),
            pick(&[None, None, Some(0), Some(7), Some(9000)], random),
        );
        expected.sort_by(|a, b| compare(&keys, a, b));
        let expected: Vec<Row> = expected.into_iter().skip(2).take(fetch.unwrap_or(usize::MAX)).collect();
        let plan = input.under(Node::Sort { keys, global: true }).under(Node::Limit { skip: 2, fetch });
        runtimes
            .iter()
            .for_each(|runtime| assert!(run(&plan, runtime).unwrap() == expected, "seed {seed} on {runtime:?}"));
    }
}

#[test]
fn window_frames_match_their_definition() {
    let runtimes = runtimes();
    for seed in 0..80 {
        let random = &mut XorShift::new(seed);
        let types = [pick(&[DataType::Int, DataType::String], random), pick(&key_types(), random), DataType::String];
        let (size, variety) = pick(&[(1, 3), (200, 3), (200, 40), (10_000, 700)], random);
        let (input, mut rows) = table(&types, size, variety, random);
        let (order, (name, column)) = (
            random_keys(&input.columns()[1..2], random),
            pick(&[("sum", 3), ("min", 2), ("max", 3), ("last", 2), ("collect_list", 2)], random),
        );
        let bounds = [Bound::Unbounded, Bound::Peers, Bound::Rows(-3), Bound::Rows(0), Bound::Rows(2)];
        let (start, end) = (pick(&bounds, random), pick(&bounds, random));
        rows.sort_by(|a, b| a[0].cmp(&b[0]).then(compare(&order, &a[1..], &b[1..])));
        let mut expected = Vec::new();
        for partition in rows.chunk_by(|a, b| a[0] == b[0]) {
            for (index, row) in partition.iter().enumerate() {
                let against = |bound: &Bound, other: usize| match bound {
                    Bound::Rows(offset) => (other as i64).cmp(&(index as i64 + offset)),
                    Bound::Peers => compare(&order, &partition[other][1..], &row[1..]),
                    _ => Ordering::Equal,
                };
                let frame = (0..partition.len())
                    .filter(|other| against(&start, *other).is_ge() && against(&end, *other).is_le());
                expected
                    .push([&row[..], &[naive_aggregate(name, frame.map(|other| &partition[other][column]))]].concat());
            }
        }
        let calls = vec![WindowCall {
            id: ColumnId::fresh(),
            call: call(name, vec![input.columns()[column].expr()]),
            filter: None,
            start,
            end,
        }];
        let (partition, expected) = (vec![input.columns()[0].expr()], sorted(expected));
        let plan = input.under(Node::Window { partition, order, calls });
        runtimes.iter().for_each(|runtime| {
            assert!(sorted(run(&plan, runtime).unwrap()) == expected, "seed {seed} on {runtime:?}")
        });
    }
}

#[test]
fn long_partitions_in_pieces_match_whole_ones() {
    use Bound::*;
    let runtimes = runtimes();
    for seed in 0..40 {
        let random = &mut XorShift::new(seed);
        let (input, _) = table(
            &[DataType::Boolean, DataType::Int, DataType::String],
            70_000,
            pick(&[3, 500, 1 << 20], random),
            random,
        );
        let [key, order, text, number] = [0, 1, 2, 3].map(|index| input.columns()[index].expr());
        let window = |_| {
            let ranks = ["row_number", "rank", "dense_rank", "cume_dist"].map(|name| call(name, Vec::new()));
            let others = [
                call("lag", vec![text.clone(), Expr::literal(3)]),
                call("lead", vec![text.clone()]),
                call("ntile", vec![Expr::literal(7)]),
            ];
            let totals =
                [call("sum", vec![number.clone()]), call("max", vec![text.clone()]), call("first", vec![text.clone()])];
            let (start, end) = pick(
                &[
                    (Unbounded, Unbounded),
                    (Unbounded, Peers),
                    (Unbounded, Rows(-2)),
                    (Rows(-5), Rows(9)),
                    (Peers, Peers),
                ],
                random,
            );
            WindowCall {
                id: ColumnId::fresh(),
                call: pick(&[&ranks[..], &others, &totals, &totals].concat(), random),
                filter: None,
                start,
                end,
            }
        };
        let calls = (0..3).map(window).collect();
        let order = vec![SortKey { expr: order, descending: false, nulls_first: true }];
        let plan = input.under(Node::Window { partition: pick(&[Vec::new(), vec![key]], random), order, calls });
        let [whole, in_pieces] = runtimes.each_ref().map(|runtime| sorted(run(&plan, runtime).unwrap()));
        assert!(whole == in_pieces, "seed {seed}");
    }
}
