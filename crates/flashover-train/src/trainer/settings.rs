//! A trainer's settings, as plain data.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use burn::tensor::Device;
use flashover_dist::Collective;
use flashover_nn::device::cuda::{self, Card};
use flashover_nn::device::is_gpu;
use flashover_nn::optim::{Clip, LossScale};
use flashover_nn::random;
use flashover_profile::Profiler;
use serde_json::{Value, json};

use crate::error::require;
use crate::{DataParallel, Precision, Result, Resume, Strategy};

/// How many of a loader's batches a pass uses.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Limit {
    /// At most this many.
    Count(usize),
    /// This share, from 0 to 1. It is rounded down, but only 0 gives no batch.
    Fraction(f64),
}

impl Limit {
    pub(super) const ALL: Self = Self::Fraction(1.0);

    pub(crate) fn of(self, batches: usize) -> usize {
        let limit = match self {
            Self::Count(count) => count,
            Self::Fraction(0.0) => 0,
            // 0.29 of 100 is a hair below 29 in floating point.
            Self::Fraction(share) => ((batches as f64 * share + 1e-9) as usize).max(1),
        };
        limit.min(batches)
    }
}

impl From<usize> for Limit {
    fn from(count: usize) -> Self {
        Self::Count(count)
    }
}

impl From<f64> for Limit {
    fn from(share: f64) -> Self {
        Self::Fraction(share)
    }
}

#[derive(Clone)]
pub(super) struct Settings {
    pub max_epochs: Option<usize>,
    pub start_epoch: usize,
    pub max_steps: Option<u64>,
    pub launch_steps: Option<u64>,
    pub max_time: Option<Duration>,
    pub train_batches: Limit,
    pub val_batches: Limit,
    pub test_batches: Limit,
    pub predict_batches: Limit,
    pub fast_dev_run: bool,
    pub sanity_batches: usize,
    pub validate_every_steps: Option<u64>,
    pub validate_every_batches: Option<Limit>,
    pub validate_every_epochs: usize,
    pub validate_first: bool,
    pub validation_id: Option<String>,
    pub new_validation: bool,
    pub accumulate: usize,
    pub clip: Option<Clip>,
    pub seed: Option<u64>,
    /// That of this replica, and those of all in the process.
    pub device: Device,
    pub devices: Vec<Device>,
    /// Likewise the CUDA cards, which tensors on the CPU's device are computed on.
    pub card: Option<Card>,
    pub cards: Vec<Card>,
    /// How long NCCL waits for a rank, unless cards are to sum through the host.
    pub nccl_timeout: Option<Duration>,
    pub cpu_replicas: usize,
    pub processes: Option<Arc<dyn Collective>>,
    pub local_rank: usize,
    pub strategy: Arc<dyn Strategy>,
    pub sync_batchnorm: bool,
    pub precision: Precision,
    pub loss_scale: LossScale,
    pub root: PathBuf,
    pub out: Option<PathBuf>,
    pub resume: Resume,
    pub save: bool,
    pub checkpoints: bool,
    pub checkpoint_every: Option<u64>,
    pub checkpoint_interval: Duration,
    pub files: BTreeMap<String, String>,
    /// A command's settings, for the run folder.
    pub config: Option<Value>,
    pub metadata: BTreeMap<String, Value>,
    pub log_every: u64,
    pub progress: bool,
    pub profiler: Option<Profiler>,
    pub sample_unit: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_epochs: None,
            start_epoch: 0,
            max_steps: None,
            launch_steps: None,
            max_time: None,
            train_batches: Limit::ALL,
            val_batches: Limit::ALL,
            test_batches: Limit::ALL,
            predict_batches: Limit::ALL,
            fast_dev_run: false,
            sanity_batches: 2,
            validate_every_steps: None,
            validate_every_batches: None,
            validate_every_epochs: 1,
            validate_first: false,
            validation_id: None,
            new_validation: false,
            accumulate: 1,
            clip: None,
            seed: None,
            device: Device::flex(),
            devices: Vec::new(),
            card: None,
            cards: Vec::new(),
            nccl_timeout: Some(Duration::from_secs(1800)),
            cpu_replicas: 1,
            processes: None,
            local_rank: 0,
            strategy: Arc::new(DataParallel::new()),
            sync_batchnorm: false,
            precision: Precision::F32,
            loss_scale: LossScale::dynamic(),
            root: "runs".into(),
            out: None,
            resume: Resume::No,
            save: true,
            checkpoints: true,
            checkpoint_every: None,
            checkpoint_interval: Duration::from_secs(600),
            files: BTreeMap::new(),
            config: None,
            metadata: BTreeMap::new(),
            log_every: 10,
            progress: true,
            profiler: None,
            sample_unit: "samples".into(),
        }
    }
}

/// The length of a run that sets no limit, as in Lightning.
pub(super) const DEFAULT_EPOCHS: usize = 1000;

const MAX_REPLICAS: usize = 256;

impl Settings {
    /// Refuses values that are out of range, and fills in those that follow from others.
    pub fn resolve(mut self) -> Result<Self> {
        let counts = [
            ("accumulate_grad_batches", self.accumulate as u64),
            (
                "validate_every_n_steps",
                self.validate_every_steps.unwrap_or(1),
            ),
            (
                "validate_every_n_batches",
                self.validate_every_batches.map_or(1, |it| it.of(1) as u64),
            ),
            ("validate_every_n_epochs", self.validate_every_epochs as u64),
            ("checkpoint_every", self.checkpoint_every.unwrap_or(1)),
            ("log_every_n_steps", self.log_every),
            ("devices", self.cpu_replicas as u64),
        ];
        for (name, count) in counts {
            require!(count > 0, "{name} must be at least 1");
        }
        self.clip.map(Clip::check).transpose()?;
        let limits = [
            ("train", &mut self.train_batches),
            ("val", &mut self.val_batches),
            ("test", &mut self.test_batches),
            ("predict", &mut self.predict_batches),
        ];
        for (stage, limit) in limits {
            if let Limit::Fraction(share) = *limit {
                require!(
                    (0.0..=1.0).contains(&share),
                    "limit_{stage}_batches is a count or a fraction from 0 to 1, not {share:?}"
                );
            }
            if self.fast_dev_run {
                *limit = Limit::Count(1);
            }
        }
        if self.fast_dev_run {
            (self.max_epochs, self.max_steps) = (Some(self.start_epoch.saturating_add(1)), None);
            (self.sanity_batches, self.save, self.resume) = (0, false, Resume::No);
        }
        if self.max_steps.is_none() && self.max_time.is_none() {
            self.max_epochs.get_or_insert(DEFAULT_EPOCHS);
        }
        self.resolve_devices()?;
        Ok(self)
    }

    fn resolve_devices(&mut self) -> Result<()> {
        let count = self.cpu_replicas.max(self.devices.len());
        require!(
            count <= MAX_REPLICAS,
            "a process runs at most {MAX_REPLICAS} replicas, not {count}"
        );
        if self.devices.is_empty() {
            require!(
                count == 1 || !is_gpu(&self.device.clone().without_autodiff()),
                "{count} replicas cannot share {:?}\n  help: name a device for each with `replicas_on`",
                self.device
            );
            self.devices = vec![self.device.clone(); count];
        }
        for device in &mut self.devices {
            *device = device.clone().without_autodiff();
            require!(
                self.precision.is_supported_by(device),
                "{device:?} cannot compute in {}",
                self.precision.name()
            );
        }
        self.device = self.devices[0].clone();
        if !is_gpu(&self.device) {
            let opened = cuda::opened();
            self.cards = opened[opened.len().saturating_sub(count)..].to_vec();
        }
        Ok(())
    }

    pub fn seed(&self) -> u64 {
        self.seed.unwrap_or_else(random::current_seed)
    }

    /// Those of each replica of this process.
    pub fn of_replicas(&self, seed: u64) -> impl Iterator<Item = Self> {
        let mut cards = self.cards.iter().cycle();
        self.devices.iter().map(move |device| Self {
            device: device.clone(),
            card: cards.next().cloned(),
            seed: Some(seed),
            ..self.clone()
        })
    }

    /// Those that all processes must have in common.
    pub fn common(&self) -> Value {
        let limit = |limit: Limit| format!("{limit:?}");
        json!({
            "devices": self.devices.len(),
            "max_epochs": self.max_epochs,
            "max_steps": self.max_steps,
            "start_epoch": self.start_epoch,
            "limit_val_batches": limit(self.val_batches),
            "limit_test_batches": limit(self.test_batches),
            "sanity_batches": self.sanity_batches,
            "validate_every_n_steps": self.validate_every_steps,
            "validate_every_n_batches": self.validate_every_batches.map(limit),
            "validate_first": self.validate_first,
            "validation_id": self.validation_id,
            "validate_every_n_epochs": self.validate_every_epochs,
            "accumulate_grad_batches": self.accumulate,
            "clip": self.clip.map(|clip| format!("{clip:?}")),
            "precision": self.precision.name(),
            "loss_scale": format!("{:?}", self.loss_scale),
            "checkpoint_every": self.checkpoint_every,
            "log_every_n_steps": self.log_every,
            "strategy's bucket_len": self.strategy.bucket_len(),
            "sync_batchnorm": self.sync_batchnorm,
        })
    }
}
