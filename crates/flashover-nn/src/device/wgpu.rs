//! Vulkan, Metal and DirectX 12, through wgpu.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use burn::cubecl::future::block_on;
use burn::tensor::wgpu::{WgpuBackend, wgpu};
use burn::tensor::{Device, DeviceKind};

use super::adapter::{Adapter, Api, Class};
use crate::{Error, Result};

/// What wgpu and Burn call `api`.
fn backends(api: Api) -> (wgpu::Backends, WgpuBackend) {
    match api {
        Api::Metal => (wgpu::Backends::METAL, WgpuBackend::Metal),
        Api::DirectX => (wgpu::Backends::DX12, WgpuBackend::Dx12),
        _ => (wgpu::Backends::VULKAN, WgpuBackend::Vulkan),
    }
}

/// Burn cannot list the adapters of DirectX 12, so this asks wgpu.
pub(super) fn classes(api: Api) -> Vec<Class> {
    let (backends, _) = backends(api);
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let class = |adapter: &wgpu::Adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => Some(Class::Discrete),
        wgpu::DeviceType::IntegratedGpu => Some(Class::Integrated),
        wgpu::DeviceType::VirtualGpu => Some(Class::Virtual),
        wgpu::DeviceType::Cpu => Some(Class::Software),
        wgpu::DeviceType::Other => None,
    };
    let adapters = block_on(instance.enumerate_adapters(backends));
    adapters.iter().filter_map(class).collect()
}

pub(super) fn open(adapter: &Adapter) -> Result<Device> {
    // Burn refuses to start a device twice.
    static OPEN: Mutex<BTreeMap<Adapter, Device>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = open.get(adapter) {
        return Ok(device.clone());
    }
    let kind = match adapter.class {
        Class::Discrete => DeviceKind::DiscreteGpu(adapter.index_in_class),
        Class::Integrated => DeviceKind::IntegratedGpu(adapter.index_in_class),
        Class::Virtual => DeviceKind::VirtualGpu(adapter.index_in_class),
        Class::Software => DeviceKind::Cpu,
    };
    let options = Device::wgpu_options().graphics_api(backends(adapter.api).1);
    let device = options.device_kind(kind).init();
    let device =
        device.map_err(|cause| Error::failure(format!("cannot open {adapter}: {cause}")))?;
    open.insert(*adapter, device.clone());
    Ok(device)
}
