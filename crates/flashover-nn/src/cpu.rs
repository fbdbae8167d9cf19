//! What the CPU kernels run on.

pub use flashover_kernels::BestFit;
use flashover_kernels::Isa;

use crate::{Error, Result};

/// The instruction set in use: the CPU's fastest, or its widest that `FLASHOVER_ISA` allows.
///
/// It is an error if that variable names none. The kernels then run as if it were not set.
pub fn isa() -> Result<&'static str> {
    let checked = Isa::from_env().map_err(|error| Error::bad_input(error.to_string()));
    checked.map(|_| Isa::active().name())
}

/// Sets the number of compute threads. Call it once, before any tensor is used, and from the
/// thread that will run the model: that thread becomes one of them.
pub fn set_threads(threads: usize) -> Result<()> {
    const MOST: usize = 4096;
    if !(1..=MOST).contains(&threads) {
        let message = format!("the number of threads is from 1 to {MOST}, not {threads}");
        return Err(Error::bad_input(message));
    }
    // A failed attempt would leave the process without a shared pool for good.
    if rayon::current_thread_index().is_some() {
        let message = format!("cannot start {threads} threads: they have started already");
        return Err(Error::failure(message));
    }
    let mut pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
    // A caller inside the pool saves a wake-up for each kernel. A pool of the caller alone would
    // never serve other threads.
    if threads > 1 {
        pool = pool.use_current_thread();
    }
    named(pool).build_global().map_err(cannot_start(threads))
}

/// Runs `work` on one of so many compute `threads`, which serve nothing else.
#[doc(hidden)]
pub fn on_own_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> Result<T> {
    // As much as a main thread has, for which a task may have been written.
    const STACK: usize = 8 << 20;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
    Ok(named(pool.stack_size(STACK))
        .build()
        .map_err(cannot_start(threads))?
        .install(work))
}

fn named(pool: rayon::ThreadPoolBuilder) -> rayon::ThreadPoolBuilder {
    pool.thread_name(|index| format!("compute-{index}"))
}

fn cannot_start(threads: usize) -> impl Fn(rayon::ThreadPoolBuildError) -> Error {
    move |cause| Error::failure(format!("cannot start {threads} threads: {cause}"))
}

/// The number of compute threads: by default, the cores that the process may use.
pub fn threads() -> usize {
    rayon::current_num_threads()
}
