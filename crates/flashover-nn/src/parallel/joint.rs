//! Batch norm over the batches of all replicas.
//!
//! A layer cannot return an error. Where the others cannot be reached it goes on alone, and the
//! exchange of gradients that ends the step fails.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use flashover_kernels::{JointBatch, Moments};

use super::{Peers, Replica, current};

/// This thread's replica, if its batch norms measure all replicas' batches as one.
pub(crate) fn sharing_statistics() -> Option<Rc<Replica>> {
    current().filter(|replica| replica.shares_statistics)
}

/// The batches of all replicas, as one of them sees it.
pub(crate) struct Joint {
    peers: Arc<dyn Peers>,
    pub pixels: usize,
    /// A filler's pixels are no part of it.
    contributes: bool,
}

impl Joint {
    /// With its moments, from those of this `replica` over so many `pixels`.
    pub fn measure(
        replica: &Replica,
        own: &Moments,
        pixels: usize,
    ) -> Option<(Arc<Self>, Moments)> {
        let contributes = replica.weight() > 0.0;
        let means = own.mean.iter().map(|&mean| f64::from(mean));
        let squares = (means.clone().zip(&own.variance)).map(|(m, &v)| m * m + f64::from(v));
        let weight = if contributes { pixels as f64 } else { 0.0 };
        let mut sums: Vec<_> = (means.chain(squares).chain([1.0]).map(|it| it * weight)).collect();
        replica.peers.sum(&mut sums).ok()?;

        let pixels = sums.pop()?;
        let (sums, squares) = sums.split_at(own.mean.len());
        let moments = sums.iter().zip(squares).map(|(sum, square)| {
            let mean = sum / pixels;
            (mean as f32, (square / pixels - mean * mean).abs() as f32)
        });
        let (mean, variance) = moments.unzip();
        let joint = Self {
            peers: replica.peers.clone(),
            pixels: pixels as usize,
            contributes,
        };
        Some((Arc::new(joint), Moments { mean, variance }))
    }
}

impl JointBatch for Joint {
    fn average(&self, sums: &mut [f64]) {
        let _ = self.peers.sum(sums);
        let share = f64::from(self.contributes) / self.pixels as f64;
        sums.iter_mut().for_each(|sum| *sum *= share);
    }
}

impl fmt::Debug for Joint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Joint of {} pixels", self.pixels)
    }
}
