//! The [`Backend`] of a real card.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::api::driver as sys;
use super::context::{Context, Event, lock};
use super::driver::{self, call};
use super::launcher::{Graph, Launcher};
use super::pinned::{Pool, SLAB};
use super::{libraries, nccl};
use crate::Result;
use crate::backend::{Address, Backend, Engine, Group, Launch, Pending, Properties, Recording};
use crate::node::Node;

/// Copies of up to this many bytes have their own pool, so that they never wait for large ones.
const SMALL: usize = 32 << 10;

/// Opens the card at `index`. Compiled kernels and chosen engines are kept in the folder `cache`.
pub fn open(index: usize, cache: Option<&Path>) -> Result<Arc<dyn Backend>> {
    let properties = driver::properties(index)?;
    libraries::load()?;
    let context = Context::new(driver::device(index)?)?;
    let launcher = Launcher::new(&context, &properties, cache)?;
    Ok(Arc::new(Card {
        properties,
        launcher: Arc::new(Mutex::new(launcher)),
        small: Pool::new(&context, context.work, SMALL, 64 << 20),
        large: Pool::new(&context, context.work, SLAB, 256 << 20),
        beside: Pool::new(&context, context.uploads, SLAB, 512 << 20),
        context,
    }))
}

struct Card {
    properties: Properties,
    /// Copies, waits and sums do without this lock.
    launcher: Arc<Mutex<Launcher>>,
    small: Pool,
    large: Pool,
    beside: Pool,
    context: Arc<Context>,
}

impl Card {
    fn pool(&self, bytes: usize) -> &Pool {
        if bytes <= SMALL {
            &self.small
        } else {
            &self.large
        }
    }
}

impl Backend for Card {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.context.enter()?;
        let mut address = 0;
        // SAFETY: the pointer is to a live integer. The driver refuses a size of 0.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes.max(1))) }?;
        Ok(address)
    }

    fn free(&self, address: Address) {
        // A wait for the whole context would spoil a capture on another thread.
        let context = &self.context;
        let mut streams = [context.uploads, context.sums, context.work].into_iter();
        if streams.all(|stream| context.synchronize(stream).is_ok()) {
            let _no_capture = lock(&self.launcher);
            // SAFETY: no queued work uses it, and the driver refuses an address that it never gave.
            unsafe { sys::cuMemFree_v2(address) };
        }
    }

    fn upload(&self, bytes: &[u8], to: Address) -> Result<()> {
        self.context.enter()?;
        self.pool(bytes.len()).upload(bytes, to)
    }

    fn upload_async(&self, bytes: &[u8], to: Address) -> Result<Box<dyn Pending>> {
        let context = &self.context;
        context.enter()?;
        // This comes before the host's copy, so as not to follow what is queued during that.
        Event::after(context, context.work)?.precede(context.uploads)?;
        self.beside.upload(bytes, to)?;
        Ok(Box::new(Arc::new(Event::after(context, context.uploads)?)))
    }

    fn download(&self, from: Address, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return self.synchronize();
        }
        self.context.enter()?;
        self.pool(into.len()).download(from, into)
    }

    fn synchronize(&self) -> Result<()> {
        self.context.synchronize(self.context.work)
    }

    fn prepare(&self, node: &Node) -> Result<Option<Engine>> {
        self.context.enter()?;
        lock(&self.launcher).prepare(node)
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        self.context.enter()?;
        lock(&self.launcher).queue(launches, self.context.work)
    }

    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Recording>> {
        self.context.enter()?;
        Ok(Box::new(Graph::record(&self.launcher, launches)?))
    }

    fn check_groups(&self) -> Result<()> {
        super::libraries::load_nccl().map(drop)
    }

    fn new_group(&self) -> Result<Vec<u8>> {
        self.context.enter()?;
        nccl::new_group()
    }

    fn join(
        &self,
        group: &[u8],
        rank: usize,
        world_size: usize,
        timeout: Duration,
    ) -> Result<Box<dyn Group>> {
        self.context.enter()?;
        Ok(Box::new(nccl::join(
            &self.context,
            group,
            rank,
            world_size,
            timeout,
        )?))
    }
}
