//! Gradients side by side in one buffer, and the thread that sums them over the replicas.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use burn::tensor::{Device, Tensor};

use super::Peers;
use crate::state::Floats;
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

    /// Sets all values to zero, wherever they are.
    #[doc(hidden)]
    pub fn clear(&mut self) {
        self.0 = self.0.zeros_like();
    }

    /// Replaces the values with what `change` makes of them on `device`.
    #[doc(hidden)]
    pub fn change_on(&mut self, device: &Device, change: impl FnOnce(Tensor<1>) -> Tensor<1>) {
        self.0 = Floats::Gpu(change(self.0.view().on(device)));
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
                None => (part.host_mut()).copy_from_slice(&self.values_mut()[start..][..len]),
            }
            start += len;
        }
    }
}

/// The gradients that go into one bucket.
type Parts = Vec<Floats>;

/// Sums buckets in the order in which they are sent, while the backward pass goes on.
pub(super) struct Courier {
    outgoing: Sender<Parts>,
    summed: Receiver<Result<Parts, String>>,
}

impl Courier {
    pub fn start(peers: &Arc<dyn Peers>) -> Result<Self> {
        let ((outgoing, waiting), (done, summed)) = (mpsc::channel(), mpsc::channel());
        // Held weakly between buckets, so that the trainer's own thread is the one to disconnect.
        let peers = Arc::downgrade(peers);
        let sum = move |mut parts: Parts| {
            let peers = peers.upgrade().ok_or("the replica has stopped")?;
            let gpu = parts.iter().find_map(Floats::gpu);
            let mut bucket = Bucket::pack(&parts, gpu.as_ref());
            peers.reduce(&mut bucket)?;
            bucket.unpack(&mut parts, gpu.as_ref());
            Ok(parts)
        };
        let work = move || waiting.into_iter().try_for_each(|it| done.send(sum(it)));
        (thread::Builder::new().name("gradients".into()).spawn(work))
            .map_err(|cause| Error::failure(format!("cannot start a thread: {cause}")))?;
        Ok(Self { outgoing, summed })
    }

    pub fn send(&self, parts: Parts) {
        // If the thread has panicked, `receive` says so.
        let _ = self.outgoing.send(parts);
    }

    pub fn receive(&self) -> Result<Parts> {
        let panicked = |_| Err("the exchange of gradients has panicked".into());
        (self.summed.recv().unwrap_or_else(panicked)).map_err(Error::failure)
    }
}
