//! One backward pass whose gradients are summed over the replicas as they appear.
//!
//! Buckets follow from the parameters alone, so that every replica sends the same ones in the same
//! order, whatever its graph. One leaves once our own operations have given a gradient to each of
//! its parameters, and the rest leave after the pass, with zeros for what is missing. Sums are
//! linear: if a parameter gets more gradient after its bucket has left, that goes in a further one.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use burn::backend::autodiff::NodeId;
use burn::backend::{Autodiff, Flex};
use burn::tensor::{Device, Tensor};

use super::Replica;
use crate::state::{Floats, Weights};
use crate::{Error, Result};

/// Smaller parameters share the last bucket. Many of them reach our operations only through Burn's,
/// and would hold back the bucket that they were in.
const LARGE: usize = 1 << 14;

/// A trainable parameter.
pub struct Leaf {
    pub name: String,
    pub len: usize,
    pub gpu: Option<Device>,
    pub node: Option<NodeId>,
}

/// The place of `tensor` in its graph.
pub(crate) fn node_of<const D: usize>(tensor: Tensor<D>) -> Option<NodeId> {
    #[cfg(feature = "gpu")]
    if let Ok(on_gpu) = (tensor.clone()).try_into_primitive::<Autodiff<burn::backend::Cube>>() {
        return Some(on_gpu.id());
    }
    Some(tensor.try_into_primitive::<Autodiff<Flex>>().ok()?.id())
}

struct Slot {
    leaf: Leaf,
    /// What has not been sent yet.
    gradient: Option<Floats>,
    /// Whether this pass has reached it, and whether this replica has had any gradient for it.
    is_reached: bool,
    is_used: bool,
}

impl Slot {
    fn add(&mut self, gradient: Floats) {
        self.is_used = true;
        match &mut self.gradient {
            Some(sum) => sum.add(gradient.view()),
            None => self.gradient = Some(gradient),
        }
    }

    fn take(&mut self) -> Floats {
        let Leaf { len, gpu, .. } = &self.leaf;
        self.gradient.take().unwrap_or_else(|| match gpu {
            Some(gpu) => Floats::Gpu(Tensor::zeros([*len], gpu)),
            None => vec![0.0; *len].into(),
        })
    }
}

struct Exchange {
    replica: Rc<Replica>,
    slots: Vec<Slot>,
    /// The slots of the large parameters.
    by_node: HashMap<NodeId, usize>,
    buckets: Vec<Range<usize>>,
    sent: usize,
}

thread_local! {
    static EXCHANGE: RefCell<Option<Exchange>> = const { RefCell::new(None) };
}

/// Takes the `gradient` of the graph's `node` if an exchange waits for it, and else gives it back.
pub(crate) fn claim<G>(node: NodeId, gradient: G, flatten: impl FnOnce(G) -> Floats) -> Option<G> {
    EXCHANGE.with_borrow_mut(|pass| {
        let slot = pass.as_ref().and_then(|it| it.by_node.get(&node).copied());
        let Some((slot, pass)) = slot.zip(pass.as_mut()) else {
            return Some(gradient);
        };
        pass.slots[slot].add(flatten(gradient));
        pass.slots[slot].is_reached = true;
        pass.send_while(|slot| slot.is_reached);
        None
    })
}

impl Replica {
    /// The gradients of `loss` for the `wanted` parameters, plus those that were `held` back,
    /// summed over the replicas. A parameter that no replica has a gradient for gets none.
    pub(crate) fn exchange(
        self: &Rc<Self>,
        module: &dyn Weights,
        wanted: &dyn Fn(&str) -> bool,
        loss: Tensor<1>,
        held: BTreeMap<String, Floats>,
    ) -> Result<Vec<(String, Floats)>> {
        let mut pass = Exchange::new(self.clone(), module.leaves(wanted));
        let names = pass.slots.iter().map(|slot| slot.leaf.name.clone());
        let by_name: HashMap<_, _> = names.zip(0..).collect();
        for (name, gradient) in held {
            if let Some(&slot) = by_name.get(&name) {
                pass.slots[slot].add(gradient);
            }
        }
        EXCHANGE.set(Some(pass));
        let mut gradients = loss.backward();
        let mut pass = EXCHANGE.take().expect("backward passes do not nest");
        drop(loss);
        module.take_gradients(&mut gradients, wanted, &mut |name, gradient| {
            pass.slots[by_name[name]].add(gradient);
        });
        pass.finish()
    }
}

impl Exchange {
    fn new(replica: Rc<Replica>, mut leaves: Vec<Leaf>) -> Self {
        // Fields are mostly declared in the order of the forward pass.
        leaves.reverse();
        leaves.sort_by_key(|leaf| leaf.len < LARGE);
        let large = leaves.iter().take_while(|leaf| leaf.len >= LARGE).zip(0..);
        let by_node = large.filter_map(|(leaf, slot)| Some((leaf.node?, slot)));
        let slot = |leaf| Slot {
            leaf,
            gradient: None,
            is_reached: false,
            is_used: false,
        };
        Self {
            by_node: by_node.collect(),
            buckets: runs(leaves.iter().map(|leaf| leaf.len), replica.bucket_len),
            slots: leaves.into_iter().map(slot).collect(),
            sent: 0,
            replica,
        }
    }

    fn send_while(&mut self, is_ready: impl Fn(&Slot) -> bool) {
        while let Some(bucket) = self.buckets.get(self.sent) {
            let slots = &mut self.slots[bucket.clone()];
            if !slots.iter().all(&is_ready) {
                return;
            }
            (self.replica.courier).send(slots.iter_mut().map(Slot::take).collect());
            self.sent += 1;
        }
    }

    fn finish(mut self) -> Result<Vec<(String, Floats)>> {
        self.send_while(|_| true);
        let flags = |slot: &Slot| [slot.is_used, slot.gradient.is_some()].map(f64::from);
        let mut counts: Vec<_> = self.slots.iter().flat_map(flags).collect();
        (self.replica.peers.sum(&mut counts)).map_err(Error::failure)?;
        let on_any = |slot: usize, flag: usize| counts[2 * slot + flag] > 0.0;

        let late: Vec<_> = (0..self.slots.len()).filter(|&it| on_any(it, 1)).collect();
        let lens = late.iter().map(|&slot| self.slots[slot].leaf.len);
        let further = runs(lens, self.replica.bucket_len);
        for bucket in &further {
            let slots = late[bucket.clone()].iter();
            let parts = slots.map(|&slot| self.slots[slot].take());
            self.replica.courier.send(parts.collect());
        }
        let replica = &self.replica;
        let receive = |buckets: usize| -> Result<Vec<_>> {
            let each = (0..buckets).map(|_| replica.courier.receive());
            let all = replica.waiting(|| each.collect::<Result<Vec<_>>>())?;
            Ok(all.into_iter().flatten().collect())
        };
        let mut sums = receive(self.buckets.len())?;
        if !further.is_empty() {
            for (&slot, more) in late.iter().zip(receive(further.len())?) {
                sums[slot].add(more.view());
            }
        }
        let named = self.slots.into_iter().map(|slot| slot.leaf.name).zip(sums);
        let used = named.enumerate().filter(|&(slot, _)| on_any(slot, 0));
        Ok(used.map(|(_, named)| named).collect())
    }
}

/// Cuts a list of `lens` into runs, each of which ends as soon as it holds `enough`.
fn runs(lens: impl ExactSizeIterator<Item = usize>, enough: usize) -> Vec<Range<usize>> {
    let (count, mut runs, mut start, mut sum) = (lens.len(), Vec::new(), 0, 0);
    for (end, len) in (1..).zip(lens) {
        sum += len;
        if sum >= enough || end == count {
            runs.push(start..end);
            (start, sum) = (end, 0);
        }
    }
    runs
}
