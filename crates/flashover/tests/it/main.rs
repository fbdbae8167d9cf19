//! The `flashover` binary, run as a user runs it, on tiny data.

mod bad_input;
mod bench;
mod classes;
mod config;
mod construct;
mod cuda;
mod data;
mod embed;
mod families;
mod find_lr;
mod finetune;
mod fit;
mod folds;
mod foreign;
mod formats;
#[cfg(feature = "gpu")]
mod gpu;
mod help;
mod hub;
mod lightning;
#[cfg(target_os = "linux")]
mod limits;
mod machine;
mod models;
mod onnx;
mod own_files;
mod own_task;
mod pixels;
mod predict;
mod pretrained;
mod profiler;
mod pytorch_files;
mod ranks;
mod recipes;
mod report;
mod resume;
mod scores;
mod server;
#[cfg(unix)]
mod signals;
mod support;
mod suspects;
mod tables;
mod tags;
mod weights;
