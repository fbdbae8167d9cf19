//! A card, and values in its memory.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::backend::{Address, Backend, Pending};
use crate::pool::{Block, Pool, block_size};
use crate::{Error, Result};

/// A card with its memory. Clones share it.
#[derive(Clone)]
pub struct Card(Arc<Shared>);

struct Shared {
    backend: Arc<dyn Backend>,
    pool: Mutex<Pool>,
}

impl Card {
    /// One that has allocated nothing yet.
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let pool = Mutex::default();
        Self(Arc::new(Shared { backend, pool }))
    }

    /// What runs its work.
    pub fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    /// The bytes that its arrays and arenas hold.
    pub fn memory_in_use(&self) -> usize {
        self.0.pool().in_use
    }

    /// A copy of `bytes`.
    pub fn upload(&self, bytes: &[u8]) -> Result<Array> {
        let array = self.allocate(bytes.len())?;
        array.write(bytes).map(|()| array)
    }

    /// A copy of `bytes` that is made while the card works on what is queued after this.
    pub fn upload_async(&self, bytes: &[u8]) -> Result<Uploading> {
        let array = self.allocate(bytes.len())?;
        let pending = self.backend().upload_async(bytes, array.address())?;
        Ok(Uploading { array, pending })
    }

    pub(crate) fn allocate(&self, bytes: usize) -> Result<Array> {
        self.allocate_within(bytes, 2)
    }

    /// A last or a validation batch takes the arena of a full training batch. A small program must
    /// not, since the model would need a second one while it holds that.
    pub(crate) fn allocate_arena(&self, bytes: usize) -> Result<Array> {
        self.allocate_within(bytes, 32)
    }

    /// It takes a free block of up to so many `times` its size.
    fn allocate_within(&self, bytes: usize, times: usize) -> Result<Array> {
        let size = block_size(bytes);
        let reused = self.0.pool().take(size, times * size);
        let block = match reused {
            Some(block) => block,
            None => Block {
                address: self.retry_if_out_of_memory(|| self.backend().allocate(size))?,
                bytes: size,
            },
        };
        self.0.pool().in_use += block.bytes;
        let card = self.clone();
        Ok(Array {
            allocation: Arc::new(Allocation { card, block }),
            bytes: 0..bytes,
        })
    }

    /// If `work` runs out of memory, it runs again once the driver has the free blocks back.
    pub(crate) fn retry_if_out_of_memory<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        match work() {
            Err(Error::OutOfMemory) => {
                self.0.release();
                work()
            }
            outcome => outcome,
        }
    }
}

impl PartialEq for Card {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Shared {
    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn release(&self) {
        let free = self.pool().drain();
        free.into_iter().for_each(|it| self.backend.free(it));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.release();
    }
}

struct Allocation {
    card: Card,
    block: Block,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut pool = self.card.0.pool();
        pool.in_use -= self.block.bytes;
        pool.put(self.block);
    }
}

/// Values on a card, of 4 bytes each unless they are pixels. Clones share them.
#[derive(Clone)]
pub struct Array {
    allocation: Arc<Allocation>,
    bytes: Range<usize>,
}

impl Array {
    /// The card that holds them.
    pub fn card(&self) -> &Card {
        &self.allocation.card
    }

    /// Where they start.
    pub fn address(&self) -> Address {
        self.allocation.block.address + self.bytes.start as Address
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.bytes.len() / 4
    }

    /// The values, once the card has done all that is queued.
    pub fn read(&self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.count()];
        let into = bytemuck::cast_slice_mut(&mut values);
        self.card().backend().download(self.address(), into)?;
        Ok(values)
    }

    /// Replaces them. It is only for an array that nothing else has seen yet.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        assert_eq!(bytes.len(), self.bytes.len());
        self.card().backend().upload(bytes, self.address())
    }

    /// So many values from `start` on.
    pub(crate) fn part(&self, start: usize, count: usize) -> Self {
        assert!(start + count <= self.count());
        let start = self.bytes.start + 4 * start;
        Self {
            allocation: self.allocation.clone(),
            bytes: start..start + 4 * count,
        }
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes on a card", self.bytes.len())
    }
}

/// An array on its way to a card.
pub struct Uploading {
    array: Array,
    pending: Box<dyn Pending>,
}

impl Uploading {
    /// The array, for all work that is queued from now on.
    pub fn arrive(&self) -> Result<Array> {
        self.pending.join().map(|()| self.array.clone())
    }
}

impl Drop for Uploading {
    fn drop(&mut self) {
        // The copy must not land on the next owner of the memory. A card that fails has none.
        let _ = self.pending.join();
    }
}

impl fmt::Debug for Uploading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.array.fmt(f)
    }
}
