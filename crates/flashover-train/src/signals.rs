//! Turning signals into a request to save and stop.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Handlers cannot be removed, so they are installed once and act as the default while `idle`.
#[derive(Default)]
struct Flags {
    idle: Arc<AtomicBool>,
    interrupted: Arc<AtomicBool>,
    received: Arc<AtomicUsize>,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(Flags::default);
/// How many fits are listening, once the handlers are installed.
static LISTENERS: Mutex<Option<usize>> = Mutex::new(None);
/// Whether all fits are to stop, the later ones too.
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// While one of these lives, a signal is recorded instead of ending the process.
pub(crate) struct Signals(());

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let mut listeners = LISTENERS.lock().unwrap_or_else(PoisonError::into_inner);
        if listeners.is_none() {
            install()?;
        }
        *listeners.get_or_insert(0) += 1;
        FLAGS.idle.store(false, SeqCst);
        Ok(Self(()))
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock().unwrap_or_else(PoisonError::into_inner);
        *listeners = listeners.map(|count| count - 1);
        if *listeners == Some(0) {
            FLAGS.idle.store(true, SeqCst);
            FLAGS.interrupted.store(false, SeqCst);
            FLAGS.received.store(0, SeqCst);
        }
    }
}

/// The signal that asks every live fit to stop, if one has come.
pub(crate) fn received() -> Option<i32> {
    let signal = Some(FLAGS.received.load(SeqCst) as i32).filter(|&signal| signal != 0);
    signal.or(IS_INTERRUPTED.load(SeqCst).then_some(SIGINT))
}

/// Acts as a first Ctrl-C, however often it is called. If no fit has begun, there is nothing to
/// save and the process ends. After a fit it goes on, to write the report and the result.
pub(crate) fn interrupt() {
    let listeners = LISTENERS.lock().unwrap_or_else(PoisonError::into_inner);
    if listeners.is_none() {
        signal_hook::low_level::exit(128 + SIGINT);
    }
    IS_INTERRUPTED.store(true, SeqCst);
}

fn install() -> io::Result<()> {
    for signal in [SIGINT, SIGTERM].into_iter().chain(unix_signals()) {
        flag::register_conditional_default(signal, FLAGS.idle.clone())?;
        flag::register_usize(signal, FLAGS.received.clone(), signal as usize)?;
    }
    flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, FLAGS.interrupted.clone())?;
    arm_second_interrupt()
}

/// Lets a further SIGINT end the process, but not at once: `timeout` and some launchers send one
/// signal both to the process and to its group, and that must still save.
#[cfg(unix)]
fn arm_second_interrupt() -> io::Result<()> {
    let mut interrupts = signal_hook::iterator::Signals::new([SIGINT])?;
    std::thread::Builder::new().spawn(move || {
        for _ in interrupts.forever() {
            std::thread::sleep(std::time::Duration::from_millis(100));
            if received().is_some() {
                FLAGS.interrupted.store(true, SeqCst);
                crate::error::tell("stopping after this step; press Ctrl-C again to exit at once");
            }
        }
    })?;
    Ok(())
}

#[cfg(not(unix))]
fn arm_second_interrupt() -> io::Result<()> {
    flag::register(SIGINT, FLAGS.interrupted.clone()).map(drop)
}

#[cfg(unix)]
fn unix_signals() -> Vec<i32> {
    use signal_hook::consts::{SIGHUP, SIGUSR1};

    // Under `nohup` the run must outlive its terminal, and a handler would undo that.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    match ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()) {
        Some(mask) if mask & (1 << (SIGHUP - 1)) != 0 => vec![SIGUSR1],
        _ => vec![SIGHUP, SIGUSR1],
    }
}

#[cfg(not(unix))]
fn unix_signals() -> Vec<i32> {
    Vec::new()
}
