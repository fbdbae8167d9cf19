//! Copies between the host and a card, through blocks of page-locked memory.
//!
//! A copy from ordinary memory may wait for the stream, and runs at a part of the bus's speed.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::{copy_nonoverlapping, null_mut};
use std::sync::{Arc, Mutex};

use super::api::driver::{self as sys, CUstream};
use super::context::{Context, Event, lock};
use super::driver::call;
use crate::backend::Address;
use crate::{Error, Result};

/// The bytes that are pinned at a time. It takes milliseconds, so small blocks share a slab.
pub const SLAB: usize = 4 << 20;

struct Block {
    memory: *mut c_void,
    /// The end of its last copy.
    event: Event,
}

#[derive(Default)]
struct Blocks {
    slabs: Vec<*mut c_void>,
    /// In the order in which the stream is done with them.
    queue: VecDeque<Block>,
}

/// Blocks of one size, for one stream. Its methods need the context to be current.
pub struct Pool {
    context: Arc<Context>,
    stream: CUstream,
    block_len: usize,
    most_slabs: usize,
    /// It is never held over a copy or a wait.
    blocks: Mutex<Blocks>,
}

// SAFETY: a block belongs to the queue or to the one thread that took it out.
unsafe impl Send for Pool {}
// SAFETY: as above, and the queue is behind a lock.
unsafe impl Sync for Pool {}

impl Pool {
    /// `block_len` divides [`SLAB`]. With `limit` bytes in flight, a copy waits for the oldest.
    pub fn new(context: &Arc<Context>, stream: CUstream, block_len: usize, limit: usize) -> Self {
        Self {
            context: context.clone(),
            stream,
            block_len,
            most_slabs: limit / SLAB,
            blocks: Mutex::default(),
        }
    }

    /// The card can fetch one block while the host fills the next.
    pub fn upload(&self, bytes: &[u8], to: Address) -> Result<()> {
        for (part, to) in bytes.chunks(self.block_len).zip(self.addresses(to)) {
            self.with_block(|Block { memory, event }| {
                // SAFETY: the block is ours and has the room. It is not reused before its event.
                unsafe {
                    copy_nonoverlapping(part.as_ptr(), memory.cast(), part.len());
                    call!(cuMemcpyHtoDAsync_v2(to, *memory, part.len(), self.stream))?;
                }
                event.record(self.stream)
            })?;
        }
        Ok(())
    }

    pub fn download(&self, from: Address, into: &mut [u8]) -> Result<()> {
        for (part, from) in into.chunks_mut(self.block_len).zip(self.addresses(from)) {
            self.with_block(|Block { memory, event }| {
                // SAFETY: the block is ours and has the room. It is not reused before its event.
                unsafe { call!(cuMemcpyDtoHAsync_v2(*memory, from, part.len(), self.stream)) }?;
                event.record(self.stream)?;
                event.wait()?;
                // SAFETY: the card has written that many bytes.
                unsafe { copy_nonoverlapping(memory.cast(), part.as_mut_ptr(), part.len()) };
                Ok(())
            })?;
        }
        Ok(())
    }

    fn addresses(&self, first: Address) -> impl Iterator<Item = Address> {
        (first..).step_by(self.block_len)
    }

    /// After an error the block leaves the pool, since its event may not cover its copy.
    fn with_block(&self, copy: impl FnOnce(&Block) -> Result<()>) -> Result<()> {
        let block = self.take()?;
        copy(&block)?;
        lock(&self.blocks).queue.push_back(block);
        Ok(())
    }

    /// A block that the card is done with.
    fn take(&self) -> Result<Block> {
        loop {
            let mut blocks = lock(&self.blocks);
            let is_full = blocks.slabs.len() >= self.most_slabs;
            let is_free = match blocks.queue.front() {
                Some(oldest) => oldest.event.is_complete()?,
                None => false,
            };
            let oldest = blocks.queue.pop_front_if(|_| is_free || is_full);
            drop(blocks);
            match oldest {
                Some(block) if is_free => return Ok(block),
                Some(block) => return block.event.wait().map(|()| block),
                None => self.grow()?,
            }
        }
    }

    fn grow(&self) -> Result<()> {
        let mut slab = null_mut();
        // SAFETY: the pointer is to a live pointer.
        unsafe { call!(cuMemHostAlloc(&mut slab, SLAB, 0)) }.map_err(|error| match error {
            Error::OutOfMemory => {
                Error::Failed("cuMemHostAlloc failed: the host is out of memory to pin".into())
            }
            error => error,
        })?;
        lock(&self.blocks).slabs.push(slab);
        for start in (0..SLAB).step_by(self.block_len) {
            let (memory, event) = (slab.wrapping_byte_add(start), Event::new(&self.context)?);
            lock(&self.blocks).queue.push_front(Block { memory, event });
        }
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.context.synchronize(self.stream).is_ok() {
            for &slab in &lock(&self.blocks).slabs {
                // SAFETY: the stream has finished every copy.
                unsafe { sys::cuMemFreeHost(slab) };
            }
        }
    }
}
