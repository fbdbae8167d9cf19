use clap::{Args, ValueEnum};
use flashover::classifier::ImageClassifier;
use flashover::cli::{Settings, UsageError, value};
use flashover::nn::optim::{Adam, AdamW, Monitor, Optimizer, RmsProp, Schedule, Sgd};
use flashover::train::Result;
use serde_json::json;

#[derive(Args, Clone)]
#[command(next_help_heading = "Optimization")]
pub struct OptimizerOptions {
    /// The update rule, with PyTorch's arithmetic
    #[arg(
        long,
        alias = "optimizer.class-path",
        value_name = "NAME",
        default_value = "sgd"
    )]
    optimizer: Rule,
    /// The peak learning rate [default: 0.1 × global batch / 256 for sgd, else 0.001; a tenth of
    /// that from --weights or --pretrained]
    #[arg(long, visible_alias = "learning-rate", value_name = "RATE")]
    #[arg(value_parser = value::non_negative)]
    lr: Option<f64>,
    /// The momentum of sgd and rmsprop
    #[arg(long, value_name = "M", default_value_t = 0.9, value_parser = value::below_one)]
    momentum: f64,
    /// Use Nesterov's momentum in sgd
    #[arg(long)]
    nesterov: bool,
    /// The decay of every parameter
    #[arg(
        long,
        visible_alias = "wd",
        value_name = "DECAY",
        default_value_t = 1e-4
    )]
    #[arg(value_parser = value::non_negative)]
    weight_decay: f64,
    /// Spread this share of each training target evenly over the classes
    #[arg(long, value_name = "EPS", default_value_t = 0.0, value_parser = value::below_one)]
    label_smoothing: f64,
    /// Use the architecture's dropout and stochastic depth
    #[arg(long, default_value_t = true)]
    dropout: bool,
    /// Let the trainer step the optimizer; if off, the task does, with the same result
    #[arg(long, default_value_t = true)]
    automatic_optimization: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Rule {
    #[value(alias = "torch.optim.SGD")]
    Sgd,
    #[value(alias = "torch.optim.Adam")]
    Adam,
    #[value(alias = "torch.optim.AdamW")]
    Adamw,
    #[value(alias = "torch.optim.RMSprop")]
    Rmsprop,
}

impl OptimizerOptions {
    /// Derives the learning rate unless one was given, and checks that the options agree.
    pub fn resolve(settings: &mut Settings, global_batch: usize, from_weights: bool) -> Result<()> {
        let given: Self = settings.get()?;
        if given.nesterov && (given.optimizer != Rule::Sgd || given.momentum == 0.0) {
            let error = UsageError::new("--nesterov needs sgd and a --momentum above 0");
            return Err(error.help("--no-nesterov turns it off").into());
        }
        // One division, so that the rate prints as the short decimal that it is.
        let (numerator, denominator) = match given.optimizer {
            Rule::Sgd => (global_batch as f64, 2560.0),
            _ => (1.0, 1000.0),
        };
        let lr = numerator / (denominator * if from_weights { 10.0 } else { 1.0 });
        Ok(settings.fall_back_on(&json!({ "lr": lr }))?)
    }

    /// Has `classifier` train with these options and `schedule`.
    pub fn apply(&self, classifier: ImageClassifier, schedule: Schedule) -> ImageClassifier {
        let options = self.clone();
        let classifier = match self.dropout {
            true => classifier,
            false => classifier.without_dropout(),
        };
        classifier
            .label_smoothing(self.label_smoothing as f32)
            .manual_optimization(!self.automatic_optimization)
            .optimizers(move || options.build().schedule(schedule.clone()).into())
    }

    /// How many values the rule keeps for each value of a parameter.
    pub fn buffers(&self) -> usize {
        let velocity = usize::from(self.momentum > 0.0);
        match self.optimizer {
            Rule::Sgd => velocity,
            Rule::Adam | Rule::Adamw => 2,
            Rule::Rmsprop => 1 + velocity,
        }
    }

    fn build(&self) -> Optimizer {
        let lr = self.lr.expect("the rate was resolved");
        let (momentum, decay) = (self.momentum, self.weight_decay);
        match self.optimizer {
            Rule::Sgd => (Sgd::new(lr).momentum(momentum).nesterov(self.nesterov))
                .weight_decay(decay)
                .into(),
            Rule::Adam => Adam::new(lr).weight_decay(decay).into(),
            Rule::Adamw => AdamW::new(lr).weight_decay(decay).into(),
            Rule::Rmsprop => (RmsProp::new(lr).momentum(momentum).weight_decay(decay)).into(),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Optimization")]
pub struct ScheduleOptions {
    /// How the rate moves: cosine and one-cycle every step, the others every epoch
    #[arg(long, value_name = "NAME", default_value = "cosine")]
    schedule: Shape,
    /// Epochs of linear warm-up
    #[arg(long, value_name = "EPOCHS", default_value_t = 0)]
    warmup: usize,
    /// Epochs between the drops of step
    #[arg(long, value_name = "EPOCHS", default_value_t = 30, value_parser = value::count)]
    step_size: usize,
    /// The epochs at which multistep drops
    #[arg(
        long,
        value_name = "EPOCHS",
        value_delimiter = ',',
        default_value = "30,60,80"
    )]
    milestones: Vec<usize>,
    /// What a drop of step or multistep multiplies the rate by
    #[arg(long, value_name = "FACTOR", default_value_t = 0.1, value_parser = value::positive)]
    gamma: f64,
    /// Let one-cycle move the momentum between 0.95 and 0.85, as PyTorch's does
    #[arg(long, default_value_t = true)]
    cycle_momentum: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    Constant,
    Cosine,
    #[value(aliases = ["one_cycle", "onecycle"])]
    OneCycle,
    Plateau,
    Step,
    Multistep,
}

impl ScheduleOptions {
    pub fn build(&self, monitor: Monitor) -> Schedule {
        let schedule = match self.schedule {
            Shape::Constant => Schedule::constant(),
            Shape::Cosine => Schedule::cosine(),
            Shape::OneCycle => Schedule::one_cycle().cycle_momentum(self.cycle_momentum),
            Shape::Plateau => Schedule::plateau(monitor),
            Shape::Step => Schedule::step(self.step_size, self.gamma),
            Shape::Multistep => Schedule::multistep(self.milestones.clone(), self.gamma),
        };
        schedule.warmup(self.warmup)
    }
}
