//! The ractor actors: one for each partition, and a supervisor that replaces one that dies.
//!
//! They are unnamed, because ractor's names are shared by the whole process.

use std::collections::HashMap;
use std::sync::Arc;

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

use crate::core::Core;

type Done<T = ()> = Result<T, ActorProcessingErr>;

struct PartitionActor {
    core: Arc<Core>,
    index: usize,
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for PartitionActor {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Done {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<()>, (): (), (): &mut ()) -> Done {
        let partition = &self.core.router.partitions[self.index];
        loop {
            self.core.committer.room().await;
            let more = partition.pass(&self.core);
            // A yield also wakes another of tokio's threads, which a lone caller would pay for.
            if !more && !self.core.committer.is_crowded() && partition.doze() {
                return Ok(());
            }
            // Staying awake meanwhile lets callers fill the inbox, instead of each waking us.
            tokio::task::yield_now().await;
            self.core.env.dawdle().await;
            if !more && partition.doze() {
                return Ok(());
            }
        }
    }
}

pub(crate) struct Supervisor(pub Arc<Core>);

impl Supervisor {
    async fn spawn_partition(&self, supervisor: ActorCell, index: usize) -> Done<ActorId> {
        let actor = PartitionActor { core: self.0.clone(), index };
        let (actor, _) = Actor::spawn_linked(None, actor, (), supervisor).await?;
        let (id, partition) = (actor.get_id(), &self.0.router.partitions[index]);
        partition.actor.store(Some(Arc::new(actor)));
        partition.wake();
        Ok(id)
    }
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for Supervisor {
    type Msg = ();
    /// Each actor's partition.
    type State = HashMap<ActorId, usize>;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> Done<Self::State> {
        let mut actors = HashMap::new();
        for index in 0..self.0.router.partitions.len() {
            actors.insert(self.spawn_partition(myself.get_cell(), index).await?, index);
        }
        Ok(actors)
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<()>,
        event: SupervisionEvent,
        actors: &mut Self::State,
    ) -> Done {
        let (SupervisionEvent::ActorTerminated(dead, ..) | SupervisionEvent::ActorFailed(dead, _)) =
            &event
        else {
            return Ok(());
        };
        if let Some(index) = actors.remove(&dead.get_id()).filter(|_| !self.0.is_stopped()) {
            tracing::error!(partition = index, %event, "a partition's actor died; restarting it");
            self.0.router.partitions[index].host.lock().distrust(&self.0);
            actors.insert(self.spawn_partition(myself.get_cell(), index).await?, index);
        }
        Ok(())
    }
}
