//! Lets one training use the cores that no other training needs.
//!
//! A layer takes microseconds, less than waking a sleeping thread does, so assistants spin between layers. Kernels split
//! their work by output, so the results do not depend on who takes which part.
#![allow(unsafe_code)]

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use fearless_simd::Simd;

/// A head's layers are too small to gain from more threads.
const MAX_ASSISTANTS: usize = 3;
/// Work of fewer vector operations is done sooner than another core could fetch its inputs.
const MIN_SHARED_COST: usize = 6000;
const SPINS_BEFORE_YIELD: usize = 2000;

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
struct Desk {
    /// Whoever swaps the order out carries it out.
    order: AtomicPtr<Order<'static>>,
    done: AtomicBool,
    closed: AtomicBool,
    failed: AtomicBool,
}

impl Desk {
    fn assist(&self) {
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
macro_rules! split {
    ($crew:expr, $units:expr, $cost:expr, |$range:ident| $body:expr $(,)?) => {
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
        self.desks.iter().for_each(|desk| desk.closed.store(true, Ordering::Relaxed));
    }
}

fn share(desks: &[Desk], units: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    if desks.is_empty() {
        return work(0..units);
    }
    let parts = desks.len() + 1;
    let orders: [Order; MAX_ASSISTANTS + 1] =
        std::array::from_fn(|part| Order { work, units: part * units / parts..(part + 1) * units / parts });
    for (desk, order) in desks.iter().zip(&orders[1..]) {
        desk.done.store(false, Ordering::Relaxed);
        desk.order.store(std::ptr::from_ref(order).cast_mut().cast(), Ordering::Release);
    }
    let succeeded = orders[0].carry_out();
    for desk in desks {
        // An assistant that the system has put aside must not hold up the training.
        desk.take_order();
        wait_until(|| desk.done.load(Ordering::Acquire));
    }
    assert!(succeeded && !desks.iter().any(|desk| desk.failed.load(Ordering::Relaxed)), "a training kernel failed");
}

fn wait_until(ready: impl Fn() -> bool) {
    let mut spins = 0;
    while !ready() {
        spins += 1;
        if spins < SPINS_BEFORE_YIELD { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}
