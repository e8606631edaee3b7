//! Running jobs in this process.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::time::SystemTime;

use anyhow::{Result, anyhow};

use super::queue::{Outcome, Queue};
use crate::job::{AnyJob, Span, Worker};

pub(super) fn serve(queue: &Queue, number: usize) {
    while let Some(ticket) = queue.pop() {
        let outcome = run(&*ticket.job, &Worker { number, advance: &|units| ticket.advance(units) });
        ticket.finish(outcome);
    }
}

pub(super) fn run(job: &dyn AnyJob, worker: &Worker) -> Outcome {
    let start = SystemTime::now();
    (worker.advance)(0);
    match catch_panic(|| job.run(worker)) {
        Ok(()) => Outcome::Done(Span::since(start)),
        Err(error) => Outcome::Failed(format!("{error:#}")),
    }
}

/// Does the heavy part of a job on a thread of rayon's pool.
pub fn on_thread_pool<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread_local!(static HAS_JOB: Cell<bool> = const { Cell::new(false) });

    let mut work = Some(work);
    loop {
        // A thread that waits for a piece of its own job takes other work meanwhile. It must not take a whole
        // job, behind which its own would be stuck, so it hands this one back for a free thread.
        let output = rayon::scope(|_| {
            let work = work.take_if(|_| !HAS_JOB.replace(true))?;
            let output = catch_panic(work);
            HAS_JOB.set(false);
            Some(output)
        });
        if let Some(output) = output {
            return output;
        }
    }
}

/// Turns a panic into an error, so that it fails one run and leaves the others going.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the engine has a fault; see above")))
}
