//! The engine for processes that is in every build: a binary tree of TCP connections.
//!
//! A call takes about 2 log₂ n hops, and a rank has three neighbours at most. That suits many small
//! calls. A large sum is slower than in a ring, since a rank sends all of it to each neighbour.

mod call;
mod frame;
mod listener;
mod node;
mod sender;
mod tree;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::collective::check_root;
use crate::{Collective, Error, Result, Values};
pub(crate) use listener::TreeListener;
use node::Node;

#[derive(Clone)]
struct Channel {
    node: Arc<Node>,
    /// Tells this channel's frames from those of its duplicates.
    tag: u32,
    /// Rank 0's count is the one in use.
    next_tag: Arc<AtomicU32>,
}

impl Channel {
    fn first(node: Arc<Node>) -> Self {
        Self {
            node,
            tag: 0,
            next_tag: Arc::new(AtomicU32::new(1)),
        }
    }
}

impl Collective for Channel {
    fn rank(&self) -> usize {
        self.node.rank
    }

    fn world_size(&self) -> usize {
        self.node.world_size
    }

    fn name(&self) -> String {
        "tcp".into()
    }

    fn all_reduce(&self, values: Values<'_>) -> Result<()> {
        self.node.attempt(|| match values {
            Values::F32(values) => call::all_reduce(&self.node, self.tag, values),
            Values::F64(values) => call::all_reduce(&self.node, self.tag, values),
            Values::Bf16(values) => call::all_reduce(&self.node, self.tag, values),
        })
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()> {
        check_root(root, self.world_size())?;
        (self.node).attempt(|| call::broadcast(&self.node, self.tag, bytes, root))
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        (self.node).attempt(|| call::all_gather(&self.node, self.tag, bytes))
    }

    fn duplicate(&self) -> Result<Arc<dyn Collective>> {
        let mut tag = self.next_tag.fetch_add(1, Ordering::Relaxed).to_le_bytes();
        self.broadcast(&mut tag, 0)?;
        Ok(Arc::new(Self {
            tag: u32::from_le_bytes(tag),
            ..self.clone()
        }))
    }

    fn abort(&self) {
        self.node.fail(Error::left(self.rank()));
    }
}
