//! Keeps the facade's gauges and counters, and the count of parked commands, current.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use metrics::{counter, gauge};
use tokio::time::{sleep, timeout};

use crate::ReaderState;
use crate::core::{Core, Life};
use crate::deferred::parked;

const TICK: Duration = Duration::from_secs(1);

pub(crate) async fn run(core: Arc<Core>) {
    let ticks = async {
        // A simulation skips days at a time, and would spend them here.
        while !core.env.is_simulated() {
            publish(&core);
            sleep(TICK).await;
        }
    };
    tokio::select! {
        biased;
        () = core.reached(Life::Stopping) => publish(&core),
        _ = async { tokio::join!(ticks, count_parked(&core)) } => {}
    }
}

async fn count_parked(core: &Core) {
    loop {
        let counted = core.read(true, |store| Ok(parked::list(store, 10_000)?.len())).await;
        let count = counted.map(|(count, _)| count);
        count.iter().for_each(|count| core.telemetry.parked_commands.store(*count, Relaxed));
        sleep(TICK / 10).await;
        let changed = core.telemetry.parked_changed.notified();
        match count {
            Ok(0) => changed.await,
            // A parked timer also goes when its entity replaces it, which changes no parked row.
            _ => drop(timeout(30 * TICK, changed).await),
        }
    }
}

fn publish(core: &Core) {
    let telemetry = &core.telemetry;
    telemetry.ends.iter().flatten().chain(&telemetry.counts).for_each(super::Counter::publish);
    gauge!("annalist_healthy").set(u8::from(core.health().is_healthy()));
    gauge!("annalist_queue_depth").set(core.admission.taken() as f64);
    gauge!("annalist_resident_entities").set(telemetry.resident_entities.load(Relaxed) as f64);
    gauge!("annalist_resident_bytes").set(core.resident_bytes.load(Relaxed) as f64);
    gauge!("annalist_parked_commands").set(telemetry.parked_commands.load(Relaxed) as f64);
    for kind in core.kinds.iter() {
        let label = [("kind", kind.name)];
        gauge!("annalist_long_history_events", &label)
            .set(kind.longest_history.load(Relaxed) as f64);
        counter!("annalist_failed_snapshots_total", &label)
            .absolute(kind.failed_snapshots.load(Relaxed));
    }
    // The facade cannot remove a gauge, so those of a reader that has gone are set to 0.
    let mut readers = telemetry.readers.lock();
    readers.values_mut().for_each(|values| *values = [0.0; 3]);
    for reader in core.readers.statuses(core) {
        let stuck = matches!(reader.state, ReaderState::Failed | ReaderState::BackingOff);
        let values = [reader.lag as f64, reader.parked as f64, u8::from(stuck).into()];
        readers.insert((reader.name, if reader.is_view { "view" } else { "consumer" }), values);
    }
    readers.retain(|(name, role), [lag, parked, stuck]| {
        let labels = [("name", name.clone()), ("role", role.to_string())];
        gauge!("annalist_reader_lag", &labels).set(*lag);
        gauge!("annalist_reader_parked_keys", &labels).set(*parked);
        gauge!("annalist_reader_stuck", &labels).set(*stuck);
        *lag + *parked + *stuck > 0.0
    });
}
