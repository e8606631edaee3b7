//! Shares one layer among threads. Each output is computed whole by one of them, so the split changes no result.
//!
//! A layer takes microseconds, less than waking a sleeping thread does, so the workers spin between layers.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex};

use crate::simd::lanes::{Lanes, vectorized};

const SPINS_BEFORE_YIELD: usize = 2000;

/// One of `count` equal shares of a layer.
#[derive(Clone, Copy)]
pub struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    pub fn of(self, items: usize) -> Range<usize> {
        items * self.index / self.count..items * (self.index + 1) / self.count
    }
}

/// Runs the share with this index, and says whether that went without a panic.
type SharedWork<'a> = &'a (dyn Fn(usize) -> bool + Sync);

/// Where one worker finds its tasks.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    /// Whoever swaps the task out runs it.
    task: AtomicPtr<SharedWork<'static>>,
    done: AtomicBool,
    failed: AtomicBool,
    closed: AtomicBool,
}

impl Mailbox {
    fn serve(&self, index: usize) {
        while !self.closed.load(Ordering::Relaxed) {
            wait_until(|| !self.task.load(Ordering::Relaxed).is_null() || self.closed.load(Ordering::Relaxed));
            self.run_task(index);
        }
    }

    fn run_task(&self, index: usize) {
        // SAFETY: `Pool::share` keeps a task alive until `done` is set, and the swap gives it to one thread only.
        if let Some(task) = unsafe { self.task.swap(std::ptr::null_mut(), Ordering::Acquire).as_ref() } {
            self.failed.store(!task(index), Ordering::Relaxed);
            self.done.store(true, Ordering::Release);
        }
    }
}

/// Threads that help the caller until this is dropped. One that never starts is not waited for.
pub struct Pool {
    mailboxes: Arc<[Mailbox]>,
    /// A mailbox holds one task, so one caller at a time may post.
    posting: Mutex<()>,
    min_share: usize,
}

impl Pool {
    /// Starts `count` workers through `spawn`. No thread is handed fewer than `min_share` vector operations.
    pub fn new(count: usize, min_share: usize, spawn: impl Fn(Box<dyn FnOnce() + Send>)) -> Self {
        let mailboxes: Arc<[Mailbox]> = (0..count).map(|_| Mailbox::default()).collect();
        for index in 1..=count {
            let mailboxes = mailboxes.clone();
            spawn(Box::new(move || mailboxes[index - 1].serve(index)));
        }
        Self { mailboxes, posting: Mutex::default(), min_share }
    }

    pub fn workers<L>(&self, lanes: L) -> Workers<'_, L> {
        Workers { lanes, pool: self }
    }

    /// Runs `work` on each share of a layer that takes about `cost` vector operations.
    pub fn share(&self, cost: usize, work: &(dyn Fn(Share) + Sync)) {
        let count = (cost / self.min_share).min(self.mailboxes.len() + 1);
        let Some(Ok(_posting)) = (count > 1).then(|| self.posting.try_lock()) else {
            return work(Share { index: 0, count: 1 });
        };
        // A panic must not unwind while another thread still borrows from this one's stack.
        let task: SharedWork = &|index| catch_unwind(AssertUnwindSafe(|| work(Share { index, count }))).is_ok();
        for mailbox in &self.mailboxes[..count - 1] {
            mailbox.done.store(false, Ordering::Relaxed);
            mailbox.task.store(std::ptr::from_ref(&task).cast_mut().cast(), Ordering::Release);
        }
        let mut succeeded = task(0);
        for (index, mailbox) in (1..count).zip(self.mailboxes.iter()) {
            // A worker that the system has not scheduled must not hold up the caller.
            mailbox.run_task(index);
            wait_until(|| mailbox.done.load(Ordering::Acquire));
            succeeded &= !mailbox.failed.load(Ordering::Relaxed);
        }
        assert!(succeeded, "a kernel failed");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.closed.store(true, Ordering::Relaxed));
    }
}

fn wait_until(ready: impl Fn() -> bool) {
    let mut spins = 0;
    while !ready() {
        spins += 1;
        if spins < SPINS_BEFORE_YIELD { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}

/// The threads and the instructions that a kernel runs on. Kernels call its methods through [`split`].
#[derive(Clone, Copy)]
pub struct Workers<'a, L> {
    pub lanes: L,
    pub pool: &'a Pool,
}

impl<L: Lanes> Workers<'_, L> {
    /// Calls `work` on ranges that together cover `0..units` once. `cost` counts the vector operations of all of it.
    #[inline(always)]
    pub fn units(self, units: usize, cost: usize, work: impl Fn(Range<usize>) + Sync) {
        let cost = cost.min(units.saturating_mul(self.pool.min_share));
        self.pool.share(cost, &|share| vectorized!(self.lanes, || work(share.of(units))));
    }

    /// Calls `work` on each whole row of `len` values, with the row's number.
    #[inline(always)]
    pub fn rows<T: Send + Sync>(
        self,
        values: &mut [T],
        len: usize,
        cost: usize,
        work: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let (rows, values) = (values.len() / len, Disjoint::new(values));
        split!(self.units(rows, cost), |rows| {
            // SAFETY: the threads' ranges of rows do not overlap.
            let own = unsafe { values.slice(rows.start * len, rows.len() * len) };
            for (row, values) in rows.zip(own.chunks_exact_mut(len)) {
                work(row, values);
            }
        });
    }
}

/// Calls a method of [`Workers`] with a closure as its last argument, inlined so that it gets their instruction set.
macro_rules! split {
    ($($workers:ident).+ ($($argument:expr),*), $work:expr) => {
        $($workers).+($($argument,)* #[inline(always)] $work)
    };
}
pub(crate) use split;

/// A slice that several threads write at once, each in places of its own.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out parts of a `&mut [T]`, and `slice`'s callers keep the parts apart.
unsafe impl<T: Send + Sync> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other reference to these elements may be alive while the result is.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn slice(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start + len <= self.len);
        // SAFETY: the range is in bounds, and the caller vouches that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }

    /// # Safety
    /// Nothing may write these elements while the result is alive.
    #[inline(always)]
    pub unsafe fn read(&self, start: usize, len: usize) -> &[T] {
        assert!(start + len <= self.len);
        // SAFETY: the range is in bounds, and the caller vouches that it does not change.
        unsafe { std::slice::from_raw_parts(self.start.add(start), len) }
    }

    /// # Safety
    /// As for [`Self::slice`].
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn at(&self, index: usize) -> &mut T {
        // SAFETY: passed on to the caller.
        unsafe { &mut self.slice(index, 1)[0] }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn callers_that_overlap_or_nest_each_get_all_their_work_done() {
        let (pool, total) = (Pool::new(2, 1, |job| drop(std::thread::spawn(job))), AtomicUsize::new(0));
        let count = |share: Share| _ = total.fetch_add(share.of(10).len(), Ordering::Relaxed);
        let nested = || pool.share(3, &|outer| outer.of(100).for_each(|_| pool.share(3, &count)));
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(nested)));
        assert_eq!(total.into_inner(), 3 * 100 * 10);
    }
}
