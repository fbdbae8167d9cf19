//! From a traced graph to a plan. Each pass has a file of its own.

mod append;
mod backward;
mod fuse;
mod memory;
mod narrow;
mod prune;
mod storage;
#[cfg(test)]
mod testing;

use super::ir::Graph;
use crate::precision::Precision;
use memory::Memory;
pub(super) use prune::prune;

/// What a plan is made for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Cpu {
        precision: Precision,
        /// Whether batch norms measure all replicas' batches as one.
        shares_statistics: bool,
    },
    /// One of NVIDIA's cards.
    Cuda,
    /// Burn's operations, which Burn fuses further.
    Gpu,
}

pub(super) struct Plan {
    pub graph: Graph,
    pub backward: Vec<backward::Step>,
    pub memory: Memory,
}

impl Plan {
    /// For a `graph` that has been [`prune`]d.
    pub(super) fn new(graph: Graph, target: Target) -> Self {
        let mut graph = fuse::fuse(narrow::slice_first(graph), target);
        if let Target::Cpu { precision, .. } = target {
            graph = append::concatenate_in_place(graph);
            if precision == Precision::Bf16Mixed {
                graph = storage::store_in_bf16(graph);
            }
        }
        let backward = backward::steps(&graph);
        Self {
            memory: Memory::new(&graph, &backward),
            backward,
            graph,
        }
    }
}
