//! Times a node's plans on the card, on zeros in memory of its own.

use std::ptr::null_mut;

use super::{Plan, Trial};
use crate::Result;
use crate::backend::{ALIGNMENT, Address};
use crate::native::api::driver::{self as sys, CUevent, CUstream};
use crate::native::driver::call;
use crate::node::Node;

/// The runs in a round. A time is the better of two rounds, since other work may disturb one.
const RUNS: usize = 4;
/// A run that is longer is timed only once. Some engines are a hundred times slower than the best.
const LONG_SECONDS: f64 = 0.01;

pub struct Stopwatch {
    node: Node,
    stream: CUstream,
    /// It is allocated for the first plan, since many nodes need no timing.
    operands: Option<(Scratch, Vec<Address>)>,
}

impl Stopwatch {
    /// # Safety
    /// Until it is dropped, the context of `stream` is current and `stream` is not being recorded.
    pub unsafe fn new(node: &Node, stream: CUstream) -> Self {
        Self {
            node: *node,
            stream,
            operands: None,
        }
    }

    /// Times one of the node's plans. It fails if the operands do not fit, or if the card faults.
    pub fn time(&mut self, plan: &dyn Plan) -> Result<Trial> {
        let stream = self.stream;
        let (_, operands) = match &mut self.operands {
            Some(operands) => operands,
            empty => empty.insert(allocate(&self.node, stream)?),
        };
        let workspace = match Scratch::new(plan.workspace(), stream) {
            Ok(workspace) => workspace,
            Err(error) => return Ok(Err(error)),
        };
        let (start, end) = (Event::new()?, Event::new()?);
        // SAFETY: the memory is as the plan needs it, and is freed only once the stream is idle.
        let run = || unsafe { plan.run(operands, workspace.address, stream) };
        let round = |runs: usize| {
            // A run that is not timed loads the kernels, and keeps the card busy up to `start`.
            run()?;
            start.record(stream)?;
            (0..runs).try_for_each(|_| run())?;
            end.record(stream)?;
            Ok(end.seconds_since(&start)? / runs as f64)
        };
        let trial = round(1).and_then(|once| match once > LONG_SECONDS {
            true => Ok(once),
            false => Ok(round(RUNS)?.min(round(RUNS)?)),
        });
        // A refused launch leaves the card usable, but a kernel's fault does not.
        // SAFETY: the stream is the current context's.
        unsafe { call!(cuStreamSynchronize(stream)) }.map_err(|it| super::about(&self.node, it))?;
        Ok(trial)
    }
}

fn allocate(node: &Node, stream: CUstream) -> Result<(Scratch, Vec<Address>)> {
    let (mut offsets, mut bytes) = (Vec::new(), 0);
    for operand in node.operands() {
        offsets.push(bytes as u64);
        bytes += (operand.len * operand.dtype.size()).next_multiple_of(ALIGNMENT);
    }
    let memory = Scratch::new(bytes, stream)?;
    let addresses = offsets.iter().map(|it| memory.address + it).collect();
    Ok((memory, addresses))
}

/// Zeros on the card, for use on one stream.
struct Scratch {
    address: Address,
    stream: CUstream,
}

impl Scratch {
    fn new(bytes: usize, stream: CUstream) -> Result<Self> {
        // The driver refuses to allocate nothing.
        let (mut address, bytes) = (0, bytes.max(1));
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }?;
        let scratch = Self { address, stream };
        // SAFETY: the allocation has this many bytes.
        unsafe { call!(cuMemsetD8Async(address, 0, bytes, stream)) }?;
        Ok(scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and no work uses it once the stream is idle.
        unsafe {
            sys::cuStreamSynchronize(self.stream);
            sys::cuMemFree_v2(self.address);
        }
    }
}

/// A point in a stream that keeps its time.
struct Event(CUevent);

impl Event {
    fn new() -> Result<Self> {
        let (mut raw, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DEFAULT as u32);
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(cuEventCreate(&mut raw, flags)) }?;
        Ok(Self(raw))
    }

    fn record(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event and the stream are the current context's.
        unsafe { call!(cuEventRecord(self.0, stream)) }
    }

    /// Waits for it.
    fn seconds_since(&self, start: &Self) -> Result<f64> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and so is the number.
        unsafe {
            call!(cuEventSynchronize(self.0))?;
            call!(cuEventElapsedTime(&mut milliseconds, start.0, self.0))?;
        }
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the driver keeps what it needs until queued work is done with the event.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}
