//! Every kind of source and routine that can be sent to an executor, with what makes it again there.

use std::sync::Arc;

use firesteel_blocks::Checkpoint;
use firesteel_cluster::Unpack;
use firesteel_kafka::{KafkaHome, KafkaRanges, KafkaWriter};
use firesteel_logical::{Packed, Routine, Source};
use firesteel_operators::Runtime;
use firesteel_streaming::Stateful;
use firesteel_types::{Result, internal};
use firesteel_workers::PythonRoutine;

const SOURCES: &[(&str, Unpack<dyn Source>)] = &[
    (KafkaRanges::KIND, KafkaRanges::unpack),
    (firesteel_jdbc::DATABASE_ROWS, firesteel_jdbc::unpack_source),
    (firesteel_sources::FILES, firesteel_sources::unpack_files),
    (Checkpoint::KIND, Checkpoint::unpack),
];

const ROUTINES: &[(&str, Unpack<dyn Routine>)] = &[
    (firesteel_graph::KIND, firesteel_graph::unpack),
    (crate::ml::KIND, crate::ml::unpack),
    (KafkaHome::KIND, KafkaHome::unpack),
    (KafkaWriter::KIND, KafkaWriter::unpack),
    (Stateful::KIND, |packed, runtime| Stateful::unpack(packed, runtime, routine)),
    (PythonRoutine::KIND, PythonRoutine::unpack),
    (firesteel_jdbc::ENCODE_ROWS, firesteel_jdbc::unpack_encode),
    (firesteel_sources::WRITE_FILES, firesteel_sources::unpack_write),
    (Checkpoint::WRITER_KIND, Checkpoint::unpack_writer),
];

fn unpack<T: ?Sized>(kinds: &[(&str, Unpack<T>)], packed: &Packed, runtime: &Arc<Runtime>) -> Result<Arc<T>> {
    let found = kinds.iter().find(|(kind, _)| *kind == packed.kind);
    found.ok_or_else(|| internal!("Nothing unpacks a `{}`.", packed.kind))?.1(packed, runtime)
}

pub fn source(packed: &Packed, runtime: &Arc<Runtime>) -> Result<Arc<dyn Source>> {
    unpack(SOURCES, packed, runtime)
}

pub fn routine(packed: &Packed, runtime: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
    unpack(ROUTINES, packed, runtime)
}
