//! What to record, and how to show it.

use std::path::PathBuf;

use crate::Recording;

/// What a trainer records, and how it shows that. Defaults are in brackets.
///
/// Phases are timed in every step. Ops are recorded in a few steps of each stage, which follow
/// those that wait and warm up. A stage that ends during its warm-up shows its last step.
#[derive(Clone, Debug)]
#[must_use]
pub struct Profiler {
    pub(crate) ops: bool,
    pub(crate) wait: u64,
    pub(crate) warmup: u64,
    pub(crate) active: u64,
    pub(crate) sort: SortBy,
    pub(crate) rows: usize,
    pub(crate) by_shape: bool,
    pub(crate) by_module: bool,
    pub(crate) traces: Option<PathBuf>,
}

/// The order of the op table. Numbers descend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SortBy {
    /// Time without that of the spans inside.
    #[default]
    SelfTime,
    /// Time with that of the spans inside.
    TotalTime,
    /// The number of calls.
    Calls,
    /// Bytes allocated.
    Memory,
    /// Floating-point operations.
    Flops,
    /// The name, from A to Z.
    Name,
}

impl Profiler {
    /// Times each phase, hook and [`span`](crate::span).
    pub fn simple() -> Self {
        Self {
            ops: false,
            wait: 0,
            warmup: 2,
            active: 10,
            sort: SortBy::default(),
            rows: 20,
            by_shape: false,
            by_module: false,
            traces: None,
        }
    }

    /// Also records every op, for a table and traces.
    pub fn ops() -> Self {
        Self {
            ops: true,
            ..Self::simple()
        }
    }

    /// The first steps of each stage, whose ops are not recorded (0).
    pub fn wait(mut self, steps: u64) -> Self {
        self.wait = steps;
        self
    }

    /// The next steps, whose ops are recorded and thrown away (2).
    pub fn warmup(mut self, steps: u64) -> Self {
        self.warmup = steps;
        self
    }

    /// The steps after those, whose ops are kept (10).
    pub fn active(mut self, steps: u64) -> Self {
        self.active = steps;
        self
    }

    /// The order of the op table (by self time).
    pub fn sort(mut self, order: SortBy) -> Self {
        self.sort = order;
        self
    }

    /// How many rows of the op table are printed (20). With 0, all are.
    pub fn rows(mut self, rows: usize) -> Self {
        self.rows = rows;
        self
    }

    /// Whether an op has a row for each set of input shapes (no).
    pub fn by_shape(mut self, on: bool) -> Self {
        self.by_shape = on;
        self
    }

    /// Whether an op has a row for each module that calls it (no).
    pub fn by_module(mut self, on: bool) -> Self {
        self.by_module = on;
        self
    }

    /// Where a trainer writes the traces (`traces` in the run folder; nowhere without one).
    pub fn traces(mut self, folder: impl Into<PathBuf>) -> Self {
        self.traces = Some(folder.into());
        self
    }

    /// Starts recording on this thread.
    #[doc(hidden)]
    pub fn start(&self) -> Recording {
        Recording::start(self.clone())
    }
}
