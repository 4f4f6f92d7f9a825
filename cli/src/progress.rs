//! A progress bar on standard error. indicatif draws it only if that is a terminal.

use std::time::Duration;

use annalist::store::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It is cleared when it is dropped.
pub struct Bar {
    bar: ProgressBar,
    step: &'static str,
}

impl Bar {
    pub fn new() -> Self {
        Self::of(ProgressBar::no_length())
    }

    pub fn hidden() -> Self {
        Self::of(ProgressBar::hidden())
    }

    fn of(bar: ProgressBar) -> Self {
        Self { bar: bar.with_finish(ProgressFinish::AndClear), step: "" }
    }

    /// `total` is 0 if it is not known.
    pub fn show(&mut self, step: &'static str, done: u64, total: u64) {
        if step != self.step && !self.bar.is_hidden() {
            self.step = step;
            let template = match total {
                0 => "{spinner} {msg} {elapsed}",
                _ => "{msg} {wide_bar} {percent}% {eta} left",
            };
            self.bar.set_style(ProgressStyle::with_template(template).expect("it is valid"));
            self.bar.set_message(step);
            self.bar.set_length(total);
            self.bar.reset();
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
        self.bar.set_position(done);
    }

    /// A callback for one of the store's operations, which takes the bar with it.
    pub fn for_store() -> impl FnMut(Progress) {
        let mut bar = Self::new();
        move |Progress { step, done, total, .. }| bar.show(step, done, total)
    }
}
