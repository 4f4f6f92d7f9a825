//! A value that tasks wait on. It is tokio's `watch`, except that waiters wake in the order in
//! which they came. tokio shuffles them with a generator that cannot be seeded, and then a
//! simulation would not repeat.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::watch::error::RecvError;
use tokio::sync::watch::{self, Ref};

#[derive(Debug)]
pub(crate) struct Sender<T> {
    value: watch::Sender<T>,
    /// After `value`, so that those whom its drop wakes find the channel closed.
    bell: Bell,
}

#[derive(Debug, Default)]
struct Bell(Arc<Notify>);

impl Drop for Bell {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

#[derive(Clone)]
pub(crate) struct Receiver<T> {
    value: watch::Receiver<T>,
    bell: Arc<Notify>,
}

impl<T> Sender<T> {
    pub fn new(value: T) -> Self {
        Self { value: watch::Sender::new(value), bell: Bell::default() }
    }

    pub fn subscribe(&self) -> Receiver<T> {
        Receiver { value: self.value.subscribe(), bell: self.bell.0.clone() }
    }

    pub fn borrow(&self) -> Ref<'_, T> {
        self.value.borrow()
    }

    pub fn send_if_modified(&self, modify: impl FnOnce(&mut T) -> bool) -> bool {
        let modified = self.value.send_if_modified(modify);
        if modified {
            self.bell.0.notify_waiters();
        }
        modified
    }

    pub fn send_modify(&self, modify: impl FnOnce(&mut T)) {
        self.value.send_modify(modify);
        self.bell.0.notify_waiters();
    }

    /// Waits until no receiver is left.
    pub async fn closed(&self) {
        self.value.closed().await;
    }
}

impl<T> Receiver<T> {
    pub fn borrow(&self) -> Ref<'_, T> {
        self.value.borrow()
    }

    /// Waits for a value that it has not seen. Fails once the sender is gone.
    pub async fn changed(&mut self) -> Result<(), RecvError> {
        loop {
            let rung = self.bell.notified();
            if self.value.has_changed().unwrap_or(true) {
                return self.value.changed().await;
            }
            rung.await;
        }
    }

    /// Waits until `accept` takes the value. Fails once the sender is gone.
    pub async fn wait_for(&mut self, mut accept: impl FnMut(&T) -> bool) -> Result<(), RecvError> {
        while !accept(&self.value.borrow_and_update()) {
            self.changed().await?;
        }
        Ok(())
    }
}
