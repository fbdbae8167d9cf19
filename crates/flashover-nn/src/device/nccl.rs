//! Sums between the CUDA devices of one process, which never pass through the host.

use burn::tensor::distributed::{ReduceOperation, all_reduce};
use burn::tensor::{Device, Tensor};

/// Devices that NCCL joins.
#[derive(Clone, Debug)]
pub struct Nccl(Vec<Device>);

impl Nccl {
    /// `None` unless `devices` are two or more different CUDA devices, and NCCL is installed.
    pub fn between(devices: &[Device]) -> Option<Self> {
        let is_new = |(index, device)| !devices[..index].contains(device);
        let differ = devices.len() > 1 && devices.iter().enumerate().all(is_new);
        let devices: Vec<_> = devices
            .iter()
            .cloned()
            .map(Device::without_autodiff)
            .collect();
        (differ && devices.iter().all(has_nccl)).then_some(Self(devices))
    }

    /// The sum of one tensor from each device, on `tensor`'s own.
    ///
    /// Each device's thread calls this, in the same order and with the same length and dtype. It
    /// only queues the work. NCCL has no timeout, so first make sure that all will call.
    pub fn sum(&self, tensor: Tensor<1>) -> Tensor<1> {
        all_reduce(tensor, ReduceOperation::Sum, self.0.clone()).resolve()
    }
}

fn has_nccl(device: &Device) -> bool {
    match device.as_dispatch() {
        // Only CUDA's runtime has a transport, and only if it finds NCCL's library.
        #[cfg(feature = "accelerated")]
        burn::backend::DispatchDevice::Cube(cube) => cube.client().has_device_transport(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::testing::on_gpu;

    #[test]
    fn replicas_that_share_a_device_or_use_the_cpu_have_none() {
        on_gpu(|gpu| {
            for other in [gpu.clone(), Device::flex()] {
                assert!(Nccl::between(&[gpu.clone(), other]).is_none());
            }
        });
    }
}
