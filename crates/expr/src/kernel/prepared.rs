//! An argument that must be compiled, such as a pattern or a time zone.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

use firesteel_types::Result;
use foldhash::HashMap;

use crate::Call;

const MAX_REMEMBERED: usize = 256;

type Compile<T> = dyn Fn(&str) -> Result<T> + Send + Sync;

/// A constant is compiled once. Other values are compiled when they are first met.
pub struct Prepared<T> {
    constant: Option<Arc<T>>,
    remembered: Mutex<HashMap<String, Arc<T>>>,
    compile: Box<Compile<T>>,
}

impl Call<'_> {
    /// A constant that does not compile raises its error only for a row that needs it.
    pub fn prepared<T>(
        &self,
        argument: usize,
        compile: impl Fn(&str) -> Result<T> + Send + Sync + 'static,
    ) -> Prepared<T> {
        let constant = self.known(argument).and_then(|value| compile(value.as_str()?).ok()).map(Arc::new);
        Prepared { constant, remembered: Mutex::default(), compile: Box::new(compile) }
    }
}

impl<T> Prepared<T> {
    pub fn constant(&self) -> Option<&Arc<T>> {
        self.constant.as_ref()
    }

    #[inline]
    pub fn get(&self, text: &str) -> Result<Cow<'_, Arc<T>>> {
        self.constant.as_ref().map_or_else(|| self.recall(text).map(Cow::Owned), |constant| Ok(Cow::Borrowed(constant)))
    }

    fn recall(&self, text: &str) -> Result<Arc<T>> {
        let mut remembered = self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = remembered.get(text) {
            return Ok(known.clone());
        }
        if remembered.len() == MAX_REMEMBERED {
            remembered.clear();
        }
        let compiled = Arc::new((self.compile)(text)?);
        remembered.insert(text.into(), compiled.clone());
        Ok(compiled)
    }
}
