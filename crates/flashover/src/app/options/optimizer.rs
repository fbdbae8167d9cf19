use crate::classifier::{ImageClassifier, is_airbench};
use crate::cli::{TrainerOptions, UsageError, value};
use crate::nn::optim::{Adam, AdamW, Group, Monitor, Muon, Optimizer, RmsProp, Schedule, Sgd};
use clap::{Args, ValueEnum};

#[derive(Args, Clone)]
#[command(next_help_heading = "Optimization")]
pub struct OptimizerOptions {
    /// The optimizer; those that torch.optim has work as they do there
    #[arg(long, value_name = "NAME", default_value = "sgd")]
    optimizer: OptimizerKind,
    /// The peak learning rate [default: 0.1 × global batch / 256 for sgd, 0.24 for airbench, else
    /// 0.001; a tenth of that from loaded weights, unless --recipe finetune sets it]
    #[arg(long, visible_alias = "learning-rate", value_name = "RATE")]
    #[arg(value_parser = value::non_negative)]
    lr: Option<f64>,
    /// Layer-wise learning rate decay, over twelve groups of layers; 1 is off
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = share)]
    layer_decay: f64,
    /// The momentum; adam and adamw use --betas instead
    #[arg(long, value_name = "M", default_value_t = 0.9, value_parser = value::below_one)]
    momentum: f64,
    /// Use Nesterov momentum with sgd
    #[arg(long)]
    nesterov: bool,
    /// The betas of adam and adamw; muon uses the second
    #[arg(long, value_name = "B1,B2", value_delimiter = ',', value_parser = value::below_one)]
    #[arg(default_value = "0.9,0.999")]
    betas: Vec<f64>,
    /// The smoothing constant of rmsprop
    #[arg(long, value_name = "ALPHA", default_value_t = 0.99, value_parser = value::below_one)]
    alpha: f64,
    /// The epsilon of adam, adamw, muon and rmsprop
    #[arg(long, value_name = "EPS", default_value = "1e-8", value_parser = value::non_negative)]
    eps: f64,
    /// The weight decay, on all parameters
    #[arg(
        long,
        visible_alias = "wd",
        value_name = "DECAY",
        default_value_t = 1e-4
    )]
    #[arg(value_parser = value::non_negative)]
    weight_decay: f64,
    /// The weight decay of normalisation layers [default: --weight-decay]
    #[arg(long, value_name = "DECAY", value_parser = value::non_negative)]
    norm_weight_decay: Option<f64>,
    /// Label smoothing in the training loss; 0 is off
    #[arg(long, value_name = "EPS", default_value_t = 0.0, value_parser = value::below_one)]
    label_smoothing: f64,
    /// Use the architecture's dropout and stochastic depth
    #[arg(long, default_value_t = true)]
    dropout: bool,
    /// Lightning's automatic optimization; manual optimization gives the same weights
    #[arg(long, default_value_t = true)]
    automatic_optimization: bool,
}

fn share(text: &str) -> Result<f64, String> {
    let share = value::positive(text).ok().filter(|&share| share <= 1.0);
    share.ok_or_else(|| "write a number above 0 and up to 1, such as 0.75".into())
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OptimizerKind {
    Sgd,
    Adam,
    Adamw,
    Rmsprop,
    /// Orthogonalized momentum for the hidden layers' matrices, and adamw for the rest
    Muon,
    /// The form of muon that --arch airbench is tuned for
    Airbench,
}

/// Under airbench, the learning rates of the biases and of the head, as multiples of the filters'.
/// The original script has 0.053, 0.67 and 0.24, on a loss that is summed over 2,000 images and on
/// logits that are divided by 256.
const AIRBENCH_RATES: [f64; 2] = [
    0.053 * 2000.0 / 0.24,
    0.67 * 2000.0 / (256.0 * 256.0) / 0.24,
];
/// The momentum of both.
const AIRBENCH_MOMENTUM: f64 = 0.85;

impl OptimizerOptions {
    /// Has `classifier` train with these options and `schedule`.
    pub fn apply(
        &self,
        classifier: ImageClassifier,
        schedule: Schedule,
    ) -> Result<ImageClassifier, UsageError> {
        if self.nesterov && (self.optimizer != OptimizerKind::Sgd || self.momentum == 0.0) {
            let error = UsageError::new("--nesterov needs sgd and a --momentum above 0");
            return Err(error.help("--no-nesterov turns it off"));
        }
        let Ok(betas) = self.betas[..].try_into() else {
            let error = UsageError::new(format!("--betas has {} values", self.betas.len()));
            return Err(error.help("give two, as in 0.9,0.999"));
        };
        if self.optimizer == OptimizerKind::Airbench
            && !is_airbench(&classifier.card().architecture)
        {
            let error = UsageError::new("--optimizer airbench has rates for --arch airbench alone");
            return Err(error.help("--optimizer muon suits any model"));
        }
        let groups = self.groups(&classifier);
        let optimizer = self.build(betas).groups(groups).schedule(schedule);
        let classifier = match self.dropout {
            true => classifier,
            false => classifier.without_dropout(),
        };
        Ok(classifier
            .label_smoothing(self.label_smoothing as f32)
            .manual_optimization(!self.automatic_optimization)
            .optimizers(move || optimizer.clone().into()))
    }

    fn groups(&self, classifier: &ImageClassifier) -> Vec<Group> {
        let mut groups = match self.layer_decay < 1.0 {
            true => Group::layer_decay(classifier, self.lr(), self.layer_decay),
            false => Vec::new(),
        };
        let heads = format!("{{{}}}.*", classifier.heads().join(","));
        let heads = Group::new(&heads).orthogonalize(false);
        if self.optimizer == OptimizerKind::Muon {
            groups.push(heads);
        } else if self.optimizer == OptimizerKind::Airbench {
            for (group, share) in [Group::new("*.bias"), heads]
                .into_iter()
                .zip(AIRBENCH_RATES)
            {
                // All shrink by the same share in a step, whatever their rates.
                let group = group.lr(share * self.lr()).momentum(AIRBENCH_MOMENTUM);
                groups.push(group.weight_decay(self.weight_decay / share));
            }
        }
        let norms = |decay| Some(Group::norms(classifier)?.weight_decay(decay));
        groups.extend(self.norm_weight_decay.and_then(norms));
        groups
    }

    /// How many state buffers the optimizer keeps for each parameter.
    pub fn buffers(&self) -> usize {
        let velocity = usize::from(self.momentum > 0.0);
        match self.optimizer {
            OptimizerKind::Sgd => velocity,
            OptimizerKind::Muon | OptimizerKind::Airbench => 1,
            OptimizerKind::Adam | OptimizerKind::Adamw => 2,
            OptimizerKind::Rmsprop => 1 + velocity,
        }
    }

    fn lr(&self) -> f64 {
        self.lr.expect("the rate was resolved")
    }

    fn build(&self, [beta1, beta2]: [f64; 2]) -> Optimizer {
        let (lr, momentum, decay, eps) = (self.lr(), self.momentum, self.weight_decay, self.eps);
        match self.optimizer {
            OptimizerKind::Sgd => (Sgd::new(lr).momentum(momentum).nesterov(self.nesterov))
                .weight_decay(decay)
                .into(),
            OptimizerKind::Adam => Adam::new(lr)
                .betas(beta1, beta2)
                .eps(eps)
                .weight_decay(decay)
                .into(),
            OptimizerKind::Adamw => AdamW::new(lr)
                .betas(beta1, beta2)
                .eps(eps)
                .weight_decay(decay)
                .into(),
            OptimizerKind::Muon => (Muon::new(lr).momentum(momentum).weight_decay(decay))
                .beta2(beta2)
                .eps(eps)
                .into(),
            OptimizerKind::Airbench => Muon::renormalized(lr).momentum(momentum).into(),
            OptimizerKind::Rmsprop => (RmsProp::new(lr)
                .alpha(self.alpha)
                .eps(eps)
                .momentum(momentum)
                .weight_decay(decay))
            .into(),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Optimization")]
pub struct ScheduleOptions {
    /// The learning rate schedule; linear, cosine and one-cycle update every step, the others every
    /// epoch
    #[arg(long, value_name = "NAME", default_value = "cosine")]
    schedule: ScheduleKind,
    /// Epochs of linear warm-up
    #[arg(long, value_name = "EPOCHS", default_value_t = 0)]
    warmup: usize,
    /// The step schedule's period, as in StepLR
    #[arg(long, value_name = "EPOCHS", default_value_t = 30, value_parser = value::count)]
    step_size: usize,
    /// The multistep schedule's epochs, as in MultiStepLR
    #[arg(
        long,
        value_name = "EPOCHS",
        value_delimiter = ',',
        default_value = "30,60,80"
    )]
    milestones: Vec<usize>,
    /// The factor by which step, multistep and plateau lower the learning rate
    #[arg(long, value_name = "FACTOR", default_value_t = 0.1, value_parser = value::positive)]
    gamma: f64,
    /// Update cosine once per epoch with this T_max, as CosineAnnealingLR does [default: every
    /// step, over the whole run]
    #[arg(long, value_name = "EPOCHS", value_parser = value::count)]
    cosine_epochs: Option<usize>,
    /// The final learning rate with --cosine-epochs (eta_min)
    #[arg(long, value_name = "RATE", default_value_t = 0.0, value_parser = value::non_negative)]
    min_lr: f64,
    /// The plateau schedule's patience, as in ReduceLROnPlateau
    #[arg(long, value_name = "EPOCHS", default_value_t = 10)]
    plateau_patience: usize,
    /// The metric that the plateau schedule monitors [default: --monitor]
    #[arg(long, value_name = "METRIC")]
    plateau_monitor: Option<String>,
    /// Cycle the momentum between 0.95 and 0.85 under one-cycle, as OneCycleLR does
    #[arg(long, default_value_t = true)]
    cycle_momentum: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ScheduleKind {
    Constant,
    Linear,
    Cosine,
    #[value(aliases = ["one_cycle", "onecycle"])]
    OneCycle,
    Plateau,
    Step,
    Multistep,
}

impl ScheduleOptions {
    /// The metric that a plateau schedule follows.
    pub fn monitor(&self, trainer: &TrainerOptions) -> Monitor {
        trainer.monitor_or(&self.plateau_monitor)
    }

    pub fn build(
        &self,
        optimizer: &OptimizerOptions,
        monitor: Monitor,
    ) -> Result<Schedule, UsageError> {
        if self.min_lr > 0.0 && self.cosine_epochs.is_none() {
            let error = UsageError::new("--min-lr is for a cosine that moves every epoch");
            return Err(error.help("give --cosine-epochs too"));
        }
        let schedule = match self.schedule {
            ScheduleKind::Constant => Schedule::constant(),
            ScheduleKind::Linear => Schedule::linear(),
            ScheduleKind::Cosine => self.cosine_epochs.map_or(Schedule::cosine(), |epochs| {
                Schedule::cosine_by_epoch(
                    epochs,
                    self.min_lr / optimizer.lr().max(f64::MIN_POSITIVE),
                )
            }),
            ScheduleKind::OneCycle => Schedule::one_cycle().cycle_momentum(self.cycle_momentum),
            ScheduleKind::Plateau => {
                Schedule::plateau_with(monitor, self.gamma, self.plateau_patience)
            }
            ScheduleKind::Step => Schedule::step(self.step_size, self.gamma),
            ScheduleKind::Multistep => Schedule::multistep(self.milestones.clone(), self.gamma),
        };
        Ok(schedule.warmup(self.warmup))
    }
}
