use std::time::Duration;

use clap::Args;
use flashover_dist::{Backend, Job, Url};

use crate::cli::value;
use crate::{DataParallel, TrainerBuilder};

/// How a process finds the others, and what replicas exchange.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Distributed")]
pub(in crate::cli) struct RankOptions {
    /// The communication backend: auto, gloo, mpi or nccl
    #[arg(long, value_name = "NAME", default_value = "auto")]
    pub dist_backend: Backend,
    /// The rendezvous (init_method): env://, tcp://HOST:PORT or file://PATH [default: from the
    /// launcher]
    #[arg(long, value_name = "URL")]
    dist_url: Option<Url>,
    /// The number of processes; without --rank or a launcher, this one spawns the others [default:
    /// from the launcher]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(-1..))]
    world_size: Option<i32>,
    /// This process's rank, from 0 [default: from the launcher]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(-1..))]
    rank: Option<i32>,
    /// The number of nodes; --devices then counts per node, not per process
    #[arg(long, value_name = "N", value_parser = value::count)]
    pub num_nodes: Option<usize>,
    /// How long a rank waits for the others
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, value_parser = value::count)]
    dist_timeout: usize,
    /// Compute batch norm statistics across all replicas (SyncBatchNorm)
    #[arg(long, alias = "sync-bn")]
    sync_batchnorm: bool,
    /// All-reduce gradients in bf16
    #[arg(long)]
    bf16_gradients: bool,
    /// The size of a gradient bucket, as in DistributedDataParallel
    #[arg(long, value_name = "MIB", default_value_t = 25, value_parser = value::count)]
    bucket_cap_mb: usize,
}

impl RankOptions {
    pub fn job(&self) -> Job {
        let mut job = (Job::default().backend(self.dist_backend))
            .timeout(Duration::from_secs(self.dist_timeout as u64));
        // The ImageNet scripts write -1 for what the launcher knows.
        let given = |number: Option<i32>| usize::try_from(number?).ok();
        if let Some(url) = &self.dist_url {
            job = job.url(url.clone());
        }
        if let Some(world_size) = given(self.world_size) {
            job = job.world_size(world_size);
        }
        if let Some(rank) = given(self.rank) {
            job = job.rank(rank);
        }
        job
    }

    pub fn apply(&self, trainer: TrainerBuilder) -> TrainerBuilder {
        let strategy = DataParallel::new().bucket_mib(self.bucket_cap_mb);
        let uses_nccl = matches!(self.dist_backend, Backend::Auto | Backend::Nccl);
        let timeout = uses_nccl.then(|| Duration::from_secs(self.dist_timeout as u64));
        (trainer
            .nccl_timeout(timeout)
            .sync_batchnorm(self.sync_batchnorm))
        .strategy(strategy.bf16(self.bf16_gradients))
    }
}
