//! Calling the engine so that no failure of it ends the interpreter.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use flashover::cli::blames_input;
use flashover::profile::{on_exhaustion, printable_lines};
use flashover::train;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

pyo3::import_exception!(flashover._errors, Error);
pyo3::import_exception!(flashover._errors, InputError);

/// How soon Ctrl-C is noticed.
const POLL: Duration = Duration::from_millis(50);

/// The allocations that have failed so far.
static EXHAUSTIONS: AtomicUsize = AtomicUsize::new(0);

/// The exception with the message that the command line prints for `error`.
pub fn exception(error: &train::Error) -> PyErr {
    let message = printable_lines(&format!("{error:#}"));
    match blames_input(error) {
        true => InputError::new_err(message),
        false => Error::new_err(message),
    }
}

/// Runs `work` on another thread, and waits for it without the GIL.
///
/// If a signal's handler raises, that is returned at once, and `work` is told that it is cancelled.
pub fn call<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&AtomicBool) -> train::Result<T> + Send + 'static,
) -> PyResult<T> {
    on_exhaustion(stay_behind);
    let exhaustions = EXHAUSTIONS.load(Ordering::Relaxed);
    let is_cancelled = Arc::new(AtomicBool::new(false));
    let ((send, outcome), flag) = (mpsc::channel(), is_cancelled.clone());
    let worker = thread::Builder::new().spawn(move || drop(send.send(work(&flag))))?;
    let outcome = py.detach(move || {
        loop {
            match outcome.recv_timeout(POLL) {
                Ok(result) => return result.map_err(|error| exception(&error)),
                Err(RecvTimeoutError::Disconnected) => return Err(panic_of(worker)),
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
            }
            if EXHAUSTIONS.load(Ordering::Relaxed) > exhaustions {
                let message =
                    "the machine has run out of memory\n  help: lower batch_size or image_size";
                return Err(PyMemoryError::new_err(message));
            }
        }
    });
    is_cancelled.store(true, Ordering::Relaxed);
    outcome
}

fn panic_of(worker: thread::JoinHandle<()>) -> PyErr {
    let payload = worker.join().err();
    let text = payload.as_ref().and_then(|it| {
        let owned = it.downcast_ref::<String>().map(String::as_str);
        owned.or(it.downcast_ref().copied())
    });
    Error::new_err(format!("a bug in Flashover: {}", text.unwrap_or("a panic")))
}

/// Rust aborts the process when an allocator returns nothing, so the thread never returns from it.
fn stay_behind() {
    EXHAUSTIONS.fetch_add(1, Ordering::Relaxed);
    loop {
        thread::sleep(Duration::from_secs(3600));
    }
}
