//! What only a stage's plan holds.

mod each_partition;
mod outputs;
mod pinned;

pub(crate) use each_partition::EachPartition;
pub(crate) use outputs::{Outputs, Reading};
pub(crate) use pinned::Pinned;

/// For a source that is made after the optimizer has run, so that nothing asks for its identity or statistics.
macro_rules! source_of_stages {
    ($source:ty, $this:ident => $name:expr, $fields:expr, $pack:expr) => {
        impl std::fmt::Debug for $source {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(stringify!($source))
            }
        }

        impl firesteel_logical::Source for $source {
            fn describe(&self) -> String {
                #[allow(unused_variables)]
                let $this = self;
                $name
            }

            fn fields(&self) -> &[firesteel_types::Field] {
                let $this = self;
                $fields
            }

            fn identity(&self) -> u64 {
                std::ptr::from_ref(self).addr() as u64
            }

            fn statistics(&self) -> firesteel_logical::Statistics {
                firesteel_logical::Statistics::default()
            }

            fn pack(&self) -> firesteel_types::Result<Option<firesteel_logical::Packed>> {
                let $this = self;
                $pack.map(Some)
            }
        }
    };
}
pub(crate) use source_of_stages;
