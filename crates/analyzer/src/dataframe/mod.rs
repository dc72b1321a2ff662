//! The DataFrame methods that SQL has no operator for, each written in terms of those that it has.

mod columns;
mod conform;
mod missing_values;
mod observe;
mod parse;
mod statistics;
mod transpose;
mod zip;
