//! The chosen engine of each node on one card.

use std::collections::HashMap;
use std::path::Path;

use super::api::driver::CUstream;
use super::cublas::Cublas;
use super::cudnn::Cudnn;
use super::tuning::{self, Cache, Offer, Plan, Stopwatch};
use crate::backend::{Address, Engine, Properties};
use crate::node::{Node, Work};
use crate::{Error, Result};

/// Its methods and its drop need the card's context to be current. It must outlive the CUDA
/// graphs that it is recorded in.
pub(super) struct Engines {
    prepared: HashMap<Node, Option<Prepared>>,
    cache: Option<Cache>,
    cudnn: Cudnn,
    cublas: Cublas,
}

// SAFETY: both libraries let any one thread at a time use a handle and its descriptors, and every
// clone of the `Rc`s in here stays in here.
unsafe impl Send for Engines {}

struct Prepared {
    plan: Box<dyn Plan>,
    engine: Engine,
    operands: usize,
}

impl Engines {
    /// Choices are kept for later processes in the folder `cache`.
    pub fn new(properties: &Properties, cache: Option<&Path>) -> Result<Self> {
        Ok(Self {
            prepared: HashMap::new(),
            cache: cache.map(|folder| Cache::new(folder, properties)),
            cudnn: Cudnn::new(properties.capability)?,
            cublas: Cublas::new()?,
        })
    }

    /// The fastest engine for `node`. If it must have one and has none, the error says why.
    ///
    /// # Safety
    /// `stream` belongs to the current context, and is not being recorded.
    pub unsafe fn prepare(&mut self, node: &Node, stream: CUstream) -> Result<Option<Engine>> {
        if !self.prepared.contains_key(node) {
            // SAFETY: the caller vouches for the stream.
            let prepared = unsafe { self.choose(node, stream) }?;
            self.prepared.insert(*node, prepared);
        }
        Ok(self.prepared[node].as_ref().map(|it| it.engine))
    }

    /// Queues a node that has an engine. It neither allocates nor waits, so it can be recorded.
    ///
    /// # Safety
    /// `stream` and the memory belong to the current context. The operands are as
    /// [`Node::operands`] lists them, and `workspace` has as many bytes as the engine needs.
    pub unsafe fn run(
        &mut self,
        node: &Node,
        operands: &[Address],
        workspace: Address,
        stream: CUstream,
    ) -> Result<()> {
        let Some(Some(prepared)) = self.prepared.get(node) else {
            return Err(Error::Failed(format!("no engine is prepared for {node:?}")));
        };
        if operands.len() != prepared.operands {
            let (needed, given) = (prepared.operands, operands.len());
            return Err(Error::Failed(format!(
                "{node:?} has {needed} operands, not {given}"
            )));
        }
        // SAFETY: the caller vouches for the memory and the stream.
        unsafe { prepared.plan.run(operands, workspace, stream) }
            .map_err(|it| tuning::about(node, it))
    }

    fn offer(&self, node: &Node) -> Result<Offer> {
        match &node.work {
            Work::Product(product) => self.cublas.offer(product, node.dtype),
            _ => self.cudnn.offer(node),
        }
    }

    /// # Safety
    /// As for [`prepare`](Self::prepare).
    unsafe fn choose(&self, node: &Node, stream: CUstream) -> Result<Option<Prepared>> {
        let offer = || self.offer(node).map_err(|it| tuning::about(node, it));
        // SAFETY: the caller vouches for the stream.
        let mut stopwatch = unsafe { Stopwatch::new(node, stream) };
        let chosen = tuning::choose(node, self.cache.as_ref(), offer, |plan| {
            stopwatch.time(plan)
        })?;
        Ok(chosen.map(|(plan, engine)| Prepared {
            plan,
            engine,
            operands: node.operands().len(),
        }))
    }
}
