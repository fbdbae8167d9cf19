//! A training framework on [Burn](burn): write one training step, and get the loop, data
//! parallelism, checkpoints, logs, a profiler and a command line.
//!
//! A program needs no other dependency. Start from [`Task`](train::Task) and
//! [`Trainer`](train::Trainer), which are in the [`prelude`].
//!
//! | Module | Has |
//! |---|---|
//! | [`train`], [`callbacks`] | The loop, and what follows its events |
//! | [`nn`] | Layers, traced graphs, losses, optimizers, schedules, devices and state dicts |
//! | [`data`] | Data sets, image transforms and the loader |
//! | [`models`] | torchvision's classifiers, the hub's backbones, and a place for your own |
//! | [`classifier`] | The task behind the `flashover` binary, pretrained weights and prediction |
//! | [`cli`] | Commands, options and configs for a task of your own |
//! | [`dist`] | Collectives, and finding a process's rank |
//! | [`profile`] | The profiler and its spans |
//! | [`burn`], [`clap`], [`serde_json`] | The other libraries whose types appear here |
//!
//! Every build reaches NVIDIA's cards and other processes. The feature `gpu` adds Vulkan, Metal and
//! DirectX 12, and `gloo` and `mpi` add those libraries between processes.
#![forbid(unsafe_code)]

mod app;
pub mod classifier;

#[doc(hidden)]
pub use app::python;
pub use app::run_image_commands;
pub use burn;
pub use clap;
pub use flashover_data as data;
pub use flashover_dist as dist;
pub use flashover_models as models;
pub use flashover_nn as nn;
pub use flashover_profile as profile;
pub use flashover_train as train;
pub use flashover_train::{callbacks, cli};
pub use serde_json;

/// The manual's Rust examples, as tests. `docs` is a link to the repository's folder.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($page:ident)*) => {$(
            #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
            mod $page {}
        )*};
    }
    pages!(checkpoints cli data finetuning gpu graph hub library lightning models onnx performance precision profiler tables weights);

    #[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
    mod readme {}
}

/// The names that most programs use: `use flashover::prelude::*;`.
pub mod prelude {
    pub use crate::classifier::Classifier;
    // `#[derive(Module)]` expands to paths that begin with `burn`.
    pub use burn;
    pub use burn::prelude::*;
    pub use flashover_data::{Dataset, Loader};
    pub use flashover_nn::layers::{BatchNorm2d, Conv2d, Dropout, LayerNorm, Linear, MaxPool2d};
    pub use flashover_nn::ops::cross_entropy;
    pub use flashover_nn::optim::{
        Adam, AdamW, Lbfgs, Monitor, Muon, Optimizer, Optimizers, RmsProp, Schedule, Sgd,
    };
    pub use flashover_nn::random;
    pub use flashover_profile::Profiler;
    pub use flashover_train::{
        Callback, Context, Data, DataModule, Event, Result, Sequence, Step, Task, Trainer,
    };
}
