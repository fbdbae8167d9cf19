//! The GPUs that this build can reach.

use std::fmt;

use burn::tensor::Device;

use crate::Result;
use crate::precision::Precision;

/// A way to reach a GPU. Of two ways to equally good cards, the earlier is faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Api {
    Cuda,
    Metal,
    Vulkan,
    DirectX,
}

impl Api {
    pub(super) const ALL: [Self; 4] = [Self::Cuda, Self::Metal, Self::Vulkan, Self::DirectX];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Metal => "metal",
            Self::Vulkan => "vulkan",
            Self::DirectX => "dml",
        }
    }

    /// The Cargo feature that brings it, and whether this build has that.
    pub(super) fn feature(self) -> (&'static str, bool) {
        match self {
            Self::Cuda => ("cuda", cfg!(feature = "cuda")),
            _ => ("gpu", cfg!(feature = "gpu")),
        }
    }
}

/// What kind of card it is, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(
    not(feature = "gpu"),
    allow(dead_code, reason = "wgpu tells them apart")
)]
pub(super) enum Class {
    Discrete,
    Integrated,
    Virtual,
    Software,
}

/// A GPU as one API sees it. It displays as what `--device` takes, such as `vulkan:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Adapter {
    pub(super) class: Class,
    pub(super) api: Api,
    /// Among the API's adapters, the best first.
    pub(super) index: usize,
    /// Among those of them that share its class.
    pub(super) index_in_class: usize,
}

/// What an [`Adapter`] says of itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// The maker's name for it.
    pub model: String,
    /// Its memory in bytes, which DirectX 12 does not tell.
    pub memory: Option<u64>,
    /// What it can compute in.
    pub precisions: Vec<Precision>,
}

/// Every adapter, the best first. A card that two APIs reach is listed for each.
pub fn adapters() -> Vec<Adapter> {
    let mut all = Vec::new();
    for api in Api::ALL {
        let mut classes = classes(api);
        classes.sort();
        all.extend(classes.iter().enumerate().map(|(index, &class)| Adapter {
            class,
            api,
            index,
            index_in_class: index - classes.partition_point(|&other| other < class),
        }));
    }
    all.sort();
    all
}

fn classes(api: Api) -> Vec<Class> {
    match api {
        // Burn looks for the driver before it counts the cards.
        #[cfg(feature = "cuda")]
        Api::Cuda => vec![Class::Discrete; Device::enumerate(burn::tensor::DeviceType::Cuda).len()],
        #[cfg(feature = "gpu")]
        Api::Metal | Api::Vulkan | Api::DirectX => super::wgpu::classes(api),
        #[allow(unreachable_patterns, reason = "a build may have both features")]
        _ => Vec::new(),
    }
}

impl Adapter {
    /// Whether it only imitates a GPU, on the CPU and far more slowly than Flashover's kernels.
    pub fn is_software(&self) -> bool {
        self.class == Class::Software
    }

    /// The device, which is started on the first call.
    pub fn open(&self) -> Result<Device> {
        #[cfg(feature = "accelerated")]
        super::tuning::configure(self.is_software());
        match self.api {
            #[cfg(feature = "cuda")]
            Api::Cuda => Ok(Device::cuda(self.index)),
            #[cfg(feature = "gpu")]
            Api::Metal | Api::Vulkan | Api::DirectX => super::wgpu::open(self),
            #[allow(unreachable_patterns, reason = "a build may have both features")]
            _ => unreachable!("only the APIs of this build have adapters"),
        }
    }

    /// Opens the device and asks it.
    pub fn describe(&self) -> Result<Description> {
        let device = self.open()?;
        let (model, memory) = match device.as_dispatch() {
            #[cfg(feature = "accelerated")]
            burn::backend::DispatchDevice::Cube(cube) => {
                let properties = cube.client().properties_shared();
                (
                    properties.identity.name.clone(),
                    properties.memory.max_memory(),
                )
            }
            other => (format!("{other:?}"), None),
        };
        let precisions = Precision::ALL.iter().copied();
        Ok(Description {
            model,
            memory,
            precisions: precisions
                .filter(|it| it.is_supported_by(&device))
                .collect(),
        })
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.api.name(), self.index)
    }
}
