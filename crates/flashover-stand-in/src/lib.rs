//! The host in the place of a card, for tests.
//!
//! It runs the card's own kernels, compiled for the host, and the CPU's kernels for the libraries'
//! nodes. That proves a program's arena, order and bindings. Work is done as it is queued, so it
//! proves nothing of streams.

mod group;
mod memory;
mod nodes;

use std::collections::HashSet;
use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flashover_cuda::backend::{
    Address, Backend, Engine, Group, Launch, Pending, Properties, Recording,
};
use flashover_cuda::node::Node;
use flashover_cuda::{Error, Result};
use half::f16;
use memory::Memory;

const WORKSPACE: usize = 1000;

unsafe extern "C" {
    fn launch(
        name: *const c_char,
        words: *const u64,
        count: usize,
        items: u32,
        warps: bool,
    ) -> bool;
}

#[unsafe(no_mangle)]
extern "C" fn from_f16(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32()
}

#[unsafe(no_mangle)]
extern "C" fn to_f16(value: f32) -> u16 {
    f16::from_f32(value).to_bits()
}

/// How a [`StandIn`] behaves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// It offers only the nodes that every card must have.
    pub is_plain: bool,
    /// It computes a wrong result for each node that this accepts.
    pub is_wrong_for: Option<fn(&Node) -> bool>,
    /// It has no more bytes than this.
    pub memory: Option<usize>,
    /// It only takes note of nodes. It has no memory, and all that it gives is zeros.
    pub is_dry: bool,
}

/// What a [`StandIn`] has been asked for.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct Counts {
    pub downloads: AtomicUsize,
    pub uploaded_bytes: AtomicUsize,
    pub launches: AtomicUsize,
    pub replays: AtomicUsize,
    pub sums: AtomicUsize,
    pub prepared: Mutex<HashSet<Node>>,
    pub run: Mutex<HashSet<Node>>,
}

/// A fake card, which computes on the host. Clones share it.
#[derive(Clone)]
pub struct StandIn {
    traits: Traits,
    properties: Properties,
    memory: Arc<Memory>,
    /// What it has been asked for so far.
    pub counts: Arc<Counts>,
}

impl StandIn {
    /// A new card, with a UUID of its own.
    pub fn new(traits: Traits) -> Arc<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let number = (u128::from(std::process::id()) << 64) + MADE.fetch_add(1, Relaxed) as u128;
        Arc::new(Self {
            traits,
            properties: Properties {
                model: "Stand-in".into(),
                uuid: number.to_le_bytes(),
                memory: 80 << 30,
                capability: 90,
                bandwidth: 3 << 40,
                versions: vec![("cuDNN", "none".into())],
            },
            memory: Arc::new(Memory::new(traits.memory, traits.is_dry)),
            counts: Arc::default(),
        })
    }

    fn run_one(&self, work: &Launch) {
        match work {
            Launch::Kernel {
                name,
                words,
                items,
                lanes,
            } => {
                assert!(*items > 0, "{name} has no items");
                let (text, items) = (
                    CString::new(&**name).unwrap(),
                    items * u32::from(!self.traits.is_dry),
                );
                // SAFETY: the words are counted. Their addresses are what the tests check.
                let fits = unsafe {
                    launch(
                        text.as_ptr(),
                        words.as_ptr(),
                        words.len(),
                        items,
                        *lanes > 1,
                    )
                };
                assert!(
                    fits,
                    "no kernel {name} takes {} fields and {lanes} lanes",
                    words.len()
                );
            }
            Launch::Node {
                node,
                operands,
                workspace,
            } => {
                assert!(self.counts.prepared.lock().unwrap().contains(node));
                self.counts.run.lock().unwrap().insert(*node);
                if !self.traits.is_dry {
                    self.memory.write(*workspace, &[0xff; WORKSPACE]);
                    let is_wrong = self.traits.is_wrong_for.is_some_and(|it| it(node));
                    nodes::run(&self.memory, node, operands, is_wrong);
                }
            }
        }
    }
}

struct Done;

impl Pending for Done {
    fn join(&self) -> Result<()> {
        Ok(())
    }
}

struct Recorded(StandIn, Vec<Launch>);

impl Recording for Recorded {
    fn replay(&self) -> Result<()> {
        self.0.counts.replays.fetch_add(1, Relaxed);
        self.1.iter().for_each(|it| self.0.run_one(it));
        Ok(())
    }
}

impl Backend for StandIn {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.memory.allocate(bytes).ok_or(Error::OutOfMemory)
    }

    fn free(&self, address: Address) {
        self.memory.free(address);
    }

    fn upload(&self, bytes: &[u8], to: Address) -> Result<()> {
        self.counts.uploaded_bytes.fetch_add(bytes.len(), Relaxed);
        self.memory.write(to, bytes);
        Ok(())
    }

    fn upload_async(&self, bytes: &[u8], to: Address) -> Result<Box<dyn Pending>> {
        self.memory.write(to, bytes);
        Ok(Box::new(Done))
    }

    fn download(&self, from: Address, into: &mut [u8]) -> Result<()> {
        self.counts.downloads.fetch_add(1, Relaxed);
        self.memory.read(from, into);
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// All engines take the same time, so a fusion that is tried is taken.
    fn prepare(&self, node: &Node) -> Result<Option<Engine>> {
        self.counts.prepared.lock().unwrap().insert(*node);
        Ok(
            (node.is_required() || !self.traits.is_plain).then_some(Engine {
                workspace: WORKSPACE,
                seconds: 1e-6,
            }),
        )
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        self.counts.launches.fetch_add(launches.len(), Relaxed);
        launches.iter().for_each(|it| self.run_one(it));
        Ok(())
    }

    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Recording>> {
        Ok(Box::new(Recorded(self.clone(), launches.to_vec())))
    }

    fn check_groups(&self) -> Result<()> {
        Ok(())
    }

    fn new_group(&self) -> Result<Vec<u8>> {
        Ok(group::new_name())
    }

    fn join(
        &self,
        name: &[u8],
        rank: usize,
        size: usize,
        timeout: Duration,
    ) -> Result<Box<dyn Group>> {
        Ok(Box::new(group::Member::join(
            self.clone(),
            name,
            [rank, size],
            timeout,
        )))
    }
}
