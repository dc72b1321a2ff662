//! The driver's answers to executors.

use std::sync::Arc;
use std::time::Duration;

use firesteel_types::{Result, error};

use super::kept::Placement;
use super::{Driver, Member, Stage};
use crate::net::Replies;
use crate::protocol::{Id, Profile, Request};
use crate::store::not_here;
use crate::torrent::Torrent;

const BEAT: Duration = Duration::from_secs(1);
/// Lets what one query drops be freed together.
const FREEING_PAUSE: Duration = Duration::from_millis(20);
/// How long an executor that is leaving may go on with its tasks.
const DRAINING_LIMIT: Duration = Duration::from_secs(20);

/// Expels an executor whose connection closes while it waits for the answer to a beat.
struct Waiting(Arc<Driver>, Option<Arc<Member>>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.1.iter().for_each(|member| self.0.expel(member, "its connection closed"));
    }
}

fn at_once<T: serde::Serialize + Send + 'static>(value: Result<T>) -> Replies {
    Replies::value(std::future::ready(value))
}

impl Driver {
    pub(super) fn answer(self: Arc<Self>, request: Request) -> Replies {
        let torrent = |id| self.registry.find::<Torrent>(id).ok_or_else(not_here);
        match request {
            Request::Join(profile) => at_once(Ok(self.admit(profile))),
            Request::Beat { executor, held, load } => Replies::value(self.beat(executor, held, load)),
            Request::Leave(executor) => Replies::value(self.drain(executor)),
            Request::Missing { output, is_holder_silent } => {
                self.registry.find::<Stage>(output.stage).inspect(|stage| stage.forget(output, is_holder_silent));
                at_once(Ok(()))
            }
            Request::Holds { executor, dataset, partition, summary } => {
                let holder = self.members.find(|member| member.profile.address == executor);
                if let Some((placement, holder)) = self.registry.find::<Placement>(dataset).zip(holder) {
                    placement.note(partition, holder, summary);
                }
                at_once(Ok(()))
            }
            Request::Holders { dataset, partition } => {
                let holders = self.registry.find::<Placement>(dataset).map(|placement| placement.holders(partition));
                at_once(Ok(holders.iter().flatten().map(|member| member.peer()).collect::<Vec<_>>()))
            }
            Request::Want { parcel, taker } => at_once(torrent(parcel).map(|torrent| torrent.join(taker))),
            Request::NextPiece { parcel, taker, last } => {
                let next = torrent(parcel).map(|torrent| torrent.next_piece(taker, last));
                Replies::value(async { next?.await })
            }
            Request::Client => {
                Replies::Takeover(Box::new(move |connection| self.door.get().map_or((), |door| door(connection))))
            }
            other => self.node.clone().answer(other),
        }
    }

    fn admit(self: &Arc<Self>, profile: Profile) -> Id {
        if let Some(earlier) = self.members.find(|member| member.profile.address == profile.address) {
            self.expel(&earlier, "it joined again");
        }
        let id = self.registry.fresh_id();
        tracing::info!(executor = %profile.address, cores = profile.cores, "An executor joined.");
        self.members.add(id, profile);
        self.restore_replicas();
        id
    }

    fn member(&self, id: Id) -> Result<Arc<Member>> {
        let gone = || error!(Execution, "EXECUTOR_EXPELLED", "The driver no longer knows this executor.");
        self.members.find(|member| member.id == id).ok_or_else(gone)
    }

    async fn beat(self: Arc<Self>, executor: Id, held: Vec<Id>, load: firesteel_events::Executor) -> Result<Vec<Id>> {
        let member = self.member(executor)?;
        member.hear();
        *member.load.lock() = load;
        let mut waiting = Waiting(self.clone(), Some(member));
        if self.registry.unknown(&held).is_empty()
            && tokio::time::timeout(BEAT, self.registry.next_drop()).await.is_ok()
        {
            tokio::time::sleep(FREEING_PAUSE).await;
        }
        waiting.1 = None;
        Ok(self.registry.unknown(&held))
    }

    async fn drain(self: Arc<Self>, executor: Id) -> Result<()> {
        let member = self.member(executor)?;
        self.hand_over(&member).await;
        self.expel(&member, "it left");
        Ok(())
    }

    /// Lets its tasks end, and has others copy what it caches.
    pub(super) async fn hand_over(&self, member: &Member) {
        self.members.stop_using(member);
        _ = tokio::time::timeout(DRAINING_LIMIT, self.members.changes().wait_for(|()| member.tasks() == 0)).await;
        self.replicate_all().await;
    }
}
