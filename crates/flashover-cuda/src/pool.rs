//! The memory that a card has given, kept for reuse: the driver's own calls wait for the card.
//!
//! A block is free as soon as its last use is queued, since any later use is queued behind that.

use std::collections::BTreeMap;

use crate::backend::{ALIGNMENT, Address};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Block {
    pub address: Address,
    pub bytes: usize,
}

#[derive(Default)]
pub(crate) struct Pool {
    free: BTreeMap<usize, Vec<Address>>,
    pub in_use: usize,
}

/// The size of a new block for so many `bytes`. Rounding lets similar requests share blocks.
pub(crate) fn block_size(bytes: usize) -> usize {
    let step = (bytes.next_power_of_two() / 64).clamp(ALIGNMENT, 1 << 21);
    bytes.max(1).next_multiple_of(step)
}

impl Pool {
    /// The smallest free block from `least` up to `most` bytes. Of equals it is the last one freed,
    /// so that an arena keeps its address from step to step.
    pub fn take(&mut self, least: usize, most: usize) -> Option<Block> {
        let (&bytes, addresses) = self.free.range_mut(least..=most).next()?;
        let address = addresses.pop()?;
        if addresses.is_empty() {
            self.free.remove(&bytes);
        }
        Some(Block { address, bytes })
    }

    pub fn put(&mut self, block: Block) {
        (self.free.entry(block.bytes).or_default()).push(block.address);
    }

    /// All free blocks, to give back to the driver.
    pub fn drain(&mut self) -> Vec<Address> {
        let free = std::mem::take(&mut self.free);
        free.into_values().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_block_that_fits_is_taken_once() {
        let mut pool = Pool::default();
        for (address, bytes) in [(1, 512), (2, 2048), (3, 512), (4, 256)] {
            pool.put(Block { address, bytes });
        }
        let taken = [(); 3].map(|()| pool.take(300, 1024).map(|it| it.address));
        assert_eq!(taken, [Some(3), Some(1), None]);
        assert_eq!(pool.drain(), [4, 2]);
    }

    #[test]
    fn a_block_holds_its_bytes_and_wastes_little() {
        for bytes in (0..34).flat_map(|power| [0, 1, 77].map(|more| (1_usize << power) + more)) {
            let size = block_size(bytes);
            assert!(size >= bytes && size.is_multiple_of(ALIGNMENT), "{bytes}");
            assert!(size - bytes <= ALIGNMENT.max(bytes / 32), "{bytes}");
        }
    }
}
