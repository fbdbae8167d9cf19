//! Worker threads that keep a bounded window of batches ready.
//!
//! Each batch is cut into one part for each worker. So a single batch of large images uses every
//! worker, while small samples share the cost of taking the lock. Whoever finishes a batch's last
//! part collates it.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use flashover_profile::{Helper, span};

use super::Loaded;
use super::plan::Plan;
use crate::{Dataset, Error, Result};

const NO_USER_CODE: &str = "nothing that can panic runs under the lock";

pub(super) struct Prefetcher<D: Dataset, B> {
    shared: Arc<Shared<D, B>>,
    workers: Vec<JoinHandle<()>>,
}

struct Shared<D: Dataset, B> {
    plan: Plan<D, B>,
    part_size: usize,
    capacity: usize,
    window: Mutex<Window<D::Item, B>>,
    room: Condvar,
    ready: Condvar,
    stopped: AtomicBool,
}

/// The batches that are under way or ready, starting with number `first`.
struct Window<T, B> {
    first: usize,
    slots: VecDeque<Slot<T, B>>,
    /// The batch and the turn that the next part begins at.
    next: (usize, usize),
}

struct Slot<T, B> {
    /// Finished parts, each with its first turn.
    parts: Vec<(usize, Result<Vec<T>>)>,
    missing: usize,
    loaded: Option<Result<Loaded<B>>>,
}

pub(super) fn start<D: Dataset, B: Send + 'static>(
    plan: Plan<D, B>,
    workers: usize,
    prefetch: usize,
) -> Result<Prefetcher<D, B>> {
    let workers = workers.min(plan.batches() * plan.batch_size()).max(1);
    let shared = Arc::new(Shared {
        part_size: plan.batch_size().div_ceil(workers),
        capacity: prefetch.max(workers.div_ceil(plan.batch_size())),
        plan,
        window: Mutex::new(Window {
            first: 0,
            slots: VecDeque::new(),
            next: (0, 0),
        }),
        room: Condvar::new(),
        ready: Condvar::new(),
        stopped: AtomicBool::new(false),
    });
    let mut prefetcher = Prefetcher {
        shared,
        workers: Vec::new(),
    };
    for number in 0..workers {
        let shared = Arc::clone(&prefetcher.shared);
        let worker = thread::Builder::new().name(format!("loader-{number}"));
        let helper = Helper::of_this_thread();
        let worker = worker
            .spawn(move || helper.run(|| shared.work()))
            .map_err(|cause| {
                Error::failure(format!("cannot start loader thread {number}: {cause}"))
                    .help("use fewer workers")
            })?;
        prefetcher.workers.push(worker);
    }
    Ok(prefetcher)
}

impl<D: Dataset, B> Shared<D, B> {
    fn lock(&self) -> MutexGuard<'_, Window<D::Item, B>> {
        self.window.lock().expect(NO_USER_CODE)
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    fn work(&self) {
        while let Some((batch, turns)) = self.claim() {
            let reading = span("read samples");
            let items = turns.clone().take_while(|_| !self.is_stopped());
            let items = items.map(|turn| self.plan.read(turn)).collect();
            drop(reading);
            if self.is_stopped() {
                return;
            }
            if let Some(items) = self.hand_in(batch, turns, items) {
                let loaded = items.and_then(|items| self.plan.collate(batch, items));
                self.lock().slot(batch).loaded = Some(loaded);
                self.ready.notify_one();
            }
        }
    }

    /// Waits for room in the window, and takes the next part.
    fn claim(&self) -> Option<(usize, Range<usize>)> {
        let is_full = |window: &mut Window<_, _>| {
            window.next.0 - window.first >= self.capacity && !self.is_stopped()
        };
        let mut window = self
            .room
            .wait_while(self.lock(), is_full)
            .expect(NO_USER_CODE);
        let (batch, start) = window.next;
        if self.is_stopped() || batch >= self.plan.batches() {
            return None;
        }
        let turns = self.plan.turns(batch);
        if start == turns.start {
            window.slots.push_back(Slot {
                parts: Vec::new(),
                missing: turns.len(),
                loaded: None,
            });
        }
        let end = turns.end.min(start + self.part_size);
        window.next = (batch + usize::from(end == turns.end), end);
        Some((batch, start..end))
    }

    /// Stores a part. If it was the last, returns the batch's items or its earliest error.
    fn hand_in(
        &self,
        batch: usize,
        turns: Range<usize>,
        items: Result<Vec<D::Item>>,
    ) -> Option<Result<Vec<D::Item>>> {
        let mut parts = {
            let mut window = self.lock();
            let slot = window.slot(batch);
            slot.parts.push((turns.start, items));
            slot.missing -= turns.len();
            (slot.missing == 0).then(|| mem::take(&mut slot.parts))?
        };
        parts.sort_unstable_by_key(|(start, _)| *start);
        let all = Vec::with_capacity(self.plan.batch_size());
        Some(parts.into_iter().try_fold(all, |mut all, (_, part)| {
            all.extend(part?);
            Ok(all)
        }))
    }
}

impl<T, B> Window<T, B> {
    fn slot(&mut self, batch: usize) -> &mut Slot<T, B> {
        &mut self.slots[batch - self.first]
    }
}

impl<D: Dataset, B> Iterator for Prefetcher<D, B> {
    type Item = Result<Loaded<B>>;

    fn next(&mut self) -> Option<Self::Item> {
        let shared = &self.shared;
        let window = shared.lock();
        if window.first == shared.plan.batches() {
            return None;
        }
        let is_pending = |window: &mut Window<_, _>| {
            window
                .slots
                .front()
                .is_none_or(|slot| slot.loaded.is_none())
        };
        let mut window = shared
            .ready
            .wait_while(window, is_pending)
            .expect(NO_USER_CODE);
        window.first += 1;
        let slot = window.slots.pop_front();
        drop(window);
        shared.room.notify_all();
        slot?.loaded
    }
}

impl<D: Dataset, B> Drop for Prefetcher<D, B> {
    fn drop(&mut self) {
        // Under the lock, so that no worker is between its check and its wait.
        let window = self.shared.lock();
        self.shared.stopped.store(true, Ordering::Relaxed);
        drop(window);
        self.shared.room.notify_all();
        for worker in self.workers.drain(..) {
            // The user's panics have become errors, so there is nothing to pass on.
            let _ = worker.join();
        }
    }
}
