//! Running out of a GPU's memory.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::cuda::FAULT;
use crate::Error;

pub(super) const ADVICE: &str = "lower --batch-size, and raise --accumulate-grad-batches to keep the same steps; or use --precision 16-mixed";

/// How Burn's back ends word a refused allocation.
const SIGNS: [&str; 4] = [
    "out of device memory",
    "can't allocate buffer of size",
    "Out of Memory",
    "OUT_OF_MEMORY",
];

/// How many panics of any thread have shown one of the [`SIGNS`].
static SHORTAGES: AtomicUsize = AtomicUsize::new(0);

/// Runs `work`, and returns an error if a GPU runs out of memory in it, or a CUDA card fails.
///
/// That is a panic, on the device's thread or wherever a spoiled tensor is read. The first call
/// puts a hook before the program's own, which keeps those panics quiet. Others pass through.
pub fn catch_out_of_memory<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
            Some(text) if SIGNS.iter().any(|sign| text.contains(sign)) => {
                SHORTAGES.fetch_add(1, Ordering::Relaxed);
            }
            Some(text) if text.starts_with(FAULT) => {}
            _ => earlier(panic),
        }));
    });
    let before = SHORTAGES.load(Ordering::Relaxed);
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>();
        if let Some(cause) = text.and_then(|text| text.strip_prefix(FAULT)) {
            return Err(Error::failure(cause).into());
        }
        if SHORTAGES.load(Ordering::Relaxed) == before {
            panic::resume_unwind(payload);
        }
        let cause = "the GPU has run out of memory; no checkpoint was replaced";
        Err(Error::failure(format!("{cause}\n  help: {ADVICE}")).into())
    })
}
