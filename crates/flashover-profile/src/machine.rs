//! What a run's times are judged against.

use serde::Serialize;

use crate::op::Cost;

/// Where and how a run computed.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Machine {
    /// Whether the device is a GPU.
    pub gpu: bool,
    /// Whether this build could use one.
    pub supports_gpu: bool,
    /// Whether products are computed in 16 bits.
    pub mixed_precision: bool,
    /// What the device was measured to do at most.
    pub limits: Option<Limits>,
}

/// The most that a device does in a second.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Limits {
    /// Floating-point operations.
    pub flops_per_second: f64,
    /// Bytes to or from its memory.
    pub bytes_per_second: f64,
}

impl Limits {
    #[doc(hidden)]
    pub fn new(flops_per_second: f64, bytes_per_second: f64) -> Self {
        Self {
            flops_per_second,
            bytes_per_second,
        }
    }

    /// The seconds that the arithmetic of `cost` takes at least, and those of its memory traffic.
    pub(crate) fn seconds(&self, cost: Cost) -> [f64; 2] {
        [
            cost.flops as f64 / self.flops_per_second,
            cost.bytes as f64 / self.bytes_per_second,
        ]
    }
}
