//! The training framework: write a [`Task`], and a [`Trainer`] does the rest.
#![forbid(unsafe_code)]

pub mod callbacks;
mod checkpoint;
pub mod cli;
mod data;
mod error;
mod event;
mod loggers;
mod metrics;
mod progress;
mod ranks;
mod restore;
mod run_folder;
mod sequence;
mod signals;
mod step;
mod task;
mod tracker;
mod trainer;

pub use callbacks::Callback;
pub use checkpoint::Checkpoint;
pub use data::{Data, DataModule, IntoData};
pub use error::{Error, Result, bad_input, is_bad_input};
pub use event::{Context, Event, Timing};
pub use flashover_nn::precision::Precision;
pub use loggers::{Logger, Row};
pub use metrics::{Logged, Metrics, Scalar};
pub use ranks::{Bucket, DataParallel, Strategy};
pub use restore::FromHyperparameters;
pub use run_folder::{Resume, config_of, second_choice};
pub use sequence::Sequence;
pub use step::{Output, Stage, Step};
pub use task::Task;
pub use trainer::{
    Evaluation, Fitted, Limit, LrCurve, LrSweep, StopReason, Trainer, TrainerBuilder,
    conclude_recording,
};
