//! What keeps a store fit over the years: backup, import, erasure, purging and trimming.

mod backup;
pub(crate) mod erase;
pub(crate) mod import;
pub(crate) mod purge;
pub(crate) mod trim;

use std::sync::Arc;
use std::time::Duration;

use crate::commit::Draft;
use crate::core::{Core, Life};
use crate::record::Record;
use crate::tables::{self, META, UPKEEP};
use crate::{Error, clock};

/// The pause after opening, which lets a service start its views, and the one after a failure.
const PAUSE: Duration = Duration::from_secs(60);

/// Trims and purges at the configured interval, across restarts.
pub(crate) async fn run(core: Arc<Core>, mut now: u64) {
    let rounds = async {
        loop {
            let earliest = now + clock::span(PAUSE.min(core.config.purge_within));
            if let Err(error) = round(&core, earliest).await {
                tracing::warn!(%error, "upkeep failed, and will be tried again");
                now = core.env.clock.now();
            }
        }
    };
    tokio::select! {
        biased;
        () = core.reached(Life::Stopping) => {}
        _ = rounds => {}
    }
}

async fn round(core: &Arc<Core>, earliest: u64) -> Result<(), Error> {
    core.env.clock.sleep_until(earliest).await;
    let interval = core.config.purge_within;
    let (last, _) = core.read(true, |store| tables::number(store, UPKEEP)).await?;
    let due = last.unwrap_or(0).min(core.env.clock.now()).saturating_add(clock::span(interval));
    core.env.clock.sleep_until(due).await;

    let began = core.env.clock.now();
    // An entity that cannot be trimmed must not hold up an erasure.
    let trimmed = trim::all(core).await;
    purge::run(core, false).await?;
    trimmed?;
    let mut draft = Draft::default();
    draft.put(META, UPKEEP, &began.to_vec());
    core.committer.write(core.committer.mark().generation, &draft).await.map(drop)
}
