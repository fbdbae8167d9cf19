//! Where the threads of a process wait for each other and swap what they bring.

use std::any::Any;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::{Error, Result, lock};

type Offer = Arc<dyn Any + Send + Sync>;

/// A room for each channel. A failure closes them all.
pub(super) struct Rooms {
    /// The rank of thread 0.
    first_rank: usize,
    threads: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    rooms: Vec<Vec<Place>>,
    failure: Option<Error>,
}

/// One thread's place in a room.
#[derive(Clone, Default)]
struct Place {
    offer: Option<Offer>,
    /// Everyone's offers, from when the last is made until this thread wakes.
    answer: Option<Vec<Offer>>,
    has_left: bool,
}

impl Rooms {
    pub(super) fn new(first_rank: usize, threads: usize) -> Self {
        Self {
            first_rank,
            threads,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// The number of a new room.
    pub(super) fn open(&self) -> usize {
        let rooms = &mut lock(&self.state).rooms;
        rooms.push(vec![Place::default(); self.threads]);
        rooms.len() - 1
    }

    /// Every thread's offer. Once all have made theirs, no later failure undoes that.
    pub(super) fn swap<T: Send + Sync + 'static>(
        &self,
        room: usize,
        thread: usize,
        offer: T,
    ) -> Result<Vec<Arc<T>>> {
        let mut state = lock(&self.state);
        state.failure.clone().map_or(Ok(()), Err)?;
        let places = &mut state.rooms[room];
        places[thread].offer = Some(Arc::new(offer));
        if places.iter().all(|place| place.offer.is_some()) {
            let offers: Vec<_> = places.iter_mut().flat_map(|it| it.offer.take()).collect();
            for place in places {
                place.answer = Some(offers.clone());
            }
            self.changed.notify_all();
        }
        loop {
            if let Some(offers) = state.rooms[room][thread].answer.take() {
                let typed = |offer: Offer| offer.downcast().map_err(|_| out_of_step());
                return offers.into_iter().map(typed).collect();
            }
            state.failure.clone().map_or(Ok(()), Err)?;
            if let Some(gone) = state.rooms[room].iter().position(|place| place.has_left) {
                return Err(Error::left(self.first_rank + gone));
            }
            state = (self.changed.wait(state)).unwrap_or_else(PoisonError::into_inner);
        }
    }

    pub(super) fn leave(&self, room: usize, thread: usize) {
        lock(&self.state).rooms[room][thread].has_left = true;
        self.changed.notify_all();
    }

    /// Makes every swap from now on fail, with the first error that was given.
    pub(super) fn close(&self, error: Error) {
        lock(&self.state).failure.get_or_insert(error);
        self.changed.notify_all();
    }
}

pub(super) fn out_of_step() -> Error {
    Error::failure("the ranks are out of step: their collective calls differ in kind or length")
}
