//! Prints vectors and matrices as Spark's classes for them do.

use std::fmt::Write;

use firesteel_types::Value;

use super::{write_double, write_integer};

fn items(value: &Value) -> &[Value] {
    value.as_items().unwrap_or_default()
}

fn whole(value: &Value) -> usize {
    value.as_int().and_then(|number| number.try_into().ok()).unwrap_or(0)
}

fn write_number(number: &Value, out: &mut String) {
    match number {
        Value::Int(number) => write_integer(*number, out),
        other => write_double(other.as_float().unwrap_or(f64::NAN), out),
    }
}

fn write_list(list: &Value, out: &mut String) {
    out.push('[');
    for (index, number) in items(list).iter().enumerate() {
        out.extend((index > 0).then_some(','));
        write_number(number, out);
    }
    out.push(']');
}

pub(super) fn write_vector(vector: &Value, out: &mut String) {
    match items(vector) {
        [Value::Int(0), size, indices, values] => {
            _ = write!(out, "({},", whole(size));
            write_list(indices, out);
            out.push(',');
            write_list(values, out);
            out.push(')');
        }
        [.., values] => write_list(values, out),
        [] => {}
    }
}

pub(super) fn write_matrix(matrix: &Value, out: &mut String) {
    let [kind, rows, columns, starts, places, values, transposed] = items(matrix) else { return };
    let (rows, columns, values, transposed) = (whole(rows), whole(columns), items(values), transposed.as_bool());
    if whole(kind) == 0 {
        _ = write!(out, "{rows} x {columns} CSCMatrix");
        let mut entries = Vec::new();
        for (major, ends) in items(starts).windows(2).enumerate() {
            for (minor, value) in items(places).iter().zip(values).take(whole(&ends[1])).skip(whole(&ends[0])) {
                entries.push((
                    if transposed == Some(true) { (whole(minor), major) } else { (major, whole(minor)) },
                    value,
                ));
            }
        }
        entries.sort_by_key(|entry| entry.0);
        for ((column, row), value) in entries {
            _ = write!(out, "\n({row},{column}) ");
            write_number(value, out);
        }
    } else if rows.checked_mul(columns) == Some(values.len()) {
        let cell = |row: usize, column: usize| {
            let mut text = String::new();
            let place = if transposed == Some(true) { row * columns + column } else { column * rows + row };
            write_number(&values[place], &mut text);
            text
        };
        let width = |column| (0..rows).map(|row| cell(row, column).len() + 2).max().unwrap_or(0);
        let widths: Vec<usize> = (0..columns.min(values.len())).map(width).collect();
        for row in 0..rows.min(values.len()) {
            out.extend((row > 0).then_some('\n'));
            widths.iter().enumerate().for_each(|(column, width)| _ = write!(out, "{:width$}", cell(row, column)));
        }
    }
}
