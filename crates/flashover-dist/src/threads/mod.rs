//! The engine for ranks that are threads of one process.

mod rooms;

use std::sync::Arc;

use crate::collective::check_root;
use crate::number::{self, Number};
use crate::{Collective, Error, Result, Values, gather};
use rooms::{Rooms, out_of_step};

/// A collective for each of `count` threads of this process.
///
/// With `across`, which joins this process to others that have as many, values are summed within
/// each process and then across them. A thread's rank is `across.rank() * count + index`.
///
/// Once one is dropped, as when its thread panics, the calls of the others fail.
pub fn replicas(count: usize, across: Option<Arc<dyn Collective>>) -> Vec<Arc<dyn Collective>> {
    if let (1, Some(across)) = (count, &across) {
        return vec![across.clone()];
    }
    let first_rank = across.as_ref().map_or(0, |across| across.rank()) * count;
    let rooms = Arc::new(Rooms::new(first_rank, count));
    let room = rooms.open();
    let replica = |index| -> Arc<dyn Collective> {
        Arc::new(Replica {
            index,
            count,
            rooms: rooms.clone(),
            room,
            across: across.clone(),
        })
    };
    (0..count).map(replica).collect()
}

struct Replica {
    index: usize,
    count: usize,
    rooms: Arc<Rooms>,
    room: usize,
    /// Only thread 0 sends through it.
    across: Option<Arc<dyn Collective>>,
}

impl Replica {
    fn swap<T: Send + Sync + 'static>(&self, offer: T) -> Result<Vec<Arc<T>>> {
        let offers = self.rooms.swap(self.room, self.index, offer);
        offers.inspect_err(|error| self.fail(error.clone()))
    }

    /// What `work` gives on thread 0, which alone runs it.
    fn lead<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Arc<T>>
    where
        T: Send + Sync + 'static,
    {
        let outcome = (self.index == 0).then(|| work().map(Arc::new));
        Option::clone(&self.swap(outcome)?[0]).ok_or_else(out_of_step)?
    }

    fn fail(&self, error: Error) {
        self.rooms.close(error);
        if let Some(across) = &self.across {
            across.abort();
        }
    }

    /// Each thread sums its own part of everyone's values.
    fn sum<T: Number>(&self, values: &mut [T]) -> Result<()>
    where
        for<'a> Values<'a>: From<&'a mut [T]>,
    {
        let length = values.len();
        let part = |index| length * index / self.count..length * (index + 1) / self.count;
        let copies = self.swap(values.to_vec())?;
        if copies.iter().any(|copy| copy.len() != length) {
            return Err(out_of_step());
        }
        let rows: Vec<_> = copies.iter().map(|copy| &copy[part(self.index)]).collect();
        let sums = number::sum(&rows);
        drop(copies);
        let parts = self.swap(sums)?;
        let Some(across) = &self.across else {
            for (index, sums) in parts.iter().enumerate() {
                values[part(index)].copy_from_slice(sums);
            }
            return Ok(());
        };
        values.copy_from_slice(&self.lead(|| {
            let parts: Vec<_> = parts.iter().map(|sums| sums.as_slice()).collect();
            let mut sums = parts.concat();
            across.all_reduce(sums.as_mut_slice().into())?;
            Ok(sums)
        })?);
        Ok(())
    }

    fn process(&self) -> (usize, usize) {
        let across = self.across.as_ref();
        across.map_or((0, 1), |across| (across.rank(), across.world_size()))
    }
}

impl Collective for Replica {
    fn rank(&self) -> usize {
        self.process().0 * self.count + self.index
    }

    fn world_size(&self) -> usize {
        self.process().1 * self.count
    }

    fn name(&self) -> String {
        match &self.across {
            Some(across) => format!("threads+{}", across.name()),
            None => "threads".into(),
        }
    }

    fn all_reduce(&self, values: Values<'_>) -> Result<()> {
        match values {
            Values::F32(values) => self.sum(values),
            Values::F64(values) => self.sum(values),
            Values::Bf16(values) => self.sum(values),
        }
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()> {
        check_root(root, self.world_size())?;
        let thread = root % self.count;
        let mine = (self.index == thread).then(|| Arc::new(bytes.to_vec()));
        let offers = self.swap((bytes.len(), root, mine))?;
        if offers.iter().any(|it| (it.0, it.1) != (bytes.len(), root)) {
            return Err(out_of_step());
        }
        let mut sent = offers[thread].2.clone().ok_or_else(out_of_step)?;
        if let Some(across) = &self.across {
            sent = self.lead(|| {
                let mut sent = sent.to_vec();
                across.broadcast(&mut sent, root / self.count)?;
                Ok(sent)
            })?;
        }
        bytes.copy_from_slice(&sent);
        Ok(())
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let here = self.swap(bytes.to_vec())?;
        let Some(across) = &self.across else {
            return Ok(here.into_iter().map(Arc::unwrap_or_clone).collect());
        };
        let everywhere = self.lead(|| {
            let packed = gather::pack(here.iter().map(|bytes| bytes.as_slice()));
            let unpack = |(process, packed): (usize, &Vec<u8>)| {
                let messages = gather::unpack(packed).filter(|them| them.len() == self.count);
                messages.ok_or_else(|| {
                    Error::bad_input(format!(
                        "process {} has {} replicas, and process {process} has another number\n  help: give every process the same --devices",
                        across.rank(),
                        self.count
                    ))
                })
            };
            let all = across.all_gather(&packed)?;
            let all: Result<Vec<_>> = all.iter().enumerate().map(unpack).collect();
            Ok(all?.concat())
        })?;
        Ok(Arc::unwrap_or_clone(everywhere))
    }

    fn duplicate(&self) -> Result<Arc<dyn Collective>> {
        let (room, across) = Arc::unwrap_or_clone(self.lead(|| {
            let across = self.across.as_ref().map(|across| across.duplicate());
            Ok((self.rooms.open(), across.transpose()?))
        })?);
        Ok(Arc::new(Self {
            rooms: self.rooms.clone(),
            room,
            across,
            ..*self
        }))
    }

    fn abort(&self) {
        self.fail(Error::left(self.rank()));
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.rooms.leave(self.room, self.index);
        // Another thread may still hold this rank's duplicates.
        if std::thread::panicking() {
            self.abort();
        }
    }
}
