//! User-defined types: a class of the client's, whose values are stored as an ordinary type.
//!
//! The engine knows only how two of them, vectors and matrices, are printed. To all else it is the stored type under
//! another name.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use crate::{DataType, Field};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UserType {
    pub jvm_class: Option<String>,
    pub python_class: Option<String>,
    /// The Python class, pickled and in base 64, for a type that has no JVM class.
    pub pickled_class: Option<String>,
    pub stored: DataType,
}

impl UserType {
    fn is_linalg(&self, name: &str) -> bool {
        let class = self.jvm_class.as_deref().and_then(|class| class.strip_prefix("org.apache.spark."));
        matches!(class.and_then(|class| class.strip_suffix(name)), Some("ml.linalg." | "mllib.linalg."))
    }

    pub fn is_vector(&self) -> bool {
        self.is_linalg("VectorUDT")
    }

    pub fn is_matrix(&self) -> bool {
        self.is_linalg("MatrixUDT")
    }

    pub(crate) fn name(&self) -> String {
        match self {
            _ if self.is_vector() => "vector".into(),
            _ if self.is_matrix() => "matrix".into(),
            Self { jvm_class: Some(class), .. } => class.rsplit('.').next().unwrap_or(class).to_lowercase(),
            _ => "pythonuserdefined".into(),
        }
    }
}

fn linalg(name: &str, fields: impl IntoIterator<Item = (&'static str, DataType, bool)>) -> DataType {
    let fields = fields.into_iter().map(|(name, data_type, nullable)| Field::new(name, data_type, nullable));
    DataType::UserDefined(Arc::new(UserType {
        jvm_class: Some(format!("org.apache.spark.ml.linalg.{name}")),
        python_class: Some(format!("pyspark.ml.linalg.{name}")),
        pickled_class: None,
        stored: DataType::structure(fields),
    }))
}

impl DataType {
    /// `pyspark.ml.linalg.VectorUDT`. Its `type` is 0 when it is sparse, and 1 when it is dense and has only values.
    pub fn vector() -> Self {
        static VECTOR: LazyLock<DataType> = LazyLock::new(|| {
            let list = |name, element| (name, DataType::array(element, false), true);
            let head = [("type", DataType::Byte, false), ("size", DataType::Int, true)];
            linalg(
                "VectorUDT",
                head.into_iter().chain([list("indices", DataType::Int), list("values", DataType::Double)]),
            )
        });
        VECTOR.clone()
    }

    /// `pyspark.ml.linalg.MatrixUDT`: by columns, or by rows if it is transposed. Its `type` is as a vector's.
    pub fn matrix() -> Self {
        let list = |name, element| (name, Self::array(element, false), true);
        let fields = [
            ("type", Self::Byte, false),
            ("numRows", Self::Int, false),
            ("numCols", Self::Int, false),
            list("colPtrs", Self::Int),
            list("rowIndices", Self::Int),
            list("values", Self::Double),
            ("isTransposed", Self::Boolean, false),
        ];
        linalg("MatrixUDT", fields)
    }

    /// A client need not say how vectors and matrices are stored, and is not believed if it does.
    pub fn user_defined(mut declared: UserType) -> Self {
        if declared.is_vector() || declared.is_matrix() {
            declared.stored = if declared.is_vector() { Self::vector() } else { Self::matrix() }.stored().clone();
            let python = declared.jvm_class.as_ref().map(|class| class.replace("org.apache.spark", "pyspark"));
            (declared.python_class, declared.pickled_class) = (python, None);
        }
        Self::UserDefined(Arc::new(declared))
    }

    pub fn is_vector(&self) -> bool {
        matches!(self, Self::UserDefined(user) if user.is_vector())
    }

    /// What a user-defined type is stored as. Any other type is itself.
    pub fn stored(&self) -> &Self {
        if let Self::UserDefined(user) = self { user.stored.stored() } else { self }
    }
}
