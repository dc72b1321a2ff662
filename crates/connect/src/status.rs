//! An error as clients expect it: the JVM class that picks their exception, the condition and the SQLSTATE.

use std::collections::HashMap;

use firesteel_types::{Error, ErrorClass};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::proto::fetch_error_details_response::{self as details, QueryContext, SparkThrowable};

/// A status travels in headers, which clients cap at a few kilobytes. `FetchErrorDetails` gives the rest.
const MAX_STATUS_BYTES: usize = 1024;

/// Each line is a SQLSTATE and then its conditions.
const SQL_STATES: &str = include_str!("sql_states.txt");

pub(crate) fn jvm_class(error: &Error) -> &'static str {
    match error.class() {
        _ if error.condition() == "STREAM_FAILED" => "org.apache.spark.sql.streaming.StreamingQueryException",
        ErrorClass::Parse => "org.apache.spark.sql.catalyst.parser.ParseException",
        ErrorClass::Analysis => "org.apache.spark.sql.AnalysisException",
        ErrorClass::Arithmetic => "java.lang.ArithmeticException",
        ErrorClass::NumberFormat => "java.lang.NumberFormatException",
        ErrorClass::DateTime => "java.time.DateTimeException",
        ErrorClass::IllegalArgument => "java.lang.IllegalArgumentException",
        ErrorClass::IndexOutOfBounds => "java.lang.ArrayIndexOutOfBoundsException",
        ErrorClass::NoSuchElement => "org.apache.spark.SparkNoSuchElementException",
        ErrorClass::Unsupported => "java.lang.UnsupportedOperationException",
        ErrorClass::Upgrade => "org.apache.spark.SparkUpgradeException",
        ErrorClass::Runtime => "org.apache.spark.SparkRuntimeException",
        ErrorClass::Python => "org.apache.spark.api.python.PythonException",
        ErrorClass::Execution | ErrorClass::Internal => "org.apache.spark.SparkException",
    }
}

fn sql_state(error: &Error) -> Option<&'static str> {
    let condition = error.condition().split('.').next()?;
    SQL_STATES.lines().find(|line| line.split(' ').any(|word| word == condition))?.split(' ').next()
}

/// Whether the status leaves out something that [`describe`] has.
pub(crate) fn has_details(error: &Error) -> bool {
    error.span().is_some() || error.to_string().len() > MAX_STATUS_BYTES
}

pub(crate) fn status(error: &Error, id: Option<String>) -> Status {
    let mut message = error.to_string();
    message.truncate(message.floor_char_boundary(MAX_STATUS_BYTES));
    let entries = [
        ("classes", Some(format!("[\"{}\"]", jvm_class(error)))),
        ("errorClass", Some(error.condition().into())),
        ("sqlState", sql_state(error).map(Into::into)),
        ("errorId", id),
    ];
    let metadata: HashMap<String, String> =
        entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
    Status::with_error_details(
        Code::Internal,
        message,
        ErrorDetails::with_error_info(jvm_class(error), "org.apache.spark", metadata),
    )
}

pub(crate) fn describe(error: &Error) -> details::Error {
    let context = error.span().map(|span| {
        let characters = |bytes| span.text.get(..bytes).map_or(0, |head| head.chars().count() as i32);
        QueryContext {
            start_index: characters(span.start),
            stop_index: characters(span.end) - 1,
            fragment: span.text.get(span.start..span.end).unwrap_or_default().into(),
            summary: span.to_string(),
            ..Default::default()
        }
    });
    details::Error {
        error_type_hierarchy: vec![jvm_class(error).into()],
        message: error.to_string(),
        spark_throwable: Some(SparkThrowable {
            error_class: Some(error.condition().into()),
            sql_state: sql_state(error).map(Into::into),
            query_contexts: context.into_iter().collect(),
            ..Default::default()
        }),
        ..Default::default()
    }
}
