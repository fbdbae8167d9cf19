//! The replicas of one process, which can hand each other values of any type.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Context as _;

use crate::{Output, Result};

/// It is empty for a process's only replica.
#[derive(Default)]
pub(super) struct Neighbours {
    index: usize,
    count: usize,
    /// To and from each replica, this one included.
    senders: Mutex<Vec<Sender<Output>>>,
    receivers: Mutex<Vec<Receiver<Output>>>,
    first_to_leave: Arc<OnceLock<usize>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Neighbours {
    /// The first of them to [`leave`](Self::leave) puts its index in `first_to_leave`.
    pub fn new(count: usize, first_to_leave: &Arc<OnceLock<usize>>) -> Vec<Self> {
        let one = |index| Self {
            index,
            count,
            first_to_leave: first_to_leave.clone(),
            ..Self::default()
        };
        let all: Vec<_> = (0..count).map(one).collect();
        for (from, to) in (all.iter()).flat_map(|from| all.iter().map(move |to| (from, to))) {
            let (sender, receiver) = mpsc::channel();
            lock(&from.senders).push(sender);
            lock(&to.receivers).push(receiver);
        }
        all
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn is_first(&self) -> bool {
        self.index == 0
    }

    pub fn share(&self, own: Output) -> Result<Vec<Output>> {
        for sender in lock(&self.senders).iter() {
            // One that has left is found below.
            let _ = sender.send(own.clone());
        }
        let receive = |from: &Receiver<_>| from.recv().context("another replica has failed");
        lock(&self.receivers).iter().map(receive).collect()
    }

    pub fn leave(&self) {
        self.first_to_leave.get_or_init(|| self.index);
        lock(&self.senders).clear();
    }
}
