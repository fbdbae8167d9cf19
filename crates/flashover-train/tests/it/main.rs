//! Tests of the trainer through its public interface.

mod callbacks;
mod checkpoints;
mod folder;
mod hooks;
mod logging;
mod optimization;
mod precision;
#[cfg(unix)]
mod processes;
mod profiling;
mod ranks;
mod resume;
mod tasks;
