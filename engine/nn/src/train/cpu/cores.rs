//! Lets one training use the cores that no other training needs.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::workers::Pool;

/// A head's layers are too small to gain from more threads.
const MAX_WORKERS: usize = 3;
/// Work of fewer vector operations is done sooner than another core could fetch its inputs.
const MIN_SHARE: usize = 3000;

/// The threads that trainings occupy in this process, their workers included.
static OCCUPIED: AtomicUsize = AtomicUsize::new(0);

/// Cores that are counted as occupied while this lives.
pub struct Reservation(usize);

impl Reservation {
    /// A training's own core.
    pub fn one() -> Self {
        OCCUPIED.fetch_add(1, Ordering::Relaxed);
        Self(1)
    }

    fn spare(cores: usize) -> Self {
        let spare = |occupied: usize| cores.saturating_sub(occupied).min(MAX_WORKERS);
        let before = OCCUPIED.try_update(Ordering::Relaxed, Ordering::Relaxed, |now| Some(now + spare(now)));
        Self(before.map_or(0, spare))
    }

    fn should_change(&self, cores: usize) -> bool {
        let occupied = OCCUPIED.load(Ordering::Relaxed);
        (occupied > cores && self.0 > 0) || (occupied < cores && self.0 < MAX_WORKERS)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        OCCUPIED.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// Calls `work` for each index in order. Between calls, the pool grows or shrinks as other trainings end or begin.
pub fn for_each(count: usize, mut work: impl FnMut(&Pool, usize)) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(rayon::current_num_threads());
    let mut indices = 0..count;
    while !indices.is_empty() {
        let spare = Reservation::spare(cores);
        // Threads of their own, since one of rayon's could leave another job waiting for a whole epoch.
        let pool = Pool::new(spare.0, MIN_SHARE, |job| drop(std::thread::Builder::new().spawn(job)));
        for index in indices.by_ref() {
            work(&pool, index);
            if spare.should_change(cores) {
                break;
            }
        }
    }
}
