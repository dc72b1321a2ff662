//! Functions that give rows. Each binds to an array of structs, whose fields are the columns.

use firesteel_expr::kernel::{Lists, field_of, primitives};
use firesteel_expr::prelude::*;
use firesteel_types::arrow::struct_array;

use crate::{element_of, entry_of};

pub(crate) fn definitions() -> Vec<Definition> {
    let exploder = |name, positions| {
        generator(name).parameters(&["collection"]).arity(1..=1).bind(move |call| explode(&call, positions))
    };
    vec![
        exploder("explode", false).doc("A row for each element or entry."),
        exploder("posexplode", true).doc("A row for each element or entry, with its position."),
        generator("inline").doc("A row for each struct in an array.").parameters(&["input"]).arity(1..=1).bind(inline),
        generator("stack").doc("Lays values out in so many rows.").arity(2..=usize::MAX).bind(stack),
    ]
}

fn rows_of(
    call: &Call,
    fields: Vec<Field>,
    columns: impl Fn(&Lists) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
) -> Expr {
    let kernel = Kernel::unary(move |array| {
        let lists = Lists::of(array)?;
        lists.with_elements(struct_array(columns(&lists)?, None, lists.items.len())?)
    });
    call.strict(DataType::array(DataType::structure(fields), false), kernel)
}

fn explode(call: &Call, positions: bool) -> Result<Expr> {
    let ((element, element_nulls), (key, value, value_nulls)) = (element_of(call, 0), entry_of(call, 0));
    let items = match call.type_of(0) {
        DataType::Array(..) => vec![Field::new("col", element, element_nulls)],
        DataType::Map(..) => vec![Field::new("key", key, false), Field::new("value", value, value_nulls)],
        _ => return Err(call.wrong_type(0, "ARRAY or MAP")),
    };
    let count = items.len();
    let fields = positions.then(|| Field::new("pos", DataType::Int, false)).into_iter().chain(items).collect();
    Ok(rows_of(call, fields, move |lists| {
        let numbers = || primitives(lists.offsets.lengths().flat_map(|length| 0..length as i32).collect(), None);
        Ok(positions
            .then(numbers)
            .into_iter()
            .chain([lists.items.clone(), lists.values.clone()].into_iter().take(count))
            .collect())
    }))
}

fn inline(call: Call) -> Result<Expr> {
    let (element, nulls) = element_of(&call, 0);
    let DataType::Struct(fields) = (if nulls { element.as_nullable() } else { element }) else {
        return Err(call.wrong_type(0, "an ARRAY of STRUCT"));
    };
    let count = fields.len();
    Ok(rows_of(&call, fields.to_vec(), move |lists| {
        (0..count).map(|at| field_of(lists.items.as_struct(), at)).collect()
    }))
}

fn stack(mut call: Call) -> Result<Expr> {
    const MAX_ROWS: i64 = 1 << 20;
    if *call.type_of(0) != DataType::Int {
        return Err(call.wrong_type(0, "INT"));
    }
    let rows = call.constant(0)?.as_int().filter(|rows| (1..=MAX_ROWS).contains(rows));
    let rows = rows.ok_or_else(|| call.mismatch("VALUE_OUT_OF_RANGE"))? as usize;
    let width = (call.args.len() - 1).div_ceil(rows);
    call.args.resize(1 + rows * width, Expr::null(DataType::Null));
    let mut fields = Vec::new();
    for column in 0..width {
        let cells = (1 + column..call.args.len()).step_by(width);
        let mut types = cells.clone().map(|cell| call.type_of(cell)).filter(|kind| **kind != DataType::Null);
        if types.next().is_some_and(|first| !types.all(|other| other.same_as(first))) {
            return Err(call.mismatch("STACK_COLUMN_DIFF_TYPES"));
        }
        fields.push(Field::new(format!("col{column}"), call.unify(cells)?, true));
    }
    let row = |cells: &[Expr]| {
        let named =
            fields.iter().zip(cells).flat_map(|(field, cell)| [Expr::literal(&*field.name), cell.with_nullable(true)]);
        call.invoke("named_struct", named.collect())
    };
    call.invoke("array", call.args[1..].chunks(width).map(row).collect::<Result<_>>()?)
}
