//! JSON, CSV, XML and VARIANT: functions, and the codecs that files share.

pub fn definitions() -> Vec<firesteel_expr::Definition> {
    Vec::new()
}
