//! Moving batches to a GPU while it works on the batch before them.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use flashover_profile::Helper;

use super::erased::{Batch, Batches};
use crate::Result;

/// The job queue of a worker thread.
type Worker = Sender<Box<dyn FnOnce() + Send>>;

/// Threads that wait for another pass. Burn gives each thread that uses a GPU a stream with pools
/// of memory, and never frees those, so a new thread for each epoch would use the GPU up.
fn idle() -> MutexGuard<'static, Vec<Worker>> {
    static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn start_worker() -> Worker {
    let (worker, jobs): (Worker, _) = mpsc::channel();
    thread::spawn(move || jobs.into_iter().for_each(|job| job()));
    worker
}

/// `batches`, drawn on another thread that stays one batch ahead.
pub(super) fn ahead(mut batches: Batches) -> Batches {
    let ((sender, receiver), (report, outcome)) = (mpsc::sync_channel(0), mpsc::channel());
    let helper = Helper::of_this_thread();
    let draw = move || {
        // It ends early if the receiver has had enough.
        let _ = helper.run(|| batches.try_for_each(|batch| sender.send(batch).map_err(drop)));
    };
    let job = move || drop(report.send(panic::catch_unwind(AssertUnwindSafe(draw))));
    let worker = idle().pop().unwrap_or_else(start_worker);
    (worker.send(Box::new(job))).expect("a worker outlives its jobs");
    Box::new(Ahead(Some(Prefetch {
        receiver,
        outcome,
        worker,
    })))
}

struct Prefetch {
    receiver: Receiver<Result<Batch>>,
    outcome: Receiver<thread::Result<()>>,
    worker: Worker,
}

struct Ahead(Option<Prefetch>);

impl Ahead {
    fn finish(&mut self) -> thread::Result<()> {
        let Some(pass) = self.0.take() else {
            return Ok(());
        };
        drop(pass.receiver);
        let outcome = pass.outcome.recv().expect("a job reports its end");
        idle().push(pass.worker);
        outcome
    }
}

impl Iterator for Ahead {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.0.as_ref()?.receiver.recv().ok();
        if batch.is_none() {
            // A panic must not pass for the end of the data.
            (self.finish()).unwrap_or_else(|panic| panic::resume_unwind(panic));
        }
        batch
    }
}

impl Drop for Ahead {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn one_thread_serves_pass_after_pass_even_if_one_panics() {
        let thread_of_a_pass = || {
            let named = std::iter::repeat_with(|| Err(anyhow!("{:?}", thread::current().id())));
            let first = ahead(Box::new(named)).next().unwrap();
            first.err().unwrap().to_string()
        };
        let first = thread_of_a_pass();
        assert_ne!(first, format!("{:?}", thread::current().id()));
        let broken = || ahead(Box::new(std::iter::from_fn(|| panic!("broken")))).count();
        assert!(panic::catch_unwind(broken).is_err());
        assert_eq!(thread_of_a_pass(), first);
    }
}
