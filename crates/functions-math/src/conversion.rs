//! Casts that are spelt as functions, and what tells of a value's type.

use firesteel_expr::kernel::collect_written;
use firesteel_expr::prelude::*;
use firesteel_expr::text::{Style, printer};

pub(crate) fn definitions() -> Vec<Definition> {
    let targets = [
        ("boolean", DataType::Boolean),
        ("tinyint", DataType::Byte),
        ("smallint", DataType::Short),
        ("int", DataType::Int),
        ("bigint", DataType::Long),
        ("float", DataType::Float),
        ("double", DataType::Double),
        ("decimal", DataType::Decimal(10, 0)),
        ("string", DataType::String),
        ("binary", DataType::Binary),
        ("date", DataType::Date),
        ("time", DataType::Time(6)),
        ("timestamp", DataType::Timestamp),
    ];
    let casts = targets.into_iter().map(|(name, to)| {
        scalar(name)
            .doc("Casts a value to the type of this name.")
            .title(|_, args| args.join(", "))
            .arity(1..=1)
            .bind(move |call| call.cast(call.args[0].clone(), &to).map(Expr::unlike_literal))
    });
    let others = [
        scalar("typeof")
            .doc("The name of a value's type.")
            .arity(1..=1)
            .bind(|call| Ok(Expr::literal(call.type_of(0).to_string()))),
        scalar("version")
            .doc("The version of Spark that Firesteel follows, and its own.")
            .arity(0..=0)
            .bind(|_| Ok(Expr::literal(concat!("4.3.0 firesteel-", env!("CARGO_PKG_VERSION"))))),
        scalar("to_pretty_string").arity(1..=1).bind(|call| {
            let (data_type, zone) = (call.type_of(0).clone(), call.settings.zone.clone());
            let style = Style::for_people(call.settings);
            let kernel = Kernel::unary(move |array| {
                let print = printer(array, &data_type, style, &zone)?;
                collect_written(array.len(), None, |row, out| {
                    print(row, out);
                    Ok(())
                })
            });
            Ok(call.lenient(STRING, false, kernel))
        }),
    ];
    casts.chain(others).collect()
}
