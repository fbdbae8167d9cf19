//! Logged values, and metrics by name.

use std::collections::BTreeMap;
use std::ops::Div;

use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};

/// A number or a tensor to log.
#[derive(Clone, Debug)]
pub struct Scalar(Source);

#[derive(Clone, Debug)]
enum Source {
    Number(f64),
    /// With what its value is divided by.
    Tensor(Box<Tensor<1>>, f64),
}

impl Scalar {
    /// The value. For a tensor, this waits for its device.
    pub fn read(self) -> f64 {
        match self.0 {
            Source::Number(number) => number,
            Source::Tensor(tensor, divisor) => tensor.into_scalar::<f64>() / divisor,
        }
    }
}

/// Divides in `f64` once the value is read, so that a count on a device gives an exact share.
impl Div<f64> for Scalar {
    type Output = Self;

    fn div(self, divisor: f64) -> Self {
        Self(match self.0 {
            Source::Number(number) => Source::Number(number / divisor),
            Source::Tensor(tensor, earlier) => Source::Tensor(tensor, earlier * divisor),
        })
    }
}

impl From<f64> for Scalar {
    fn from(number: f64) -> Self {
        Self(Source::Number(number))
    }
}

impl From<f32> for Scalar {
    fn from(number: f32) -> Self {
        f64::from(number).into()
    }
}

impl<const D: usize> From<Tensor<D>> for Scalar {
    fn from(tensor: Tensor<D>) -> Self {
        let tensor = tensor.without_autodiff();
        let mean = match tensor.shape().num_elements() {
            0 => return f64::NAN.into(),
            1 => tensor.reshape([1]),
            _ => tensor.mean(),
        };
        Self(Source::Tensor(Box::new(mean), 1.0))
    }
}

impl<const D: usize> From<&Tensor<D>> for Scalar {
    fn from(tensor: &Tensor<D>) -> Self {
        tensor.clone().into()
    }
}

/// A [`Scalar`] on its way to other ranks, as the bits of its value.
pub(crate) mod as_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Scalar;

    pub fn serialize<S: Serializer>(scalar: &Scalar, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(scalar.clone().read().to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Scalar, D::Error> {
        Ok(f64::from_bits(u64::deserialize(deserializer)?).into())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: String,
    #[serde(with = "as_bits")]
    pub value: Scalar,
    pub samples: usize,
    pub on_step: bool,
    pub on_epoch: bool,
    pub progress_bar: bool,
    pub logger: bool,
}

impl Entry {
    pub fn new(name: String, value: Scalar, samples: usize) -> Self {
        Self {
            name,
            value,
            samples,
            on_step: true,
            on_epoch: false,
            progress_bar: false,
            logger: true,
        }
    }

    /// From each rank's entries, one for each name: the mean of the ranks' last values.
    pub fn means(ranks: Vec<Vec<Self>>) -> Vec<Self> {
        let mut means: Vec<(Self, BTreeMap<usize, f64>)> = Vec::new();
        for (rank, entries) in ranks.into_iter().enumerate() {
            for entry in entries {
                let value = (rank, entry.value.clone().read());
                match means.iter_mut().find(|(it, _)| it.name == entry.name) {
                    Some((_, values)) => values.extend([value]),
                    None => means.push((entry, [value].into())),
                }
            }
        }
        let mean = |(entry, values): (Self, BTreeMap<_, f64>)| Self {
            value: (values.values().sum::<f64>() / values.len() as f64).into(),
            ..entry
        };
        means.into_iter().map(mean).collect()
    }
}

/// The options of a value that was just [logged](crate::Step::log).
///
/// Values from evaluation steps are always averaged over their pass, and values from outside a
/// step, such as an epoch's end, are always taken as they are.
#[derive(Debug)]
pub struct Logged<'a>(pub(crate) &'a mut Entry);

impl Logged<'_> {
    /// Whether loggers get the value of single training steps (they do).
    pub fn on_step(self, on: bool) -> Self {
        self.0.on_step = on;
        self
    }

    /// Whether the metric is the mean over the training epoch (it is not).
    ///
    /// If it is also logged on steps, loggers get the mean as `NAME_epoch`.
    pub fn on_epoch(self, on: bool) -> Self {
        self.0.on_epoch = on;
        self
    }

    /// Whether progress output shows it (it does not).
    pub fn progress_bar(self, show: bool) -> Self {
        self.0.progress_bar = show;
        self
    }

    /// Whether loggers get it (they do).
    pub fn logger(self, send: bool) -> Self {
        self.0.logger = send;
        self
    }

    /// Its weight in a mean, in place of the number of samples in the batch.
    pub fn batch_size(self, samples: usize) -> Self {
        self.0.samples = samples;
        self
    }
}

/// Values by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Metrics(pub(crate) BTreeMap<String, f64>);

impl Metrics {
    /// The value called `name`.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name).copied()
    }

    /// The values, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, &value)| (name.as_str(), value))
    }

    /// Like [`get`](Self::get), with an error that lists the names that there are.
    pub(crate) fn monitored(&self, name: &str) -> crate::Result<f64> {
        self.get(name).ok_or_else(|| {
            let logged: Vec<_> = self.0.keys().collect();
            crate::bad_input(format_args!(
                "the monitored metric {name:?} was not logged\n  help: the task logs {logged:?}"
            ))
        })
    }
}
