//! Queues our kernels and the libraries' nodes on a stream, or records them as a graph.

use std::collections::HashMap;
use std::ffi::CString;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use super::api::driver::{self as sys, CUfunction, CUgraphExec, CUmodule, CUstream};
use super::context::{Context, lock};
use super::driver::call;
use super::engines::Engines;
use super::nvrtc;
use crate::backend::{Engine, Launch, Properties, Recording};
use crate::kernels::BLOCK;
use crate::node::Node;
use crate::{Error, Result};

/// No kernel's parameters take more than these 32 KiB.
const MOST_WORDS: usize = 4096;

/// It needs the context to be current, and one thread at a time.
pub struct Launcher {
    context: Arc<Context>,
    engines: ManuallyDrop<Engines>,
    module: CUmodule,
    functions: HashMap<String, CUfunction>,
    /// The driver reads as much as a kernel declares, even if a launch has too few words.
    words: Box<[u64; MOST_WORDS]>,
}

// SAFETY: the driver's and the libraries' handles may move between threads.
unsafe impl Send for Launcher {}

impl Launcher {
    pub fn new(context: &Arc<Context>, card: &Properties, cache: Option<&Path>) -> Result<Self> {
        let image = nvrtc::compile_or_reuse(card.capability, cache)?;
        let engines = Engines::new(card, cache)?;
        let mut module = null_mut();
        // SAFETY: the image is a whole cubin, or PTX that ends with a zero.
        unsafe { call!(cuModuleLoadData(&mut module, image.as_ptr().cast())) }?;
        Ok(Self {
            context: context.clone(),
            engines: ManuallyDrop::new(engines),
            module,
            functions: HashMap::new(),
            words: Box::new([0; MOST_WORDS]),
        })
    }

    pub fn prepare(&mut self, node: &Node) -> Result<Option<Engine>> {
        // SAFETY: the context is current, and the stream is its own.
        unsafe { self.engines.prepare(node, self.context.work) }
    }

    /// `stream` is one of the context's.
    pub fn queue(&mut self, launches: &[Launch], stream: CUstream) -> Result<()> {
        launches.iter().try_for_each(|launch| match launch {
            Launch::Kernel {
                name,
                words,
                items,
                lanes,
            } => {
                (self.queue_kernel(name, words, *items, *lanes, stream)).map_err(
                    |error| match error {
                        Error::Failed(text) => Error::Failed(format!("kernel `{name}`: {text}")),
                        error => error,
                    },
                )
            }
            Launch::Node {
                node,
                operands,
                workspace,
            } => {
                // SAFETY: the context is current, and only the card reads at the addresses.
                unsafe { self.engines.run(node, operands, *workspace, stream) }
            }
        })
    }

    fn queue_kernel(
        &mut self,
        name: &str,
        words: &[u64],
        mut items: u32,
        lanes: u32,
        stream: CUstream,
    ) -> Result<()> {
        let function = self.function(name)?;
        let too_large = || Error::Failed("the launch is too large".into());
        let room = self.words.get_mut(..words.len()).ok_or_else(too_large)?;
        room.copy_from_slice(words);
        let blocks = (u64::from(items) * u64::from(lanes)).div_ceil(BLOCK.into());
        let blocks = u32::try_from(blocks).map_err(|_| too_large())?;
        let mut parameters = [self.words.as_mut_ptr().cast(), (&raw mut items).cast()];
        let (all, none) = (parameters.as_mut_ptr(), null_mut());
        // SAFETY: each kernel has these two parameters, and the driver copies them at once.
        unsafe {
            call!(cuLaunchKernel(
                function, blocks, 1, 1, BLOCK, 1, 1, 0, stream, all, none
            ))
        }
    }

    fn function(&mut self, name: &str) -> Result<CUfunction> {
        if let Some(&function) = self.functions.get(name) {
            return Ok(function);
        }
        let symbol = CString::new(name).map_err(|error| Error::Failed(error.to_string()))?;
        let mut function = null_mut();
        // SAFETY: the module is loaded, and the pointers are to live values.
        unsafe {
            call!(cuModuleGetFunction(
                &mut function,
                self.module,
                symbol.as_ptr()
            ))
        }?;
        self.functions.insert(name.to_owned(), function);
        Ok(function)
    }

    fn capture(&mut self, launches: &[Launch]) -> Result<CUgraphExec> {
        let stream = self.context.capture;
        // In the default mode, another thread's allocation or query would spoil the capture.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: only the holder of `self` uses this stream.
        unsafe { call!(cuStreamBeginCapture_v2(stream, mode)) }?;
        let queued = self.queue(launches, stream);
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: this thread began the capture. The executable needs the graph no more.
        unsafe {
            // It is ended after an error too, or the stream would be lost.
            let ended = call!(cuStreamEndCapture(stream, &mut graph));
            let built = (queued.and(ended))
                .and_then(|()| call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0)));
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            built.map(|()| executable)
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if self.context.synchronize(self.context.work).is_ok() {
            // SAFETY: no kernel runs, and every graph holds an `Arc` of `self`.
            unsafe {
                ManuallyDrop::drop(&mut self.engines);
                sys::cuModuleUnload(self.module);
            }
        }
    }
}

/// An executable graph. It keeps the launcher, whose kernels and plans it points to.
pub struct Graph {
    raw: CUgraphExec,
    launcher: Arc<Mutex<Launcher>>,
}

// SAFETY: any thread may use a graph.
unsafe impl Send for Graph {}
// SAFETY: only one at a time may, which the launcher's lock sees to.
unsafe impl Sync for Graph {}

impl Graph {
    pub fn record(launcher: &Arc<Mutex<Launcher>>, launches: &[Launch]) -> Result<Self> {
        let raw = lock(launcher).capture(launches)?;
        let launcher = launcher.clone();
        Ok(Self { raw, launcher })
    }
}

impl Recording for Graph {
    fn replay(&self) -> Result<()> {
        let launcher = lock(&self.launcher);
        launcher.context.enter()?;
        // SAFETY: the graph and the stream live as long as `self`.
        unsafe { call!(cuGraphLaunch(self.raw, launcher.context.work)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let launcher = lock(&self.launcher);
        if launcher.context.enter().is_ok() {
            // SAFETY: the driver lets a replay that is under way finish.
            unsafe { sys::cuGraphExecDestroy(self.raw) };
        }
    }
}
