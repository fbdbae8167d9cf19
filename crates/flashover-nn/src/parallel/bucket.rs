//! Gradients side by side in one buffer, and the thread that sums them over the replicas.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use burn::tensor::{Device, Tensor};

use super::Peers;
use super::cards::CardCourier;
use crate::device::catch_out_of_memory;
use crate::device::cuda::Group;
use crate::state::{Floats, View};
use crate::{Error, Result};

/// Some of a replica's gradients, side by side.
///
/// Each is already weighted by the replica's share of the samples, so their sum over the replicas
/// is the gradient of the whole batch.
#[derive(Debug)]
pub struct Bucket(Floats);

impl Bucket {
    /// The values. Those on a GPU are copied to the host, and back afterwards.
    pub fn values_mut(&mut self) -> &mut [f32] {
        self.0.host_mut()
    }

    fn pack(parts: &[Floats], gpu: Option<&Device>) -> Self {
        let views = parts.iter().map(Floats::view);
        Self(match gpu {
            Some(gpu) => Floats::Gpu(Tensor::cat(views.map(|it| it.on(gpu)).collect(), 0)),
            None => views
                .map(|it| it.read())
                .collect::<Vec<_>>()
                .concat()
                .into(),
        })
    }

    fn unpack(mut self, parts: &mut [Floats], gpu: Option<&Device>) {
        let on_gpu = gpu.map(|gpu| self.0.view().on(gpu));
        let mut start = 0;
        for part in parts {
            let len = part.view().len();
            match &on_gpu {
                Some(all) => *part = Floats::Gpu(all.clone().narrow(0, start, len)),
                None => {
                    let sums = &self.values_mut()[start..][..len];
                    match part.card() {
                        Some(card) => *part = Floats::Card(View::Host(sums).on_card(&card)),
                        None => part.host_mut().copy_from_slice(sums),
                    }
                }
            }
            start += len;
        }
    }
}

/// The gradients that go into one bucket.
type Parts = Vec<Floats>;

/// Sums buckets in the order in which they are sent, while the backward pass goes on.
pub(super) enum Courier {
    Thread {
        outgoing: Sender<Parts>,
        summed: Receiver<Result<Parts>>,
    },
    Cards(RefCell<CardCourier>),
}

impl Courier {
    pub fn start(peers: &Arc<dyn Peers>) -> Result<Self> {
        if let Some((card, group)) = peers.cards() {
            return Ok(Self::Cards(CardCourier::new(card, group).into()));
        }
        let ((outgoing, waiting), (done, summed)) = (mpsc::channel(), mpsc::channel());
        // Held weakly between buckets, so that the trainer's own thread is the one to disconnect.
        let peers = Arc::downgrade(peers);
        let sum = move |mut parts: Parts| {
            let peers = (peers.upgrade()).ok_or(Error::failure("the replica has stopped"))?;
            let gpu = parts.iter().find_map(Floats::gpu);
            let mut bucket = Bucket::pack(&parts, gpu.as_ref());
            peers.reduce(&mut bucket).map_err(Error::failure)?;
            bucket.unpack(&mut parts, gpu.as_ref());
            Ok(parts)
        };
        let send = move |parts| done.send(catch_out_of_memory(|| sum(parts)));
        let work = move || waiting.into_iter().try_for_each(send);
        (thread::Builder::new().name("gradients".into()).spawn(work))
            .map_err(|cause| Error::failure(format!("cannot start a thread: {cause}")))?;
        Ok(Self::Thread { outgoing, summed })
    }

    pub fn group(&self) -> Option<Arc<dyn Group>> {
        match self {
            Self::Thread { .. } => None,
            Self::Cards(courier) => Some(courier.borrow().group.clone()),
        }
    }

    pub fn send(&self, parts: Parts) {
        match self {
            // If the thread has panicked, `receive` says so.
            Self::Thread { outgoing, .. } => drop(outgoing.send(parts)),
            Self::Cards(courier) => courier.borrow_mut().send(&parts),
        }
    }

    pub fn receive(&self) -> Result<Parts> {
        let panicked = |_| Err(Error::failure("the exchange of gradients has panicked"));
        match self {
            Self::Thread { summed, .. } => summed.recv().unwrap_or_else(panicked),
            Self::Cards(courier) => Ok(courier.borrow_mut().receive()),
        }
    }
}
