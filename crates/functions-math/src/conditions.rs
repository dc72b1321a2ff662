//! Logic, tests for null, and choices between values. A branch that a row does not take raises no error for it.

use firesteel_expr::prelude::*;

pub(crate) fn definitions() -> Vec<Definition> {
    let mut definitions = logic();
    definitions.extend(choices());
    definitions
}

fn connective(name: &'static str, word: &'static str, connect: fn(Vec<Expr>) -> Expr) -> Definition {
    scalar(name).infix(word).arity(2..=usize::MAX).bind(move |mut call| {
        let same = call.args.iter().all(|arg| arg.data_type() == call.type_of(0));
        if same && *call.type_of(0) == DataType::String || call.expect_all(&[BOOLEAN]).is_err() {
            return Err(call.mismatch(if same { "BINARY_OP_WRONG_TYPE" } else { "BINARY_OP_DIFF_TYPES" }));
        }
        Ok(connect(call.args))
    })
}

fn logic() -> Vec<Definition> {
    let null_test =
        |name, words: &'static str, test: fn(&dyn Array) -> arrow::error::Result<arrow::array::BooleanArray>| {
            scalar(name).title(move |_, args| format!("({} {words})", args.join(", "))).takes([ANY]).bind(move |call| {
                Ok(call.lenient(BOOLEAN, false, Kernel::unary(move |array| Ok(Arc::new(test(array)?)))))
            })
        };
    vec![
        connective("and", "AND", Expr::all).doc("Whether both conditions hold."),
        connective("or", "OR", Expr::any).doc("Whether either condition holds."),
        scalar("not")
            .aliases(&["!"])
            .doc("The opposite of a condition.")
            .title(|_, args| format!("(NOT {})", args.join(", ")))
            .takes([BOOLEAN])
            .returns(BOOLEAN)
            .kernel(Kernel::unary(|array| Ok(Arc::new(arrow::compute::not(array.as_boolean())?)))),
        null_test("isnull", "IS NULL", arrow::compute::is_null).doc("Whether a value is null."),
        null_test("isnotnull", "IS NOT NULL", arrow::compute::is_not_null).doc("Whether a value is not null."),
        scalar("isnan").doc("Whether a value is NaN.").takes([DOUBLE]).bind(|call| {
            Ok(call.lenient(BOOLEAN, false, kernel!(|value: Option<f64>| value.is_some_and(f64::is_nan))))
        }),
        scalar("raise_error").doc("Fails the query with a message.").takes([STRING]).bind(|call| {
            let raise = Kernel::values(DataType::Null, |row| {
                bail!(Runtime, "USER_RAISED_EXCEPTION", "{}", row[0].as_str().unwrap_or("null"))
            });
            Ok(call.lenient(DataType::Null, true, raise))
        }),
        scalar("assert_true")
            .doc("Null if the condition holds; otherwise fails the query.")
            .title(|name, args| match args {
                [condition] => format!("{name}({condition}, '{condition}' is not true!)"),
                _ => format!("{name}({})", args.join(", ")),
            })
            .takes([BOOLEAN, STRING])
            .optional(1)
            .bind(|call| {
                let message = call.args.get(1).cloned().unwrap_or_else(|| Expr::literal("The condition is not true!"));
                let passed = (call.args[0].clone(), Expr::null(DataType::Null));
                Ok(Expr::case([passed], call.invoke("raise_error", vec![message])?))
            }),
    ]
}

fn case(mut call: Call) -> Result<Expr> {
    if call.args.len().is_multiple_of(2) {
        call.args.push(Expr::null(DataType::Null));
    }
    let last = call.args.len() - 1;
    for condition in (0..last).step_by(2) {
        if !matches!(call.type_of(condition), DataType::Boolean | DataType::Null) {
            return Err(call.wrong_type(condition, "BOOLEAN"));
        }
        call.cast_argument(condition, &DataType::Boolean)?;
    }
    call.unify((1..last).step_by(2).chain([last]))?;
    let branches = call.args.chunks_exact(2).map(|branch| (branch[0].clone(), branch[1].clone()));
    Ok(Expr::case(branches, call.args[last].clone()))
}

fn case_title(_: &str, args: &[String]) -> String {
    let branch = |branch: &[String]| match branch {
        [condition, value] => format!(" WHEN {condition} THEN {value}"),
        _ => format!(" ELSE {}", branch[0]),
    };
    format!("CASE{} END", args.chunks(2).map(branch).collect::<String>())
}

fn coalesce(mut call: Call) -> Result<Expr> {
    call.unify(0..call.args.len())?;
    Ok(Expr::coalesce(call.args))
}

fn null_if(call: &Call, unwanted: Expr) -> Result<Expr> {
    let value = call.args[0].clone();
    Ok(Expr::case([(call.invoke("=", vec![value.clone(), unwanted])?, Expr::null(value.data_type().clone()))], value))
}

fn choices() -> Vec<Definition> {
    vec![
        scalar("when")
            .doc("The value after the first condition that holds, or else the last.")
            .title(case_title)
            .arity(2..=usize::MAX)
            .bind(case),
        scalar("if")
            .doc("The second value if the condition holds, and else the third.")
            .title(|_, args| format!("(IF({}))", args.join(", ")))
            .arity(3..=3)
            .bind(case),
        scalar("coalesce").doc("The first value that is not null.").arity(1..=usize::MAX).bind(coalesce),
        scalar("nvl")
            .aliases(&["ifnull"])
            .doc("The first value, or the second if that is null.")
            .arity(2..=2)
            .bind(coalesce),
        scalar("nvl2").doc("The second value if the first is not null, and else the third.").arity(3..=3).bind(
            |mut call| {
                call.args[0] = call.invoke("isnotnull", vec![call.args[0].clone()])?;
                case(call)
            },
        ),
        scalar("nullif")
            .doc("The first value, or null if it equals the second.")
            .arity(2..=2)
            .bind(|call| null_if(&call, call.args[1].clone())),
        scalar("nullifzero")
            .doc("The value, or null if it is zero.")
            .arity(1..=1)
            .bind(|call| null_if(&call, Expr::literal(0))),
        scalar("zeroifnull").doc("The value, or zero if it is null.").arity(1..=1).bind(|mut call| {
            call.args.push(Expr::literal(0));
            coalesce(call)
        }),
        scalar("nanvl")
            .doc("The first value, or the second if that is NaN.")
            .takes([Param::OneOf(&[DOUBLE, Param::Float]); 2])
            .bind(|mut call| {
                call.unify(0..2)?;
                let is_nan = call.invoke("isnan", vec![call.args[0].clone()])?;
                Ok(Expr::case([(is_nan, call.args[1].clone())], call.args[0].clone()))
            }),
    ]
}
