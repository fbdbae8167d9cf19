//! Finding and opening GPUs.
//!
//! The feature `gpu` brings Vulkan, Metal and DirectX 12, and `cuda` brings CUDA. Without either,
//! there are no [`adapters`].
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
mod choice;
mod memory;
mod nccl;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(feature = "accelerated")]
mod tuning;
#[cfg(feature = "gpu")]
mod wgpu;

use burn::tensor::Device;

pub use adapter::{Adapter, Description, adapters};
pub use choice::Choice;
pub use memory::catch_out_of_memory;
#[doc(hidden)]
pub use nccl::Nccl;

/// Whether `device` is any other than the CPU that Flashover's kernels run on.
pub fn is_gpu(device: &Device) -> bool {
    #[cfg(test)]
    if testing::STAND_IN.get() {
        return true;
    }
    *device != Device::flex()
}

/// Has stderr show a line every few seconds while a GPU's kernels are being tuned.
///
/// Burn reports tuning through the `log` crate, so this does nothing in a program that has a logger.
pub fn show_tuning() {
    #[cfg(feature = "accelerated")]
    tuning::show();
}

/// Whether this build has a back end for any GPU.
#[doc(hidden)]
pub const SUPPORTS_GPUS: bool = cfg!(feature = "accelerated");
