//! A card's context, with its streams and their events.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::api::driver::{self as sys, CUcontext, CUdevice, CUevent, CUresult, CUstream};
use super::driver::{call, check};
use crate::backend::Pending;
use crate::{Error, Result};

/// A card's primary context. NVIDIA's libraries use that one too.
pub struct Context {
    device: CUdevice,
    raw: CUcontext,
    /// The stream that all calls queue on, unless they say otherwise.
    pub work: CUstream,
    pub uploads: CUstream,
    pub sums: CUstream,
    /// Graphs are recorded here, so that other threads can go on using `work`.
    pub capture: CUstream,
    failure: OnceLock<Error>,
}

// SAFETY: the driver lets any thread use a context and its streams.
unsafe impl Send for Context {}
// SAFETY: as above, and it synchronises them itself.
unsafe impl Sync for Context {}

impl Context {
    /// It is left current on this thread.
    pub fn new(device: CUdevice) -> Result<Arc<Self>> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        let mut context = Self {
            device,
            raw,
            work: null_mut(),
            uploads: null_mut(),
            sums: null_mut(),
            capture: null_mut(),
            failure: OnceLock::new(),
        };
        context.enter()?;
        // Other ranks wait for our sums, so those go first. A lower number is a higher priority.
        for (stream, priority) in [
            (&mut context.work, 0),
            (&mut context.uploads, 0),
            (&mut context.sums, -1),
            (&mut context.capture, 0),
        ] {
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            // SAFETY: the context is current, and the pointer is to a live handle.
            unsafe { call!(cuStreamCreateWithPriority(stream, flags, priority)) }?;
        }
        Ok(Arc::new(context))
    }

    /// Makes it current on this thread, unless the card has failed.
    pub fn enter(&self) -> Result<()> {
        self.health()?;
        self.make_current()
    }

    pub fn make_current(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(self.raw)) }
    }

    /// The error that the card has failed with, if it has.
    pub fn health(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Makes all later calls fail. Returns the first such error, which is the cause of the rest.
    pub fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error).clone()
    }

    /// Waits for one of its streams. An aborted sum also ends the wait, but with an error.
    pub fn synchronize(&self, stream: CUstream) -> Result<()> {
        self.enter()?;
        // SAFETY: the stream lives as long as `self`.
        let waited = unsafe { call!(cuStreamSynchronize(stream)) };
        self.health().and(waited)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // The last release waits for the card's work, which after a failure may never end.
        if self.enter().is_err() {
            return;
        }
        // SAFETY: all that uses the streams or the context holds an `Arc` of `self`.
        unsafe {
            for stream in [self.work, self.uploads, self.sums, self.capture] {
                if !stream.is_null() {
                    sys::cuStreamDestroy_v2(stream);
                }
            }
            sys::cuCtxSetCurrent(null_mut());
            sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}

/// A point in a stream. Its methods need the context to be current.
pub struct Event {
    raw: CUevent,
    context: Arc<Context>,
}

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for Event {}
// SAFETY: as above, and it synchronises them itself.
unsafe impl Sync for Event {}

impl Event {
    /// It is complete until it is recorded.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let (mut raw, context) = (null_mut(), context.clone());
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(cuEventCreate(&mut raw, flags)) }?;
        Ok(Self { raw, context })
    }

    /// The end of what is queued on one of the context's streams.
    pub fn after(context: &Arc<Context>, stream: CUstream) -> Result<Self> {
        let event = Self::new(context)?;
        event.record(stream)?;
        Ok(event)
    }

    pub fn record(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event and the context's streams live as long as `self`.
        unsafe { call!(cuEventRecord(self.raw, stream)) }
    }

    /// Holds back what is queued on `stream` from now on, until this is complete.
    pub fn precede(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event and the context's streams live as long as `self`.
        unsafe { call!(cuStreamWaitEvent(stream, self.raw, 0)) }
    }

    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        match unsafe { sys::cuEventQuery(self.raw) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }

    /// Waits for it. An aborted sum also ends the wait, but with an error.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        let waited = unsafe { call!(cuEventSynchronize(self.raw)) };
        self.context.health().and(waited)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.context.enter().is_ok() {
            // SAFETY: the driver keeps what it needs until queued work is done with the event.
            unsafe { sys::cuEventDestroy_v2(self.raw) };
        }
    }
}

impl Pending for Arc<Event> {
    fn join(&self) -> Result<()> {
        self.context.enter()?;
        self.precede(self.context.work)
    }
}

/// Locks `mutex` even after a panic elsewhere, since drops must not panic in their turn.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
