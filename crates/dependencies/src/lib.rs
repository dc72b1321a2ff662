//! Empty: selecting this crate beside any other keeps the features of outside crates the same.
