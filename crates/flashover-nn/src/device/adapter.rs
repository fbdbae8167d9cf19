//! The GPUs that this build can reach.

use std::fmt;

use burn::tensor::Device;

use super::cuda;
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

    /// Whether this build can reach it.
    pub(super) fn is_built(self) -> bool {
        self == Self::Cuda || cfg!(feature = "gpu")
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

/// Every adapter, the best first. A card that two APIs reach is listed for each, and CUDA has none
/// while one of its libraries is missing.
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
        Api::Cuda => vec![Class::Discrete; cuda::count().unwrap_or(0)],
        #[cfg(feature = "gpu")]
        _ => super::wgpu::classes(api),
        #[cfg(not(feature = "gpu"))]
        _ => Vec::new(),
    }
}

impl Adapter {
    /// Whether it only imitates a GPU, on the CPU and far more slowly than Flashover's kernels.
    pub fn is_software(&self) -> bool {
        self.class == Class::Software
    }

    /// The device, which is started on the first call.
    ///
    /// Burn has no device for CUDA. Such an adapter gives the CPU's, and makes the card this
    /// thread's: from then on Flashover's layers and optimizers run there, as do the trainers that
    /// the thread builds. Their tensors stay on the card until one of Burn's operations reads them.
    pub fn open(&self) -> Result<Device> {
        match self.api {
            Api::Cuda => {
                cuda::open(self.index)?.make_current();
                Ok(Device::flex())
            }
            #[cfg(feature = "gpu")]
            _ => {
                super::tuning::configure(self.is_software());
                super::wgpu::open(self)
            }
            #[cfg(not(feature = "gpu"))]
            _ => unreachable!("only the APIs of this build have adapters"),
        }
    }

    /// Asks the device.
    pub fn describe(&self) -> Result<Description> {
        let precisions = Precision::ALL.iter().copied();
        if self.api == Api::Cuda {
            let card = cuda::properties(self.index)?;
            return Ok(Description {
                precisions: Vec::from_iter(
                    precisions.filter(|&it| cuda::supports(card.capability, it)),
                ),
                model: card.model,
                memory: Some(card.memory),
            });
        }
        let device = self.open()?;
        let (model, memory) = match device.as_dispatch() {
            #[cfg(feature = "gpu")]
            burn::backend::DispatchDevice::Cube(cube) => {
                let properties = cube.client().properties_shared();
                (
                    properties.identity.name.clone(),
                    properties.memory.max_memory(),
                )
            }
            other => (format!("{other:?}"), None),
        };
        Ok(Description {
            model,
            memory,
            precisions: precisions
                .filter(|it| device.supports_dtype(it.dtype()))
                .collect(),
        })
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.api.name(), self.index)
    }
}
