//! NVIDIA's cards, which Flashover's own executor runs on.
//!
//! Burn has no device for them. Their tensors are tensors of its CPU device whose values stay on
//! the card until something else reads them. As in CUDA itself, each thread has a current card.
//!
//! It is for Flashover's own crates, and any release may change it.
#![doc(hidden)]

mod driver;
#[allow(unsafe_code)]
mod lazy;
mod tensors;

use std::cell::RefCell;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use flashover_cuda::backend::{Backend, Group};

use crate::graph::cuda::Programs;
use crate::precision::Precision;
pub(super) use driver::{count, open, properties};
pub use driver::{obstacle, offer};
pub(crate) use tensors::{resident, to_tensor};

/// The prefix of the panic message of a card that has failed.
pub(super) const FAULT: &str = "CUDA: ";

/// An open card. Clones share it.
#[derive(Clone)]
pub struct Card {
    shared: Arc<Shared>,
    pub(crate) always_fuses: bool,
}

struct Shared {
    memory: flashover_cuda::Card,
    /// Where it keeps the checks that it has passed.
    cache: Option<PathBuf>,
    passed: Mutex<Vec<String>>,
    tensors: Mutex<tensors::Copies>,
    programs: Mutex<Programs>,
}

thread_local! {
    /// Those that this thread has opened. The last is its current one.
    static CARDS: RefCell<Vec<Card>> = const { RefCell::new(Vec::new()) };
}

/// The card that this thread's graphs run on, if any.
pub fn current() -> Option<Card> {
    CARDS.with_borrow(|cards| cards.last().cloned())
}

/// The cards that this thread has opened, in that order.
pub fn opened() -> Vec<Card> {
    CARDS.with_borrow(Clone::clone)
}

/// Has this thread compute on the CPU again.
pub fn close_all() {
    CARDS.take();
}

/// Has this thread compute on `card`, or on the CPU, until the result is dropped.
pub fn enter(card: Option<Card>) -> Entered {
    Entered(CARDS.replace(Vec::from_iter(card)))
}

/// Gives the thread its earlier cards back when it is dropped.
#[must_use = "the card is this thread's only as long as this value lives"]
pub struct Entered(Vec<Card>);

impl Drop for Entered {
    fn drop(&mut self) {
        CARDS.set(std::mem::take(&mut self.0));
    }
}

impl Card {
    /// One that keeps the record of its checks in the folder `cache`.
    pub fn new(backend: Arc<dyn Backend>, cache: Option<PathBuf>) -> Self {
        let shared = Arc::new(Shared {
            memory: flashover_cuda::Card::new(backend),
            cache,
            passed: Mutex::default(),
            tensors: Mutex::default(),
            programs: Mutex::default(),
        });
        Self {
            shared,
            always_fuses: false,
        }
    }

    /// The same card, whose programs take every fused engine, as a check must.
    #[must_use]
    pub fn always_fusing(self) -> Self {
        Self {
            always_fuses: true,
            ..self
        }
    }

    /// What runs its work.
    pub fn backend(&self) -> &dyn Backend {
        self.shared.memory.backend()
    }

    /// Whether it can compute in `precision`.
    pub fn supports(&self, precision: Precision) -> bool {
        supports(self.backend().properties().capability, precision)
    }

    pub(crate) fn memory(&self) -> &flashover_cuda::Card {
        &self.shared.memory
    }

    pub(crate) fn programs(&self) -> MutexGuard<'_, Programs> {
        lock(&self.shared.programs)
    }

    /// The checks that it has passed in this process, and the folder of those from before.
    pub(super) fn passed(&self) -> (MutexGuard<'_, Vec<String>>, Option<PathBuf>) {
        let folder = self.shared.cache.as_ref().map(|it| it.join("checks"));
        (lock(&self.shared.passed), folder)
    }

    pub(super) fn make_current(self) {
        CARDS.with_borrow_mut(|cards| {
            cards.retain(|it| it.memory() != self.memory());
            cards.push(self);
        });
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.backend().properties().model)
    }
}

/// Products of bf16 came with Ampere.
pub(super) fn supports(capability: u32, precision: Precision) -> bool {
    precision != Precision::Bf16Mixed || capability >= 80
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Neither a backward pass nor the reading of a tensor can return an error. So a card's failure is
/// a panic, as with Burn's GPUs, and [`catch_out_of_memory`](super::catch_out_of_memory) catches it.
pub(crate) trait OrFault<T> {
    fn or_fault(self) -> T;
}

impl<T> OrFault<T> for flashover_cuda::Result<T> {
    fn or_fault(self) -> T {
        self.unwrap_or_else(|error| match error {
            flashover_cuda::Error::OutOfMemory => panic!(
                "{FAULT}the GPU has run out of memory\n  help: {}",
                super::memory::ADVICE
            ),
            _ => panic!("{FAULT}{error}"),
        })
    }
}
