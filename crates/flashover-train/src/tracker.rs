//! Turning logged values into means, rows and the latest metrics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Metrics;
use crate::metrics::{Entry, Scalar, as_bits};

/// The training loss became NaN or infinite.
#[derive(Debug, thiserror::Error)]
#[error(
    "the loss is {loss} in step {step}\n  help: lower the learning rate or clip the gradients; no checkpoint was replaced"
)]
pub(crate) struct Diverged {
    step: u64,
    loss: f64,
}

/// Everything logged so far. What it has read is saved in checkpoints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tracker {
    /// The last value of each metric, or its mean over the epoch so far.
    #[serde(with = "as_text")]
    pub latest: Metrics,
    /// The metrics that progress output shows, in the order in which they were first logged.
    pub shown: Vec<String>,
    /// The values in the last step that was read, and its number.
    step_means: Means,
    step: u64,
    epoch_means: Means,
    /// What the next row holds besides the step's values.
    #[serde(with = "as_text")]
    row: Metrics,
    #[serde(skip)]
    pub loss: Option<f64>,
}

/// What training steps have logged, still on the device.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Unread {
    entries: Vec<(u64, Entry)>,
    losses: Vec<Loss>,
}

/// With the number of its step.
#[derive(Debug, Serialize, Deserialize)]
struct Loss(u64, #[serde(with = "as_bits")] Scalar);

impl Unread {
    pub fn add(&mut self, step: u64, entries: &mut Vec<Entry>, losses: &mut Vec<Scalar>) {
        self.entries
            .extend(entries.drain(..).map(|entry| (step, entry)));
        self.losses
            .extend(losses.drain(..).map(|loss| Loss(step, loss)));
    }

    pub fn is_long(&self) -> bool {
        self.entries.len() + self.losses.len() >= 1024
    }
}

impl Tracker {
    /// Takes in what each rank's training steps have logged. When that is done makes no difference.
    pub fn read(&mut self, ranks: Vec<Unread>) -> Result<(), Diverged> {
        let mut losses = BTreeMap::<u64, Vec<f64>>::new();
        let mut entries = Vec::new();
        for unread in ranks {
            for Loss(step, loss) in unread.losses {
                losses.entry(step).or_default().push(loss.read());
            }
            entries.extend(unread.entries);
        }
        for (step, losses) in losses {
            let loss = losses.iter().sum::<f64>() / losses.len() as f64;
            if !loss.is_finite() {
                return Err(Diverged { step, loss });
            }
            self.loss = Some(loss);
        }
        entries.sort_by_key(|&(step, _)| step);
        for (step, entry) in entries {
            if std::mem::replace(&mut self.step, step) != step {
                self.step_means.0.clear();
            }
            self.show(&entry.name, entry.progress_bar);
            let mut latest = None;
            let value = entry.value.clone().read();
            if entry.on_step {
                latest = self.step_means.add(&entry, value);
            }
            if entry.on_epoch {
                latest = self.epoch_means.add(&entry, value);
            }
            self.latest
                .0
                .extend(latest.map(|value| (entry.name, value)));
        }
        Ok(())
    }

    /// Takes `entries` as they are, for the next row.
    pub fn set_all(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            self.show(&entry.name, entry.progress_bar);
            self.set(entry.name, entry.value.read(), entry.logger);
        }
    }

    /// Takes an evaluation's means, with `suffix` after their names.
    pub fn set_means(&mut self, means: Means, suffix: &str) {
        for (name, mean) in means.0 {
            let name = name + suffix;
            self.show(&name, mean.progress_bar);
            self.set(name, mean.value(), mean.logger);
        }
    }

    pub fn end_epoch(&mut self) {
        for (name, mean) in std::mem::take(&mut self.epoch_means).0 {
            if mean.logger {
                let name = if mean.on_step { name + "_epoch" } else { name };
                self.row.0.insert(name, mean.value());
            }
        }
    }

    /// Whether training steps have lately logged `name`.
    pub fn is_from_training(&self, name: &str) -> bool {
        self.step_means.0.contains_key(name) || self.epoch_means.0.contains_key(name)
    }

    /// Whether there is something for loggers besides the values of single steps.
    pub fn has_row(&self) -> bool {
        !self.row.0.is_empty()
    }

    /// What loggers get for `step`.
    pub fn take_row(&mut self, step: u64) -> Metrics {
        let mut row = std::mem::take(&mut self.row);
        for (name, mean) in &self.step_means.0 {
            if mean.logger && self.step == step {
                row.0.entry(name.clone()).or_insert(mean.value());
            }
        }
        row
    }

    fn set(&mut self, name: String, value: f64, logger: bool) {
        if logger {
            self.row.0.insert(name.clone(), value);
        }
        self.latest.0.insert(name, value);
    }

    fn show(&mut self, name: &str, show: bool) {
        if show && !self.shown.iter().any(|shown| shown == name) {
            self.shown.push(name.into());
        }
    }
}

/// Weighted means by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Means(BTreeMap<String, Mean>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Mean {
    sum: Text,
    samples: usize,
    on_step: bool,
    progress_bar: bool,
    logger: bool,
}

impl Mean {
    fn value(&self) -> f64 {
        self.sum.0 / self.samples as f64
    }
}

impl Means {
    pub fn add_all(&mut self, entries: &mut Vec<Entry>) {
        for entry in entries.drain(..) {
            self.add(&entry, entry.value.clone().read());
        }
    }

    /// Takes in the values of another rank.
    pub fn merge(&mut self, other: Self) {
        for (name, other) in other.0 {
            let add = |mean: &mut Mean| {
                mean.sum.0 += other.sum.0;
                mean.samples += other.samples;
            };
            self.0.entry(name).and_modify(add).or_insert(other);
        }
    }

    /// Returns the new mean. A value without weight is left out, since it is often 0/0.
    fn add(&mut self, entry: &Entry, value: f64) -> Option<f64> {
        if entry.samples == 0 {
            return None;
        }
        let Entry {
            on_step,
            progress_bar,
            logger,
            ..
        } = *entry;
        let empty = Mean {
            sum: Text(0.0),
            samples: 0,
            on_step,
            progress_bar,
            logger,
        };
        let mean = self.0.entry(entry.name.clone()).or_insert(empty);
        mean.sum.0 += value * entry.samples as f64;
        mean.samples += entry.samples;
        Some(mean.value())
    }
}

/// A number that is stored as text, since JSON has no NaN or infinity.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Text(f64);

impl From<Text> for String {
    fn from(number: Text) -> Self {
        format!("{:?}", number.0)
    }
}

impl TryFrom<String> for Text {
    type Error = std::num::ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

mod as_text {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, Metrics, Text};

    pub fn serialize<S: Serializer>(metrics: &Metrics, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(metrics.iter().map(|(name, value)| (name, Text(value))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Metrics, D::Error> {
        let texts = BTreeMap::<String, Text>::deserialize(deserializer)?;
        Ok(Metrics(
            texts
                .into_iter()
                .map(|(name, text)| (name, text.0))
                .collect(),
        ))
    }
}
