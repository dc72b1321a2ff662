use firesteel_expr::{ColumnId, Kernel};
use firesteel_logical::{Join, JoinKey, JoinKind, Side};

use super::*;

fn condition(left: &Value, right: &Value) -> bool {
    (left.as_int().unwrap() + right.as_int().unwrap()) % 3 == 0
}

/// In the order of the left rows.
fn naive_join(join: &Join, left: &[Row], right: &[Row]) -> Option<Vec<Row>> {
    let width = join.keys.len();
    let matches = |a: &Row, b: &Row| {
        let equal = |(index, key): (usize, &JoinKey)| a[index] == b[index] && (key.nulls_match || !a[index].is_null());
        join.keys.iter().enumerate().all(equal) && (join.conditions.is_empty() || condition(&a[width], &b[width]))
    };
    let (nulls, mut rows, mut matched) = (vec![Value::Null; width + 1], Vec::new(), vec![false; right.len()]);
    for a in left {
        let partners: Vec<usize> = (0..right.len()).filter(|index| matches(a, &right[*index])).collect();
        partners.iter().for_each(|index| matched[*index] = true);
        match join.kind {
            JoinKind::Semi | JoinKind::Anti => {
                rows.extend((partners.is_empty() == (join.kind == JoinKind::Anti)).then(|| a.clone()))
            }
            JoinKind::Mark(_) => rows.push([&a[..], &[Value::Boolean(!partners.is_empty())]].concat()),
            JoinKind::Single if partners.len() > 1 => return None,
            JoinKind::Left | JoinKind::Full | JoinKind::Single if partners.is_empty() => {
                rows.push([&a[..], &nulls].concat())
            }
            _ => rows.extend(partners.iter().map(|index| [&a[..], &right[*index]].concat())),
        }
    }
    let lone = right
        .iter()
        .zip(matched)
        .filter(|(_, matched)| !matched && matches!(join.kind, JoinKind::Right | JoinKind::Full));
    rows.extend(lone.map(|(b, _)| [&nulls[..], b].concat()));
    Some(rows)
}

#[test]
fn every_kind_of_join_matches_nested_loops() {
    use JoinKind::*;
    let runtimes = runtimes();
    for seed in 0..400 {
        let random = &mut XorShift::new(seed);
        let types: Vec<DataType> = (0..pick(&[0, 1, 1, 1, 2], random)).map(|_| pick(&key_types(), random)).collect();
        let (sizes, variety) = (
            pick(&[(0, 5), (5, 0), (40, 40), (9000, 12), (12, 9000), (300, 300), (1, 1)], random),
            pick(&[3, 50, 20_000], random),
        );
        let ((left, left_rows), (right, right_rows)) =
            (table(&types, sizes.0, variety, random), table(&types, sizes.1, variety, random));
        let both = |index: usize| (left.columns()[index].expr(), right.columns()[index].expr());
        let key = |index| JoinKey { left: both(index).0, right: both(index).1, nulls_match: random.next_below(4) == 0 };
        let keys = (0..types.len()).map(key).collect();
        let kernel = Kernel::values(DataType::Boolean, |row| Ok(Value::Boolean(condition(&row[0], &row[1]))));
        let condition =
            Expr::strict("thirds", (), vec![both(types.len()).0, both(types.len()).1], DataType::Boolean, kernel);
        let join = Join {
            kind: pick(&[Inner, Left, Right, Full, Semi, Anti, Mark(ColumnId::fresh()), Single], random),
            conditions: pick(&[Vec::new(), vec![condition]], random),
            build: pick(&[Side::Left, Side::Right], random),
            lateral: false,
            keys,
        };
        let (expected, plan) = (naive_join(&join, &left_rows, &right_rows), left.join(right, join.clone()));
        for (index, runtime) in runtimes.iter().enumerate() {
            let found = run(&plan, runtime)
                .inspect_err(|error| assert_eq!(error.condition(), "SCALAR_SUBQUERY_TOO_MANY_ROWS"))
                .ok();
            if index == 0 && join.build == Side::Right {
                assert!(found == expected, "seed {seed}: the probe side's order is not kept");
            }
            assert!(found.map(sorted) == expected.clone().map(sorted), "seed {seed} on {runtime:?}");
        }
    }
}
