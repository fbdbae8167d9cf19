//! Sums over the cards of a group, with NCCL.
//!
//! NCCL's kernels wait for a dead rank forever, and so would whatever waits for them. Each rank
//! therefore has a watchdog thread, which aborts the communicator. That is only allowed while no
//! other thread is in a call, so the communicator is non-blocking, and locked for each call.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::api::nccl::{self as sys, Status};
use super::context::{Context, Event, lock};
use super::{api, libraries};
use crate::backend::{Address, Group, Pending};
use crate::{Error, Result};

/// How often the watchdog looks.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a group that is dropped waits for each of its last sums, its flush and its release.
const GRACE: Duration = Duration::from_secs(5);
const HELP: &str = "help: look at the other ranks' errors, and set NCCL_DEBUG=WARN for NCCL's";

pub fn new_group() -> Result<Vec<u8>> {
    libraries::load_nccl()?;
    let mut id = sys::UniqueId([0; _]);
    // SAFETY: the pointer is to a live value.
    is_done("ncclGetUniqueId", unsafe { sys::ncclGetUniqueId(&mut id) })?;
    Ok(id.0.to_vec())
}

/// The context must be current.
pub fn join(
    context: &Arc<Context>,
    group: &[u8],
    rank: usize,
    world_size: usize,
    timeout: Duration,
) -> Result<Member> {
    libraries::load_nccl()?;
    let id = (group.try_into().map(sys::UniqueId))
        .map_err(|_| Error::Failed("the group's name is not one of NCCL's".into()))?;
    let ranks = (c_int::try_from(world_size)
        .ok()
        .filter(|_| rank < world_size))
    .ok_or_else(|| Error::Failed(format!("there is no rank {rank} of {world_size}")))?;

    let channel = Arc::new(Channel {
        context: context.clone(),
        timeout,
        comm: Mutex::new(Comm(null_mut())),
        unfinished: Mutex::default(),
        dropped: OnceLock::new(),
    });
    let (alive, ended) = mpsc::channel();
    let watched = channel.clone();
    let watchdog = (thread::Builder::new().name("nccl-watchdog".into()))
        .spawn(move || {
            watched.watch();
            drop(watched);
            drop(alive);
        })
        .map_err(|error| Error::Failed(format!("cannot start NCCL's watchdog: {error}")))?;
    let member = Member {
        channel,
        turn: Mutex::new(()),
        watchdog: watchdog.thread().clone(),
        ended: Mutex::new(ended),
    };

    let (mut comm, mut config) = (lock(&member.channel.comm), sys::Config::NON_BLOCKING);
    // After a failure the watchdog may be gone, and nothing would end the communicator.
    let status = context.health().map(|()| {
        // SAFETY: the context is current, and both pointers are to values that outlive the join.
        unsafe { sys::ncclCommInitRankConfig(&mut comm.0, ranks, id, rank as c_int, &mut config) }
    });
    drop(comm);
    (member
        .channel
        .finish("ncclCommInitRankConfig", status?, timeout))
    .map_err(|error| member.fail(error))?;
    Ok(member)
}

/// It is null before the join and after the end.
struct Comm(sys::Comm);

// SAFETY: NCCL lets any thread use a communicator, one at a time.
unsafe impl Send for Comm {}

/// What a rank shares with its watchdog. Neither lock is held over a wait.
struct Channel {
    context: Arc<Context>,
    timeout: Duration,
    comm: Mutex<Comm>,
    /// When each sum was queued, and its end. The oldest is first.
    unfinished: Mutex<VecDeque<(Instant, Arc<Event>)>>,
    dropped: OnceLock<Instant>,
}

impl Channel {
    /// Whether the last call is still in progress, or the error that NCCL has met since.
    fn status(&self) -> Status {
        let (comm, mut status) = (lock(&self.comm), Status::SUCCESS);
        if comm.0.is_null() {
            return status;
        }
        // SAFETY: the communicator is live and locked.
        match unsafe { sys::ncclCommGetAsyncError(comm.0, &mut status) } {
            Status::SUCCESS => status,
            failed => failed,
        }
    }

    /// Waits until NCCL's own thread has finished the `call` that returned `status`.
    fn finish(&self, call: &str, mut status: Status, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        while !is_done(call, status)? {
            match start.elapsed() {
                waited if waited > timeout => return Err(timed_out(call, timeout)),
                // A sum is mostly queued in less time than the shortest sleep takes.
                waited if waited < Duration::from_millis(2) => thread::yield_now(),
                _ => thread::sleep(Duration::from_millis(1)),
            }
            status = self.status();
            self.context.health()?;
        }
        Ok(())
    }

    /// The watchdog's thread. Only it ends the communicator, since that may hang.
    fn watch(&self) {
        let is_flushed = match self.poll() {
            Ok(()) => self.flush().is_ok(),
            Err(error) => {
                // The abort wakes those who wait for the sum, and they must find this.
                self.context.fail(error);
                false
            }
        };
        let comm = mem::replace(&mut lock(&self.comm).0, null_mut());
        if comm.is_null() {
            return;
        }
        _ = self.context.make_current();
        // SAFETY: no other thread can reach the communicator now.
        unsafe {
            match is_flushed {
                true => sys::ncclCommDestroy(comm),
                false => sys::ncclCommAbort(comm),
            }
        };
    }

    /// Returns when the group is dropped and its sums are done, or when anything fails.
    fn poll(&self) -> Result<()> {
        loop {
            self.context.enter()?;
            is_done("a call to NCCL", self.status())?;
            let dropped = self.dropped.get();
            match (self.oldest_sum()?, dropped) {
                (None, Some(_)) => return Ok(()),
                (Some(queued), _) if queued.elapsed() > self.timeout => {
                    return Err(timed_out("ncclAllReduce", self.timeout));
                }
                (Some(_), Some(dropped)) if dropped.elapsed() > GRACE => {
                    return Err(Error::Failed("the group was left in a sum".into()));
                }
                _ => thread::park_timeout(POLL_INTERVAL),
            }
        }
    }

    /// When the oldest unfinished sum was queued.
    fn oldest_sum(&self) -> Result<Option<Instant>> {
        loop {
            let Some((queued, end)) = lock(&self.unfinished).front().cloned() else {
                return Ok(None);
            };
            if !end.is_complete()? {
                return Ok(Some(queued));
            }
            lock(&self.unfinished).pop_front();
        }
    }

    /// Lets NCCL send what other ranks still need of our last sum.
    fn flush(&self) -> Result<()> {
        // SAFETY: the communicator is locked, and NCCL ignores a null one.
        let status = unsafe { sys::ncclCommFinalize(lock(&self.comm).0) };
        self.finish("ncclCommFinalize", status, GRACE)
    }
}

/// One rank's end of a group.
pub struct Member {
    channel: Arc<Channel>,
    /// Held for the whole of a sum's call. Neither an abort nor the watchdog takes it.
    turn: Mutex<()>,
    watchdog: thread::Thread,
    /// It disconnects when the watchdog ends.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Member {
    fn fail(&self, error: Error) -> Error {
        let first = self.channel.context.fail(error);
        self.watchdog.unpark();
        first
    }

    fn queue_sum(&self, values: Address, len: usize) -> Result<Arc<Event>> {
        let Channel {
            context, timeout, ..
        } = &*self.channel;
        context.enter()?;
        Event::after(context, context.work)?.precede(context.sums)?;
        let comm = lock(&self.channel.comm);
        context.health()?;
        let at = values as *mut c_void;
        // SAFETY: the communicator is locked, and is live while the card is healthy.
        let status = unsafe {
            sys::ncclAllReduce(at, at, len, sys::FLOAT32, sys::SUM, comm.0, context.sums)
        };
        drop(comm);
        // Until then its kernel is not on the stream, and the event would come before it.
        self.channel.finish("ncclAllReduce", status, *timeout)?;
        let end = Arc::new(Event::after(context, context.sums)?);
        lock(&self.channel.unfinished).push_back((Instant::now(), end.clone()));
        Ok(end)
    }
}

impl Group for Member {
    fn sum(&self, values: Address, len: usize) -> Result<Box<dyn Pending>> {
        let _turn = lock(&self.turn);
        match self.queue_sum(values, len) {
            Ok(end) => Ok(Box::new(end)),
            Err(error) => Err(self.fail(error)),
        }
    }

    fn abort(&self) {
        self.fail(Error::Failed(
            "the group's sums were aborted, since a rank failed".into(),
        ));
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.channel.dropped.get_or_init(Instant::now);
        self.watchdog.unpark();
        // If NCCL hangs as it ends, the watchdog is left behind.
        _ = lock(&self.ended).recv_timeout(3 * GRACE);
    }
}

/// Whether `call` has succeeded or is still in progress, or its error.
fn is_done(call: &str, status: Status) -> Result<bool> {
    if let Status::SUCCESS | Status::IN_PROGRESS = status {
        return Ok(status == Status::SUCCESS);
    }
    // SAFETY: both return static strings, and the second ignores its argument.
    let texts = unsafe {
        [
            sys::ncclGetErrorString(status),
            sys::ncclGetLastError(null_mut()),
        ]
        .map(|it| api::text(it))
    };
    let text = texts.join(": ");
    let text = text.trim_end_matches(": ");
    Err(Error::Failed(format!("{call} failed: {text}\n  {HELP}")))
}

fn timed_out(call: &str, timeout: Duration) -> Error {
    Error::Failed(format!(
        "{call} waited {timeout:?} for the other ranks\n  {HELP}"
    ))
}
