use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use flashover_profile::{Profiler, SortBy};

use crate::cli::value;
use crate::run_folder::TRACES;

/// The options that turn the profiler on and shape its table.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Profiler")]
pub struct ProfilerOptions {
    /// Profile by phase (simple), or also by op, with traces (ops or pytorch)
    #[arg(long, value_name = "KIND", default_value = "off")]
    profiler: Kind,
    /// Run one step with --profiler ops, and save no checkpoint
    #[arg(long)]
    trace: bool,
    /// Run ten steps with --profiler ops, and save no checkpoint
    #[arg(long)]
    prof: bool,
    /// Sort the op table by this; self and total are times
    #[arg(long, value_name = "KEY", default_value = "self")]
    profile_sort: Order,
    /// Rows of the op table; 0 is all
    #[arg(long, value_name = "N", default_value_t = 20)]
    profile_rows: usize,
    /// Group the op table by input shape
    #[arg(long)]
    profile_by_shape: bool,
    /// Group the op table by calling module
    #[arg(long)]
    profile_by_module: bool,
    /// Steps of each stage to skip before recording ops
    #[arg(long, value_name = "N", default_value_t = 0)]
    profile_wait: u64,
    /// Steps to record next and discard
    #[arg(long, value_name = "N", default_value_t = 2)]
    profile_warmup: u64,
    /// Steps to record next and keep
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value::count)]
    profile_active: usize,
    /// Where traces go [default: traces, in the run folder if the command makes one]
    #[arg(long, value_name = "DIR")]
    profile_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Kind {
    #[value(alias = "none", alias = "false")]
    Off,
    Simple,
    #[value(alias = "pytorch")]
    Ops,
}

/// The aliases are the keys that PyTorch's table is sorted by.
#[derive(Clone, Copy, Debug, ValueEnum)]
enum Order {
    #[value(name = "self", aliases = ["self_cpu_time_total", "self_cuda_time_total"])]
    Own,
    #[value(aliases = ["cpu_time_total", "cuda_time_total"])]
    Total,
    #[value(alias = "count")]
    Calls,
    #[value(aliases = ["self_cpu_memory_usage", "cpu_memory_usage"])]
    Memory,
    Flops,
    Name,
}

impl ProfilerOptions {
    /// The steps that `--trace` or `--prof` cuts the command down to.
    pub fn steps(&self) -> Option<usize> {
        self.prof.then_some(10).or(self.trace.then_some(1))
    }

    /// The profiler of a command that makes no run folder, if one was asked for.
    pub fn profiler(&self) -> Option<Profiler> {
        let folder = self.profile_dir.as_deref().unwrap_or(Path::new(TRACES));
        Some(self.for_fit()?.traces(folder))
    }

    pub(super) fn for_fit(&self) -> Option<Profiler> {
        let profiler = match (self.profiler, self.steps()) {
            (Kind::Ops, _) | (_, Some(_)) => Profiler::ops(),
            (Kind::Simple, None) => Profiler::simple(),
            (Kind::Off, None) => return None,
        };
        let profiler = profiler
            .wait(self.profile_wait)
            .warmup(self.profile_warmup)
            .active(self.profile_active as u64)
            .rows(self.profile_rows)
            .by_shape(self.profile_by_shape)
            .by_module(self.profile_by_module)
            .sort(match self.profile_sort {
                Order::Own => SortBy::SelfTime,
                Order::Total => SortBy::TotalTime,
                Order::Calls => SortBy::Calls,
                Order::Memory => SortBy::Memory,
                Order::Flops => SortBy::Flops,
                Order::Name => SortBy::Name,
            });
        Some(match &self.profile_dir {
            Some(folder) => profiler.traces(folder),
            None => profiler,
        })
    }
}
