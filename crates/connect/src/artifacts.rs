//! Artifacts: the blobs in which a client sends a large local DataFrame, and files for its Python functions.

use firesteel_types::{Result, bail, unsupported};

use crate::decode::{decode, required};
use crate::proto::add_artifacts_request::{ArtifactChunk, Payload};
use crate::proto::add_artifacts_response::ArtifactSummary;
use crate::proto::artifact_statuses_response::ArtifactStatus;
use crate::proto::{self, AddArtifactsRequest};
use crate::service::{Caller, Service, client_of, response};

const SIZE_LIMIT: &str = "spark.sql.session.localRelationSizeLimit";

impl Service {
    pub(crate) fn add_artifacts(
        &self,
        first: AddArtifactsRequest,
        caller: &mut dyn Caller,
    ) -> Result<proto::AddArtifactsResponse> {
        let client = client_of!(self, first)?;
        let limit = client.session.settings().number(SIZE_LIMIT).unwrap_or(i64::MAX);
        let (mut uploads, mut size) = (Vec::<(String, Vec<ArtifactChunk>)>::new(), 0);
        let mut next = Some(first);
        while let Some(request) = next {
            size += prost::Message::encoded_len(&request) as i64;
            if size > limit {
                bail!(
                    Analysis,
                    "LOCAL_RELATION_SIZE_LIMIT_EXCEEDED",
                    "The upload is over the {limit} bytes of `{SIZE_LIMIT}`."
                );
            }
            match required(request.payload, "artifact")? {
                Payload::Batch(batch) => {
                    uploads.extend(batch.artifacts.into_iter().map(|it| (it.name, Vec::from_iter(it.data))))
                }
                Payload::BeginChunk(begin) => uploads.push((begin.name, Vec::from_iter(begin.initial_chunk))),
                Payload::Chunk(chunk) => required(uploads.last_mut(), "first chunk")?.1.push(chunk),
            }
            next = caller.receive().map(decode).transpose()?;
        }
        caller.job().check()?;
        let mut summaries = Vec::new();
        for (name, chunks) in uploads {
            let Some((kind @ ("cache" | "pyfiles" | "files"), file)) = name.split_once('/') else {
                return Err(unsupported!("jars and archives as artifacts, such as {name}"));
            };
            let intact = chunks.iter().all(|chunk| i64::from(crc32fast::hash(&chunk.data)) == chunk.crc);
            if intact {
                let data = chunks.into_iter().map(|chunk| chunk.data).collect::<Vec<_>>().concat();
                match kind {
                    "cache" => drop(client.artifacts.lock().insert(name.clone(), data.into())),
                    _ => client.session.add_file(file, &data)?,
                }
            }
            summaries.push(ArtifactSummary { name, is_crc_successful: intact });
        }
        Ok(response!(client, AddArtifactsResponse { artifacts: summaries }))
    }

    pub(crate) fn artifact_statuses(
        &self,
        request: proto::ArtifactStatusesRequest,
    ) -> Result<proto::ArtifactStatusesResponse> {
        let client = client_of!(self, request)?;
        let artifacts = client.artifacts.lock();
        let statuses =
            request.names.iter().map(|name| (name.clone(), ArtifactStatus { exists: artifacts.contains_key(name) }));
        Ok(response!(client, ArtifactStatusesResponse { statuses: statuses.collect() }))
    }
}
