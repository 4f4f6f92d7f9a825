//! Runs one consumer: reads the log into lanes, calls the handlers, and stores checkpoints.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use annalist_entities::{Fault, catch};
use annalist_storage::{Limit, StreamId};
use futures::FutureExt;
use futures::future::OptionFuture;
use smallvec::{SmallVec, smallvec};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::Instrument;

use super::control::Control;
use super::lanes::{LANE, Lanes};
use super::{Consumer, Handling};
use crate::commit::Draft;
use crate::core::{Core, Life};
use crate::publish::follow::{self, Follower, Raw};
use crate::publish::readers::Claim;
use crate::record::{Checkpoint, Cursor, Hash, Reader, Record};
use crate::tables::checkpoint::cursor_row;
use crate::tables::{CHECKPOINTS, CURSORS};
use crate::{Error, ReaderState, address, clock};

/// How long handled events may wait for a checkpoint, and so may come again after a crash.
const SAVE_AFTER: Duration = Duration::from_millis(100);
/// This many keys that fail with no success between are an outage, rather than bad events.
const OUTAGE: usize = 3;
/// Past this many parked keys, failing ones are retried instead.
const MOST_PARKED: usize = 100_000;
/// Entries and calls between two yields.
const STRIDE: usize = 1024;

type Entries = Peekable<Box<dyn Iterator<Item = Result<Raw, Error>> + Send + Sync>>;

pub(super) struct Engine {
    pub core: Arc<Core>,
    pub consumer: Consumer,
    pub row: Hash,
    pub claim: Claim,
    pub lanes: Lanes,
    pub paused: bool,
    follower: Follower,
    /// What is left of the page in hand, and where that page ends.
    page: Option<(Entries, u64)>,
    running: JoinSet<(Call, Result<(), Failure>)>,
    resting: BTreeSet<(Instant, StreamId)>,
    /// How many calls have started, and the latest to start among those that succeeded.
    calls: u64,
    last_success: u64,
    /// Keys that have failed since the last success, and how many failures that has been.
    failing: BTreeSet<StreamId>,
    streak: u32,
    /// In an outage, no call starts before this.
    probe_at: Option<Instant>,
    saved: u64,
    save_at: Option<Instant>,
}

/// One call of a handler: its number, and how many entries it has of which keys.
struct Call(u64, SmallVec<[(StreamId, usize); 1]>);

struct Failure {
    reason: String,
    /// A panic or an event that does not decode, which no outage explains.
    certain: bool,
}

impl Failure {
    fn certain(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), certain: true }
    }

    fn passing(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), certain: false }
    }
}

enum Started {
    Ended(Result<(), Failure>),
    Waiting(Handling),
}

impl Engine {
    pub fn new(core: Arc<Core>, consumer: Consumer, row: Hash, claim: Claim, index: u64) -> Self {
        let mut lanes = Lanes::default();
        lanes.read = index;
        Self {
            follower: Follower::new(core.clone(), index),
            core,
            consumer,
            row,
            claim,
            lanes,
            paused: false,
            page: None,
            running: JoinSet::new(),
            resting: BTreeSet::new(),
            calls: 0,
            last_success: 0,
            failing: BTreeSet::new(),
            streak: 0,
            probe_at: None,
            saved: index,
            save_at: None,
        }
    }

    pub async fn run(mut self, mut controls: mpsc::Receiver<Control>) {
        let core = self.core.clone();
        let mut stopping = std::pin::pin!(core.reached(Life::Stopping));
        loop {
            let busy = match self.work().await {
                Ok(busy) => busy,
                Err(error) => {
                    self.trouble(error).await;
                    true
                }
            };
            if self.save_at.is_some_and(|at| at <= Instant::now()) || self.has_news_to_save() {
                let _ = self.save(Draft::default()).await;
            }
            self.report();
            let wanted = self.page.is_none() && !self.paused;
            let resting = self.resting.first().map(|(at, _)| *at);
            let alarm = [resting, self.probe_at, self.save_at].into_iter().flatten().min();
            tokio::select! {
                biased;
                () = &mut stopping => break,
                Some(control) = controls.recv() => match self.obey(control).await {
                    Some(engine) => self = engine,
                    None => return,
                },
                Some(Ok((call, result))) = self.running.join_next() => self.end(call, result),
                page = self.follower.page(), if wanted => match page {
                    Ok(page) => {
                        let entries: Box<dyn Iterator<Item = _> + Send + Sync> = Box::new(follow::entries(page.runs));
                        self.page = Some((entries.peekable(), page.end));
                    }
                    Err(error) => self.trouble(error).await,
                },
                () = tokio::task::yield_now(), if busy => {}
                Some(()) = OptionFuture::from(alarm.map(sleep_until)) => {}
            }
        }
        let _ = self.wind_down().await;
    }

    /// Lets running calls finish, and stores how far it came.
    pub async fn wind_down(&mut self) -> Result<(), Error> {
        // A call that hangs must not cost the others their checkpoint.
        let early = self.save(Draft::default()).await;
        if self.running.is_empty() {
            return early;
        }
        while let Some(ended) = self.running.join_next().await {
            // What fails as the runtime stops is not the event's fault.
            if let Ok((call, Ok(()))) = ended {
                self.end(call, Ok(()));
            }
        }
        self.save(Draft::default()).await
    }

    async fn trouble(&self, error: Error) {
        if !matches!(error, Error::Closed) {
            tracing::warn!(consumer = self.consumer.name, %error, "a consumer cannot read the log");
            self.claim.0.send_modify(|it| it.last_error = Some(error.to_string()));
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Does what can be done without waiting for a handler. True if there is more of that.
    async fn work(&mut self) -> Result<bool, Error> {
        while let Some(Ok((call, result))) = self.running.try_join_next() {
            self.end(call, result);
        }
        let now = Instant::now();
        self.probe_at.take_if(|at| *at <= now);
        while let Some((_, key)) = self.resting.first().copied().filter(|(at, _)| *at <= now) {
            self.resting.pop_first();
            self.lanes.ready.push_back(key);
        }
        if self.paused {
            return Ok(false);
        }
        let mut budget = STRIDE;
        while budget > 0 && self.may_start() && self.start_ready() {
            budget -= 1;
        }
        if let Some(&key) = self.lanes.drained.front().filter(|_| self.lanes.has_room()) {
            self.refill(key).await?;
        }
        for _ in 0..STRIDE {
            if !self.lanes.has_room() || !self.take_entry()? {
                break;
            }
        }
        let can_take =
            self.lanes.has_room() && (self.page.is_some() || !self.lanes.drained.is_empty());
        Ok(can_take || self.may_start() && !self.lanes.ready.is_empty())
    }

    fn in_outage(&self) -> bool {
        self.failing.len() >= OUTAGE
    }

    fn may_start(&self) -> bool {
        let most = if self.in_outage() { 1 } else { self.consumer.concurrency };
        self.running.len() < most && self.probe_at.is_none()
    }

    /// Takes the page's next entry. False if there is none.
    fn take_entry(&mut self) -> Result<bool, Error> {
        let Some((entries, end)) = &mut self.page else { return Ok(false) };
        // An entry that is damaged stays, so nothing after it is taken.
        let Some(raw) = entries.next_if(Result::is_ok) else {
            entries.peek().cloned().transpose()?;
            self.lanes.read = *end;
            self.page = None;
            return Ok(false);
        };
        let raw = raw?;
        let key = raw.stream;
        if raw.is_erasure()
            && self.lanes.parked.get(&key).is_some_and(|version| *version < raw.version)
        {
            // What it was parked at is gone.
            self.lanes.parked.remove(&key);
            self.lanes.cursors.insert(key, None);
        }
        match self.consumer.route_of(&raw) {
            None => {}
            // Most entries need no lane: their key has nothing waiting, and their call ends at once.
            Some(route)
                if self.consumer.routes[route].batch == 1
                    && self.may_start()
                    && self.lanes.is_clear(key) =>
            {
                match self.start(route, std::slice::from_ref(&raw)) {
                    Started::Ended(Ok(())) => self.succeed(self.calls),
                    started => {
                        self.lanes.push(&raw);
                        self.track(Call(self.calls, smallvec![(key, 1)]), started);
                    }
                }
            }
            Some(_) => {
                let new_lane = self.lanes.push(&raw);
                self.lanes.ready.extend(new_lane.then_some(key));
            }
        }
        self.lanes.read = raw.index;
        Ok(true)
    }

    async fn refill(&mut self, key: StreamId) -> Result<(), Error> {
        let (after, read) = (self.lanes.lane(key).behind.unwrap_or(0), self.lanes.read);
        let most = Limit { count: LANE, bytes: 1 << 20 };
        let page = follow::stream_page(&self.core, key, after, most, false).await?;
        // Once the store has nothing more that the log has shown, the log takes over again.
        let behind = page.last().filter(|last| last.index <= read).map(|last| last.version);
        let wanted = |raw: &&Raw| raw.index <= read && self.consumer.route_of(raw).is_some();
        self.lanes.drained.pop_front();
        self.lanes.refill(key, page.iter().filter(wanted).map(Raw::detached), behind);
        Ok(())
    }

    /// Starts one call for the ready lanes at the front. False if none is ready.
    fn start_ready(&mut self) -> bool {
        let (mut batch, mut parts, mut route) =
            (SmallVec::<[Raw; 1]>::new(), SmallVec::new(), None);
        while let Some(&key) = self.lanes.ready.front() {
            let lane = self.lanes.lane(key);
            let (own, alone) =
                (self.consumer.route_of(&lane.queue[0]), lane.queue[0].index <= lane.alone_until);
            if route.is_some() && (route != own || alone) {
                break;
            }
            route = own;
            let most = own.filter(|_| !alone).map_or(1, |route| self.consumer.routes[route].batch);
            let before = batch.len();
            let same = lane.queue.iter().take_while(|raw| self.consumer.route_of(raw) == own);
            batch.extend(same.take(most - before).cloned());
            parts.push((key, batch.len() - before));
            self.lanes.ready.pop_front();
            if batch.len() == most {
                break;
            }
        }
        let Some(route) = route else { return false };
        let started = self.start(route, &batch);
        self.track(Call(self.calls, parts), started);
        true
    }

    /// Runs a call up to its first wait, which for many handlers is all of it.
    #[inline]
    fn start(&mut self, route: usize, batch: &[Raw]) -> Started {
        self.calls += 1;
        let (name, position) = (&self.consumer.name, self.core.lineage.position(batch[0].index));
        let span = tracing::debug_span!("annalist.consume", consumer = name, %position, events = batch.len());
        let first_poll = catch(|| {
            let _entered = span.enter();
            let mut call = match (self.consumer.routes[route].handler)(batch, &self.core.lineage) {
                Ok(call) => call,
                Err(unreadable) => return Started::Ended(Err(Failure::certain(unreadable))),
            };
            match call.poll_unpin(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => Started::Ended(result.map_err(Failure::passing)),
                Poll::Pending => Started::Waiting(Box::pin(call.instrument(span.clone()))),
            }
        });
        first_poll.unwrap_or_else(|panic| Started::Ended(Err(Failure::certain(panic))))
    }

    fn track(&mut self, call: Call, started: Started) {
        let handling = match started {
            Started::Ended(result) => return self.end(call, result),
            Started::Waiting(handling) => AssertUnwindSafe(handling).catch_unwind(),
        };
        let timeout = self.consumer.timeout;
        let handling = timeout_at(clock::after(timeout), handling);
        self.running.spawn(handling.map(move |ended| match ended {
            Ok(Ok(result)) => (call, result.map_err(Failure::passing)),
            Ok(Err(panic)) => (call, Err(Failure::certain(Fault::panic(panic)))),
            Err(_) => (call, Err(Failure::passing(format!("it took longer than {timeout:?}")))),
        }));
    }

    #[inline]
    fn succeed(&mut self, call: u64) {
        self.last_success = self.last_success.max(call);
        if self.streak > 0 {
            (self.streak, self.probe_at) = (0, None);
            self.failing.clear();
        }
    }

    fn end(&mut self, Call(number, parts): Call, result: Result<(), Failure>) {
        let Err(Failure { reason, certain }) = result else {
            self.succeed(number);
            return parts.into_iter().for_each(|(key, count)| self.lanes.advance(key, count));
        };
        let (first, longest) = self.consumer.backoff;
        let alone = matches!(parts[..], [(_, 1)]);
        for (key, count) in parts {
            let lane = self.lanes.lane(key);
            lane.alone_until = lane.alone_until.max(lane.queue[count - 1].index);
            if lane.failures == 0 {
                lane.failing_since = self.calls;
            }
            lane.failures += u32::from(alone);
            // If a later call has succeeded, the target is up, and this event is at fault.
            let (failures, at_fault) =
                (lane.failures, certain || self.last_success > lane.failing_since);
            if alone && !at_fault && !self.in_outage() {
                self.failing.insert(key);
            }
            let hopeless = failures >= self.consumer.attempts && (at_fault || !self.in_outage());
            if hopeless && self.lanes.parked.len() < MOST_PARKED && self.core.check_open().is_ok() {
                self.park(key, &reason);
            } else {
                self.resting
                    .insert((clock::after(self.core.env.backoff(first, longest, failures)), key));
            }
        }
        self.streak += 1;
        if self.in_outage() {
            self.probe_at = Some(clock::after(self.core.env.backoff(first, longest, self.streak)));
        }
        self.claim.0.send_modify(|it| {
            it.failures += 1;
            it.last_error = Some(reason);
        });
    }

    fn park(&mut self, key: StreamId, reason: &str) {
        tracing::error!(consumer = self.consumer.name, entity = ?key, "a consumer has parked a key");
        let raw = &self.lanes.lane(key).queue[0];
        let (mut label, mut reason) =
            (String::from_utf8_lossy(&raw.label).into_owned(), format!("{reason:.1000}"));
        if raw.is_erasure() {
            // This cursor outlives the purge, so it must not hold the key.
            label = address::label(address::split(&label).0, "");
            reason = "the handler of the erasure failed".into();
        }
        let (version, time) = (raw.version, self.core.env.clock.now());
        let cursor = Cursor { label: &label, version, time, reason: Some(&reason) };
        self.lanes.park(key, version, cursor.to_vec());
    }

    /// A parking is stored at once, unless a failed save is waiting to be tried again.
    fn has_news_to_save(&mut self) -> bool {
        if self.lanes.checkpoint() != self.saved {
            self.save_at.get_or_insert_with(|| clock::after(SAVE_AFTER));
        }
        !self.lanes.cursors.is_empty() && self.core.committer.standing().health.is_healthy()
    }

    /// Stores the checkpoint and the cursors that it depends on, after `draft`, in one commit.
    pub async fn save(&mut self, mut draft: Draft) -> Result<(), Error> {
        let (index, reader) = (self.lanes.checkpoint(), Reader::Consumer { paused: self.paused });
        for (key, cursor) in &self.lanes.cursors {
            match cursor {
                Some(cursor) => draft.put(CURSORS, &cursor_row(self.row, *key), cursor),
                None => draft.delete(CURSORS, &cursor_row(self.row, *key)),
            }
        }
        draft.put(
            CHECKPOINTS,
            &self.row,
            &Checkpoint { name: &self.consumer.name, index, reader }.to_vec(),
        );
        self.save_at = Some(clock::after(SAVE_AFTER));
        self.core.committer.write(self.core.committer.mark().generation, &draft).await?;
        (self.saved, self.save_at) = (index, None);
        self.lanes.cursors.clear();
        self.report();
        Ok(())
    }

    pub fn report(&self) {
        // Whoever waits for a position must then find what was parked before it.
        if !self.lanes.cursors.is_empty() {
            return;
        }
        let state = match self.paused {
            true => ReaderState::Paused,
            false if self.in_outage() => ReaderState::BackingOff,
            false => ReaderState::Running,
        };
        let now = (state, self.lanes.checkpoint(), self.lanes.parked.len());
        self.claim.0.send_if_modified(|it| {
            let changed = (it.state, it.index, it.parked) != now;
            (it.state, it.index, it.parked) = now;
            changed
        });
    }
}
