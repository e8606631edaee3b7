//! Hands parts of a layer to assistant threads.
//!
//! A layer takes microseconds, less than waking a sleeping thread does, so assistants spin between layers.
#![allow(unsafe_code)]

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

pub const MAX_DESKS: usize = 15;
const SPINS_BEFORE_YIELD: usize = 2000;

struct Order<'a> {
    work: &'a (dyn Fn(Range<usize>) + Sync),
    units: Range<usize>,
}

impl Order<'_> {
    /// False after a panic, which must not unwind while another thread still borrows from this one's stack.
    fn carry_out(&self) -> bool {
        catch_unwind(AssertUnwindSafe(|| (self.work)(self.units.clone()))).is_ok()
    }
}

/// Where one assistant finds its orders.
#[derive(Default)]
#[repr(align(128))]
pub struct Desk {
    /// Whoever swaps the order out carries it out.
    order: AtomicPtr<Order<'static>>,
    done: AtomicBool,
    closed: AtomicBool,
    failed: AtomicBool,
}

impl Desk {
    /// Lets the assistant go.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// Carries out orders until the desk is closed.
    pub fn assist(&self) {
        while !self.closed.load(Ordering::Relaxed) {
            wait_until(|| !self.order.load(Ordering::Relaxed).is_null() || self.closed.load(Ordering::Relaxed));
            self.take_order();
        }
    }

    fn take_order(&self) {
        // SAFETY: `share` keeps an order alive until `done` is set, and the swap gives it to one thread only.
        if let Some(order) = unsafe { self.order.swap(std::ptr::null_mut(), Ordering::Acquire).as_ref() } {
            if !order.carry_out() {
                self.failed.store(true, Ordering::Relaxed);
            }
            self.done.store(true, Ordering::Release);
        }
    }
}

/// Calls `work` on equal ranges that cover `0..units`: one here, and one at each desk. A desk serves one caller at a time.
pub fn share(desks: &[Desk], units: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    if desks.is_empty() {
        return work(0..units);
    }
    let parts = desks.len() + 1;
    let range = |part: usize| if part < parts { part * units / parts..(part + 1) * units / parts } else { 0..0 };
    let orders: [Order; MAX_DESKS + 1] = std::array::from_fn(|part| Order { work, units: range(part) });
    for (desk, order) in desks.iter().zip(&orders[1..]) {
        desk.done.store(false, Ordering::Relaxed);
        desk.order.store(std::ptr::from_ref(order).cast_mut().cast(), Ordering::Release);
    }
    let succeeded = orders[0].carry_out();
    for desk in desks {
        // An assistant that the system has put aside must not hold up the caller.
        desk.take_order();
        wait_until(|| desk.done.load(Ordering::Acquire));
    }
    assert!(succeeded && !desks.iter().any(|desk| desk.failed.load(Ordering::Relaxed)), "a kernel failed");
}

fn wait_until(ready: impl Fn() -> bool) {
    let mut spins = 0;
    while !ready() {
        spins += 1;
        if spins < SPINS_BEFORE_YIELD { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}
