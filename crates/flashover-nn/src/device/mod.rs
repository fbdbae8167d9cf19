//! Finding and opening GPUs.
//!
//! Every build reaches NVIDIA's cards through CUDA. The feature `gpu` adds Vulkan, Metal and
//! DirectX 12.
//!
//! ```
//! use burn::tensor::Device;
//! use flashover_nn::device::Choice;
//!
//! let device = match "auto".parse::<Choice>()?.find()? {
//!     Some(gpu) => gpu.open()?,
//!     None => Device::flex(),
//! };
//! # Ok::<(), flashover_nn::Error>(())
//! ```

mod adapter;
pub mod check;
mod choice;
pub mod cuda;
mod memory;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(feature = "gpu")]
mod tuning;
#[cfg(feature = "gpu")]
mod wgpu;

use burn::tensor::Device;

use crate::{Error, Result};
pub use adapter::{Adapter, Description, adapters};
pub use choice::Choice;
pub use memory::catch_out_of_memory;

/// Whether `device` is one of Burn's GPUs. A CUDA card is not: see [`Adapter::open`].
pub fn is_gpu(device: &Device) -> bool {
    #[cfg(test)]
    if testing::STAND_IN.get() {
        return true;
    }
    *device != Device::flex()
}

/// Whether this thread's layers compute on a GPU of any kind, for tensors on `device`.
pub fn computes_on_gpu(device: &Device) -> bool {
    is_gpu(device) || cuda::current().is_some()
}

/// Waits until the GPU that [`computes_on_gpu`] means has done all its work.
pub fn wait_for(device: &Device) -> Result<()> {
    if let Some(card) = cuda::current() {
        card.backend().synchronize()?;
    }
    (device.sync()).map_err(|error| Error::failure(error.to_string()))
}

/// Has stderr show a line every few seconds while a GPU's kernels are being tuned.
///
/// Burn reports tuning through the `log` crate, so this does nothing in a program that has a logger.
pub fn show_tuning() {
    #[cfg(feature = "gpu")]
    tuning::show();
}

/// Whether `--device gpu` is worth a try. It starts none of Burn's back ends to find out.
#[doc(hidden)]
pub fn may_have_gpu() -> bool {
    cfg!(feature = "gpu") || cuda::count().is_ok_and(|count| count > 0)
}
