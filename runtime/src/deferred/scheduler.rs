//! Finds the timers that are due and the messages that wait, and posts a bounded number at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use annalist_storage::{Limit, Store, StoreError, StreamId};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::deliver::{Parcel, Place, Ticket, is_armed};
use super::window::{Landed, WINDOW, Window};
use crate::commit::gate::News;
use crate::commit::{Answer, Draft, Lookup, Mark};
use crate::core::{Core, Life};
use crate::record::{self, Deferred, Hash, Origin, Parked, Record};
use crate::tables::{self, DUE, Due, MESSAGES, PARKED, TIMERS};
use crate::{Error, address};

const PAGE: Limit = Limit { count: 1024, bytes: 1 << 20 };
/// How soon what failed for a passing reason is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// A full window in which nothing lands for this long may be waiting for a few stalled targets.
const STALL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Scheduler {
    /// What has been committed since the scheduler last looked, and whether it must start over.
    inbox: Mutex<(News, bool)>,
    changed: Notify,
    /// One retry or drop of parked work at a time.
    pub admin: tokio::sync::Mutex<()>,
}

impl Scheduler {
    pub fn tell(&self, news: News) {
        if news.messages || news.earliest_timer.is_some() {
            let known = &mut self.inbox.lock().0;
            known.messages |= news.messages;
            news.earliest_timer.inspect(|due| known.timer(*due));
            self.changed.notify_one();
        }
    }

    pub fn restart(&self) {
        self.inbox.lock().1 = true;
        self.changed.notify_one();
    }
}

pub(crate) async fn run(core: Arc<Core>) {
    let sweeps = async {
        loop {
            if let Err(error) = Sweep::run(&core).await {
                tracing::debug!(%error, "timers and messages wait for the store");
                sleep(RETRY).await;
            }
        }
    };
    tokio::select! {
        biased;
        () = core.reached(Life::Stopping) => {}
        _ = sweeps => {}
    }
}

/// One pass from the start of both tables, which then follows them.
struct Sweep<'a> {
    core: &'a Arc<Core>,
    generation: u64,
    /// Where each table is read on from.
    timers_from: Vec<u8>,
    messages_from: Vec<u8>,
    /// No timer that has not been posted is due before this.
    next_due: Option<u64>,
    more_messages: bool,
    parked_messages: AHashSet<Hash>,
    /// By sender and target: whether an earlier message has not been handled.
    lanes: AHashMap<(Hash, StreamId), Arc<AtomicBool>>,
    /// How many lanes there may be before the idle ones are forgotten.
    most_lanes: usize,
    window: Window,
    handled: usize,
    /// Something has been left behind, for the next sweep.
    left_behind: bool,
    retry_at: Option<Instant>,
}

impl<'a> Sweep<'a> {
    async fn run(core: &'a Arc<Core>) -> Result<(), Error> {
        *core.scheduler.inbox.lock() = Default::default();
        let generation = core.committer.healthy(true).await?.generation;
        // The last sweep may have staged a parking.
        core.committer.settle().await?;
        let (parked_messages, _) = core.read(true, parked_messages).await?;
        let mut sweep = Self {
            core,
            generation,
            timers_from: Vec::new(),
            messages_from: Vec::new(),
            next_due: Some(0),
            more_messages: true,
            parked_messages,
            lanes: AHashMap::new(),
            most_lanes: WINDOW,
            window: Window::default(),
            handled: 0,
            left_behind: false,
            retry_at: None,
        };
        while sweep.take_news() {
            sweep.step().await?;
        }
        Ok(())
    }

    /// False if the sweep must start over.
    fn take_news(&mut self) -> bool {
        let (news, restart) = std::mem::take(&mut *self.core.scheduler.inbox.lock());
        self.more_messages |= news.messages;
        if let Some(due) = news.earliest_timer {
            self.next_due = Some(self.next_due.map_or(due, |next| next.min(due)));
            self.timers_from = std::mem::take(&mut self.timers_from).min(due.to_be_bytes().into());
        }
        // Starting over any sooner might never get past what keeps failing.
        if self.left_behind && (self.handled >= WINDOW || self.has_caught_up()) {
            self.retry_at.get_or_insert(Instant::now() + RETRY);
        }
        !restart && self.retry_at.is_none_or(|at| Instant::now() < at)
    }

    fn has_caught_up(&self) -> bool {
        !self.more_messages && self.next_due.is_none_or(|due| due > self.core.env.clock.now())
    }

    async fn step(&mut self) -> Result<(), Error> {
        let (core, room) = (self.core, self.window.has_room());
        let due = self.next_due.filter(|_| room);
        if room && self.more_messages {
            self.post_messages().await?;
        } else if due.is_none_or(|due| due > core.env.clock.now()) {
            tokio::select! {
                biased;
                Some(landed) = self.window.next() => self.land(landed),
                // News would only start the wait for a stall again.
                () = sleep(STALL), if !room => self.window.set_stalled_aside(),
                () = core.scheduler.changed.notified(), if room => {}
                Some(()) = OptionFuture::from(due.map(|due| core.env.clock.sleep_until(due))) => {}
                Some(()) = OptionFuture::from(self.retry_at.map(sleep_until)) => {}
            }
        }
        if due.is_some_and(|due| due <= core.env.clock.now()) {
            self.post_timers().await?;
        }
        while let Some(Some(landed)) = self.window.next().now_or_never() {
            self.land(landed);
        }
        Ok(())
    }

    async fn post_timers(&mut self) -> Result<(), Error> {
        let (from, now) = (self.timers_from.clone(), self.core.env.clock.now());
        let ((timers, next_due), since) =
            self.read(move |store| due_timers(store, &from, now)).await?;
        self.next_due = next_due;
        let mut replaced = Draft::default();
        for (key, due, row) in timers {
            self.timers_from = tables::successor(&key);
            let timer = row.as_deref().map(Deferred::read).transpose();
            match (timer, &row) {
                (Ok(Some(timer)), Some(row)) if is_armed(&timer, &due) => {
                    self.post(key, timer.target, Ticket::Timer(due), row, since);
                }
                // Armings are never used again, so this one is gone for good.
                (Ok(_), _) => replaced.delete(DUE, &key),
                (Err(error), _) => self.park(&key, &error.to_string()),
            }
        }
        self.core.committer.room().await;
        self.core.committer.submit(self.generation, &replaced, Answer::Nobody);
        Ok(())
    }

    async fn post_messages(&mut self) -> Result<(), Error> {
        let from = self.messages_from.clone();
        let (rows, since) = self.read(move |store| store.scan(MESSAGES, &[], &from, PAGE)).await?;
        self.more_messages = !rows.is_empty();
        if self.lanes.len() > self.most_lanes {
            self.lanes.retain(|_, blocked| Arc::strong_count(blocked) > 1 || blocked.load(SeqCst));
            self.most_lanes = 2 * self.lanes.len() + WINDOW;
        }
        for (key, row) in rows {
            self.messages_from = tables::successor(&key);
            let number = tables::hash_in(&key).map_err(Error::store)?;
            let Ok(Deferred { target, origin: Origin::Message { sender, .. }, .. }) =
                Deferred::read(&row)
            else {
                self.park(&key, "its row is damaged");
                continue;
            };
            let blocked =
                self.lanes.entry((sender, address::stream_id(target))).or_default().clone();
            if self.parked_messages.contains(&number) {
                blocked.store(true, SeqCst);
            } else if !blocked.load(SeqCst) {
                let ticket = Ticket::Message(number, Place { blocked: Some(blocked) });
                self.post(key, target, ticket, &row, since);
            }
        }
        Ok(())
    }

    async fn read<T: Send + 'static>(
        &mut self,
        read: impl Fn(&dyn Store) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<(T, Mark), Error> {
        let (value, since) = self.core.read(true, read).await?;
        // What this sweep has posted before may be lost, so nothing may follow it.
        Ok((value, Mark { generation: self.generation, ..since }))
    }

    fn post(&mut self, key: Bytes, target: &str, ticket: Ticket, row: &Bytes, since: Mark) {
        if self.window.is_stalled(target) {
            return;
        }
        let parcel = Parcel { ticket, row: Lookup { value: Some(row.clone()), since } };
        let kind = self.core.kinds.of_label(target);
        match kind.and_then(|(index, kind, key)| (kind.deliver)(self.core, index, key, parcel)) {
            Ok(delivery) => self.window.push(key, row.len(), delivery),
            Err(error) => self.park(&key, &error.to_string()),
        }
    }

    fn land(&mut self, Landed { row, stalled, result }: Landed) {
        self.left_behind |= stalled;
        match result {
            Ok(()) => self.handled += 1,
            Err(Error::Closed) => {}
            Err(error) if error.is_transient() => self.left_behind = true,
            // Without the entity's key, since the reason may be written after its purge.
            Err(Error::Faulty { fault, .. }) => self.park(&row, &fault.to_string()),
            Err(Error::Unreadable { version, cause, .. }) => {
                self.park(&row, &format!("unreadable at version {version}: {cause}"));
            }
            Err(error) => self.park(&row, &error.to_string()),
        }
    }

    fn park(&self, key: &[u8], reason: &str) {
        tracing::error!("a timer or message cannot run, and is parked: see `Runtime::parked`");
        let mut draft = Draft::default();
        draft.put(PARKED, key, &Parked { time: self.core.env.clock.now(), reason }.to_vec());
        if Due::from_key(key).is_some() {
            draft.delete(DUE, key);
        }
        self.core.committer.submit(self.generation, &draft, Answer::Nobody);
    }
}

fn parked_messages(store: &dyn Store) -> Result<AHashSet<Hash>, StoreError> {
    let keys =
        tables::rows(store, PARKED, &[]).map(|row| row.map(|(key, _)| Hash::try_from(&*key).ok()));
    keys.filter_map(Result::transpose).collect()
}

/// An arming's key, the same parsed, and its timer's row.
type DueTimer = (Bytes, Due, Option<Bytes>);

/// A page of the timers that are due, and when to look again.
fn due_timers(
    store: &dyn Store,
    from: &[u8],
    now: u64,
) -> Result<(Vec<DueTimer>, Option<u64>), StoreError> {
    let parse = |(key, _): (Bytes, _)| Due::from_key(&key).map(|due| (key, due));
    let page = store.scan(DUE, &[], from, PAGE)?.into_iter().map(parse).collect::<Option<Vec<_>>>();
    let page = page.ok_or_else(|| record::damaged("a timer's key has the wrong length"))?;
    let (mut timers, mut bytes) = (Vec::new(), 0);
    // In small steps, because a row's size is not known until it is read.
    for chunk in page[..page.partition_point(|(_, due)| due.time <= now)].chunks(64) {
        let rows =
            store.get(&Vec::from_iter(chunk.iter().map(|(_, due)| (TIMERS, &due.timer[..]))))?;
        bytes += rows.iter().flatten().map(Bytes::len).sum::<usize>();
        timers.extend(chunk.iter().zip(rows).map(|((key, due), row)| (key.clone(), *due, row)));
        if bytes >= PAGE.bytes {
            break;
        }
    }
    let next_due = page.get(timers.len()).or(page.last()).map(|(_, due)| due.time);
    Ok((timers, next_due))
}
