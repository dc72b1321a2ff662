//! `AnalyzePlan`: questions about a DataFrame that do not run it.

use firesteel::{Frame, Job, SPARK_VERSION, StorageLevel, schema_ddl, schema_tree};
use firesteel_types::{DataType, Result, bail};

use crate::convert::{Converter, export_type};
use crate::decode::{Work, required, work};
use crate::proto::analyze_plan_request::Analyze;
use crate::proto::analyze_plan_request::explain::ExplainMode;
use crate::proto::analyze_plan_response::{self as answer, Result as Answer};
use crate::proto::{self, AnalyzePlanRequest, AnalyzePlanResponse};
use crate::service::{Service, client_of, response};

impl Service {
    pub(crate) fn analyze(&self, request: AnalyzePlanRequest, job: &Job) -> Result<AnalyzePlanResponse> {
        let client = client_of!(self, request)?;
        let answer = Converter::new(self, &client, job)?.answer(required(request.analyze, "question")?)?;
        Ok(response!(client, AnalyzePlanResponse { result: Some(answer) }))
    }
}

impl Converter<'_> {
    fn frame_of(&mut self, plan: Option<proto::Plan>) -> Result<Frame> {
        match work(plan)? {
            Work::Query(relation) => self.frame(*relation),
            Work::Command(_) => bail!(
                IllegalArgument,
                "CONNECT_INVALID_PLAN.INVALID_ONE_OF_FIELD_NOT_SUPPORTED",
                "A command cannot be analyzed."
            ),
        }
    }

    fn answer(&mut self, question: Analyze) -> Result<Answer> {
        Ok(match question {
            Analyze::Schema(asked) => {
                let schema = DataType::structure(self.frame_of(asked.plan)?.fields());
                Answer::Schema(answer::Schema { schema: Some(export_type(&schema)) })
            }
            Analyze::Explain(asked) => {
                let extended = matches!(asked.explain_mode(), ExplainMode::Extended | ExplainMode::Cost);
                Answer::Explain(answer::Explain { explain_string: self.frame_of(asked.plan)?.explain(extended)? })
            }
            Analyze::TreeString(asked) => {
                let levels = asked.level.and_then(|level| usize::try_from(level).ok()).filter(|&level| level > 0);
                Answer::TreeString(answer::TreeString {
                    tree_string: schema_tree(&self.frame_of(asked.plan)?.fields(), levels),
                })
            }
            Analyze::IsLocal(asked) => {
                Answer::IsLocal(answer::IsLocal { is_local: self.frame_of(asked.plan)?.is_local() })
            }
            Analyze::IsStreaming(asked) => {
                Answer::IsStreaming(answer::IsStreaming { is_streaming: self.frame_of(asked.plan)?.is_stream() })
            }
            Analyze::InputFiles(asked) => {
                Answer::InputFiles(answer::InputFiles { files: self.frame_of(asked.plan)?.input_files() })
            }
            Analyze::SparkVersion(_) => Answer::SparkVersion(answer::SparkVersion { version: SPARK_VERSION.into() }),
            Analyze::DdlParse(asked) => Answer::DdlParse(answer::DdlParse {
                parsed: Some(export_type(&self.type_from_text(&asked.ddl_string)?)),
            }),
            Analyze::JsonToDdl(asked) => Answer::JsonToDdl(answer::JsonToDdl {
                ddl_string: schema_ddl(&self.schema_from_text(&asked.json_string)?),
            }),
            Analyze::SameSemantics(asked) => {
                let result = self.frame_of(asked.target_plan)?.semantic_hash()
                    == self.frame_of(asked.other_plan)?.semantic_hash();
                Answer::SameSemantics(answer::SameSemantics { result })
            }
            Analyze::SemanticHash(asked) => {
                Answer::SemanticHash(answer::SemanticHash { result: self.frame_of(asked.plan)?.semantic_hash() as i32 })
            }
            Analyze::Persist(asked) => {
                self.frame(required(asked.relation, "relation")?)?.persist(storage_level(asked.storage_level))?;
                Answer::Persist(answer::Persist {})
            }
            Analyze::Unpersist(asked) => {
                self.frame(required(asked.relation, "relation")?)?.unpersist();
                Answer::Unpersist(answer::Unpersist {})
            }
            Analyze::GetStorageLevel(asked) => {
                let level = self.frame(required(asked.relation, "relation")?)?.storage_level();
                Answer::GetStorageLevel(answer::GetStorageLevel {
                    storage_level: Some(export_level(level.unwrap_or(StorageLevel::NONE))),
                })
            }
        })
    }
}

pub(crate) fn storage_level(level: Option<proto::StorageLevel>) -> StorageLevel {
    level.map_or_else(StorageLevel::default, |level| StorageLevel {
        use_disk: level.use_disk,
        use_memory: level.use_memory,
        use_off_heap: level.use_off_heap,
        deserialized: level.deserialized,
        replication: level.replication.unsigned_abs(),
    })
}

fn export_level(level: StorageLevel) -> proto::StorageLevel {
    proto::StorageLevel {
        use_disk: level.use_disk,
        use_memory: level.use_memory,
        use_off_heap: level.use_off_heap,
        deserialized: level.deserialized,
        replication: level.replication as i32,
    }
}
