//! Store reads that run beside the actors, in batches, a bounded number at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::core::Core;

/// Reads outlive their callers, so a stalled store must not let them pile up.
const MOST_WAITING: usize = 1 << 18;

pub(crate) trait Errand: Send + Sized + 'static {
    /// The most in one batch.
    const BATCH: usize;
    /// The most batches at once.
    const WORKERS: usize;

    fn pool(core: &Core) -> &Pool<Self>;

    fn run(core: &Arc<Core>, batch: Vec<Self>) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Pool<T>(Mutex<State<T>>);

struct State<T> {
    waiting: VecDeque<T>,
    workers: usize,
    /// Workers that have not taken their first batch yet.
    starting: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::new(State { waiting: VecDeque::new(), workers: 0, starting: 0 }))
    }
}

impl<T: Errand> Pool<T> {
    pub fn is_full(&self) -> bool {
        self.0.lock().waiting.len() >= MOST_WAITING
    }

    pub fn push(core: &Arc<Core>, errands: impl IntoIterator<Item = T>) {
        let mut state = T::pool(core).0.lock();
        state.waiting.extend(errands);
        let wanted = state.waiting.len().div_ceil(T::BATCH).saturating_sub(state.starting);
        let new = wanted.min(T::WORKERS - state.workers);
        state.workers += new;
        state.starting += new;
        drop(state);
        (0..new).for_each(|_| drop(core.tokio.spawn(Self::work(core.clone()))));
    }

    pub fn clear(&self) {
        let dropped = std::mem::take(&mut self.0.lock().waiting);
        drop(dropped);
    }

    async fn work(core: Arc<Core>) {
        let mut starting = 1;
        loop {
            let batch: Vec<T> = {
                let mut state = T::pool(&core).0.lock();
                state.starting -= std::mem::take(&mut starting);
                if state.waiting.is_empty() {
                    state.workers -= 1;
                    return;
                }
                let len = state.waiting.len().min(T::BATCH);
                state.waiting.drain(..len).collect()
            };
            T::run(&core, batch).await;
        }
    }
}
