//! The `flashover` binary, run as a user runs it, on tiny data.

mod bad_input;
mod bench;
mod config;
mod construct;
mod data;
mod families;
mod fit;
mod foreign;
mod formats;
#[cfg(feature = "gpu")]
mod gpu;
mod help;
#[cfg(target_os = "linux")]
mod limits;
mod machine;
mod models;
mod own_task;
mod predict;
mod pretrained;
mod profiler;
mod pytorch_files;
mod ranks;
mod report;
mod resume;
mod server;
#[cfg(unix)]
mod signals;
mod support;
mod weights;
