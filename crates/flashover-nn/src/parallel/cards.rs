//! Sums between NVIDIA's cards: through NCCL, or through the host for replicas that it cannot join.

use std::collections::VecDeque;
use std::sync::Arc;

use flashover_cuda::Array;
use flashover_cuda::backend::{Group, Pending};

use super::{Peers, Replica};
use crate::device::cuda::{Card, OrFault};
use crate::state::Floats;

/// Sums buckets on the card. They are queued from the replica's own thread, as its norms' sums
/// are, since NCCL needs one order on all ranks.
pub(super) struct CardCourier {
    card: Card,
    pub group: Arc<dyn Group>,
    in_flight: VecDeque<(Box<dyn Pending>, Vec<Array>)>,
}

impl CardCourier {
    pub fn new(card: Card, group: Arc<dyn Group>) -> Self {
        Self {
            card,
            group,
            in_flight: VecDeque::new(),
        }
    }

    pub fn send(&mut self, parts: &[Floats]) {
        let card = self.card.memory();
        let arrays: Vec<_> = parts.iter().map(|it| it.view().on_card(card)).collect();
        let (bucket, parts) = card.pack(&arrays).or_fault();
        let pending = self.group.sum(bucket.address(), bucket.count());
        self.in_flight.push_back((pending.or_fault(), parts));
    }

    /// The sums, for all work that is queued from now on. The host does not wait.
    pub fn receive(&mut self) -> Vec<Floats> {
        let (pending, parts) = self.in_flight.pop_front().expect("it was sent");
        pending.join().or_fault();
        parts.into_iter().map(Floats::Card).collect()
    }
}

/// How a card's batch norms reach those of the other replicas.
#[derive(Clone)]
pub(crate) struct CardSums {
    peers: Arc<dyn Peers>,
    group: Option<Arc<dyn Group>>,
    /// False on a replica that has no samples, whose filler batch is no part of the joint one.
    pub contributes: bool,
}

impl CardSums {
    pub fn of(replica: &Replica) -> Self {
        Self {
            peers: replica.peers.clone(),
            group: replica.courier.group(),
            contributes: replica.weight() > 0.0,
        }
    }

    /// Replaces the values with their sums over all replicas.
    pub fn sum(&self, array: &Array) -> flashover_cuda::Result<()> {
        if let Some(group) = &self.group {
            return group.sum(array.address(), array.count())?.join();
        }
        let mut sums: Vec<_> = array.read()?.into_iter().map(f64::from).collect();
        // If the others cannot be reached, the exchange of gradients that ends the step fails.
        let _ = self.peers.sum(&mut sums);
        let sums: Vec<_> = sums.into_iter().map(|it| it as f32).collect();
        array.write(bytemuck::cast_slice(&sums))
    }
}
