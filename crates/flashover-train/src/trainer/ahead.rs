//! Moving batches to a GPU while it works on the batch before them.

use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use flashover_profile::Helper;

use super::erased::{Batch, Batches};
use crate::Result;

/// `batches`, drawn on a thread of their own that stays one batch ahead.
pub(super) fn ahead(mut batches: Batches) -> Batches {
    let (sender, receiver) = mpsc::sync_channel(0);
    let helper = Helper::of_this_thread();
    let thread = thread::spawn(move || {
        // It ends early if the receiver has had enough.
        let _ = helper.run(|| batches.try_for_each(|batch| sender.send(batch).map_err(drop)));
    });
    Box::new(Ahead(Some((receiver, thread))))
}

struct Ahead(Option<(Receiver<Result<Batch>>, JoinHandle<()>)>);

impl Ahead {
    fn finish(&mut self) -> thread::Result<()> {
        self.0.take().map_or(Ok(()), |(receiver, thread)| {
            drop(receiver);
            thread.join()
        })
    }
}

impl Iterator for Ahead {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.0.as_ref()?.0.recv().ok();
        if batch.is_none() {
            // A panic must not pass for the end of the data.
            self.finish()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        batch
    }
}

impl Drop for Ahead {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
