//! Records where a run's time and memory go, and turns that into tables, traces and a verdict.
//!
//! A [`Profiler`] tells a trainer what to record, and the trainer returns a [`Profile`]. [`span`]
//! marks a stretch of your own code in it, and does nothing on a thread that no profiler watches.
//! With a [`CountingAllocator`], a profile shows memory too.
//!
//! ```
//! use flashover_profile::span;
//!
//! fn total(values: &[f32]) -> f32 {
//!     let _span = span("total");
//!     values.iter().sum()
//! }
//! ```
#![deny(unsafe_code)]

mod allocator;
mod breakdown;
mod capture;
mod machine;
mod op;
mod profile;
mod profiler;
mod record;
mod store;
mod table;
mod text;
mod trace;
mod verdict;

pub use allocator::CountingAllocator;
pub use breakdown::{Breakdown, Part};
pub use machine::Limits;
pub use profile::{OpRow, Phase, Profile, Stage};
pub use profiler::{Profiler, SortBy};
pub use record::{Span, span};
pub use verdict::{Bottleneck, Verdict};

// For Flashover's own ops, loaders and loops. Any release may change these.
#[doc(hidden)]
pub use {
    allocator::{in_use, on_exhaustion},
    breakdown::Times,
    capture::Capture,
    machine::Machine,
    op::Op,
    record::{
        Backward, Helper, Module, Recording, detail, device_memory, is_recording, module,
        module_at, module_path, op, step,
    },
    text::{printable, printable_lines},
};
