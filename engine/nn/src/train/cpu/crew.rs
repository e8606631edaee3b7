//! Lets one training use the cores that no other training needs.
//!
//! Kernels split their work by output, so the results do not depend on who takes which part.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::Simd;

use crate::desk::{Desk, share};

/// A head's layers are too small to gain from more threads.
const MAX_ASSISTANTS: usize = 3;
/// Work of fewer vector operations is done sooner than another core could fetch its inputs.
const MIN_SHARED_COST: usize = 6000;

/// The threads that trainings occupy in this process, assistants included.
static OCCUPIED: AtomicUsize = AtomicUsize::new(0);

/// Cores counted in [`OCCUPIED`] while this lives.
struct Seats(usize);

impl Seats {
    fn for_training() -> Self {
        OCCUPIED.fetch_add(1, Ordering::Relaxed);
        Self(1)
    }

    fn spare(cores: usize) -> Self {
        let spare = |occupied: usize| cores.saturating_sub(occupied).min(MAX_ASSISTANTS);
        let before = OCCUPIED.update(Ordering::Relaxed, Ordering::Relaxed, |occupied| occupied + spare(occupied));
        Self(spare(before))
    }

    fn should_change(&self, cores: usize) -> bool {
        let occupied = OCCUPIED.load(Ordering::Relaxed);
        (occupied > cores && self.0 > 0) || (occupied < cores && self.0 < MAX_ASSISTANTS)
    }
}

impl Drop for Seats {
    fn drop(&mut self) {
        OCCUPIED.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// Holds a training's own core, and finds it assistants among the rest of rayon's thread count.
pub struct Foreman {
    cores: usize,
    _own: Seats,
}

impl Foreman {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cores: cores.min(rayon::current_num_threads()), _own: Seats::for_training() }
    }

    /// Calls `work` for each index in order. Between calls, the crew grows or shrinks as other trainings end or begin.
    pub fn for_each<S: Simd>(&self, simd: S, count: usize, mut work: impl FnMut(&Crew<S>, usize)) {
        let mut next = 0;
        while next < count {
            let seats = Seats::spare(self.cores);
            let desks: Vec<_> = (0..seats.0).map(|_| Desk::default()).collect();
            std::thread::scope(|scope| {
                let crew = Crew { simd, desks: &desks };
                for desk in &desks {
                    // If no thread can be had, its desk's parts are taken back one by one.
                    let _ = std::thread::Builder::new().spawn_scoped(scope, || desk.assist());
                }
                loop {
                    work(&crew, next);
                    next += 1;
                    if next == count || seats.should_change(self.cores) {
                        break;
                    }
                }
            });
        }
    }
}

/// The calling thread and its assistants, who leave when this is dropped.
pub struct Crew<'a, S> {
    pub simd: S,
    desks: &'a [Desk],
}

impl<S: Simd> Crew<'_, S> {
    /// Calls `work` on ranges that together cover `0..units` once. `cost` counts the vector operations of all of it.
    #[inline(always)]
    pub fn split(&self, units: usize, cost: usize, work: impl Fn(Range<usize>) + Sync) {
        let simd = self.simd;
        let helpers = self.desks.len().min(cost / MIN_SHARED_COST).min(units.saturating_sub(1));
        share(&self.desks[..helpers], units, &|range| {
            simd.vectorize(
                #[inline(always)]
                || work(range),
            );
        });
    }
}

/// [`Crew::split`], with the closure inlined so that it is compiled for the crew's instruction set.
/// With `in format`, it is compiled for that format's instructions too.
macro_rules! split {
    ($crew:expr, $units:expr, $cost:expr, in $format:expr, |$range:ident| $body:expr) => {
        split!($crew, $units, $cost, |$range| $format.enable(
            #[inline(always)]
            || $body
        ))
    };
    ($crew:expr, $units:expr, $cost:expr, |$range:ident| $body:expr) => {
        $crew.split(
            $units,
            $cost,
            #[inline(always)]
            |$range| $body,
        )
    };
}
pub(super) use split;

impl<S> Drop for Crew<'_, S> {
    fn drop(&mut self) {
        self.desks.iter().for_each(Desk::close);
    }
}
