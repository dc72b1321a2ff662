//! Lets values that hold maps be keys, though users cannot compare them.

use firesteel_expr::prelude::*;

fn with_sorted_maps(value: Value) -> Value {
    let each = |items: Vec<Value>| items.into_iter().map(with_sorted_maps).collect();
    match value {
        Value::Array(items) => Value::Array(each(items)),
        Value::Struct(fields) => Value::Struct(each(fields)),
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.into_iter().map(|(key, value)| (key, with_sorted_maps(value))).collect();
            entries.sort();
            Value::Map(entries)
        }
        plain => plain,
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        // Maps with the same entries are one group, whatever their order.
        scalar("sort_maps")
            .arity(1..=1)
            .bind(|call| Ok(call.by_value(call.type_of(0).clone(), |mut row| Ok(with_sorted_maps(row.remove(0)))))),
        scalar("identical").arity(2..=2).bind(|call| {
            if !call
                .type_of(0)
                .contains(&|part| matches!(part, DataType::Map(..) | DataType::Variant | DataType::CalendarInterval))
            {
                return call.invoke("<=>", call.args.clone());
            }
            let kernel = Kernel::values(DataType::Boolean, |row| Ok(Value::Boolean(row[0] == row[1])));
            Ok(call.lenient(DataType::Boolean, false, kernel))
        }),
    ]
}
