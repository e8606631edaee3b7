//! Progress on stderr: bars with the time left on a terminal, plain lines elsewhere.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::units;

const LINE_INTERVAL: Duration = Duration::from_secs(15);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Sends the engine's log lines to stderr, above any bars.
pub fn init_logging(level: Level) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| AboveBars)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false)
        .without_time()
        .with_target(false);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("engine", level)).init();
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Counts one kind of work. It shows nothing until some is done, so a cached run is quiet.
pub struct Progress {
    title: &'static str,
    state: Mutex<State>,
}

struct State {
    total: u64,
    done: u64,
    shown: Option<VisibleBar>,
}

struct VisibleBar {
    bar: ProgressBar,
    started: Instant,
    last_line: Instant,
}

impl Progress {
    pub fn new(title: &'static str, total: u64) -> Self {
        Self { title, state: Mutex::new(State { total, done: 0, shown: None }) }
    }

    /// Corrects the total, as work turns out to be cached, or to be more than was thought.
    pub fn adjust_total(&self, change: i64) {
        let mut state = self.state.lock().unwrap();
        state.total = state.total.saturating_add_signed(change);
    }

    /// Counts finished work. Call it with 0 when work starts, to start the clock.
    pub fn advance(&self, amount: u64) {
        let mut state = self.state.lock().unwrap();
        state.done += amount;
        let (done, total) = (state.done, state.total.max(state.done));
        // Work that ends by the clock has no total.
        let is_open = done > state.total;
        let shown = state.shown.get_or_insert_with(|| self.show());
        let left = shown.started.elapsed().as_secs_f64() * (total - done) as f64 / done.max(1) as f64;
        let left = if done == 0 || is_open { String::new() } else { format!("{} left", units::seconds(left)) };
        if !shown.bar.is_hidden() {
            shown.bar.set_length(total);
            shown.bar.set_position(done);
            shown.bar.set_message(left);
        } else if amount > 0 && shown.last_line.elapsed() >= LINE_INTERVAL {
            shown.last_line = Instant::now();
            let of_total = if is_open { String::new() } else { format!(" of {total}, {left}") };
            tracing::info!("{}: {done}{of_total}", self.title);
        }
    }

    fn show(&self) -> VisibleBar {
        let style = ProgressStyle::with_template("{prefix:>16.bold} [{bar:30}] {human_pos}/{human_len}  {msg}")
            .expect("the template is valid")
            .progress_chars("=> ");
        let bar = if tracing::enabled!(Level::INFO) { BARS.add(ProgressBar::new(0)) } else { ProgressBar::hidden() };
        VisibleBar {
            bar: bar.with_style(style).with_prefix(self.title),
            started: Instant::now(),
            last_line: Instant::now(),
        }
    }
}

impl Drop for VisibleBar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
