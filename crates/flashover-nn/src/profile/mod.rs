//! What a profiler needs to know of modules and of the machine.
//!
//! It is for Flashover's own crates, and any release may change it.
#![doc(hidden)]

mod limits;

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};

use crate::device::cuda;
use crate::state::walk::{self, Visit};
pub use limits::limits;

/// The bytes of an `f32`.
pub(crate) const FLOAT: usize = size_of::<f32>();

struct Owners(Vec<(u64, String)>);

impl Visit for Owners {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        let owner = name.rsplit_once('.').map_or("", |(owner, _)| owner);
        self.0.push((param.id.val(), owner.into()));
    }
}

/// The id of each parameter of `module`, with the path of the layer that owns it.
pub fn module_paths(module: &impl Module) -> Vec<(u64, String)> {
    let mut owners = Owners(Vec::new());
    walk::visit(module, &mut owners);
    owners.0
}

/// While ops are being recorded, waits for a GPU and notes its memory.
///
/// Called on both sides of an op, it makes the op's span the time that the device spends on it.
pub(crate) fn synchronize(device: &Device) {
    if flashover_profile::is_recording() {
        // A fault stays with the tensors that it has spoiled, and shows when one is read.
        let _ = crate::device::wait_for(device);
        let on_card = cuda::current().map(|card| card.memory().memory_in_use() as u64);
        let in_use = device.memory_pool_usage().map(|usage| usage.bytes_in_use);
        if let Some(bytes) = in_use.or(on_card) {
            flashover_profile::device_memory(bytes);
        }
    }
}
