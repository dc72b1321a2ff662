//! Turns a function of one row's values into a kernel over arrays.
//!
//! [`kernel!`](crate::kernel!) and [`writer!`](crate::writer!) take a closure with typed parameters. A row with a null
//! argument is null and never reaches the closure, unless that parameter is an `Option`. The body may use `?`.
//! Numbers are read and written in their stored form, so `i32` serves for integers, dates and months alike.

mod input;
mod keys;
mod nested;
mod output;
mod pairs;
mod prepared;
mod views;

pub use input::{Input, Native, Reader, natives};
pub use keys::{Key, Keys, normalize};
pub use nested::{Lists, field_of, with_nulls};
pub use output::{Item, Output, Scratch, Written, collect, collect_written, map_array, primitives, retype};
pub use pairs::{guarded, test_pairs, total};
pub use prepared::Prepared;
pub use views::{ViewBuilder, as_binary};

/// `kernel!(|text: &str, count: i32| text.len() as i32 * count)`. The body gives a value or an `Option` of one.
/// A `&str` or `&[u8]` that lies inside the first argument is not copied.
#[macro_export]
macro_rules! kernel {
    (|$($name:ident: $type:ty),*| $body:expr) => {
        $crate::Kernel::rows(move |arguments| $crate::each_row!(arguments, |$($name: $type),*| $body))
    };
}

/// The loop of [`kernel!`], for a kernel that keeps state from row to row.
#[macro_export]
macro_rules! each_row {
    ($arguments:ident, |$($name:ident: $type:ty),*| $body:expr) => {{
        let (mut vectors, mut nulls) = ($arguments.vectors.iter(), None);
        $(let $name = $crate::kernel::Reader::<$type>::next(&mut vectors, $arguments.rows, &mut nulls)?;)*
        $crate::kernel::collect($arguments.rows, $arguments.vectors.first(), nulls, |row| {
            $(let $name: $type = $name.at(row);)*
            Ok($body)
        })
    }};
}

/// `writer!(|out: &mut String, text: &str| out.push_str(text))`, or with a `Vec<u8>`. The body gives `()`, or else
/// `false` or `None` for a null.
#[macro_export]
macro_rules! writer {
    (|$out:ident: &mut $scratch:ty, $($name:ident: $type:ty),*| $body:expr) => {
        $crate::Kernel::rows(move |arguments| {
            let (mut vectors, mut nulls) = (arguments.vectors.iter(), None);
            $(let $name = $crate::kernel::Reader::<$type>::next(&mut vectors, arguments.rows, &mut nulls)?;)*
            $crate::kernel::collect_written(arguments.rows, nulls, |row, $out: &mut $scratch| {
                $(let $name: $type = $name.at(row);)*
                let written = $body;
                Ok(written)
            })
        })
    };
}
