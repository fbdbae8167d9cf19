//! A card's memory, on the heap.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;

use flashover_cuda::backend::{ALIGNMENT, Address};

pub struct Memory {
    /// The bytes of each allocation, by its address.
    blocks: Mutex<BTreeMap<Address, usize>>,
    most: Option<usize>,
    is_dry: bool,
}

fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, ALIGNMENT).unwrap()
}

impl Memory {
    pub fn new(most: Option<usize>, is_dry: bool) -> Self {
        Self {
            blocks: Mutex::default(),
            most,
            is_dry,
        }
    }

    /// It holds NaNs of every type, which show in whatever reads it before it is written.
    pub fn allocate(&self, bytes: usize) -> Option<Address> {
        assert!(bytes > 0);
        let mut blocks = self.blocks.lock().unwrap();
        if (self.most).is_some_and(|most| blocks.values().sum::<usize>() + bytes > most) {
            return None;
        }
        let address = match (self.is_dry, blocks.last_key_value()) {
            (true, last) => last.map_or(1 << 20, |(start, len)| start + *len as Address),
            // SAFETY: the size is not 0, and only the new memory is written.
            (false, _) => unsafe {
                let start = ptr::NonNull::new(alloc::alloc(layout(bytes)))?;
                start.write_bytes(0xff, bytes);
                start.as_ptr() as Address
            },
        };
        blocks.insert(address, bytes);
        Some(address)
    }

    pub fn free(&self, address: Address) {
        let bytes = self.blocks.lock().unwrap().remove(&address).unwrap();
        if !self.is_dry {
            // SAFETY: it was allocated with this layout, and is listed no more.
            unsafe { alloc::dealloc(address as *mut u8, layout(bytes)) };
        }
    }

    /// Whether there are real bytes. They must lie within one allocation.
    fn has(&self, address: Address, bytes: usize) -> bool {
        let blocks = self.blocks.lock().unwrap();
        let (start, len) = blocks.range(..=address).next_back().unwrap();
        assert!(
            (address - start) as usize + bytes <= *len,
            "beyond an allocation"
        );
        !self.is_dry
    }

    pub fn write(&self, to: Address, bytes: &[u8]) {
        if self.has(to, bytes.len()) {
            // SAFETY: the target has been checked, and no reference into it exists.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to as *mut u8, bytes.len()) };
        }
    }

    pub fn read(&self, from: Address, into: &mut [u8]) {
        match self.has(from, into.len()) {
            // SAFETY: likewise for the source, which is initialised.
            true => unsafe {
                ptr::copy_nonoverlapping(from as *const u8, into.as_mut_ptr(), into.len());
            },
            false => into.fill(0),
        }
    }
}
