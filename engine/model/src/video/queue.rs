//! The frames between the thread that decodes them and the one that uses them.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use engine_faces::RgbImage;

use super::Frame;

/// The frames of a file that are decoded ahead of their use, unless more are asked for at once.
const FRAMES_AHEAD: usize = 16;
/// A live frame that has waited this long gives way to a newer one.
const STALE: Duration = Duration::from_millis(100);
/// A source is live if, for this long, its frames arrive on the beat of their own times.
const OBSERVED: Duration = Duration::from_secs(1);
/// How far off that beat they may be, in seconds.
const JITTER: f64 = 0.15;
/// A source that gets this far ahead before it has shown itself to be live is a file.
const MAX_FRAMES: usize = 512;
const MAX_BYTES: usize = 256 << 20;

/// Takes a frame and its time. It fails when nobody wants more.
pub(super) type Push<'a> = &'a dyn Fn(RgbImage, f64) -> Result<()>;

pub(super) struct Queue(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each with its arrival.
    frames: VecDeque<(Instant, Frame)>,
    pushed: usize,
    wanted: usize,
    /// None until the source's pace has shown it.
    is_live: Option<bool>,
    /// The arrival and the time of the latest frames, while that is open.
    arrivals: VecDeque<(Instant, f64)>,
    outcome: Option<Result<()>>,
    is_abandoned: bool,
}

impl Queue {
    pub fn new(is_live: Option<bool>) -> Self {
        Self(Arc::new(Shared { state: Mutex::new(State { is_live, ..State::default() }), changed: Condvar::new() }))
    }

    /// Runs `produce` on a thread of its own.
    pub fn fill(&self, produce: impl FnOnce(Push) -> Result<()> + Send + 'static) {
        let shared = self.0.clone();
        std::thread::spawn(move || {
            let produce = std::panic::AssertUnwindSafe(|| produce(&|image, time| shared.push(image, time)));
            let outcome = std::panic::catch_unwind(produce).unwrap_or_else(|_| anyhow::bail!("its decoder failed"));
            shared.state.lock().unwrap().outcome = Some(outcome);
            shared.changed.notify_all();
        });
    }

    /// Waits for the least of `count` frames or the end, and takes up to the most. Live frames come singly.
    pub fn take(&self, count: RangeInclusive<usize>) -> Vec<Frame> {
        self.0.state.lock().unwrap().wanted = *count.end();
        self.0.changed.notify_all();
        let mut state = self.0.wait_while(|state| state.frames.len() < *count.start() && state.outcome.is_none());
        state.drop_stale(Instant::now());
        let count = if state.is_live == Some(true) { 1 } else { *count.end() }.min(state.frames.len());
        self.0.changed.notify_all();
        state.frames.drain(..count).map(|(_, frame)| frame).collect()
    }

    /// The first frame, if the source ends after it, and within `patience` if there is a limit.
    pub fn only_frame(&self, patience: Option<Duration>) -> Option<Frame> {
        let state = self.0.wait_while(|state| state.pushed == 0 && state.outcome.is_none());
        let is_open = |state: &mut State| state.pushed == 1 && state.outcome.is_none();
        let mut state = self.0.changed.wait_timeout_while(state, patience.unwrap_or(Duration::MAX), is_open).unwrap().0;
        let is_single = state.pushed == 1 && matches!(state.outcome, Some(Ok(())));
        state.frames.pop_front_if(|_| is_single).map(|(_, frame)| frame)
    }

    /// After the end: how many frames there were, or what went wrong.
    pub fn outcome(&self) -> Result<usize> {
        let mut state = self.0.state.lock().unwrap();
        state.outcome.replace(Ok(())).transpose().map(|_| state.pushed)
    }

    pub fn is_live(&self) -> bool {
        self.0.state.lock().unwrap().is_live == Some(true)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().is_abandoned = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn wait_while(&self, condition: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_while(self.state.lock().unwrap(), condition).unwrap()
    }

    fn push(&self, image: RgbImage, time: f64) -> Result<()> {
        let mut state = self.wait_while(|state| state.is_full() && !state.is_abandoned);
        ensure!(!state.is_abandoned, "nobody reads the frames");
        state.push(image, time, Instant::now());
        self.changed.notify_all();
        Ok(())
    }
}

impl State {
    /// Only a file is ever made to wait.
    fn is_full(&self) -> bool {
        self.is_live == Some(false) && self.frames.len() >= self.wanted.max(FRAMES_AHEAD)
    }

    fn push(&mut self, image: RgbImage, time: f64, now: Instant) {
        let is_far_ahead = self.frames.len() >= MAX_FRAMES.min(MAX_BYTES / image.len().max(1)).max(2);
        self.frames.push_back((now, Frame { image, number: self.pushed, time }));
        self.pushed += 1;
        match self.is_live {
            None if is_far_ahead => self.is_live = Some(false),
            None => self.observe(time, now),
            Some(true) if is_far_ahead => drop(self.frames.pop_front()),
            Some(_) => {}
        }
        self.drop_stale(now);
    }

    fn observe(&mut self, time: f64, now: Instant) {
        self.arrivals.push_back((now, time));
        while self.arrivals.get(1).is_some_and(|(arrival, _)| now - *arrival >= OBSERVED) {
            self.arrivals.pop_front();
        }
        let (start, _) = self.arrivals[0];
        let delays = self.arrivals.iter().map(|(arrival, time)| (*arrival - start).as_secs_f64() - time);
        let spread = || delays.clone().fold(f64::MIN, f64::max) - delays.clone().fold(f64::MAX, f64::min);
        // The two ends are compared first, since a fast file has thousands of frames in a second.
        let drift = (now - start).as_secs_f64() - (time - self.arrivals[0].1);
        if now - start >= OBSERVED && self.arrivals.len() > 3 && drift.abs() <= JITTER && spread() <= JITTER {
            self.is_live = Some(true);
        }
    }

    fn drop_stale(&mut self, now: Instant) {
        while self.is_live == Some(true) && self.frames.len() > 1 && now - self.frames[0].0 > STALE {
            self.frames.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After `count` frames of 30 a second that nobody took, which arrived at this multiple of their own pace.
    fn after(count: u32, pace: f64) -> State {
        let (mut state, start) = (State::default(), Instant::now());
        for time in (0..count).map(|number| f64::from(number) / 30.0) {
            state.push(RgbImage::new(2, 2), time, start + Duration::from_secs_f64(time / pace));
        }
        state
    }

    #[test]
    fn only_a_source_that_keeps_its_own_pace_loses_frames() {
        let live = after(600, 1.0);
        assert!(live.frames.len() <= 4 && live.frames.back().unwrap().1.number == 599 && !live.is_full());
        for pace in [0.5, 1.3, 50.0] {
            let file = after(600, pace);
            assert!(file.frames.len() == 600 && file.is_full(), "{pace}");
        }
    }
}
