//! The last few seconds' timings: the window being filled, and the one before it.

use std::time::Duration;

use hdrhistogram::Histogram;
use tokio::time::Instant;

use super::hot::HotKeys;
use super::{HotKey, MEASURES, Measure, Spread};

const LENGTH: Duration = Duration::from_secs(3);

pub(super) struct Window {
    began: Instant,
    spreads: [Histogram<u64>; MEASURES.len()],
    pub hot: HotKeys,
}

impl Window {
    fn new(began: Instant) -> Self {
        let spreads =
            MEASURES.map(|_| Histogram::new(2).expect("two digits are a valid precision"));
        Self { began, spreads, hot: HotKeys::default() }
    }

    pub fn record(&mut self, what: Measure, value: u64, weight: u32) {
        // It grows to fit, and fails only for what no call can take.
        let _ = self.spreads[what as usize].record_n(value, weight.into());
    }
}

pub(super) struct Windows {
    current: Window,
    previous: Option<Window>,
}

impl Windows {
    pub fn new() -> Self {
        Self { current: Window::new(Instant::now()), previous: None }
    }

    pub fn current(&mut self) -> &mut Window {
        let now = Instant::now();
        if now >= self.current.began + LENGTH {
            let ended = std::mem::replace(&mut self.current, Window::new(now));
            self.previous = (now < ended.began + 2 * LENGTH).then_some(ended);
        }
        &mut self.current
    }

    pub fn spread(&mut self, what: Measure) -> Spread {
        let (index, unit) = (what as usize, MEASURES[what as usize].1);
        let mut all = self.current().spreads[index].clone();
        if let Some(previous) = &self.previous {
            all += &previous.spreads[index];
        }
        let at = |quantile| all.value_at_quantile(quantile) as f64 / unit;
        Spread { count: all.len(), p50: at(0.5), p99: at(0.99), max: at(1.0) }
    }

    pub fn hot_keys(&mut self) -> Vec<HotKey> {
        let mut all = self.current().hot.clone();
        self.previous.iter().for_each(|previous| all.add(&previous.hot));
        let began = self.previous.as_ref().unwrap_or(&self.current).began;
        all.hottest(began.elapsed().as_secs_f64().max(1.0))
    }
}
