//! Logistic regression for classes or tags, by L-BFGS on the CPU, with a cross-validated L2 penalty.

use burn::module::Param;
use burn::prelude::*;
use flashover_nn::ops::{linear, soft_cross_entropy};
use flashover_nn::optim::{Lbfgs, Optimizer};
use flashover_train::{Precision, Result};

use super::tags::binary_cross_entropy;

/// The penalties to try, from the strongest.
const DECAYS: [f64; 12] = [
    1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7,
];
/// For examples that cannot be cross-validated, such as one of each class.
const DEFAULT_DECAY: f64 = 1e-3;
const FOLDS: usize = 5;
/// Folds are used until they hold this many examples, which is enough to tell the penalties apart.
const ENOUGH_HELD_OUT: usize = 500;
/// Interruption and convergence are checked after each round.
const ITERATIONS_PER_ROUND: usize = 10;
const MAX_ROUNDS: usize = 50;
/// The relative decrease in a round that counts as converged: for cross-validation, and for the
/// final fit.
const TOLERANCES: [f64; 2] = [1e-2, 1e-4];

pub(super) struct Examples {
    /// Row after row.
    pub features: Vec<f32>,
    /// Each example's label, or its tags.
    pub labels: Vec<Vec<usize>>,
    /// The loss weight of each class.
    pub weights: Vec<f32>,
    pub are_tags: bool,
}

pub(super) struct Solution {
    /// `[classes, features]` and `[classes]`, for the features as they were given.
    pub weight: TensorData,
    pub bias: Option<TensorData>,
    pub decay: f64,
    /// The training loss without the penalty, and the training logits.
    pub loss: f64,
    pub logits: Tensor<2>,
}

/// Examples whose features are centred and scaled, so that one list of penalties suits any backbone.
pub(super) struct Regression {
    examples: Examples,
    mean: Vec<f32>,
    scale: f32,
    has_bias: bool,
    device: Device,
}

#[derive(Module, Debug)]
struct Head {
    /// `[features, classes]`.
    weight: Param<Tensor<2>>,
    bias: Option<Param<Tensor<1>>>,
}

/// Some of the examples.
struct Subset {
    features: Tensor<2>,
    /// The weights of their classes, and 0 for the others.
    targets: Tensor<2>,
    /// For tags, 1 for those that they lack.
    negatives: Option<Tensor<2>>,
}

impl Head {
    fn logits(&self, subset: &Subset) -> Tensor<2> {
        let bias = self.bias.as_ref().map(Param::val);
        linear(subset.features.clone(), self.weight.val(), bias)
    }

    /// The mean loss per example. It is summed over tags, so that one list of penalties suits any
    /// number of them.
    fn loss(&self, subset: &Subset) -> Tensor<1> {
        let (logits, targets) = (self.logits(subset), subset.targets.clone());
        let classes = logits.dims()[1] as f32;
        match subset.negatives.clone() {
            Some(negatives) => binary_cross_entropy(logits, [targets, negatives]) * classes,
            None => soft_cross_entropy(logits, targets),
        }
    }

    /// Returns false if it `is_interrupted`.
    fn minimise(
        &mut self,
        subset: &Subset,
        [decay, tolerance]: [f64; 2],
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let rule = Lbfgs::new(1.0)
            .max_iterations(ITERATIONS_PER_ROUND)
            .history_size(ITERATIONS_PER_ROUND);
        let mut optimizer = Optimizer::from(rule.strong_wolfe(true));
        let objective =
            |head: &Self| head.loss(subset) + head.weight.val().square().sum() * (decay / 2.0);
        for _ in 0..MAX_ROUNDS {
            if is_interrupted() {
                return Ok(false);
            }
            let before = optimizer.step_with(self, |head| anyhow::Ok(objective(head)))?;
            let [before, after] = [before, objective(self)].map(scalar);
            if before - after <= tolerance * after {
                break;
            }
        }
        Ok(true)
    }
}

fn scalar(tensor: Tensor<1>) -> f64 {
    tensor.into_scalar::<f32>().into()
}

impl Regression {
    /// There must be an example. A head without a bias cannot take out the features' mean.
    pub fn new(mut examples: Examples, has_bias: bool) -> Self {
        let count = examples.labels.len();
        let width = examples.features.len() / count;
        let mut sums = vec![0.0; width];
        for row in examples.features.chunks(width).filter(|_| has_bias) {
            (sums.iter_mut().zip(row)).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        let mean = Vec::from_iter(sums.iter().map(|sum| (sum / count as f64) as f32));
        let centred = examples.features.iter_mut().zip(mean.iter().cycle());
        let squares = centred.map(|(value, mean)| {
            *value -= mean;
            f64::from(*value).powi(2)
        });
        let length = (squares.sum::<f64>() / count as f64).sqrt();
        let scale = if length > 1e-12 {
            length.recip() as f32
        } else {
            1.0
        };
        examples
            .features
            .iter_mut()
            .for_each(|value| *value *= scale);
        Self {
            examples,
            mean,
            scale,
            has_bias,
            device: Device::flex().autodiff(),
        }
    }

    /// Fits with `decay`, or with the one that cross-validation chooses. It gives nothing if it
    /// `is_interrupted`.
    pub fn fit(
        &self,
        decay: Option<f64>,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<Option<Solution>> {
        let _precision = Precision::F32.enter();
        let decay = match decay {
            Some(decay) => decay,
            None => self.cross_validate(is_interrupted)?,
        };
        // From zeros, so that giving the chosen decay repeats the result.
        let (mut head, all) = (self.zeros(), self.subset(0..self.examples.labels.len()));
        if !head.minimise(&all, [decay, TOLERANCES[1]], is_interrupted)? {
            return Ok(None);
        }
        let (loss, logits) = (
            scalar(head.loss(&all)),
            head.logits(&all).without_autodiff(),
        );

        // As training logs it.
        let loss = if self.examples.are_tags {
            loss / logits.dims()[1] as f64
        } else {
            loss
        };

        let (head, device) = (head.valid(), Device::flex());
        let weight = head.weight.val() * self.scale;
        let mean = Tensor::<1>::from_data(&self.mean[..], &device);
        let bias = (head.bias).map(|bias| bias.val() - linear(mean, weight.clone(), None));
        Ok(Some(Solution {
            weight: weight.transpose().into_data(),
            bias: bias.map(Tensor::into_data),
            decay,
            loss,
            logits,
        }))
    }

    /// The held-out logits of each fold, which is given as `[training rows, held-out rows]`.
    pub fn held_out_logits(&self, folds: &[[Vec<usize>; 2]], decay: f64) -> Result<Vec<Vec<f32>>> {
        let _precision = Precision::F32.enter();
        let logits = |[rest, held]: &[Vec<usize>; 2]| {
            let (mut head, rest) = (self.zeros(), self.subset(rest.iter().copied()));
            head.minimise(&rest, [decay, TOLERANCES[0]], &|| false)?;
            Ok(head
                .logits(&self.subset(held.iter().copied()))
                .into_data()
                .iter()
                .collect())
        };
        folds.iter().map(logits).collect()
    }

    /// Weakens the penalty for as long as the loss on held-out examples falls.
    pub fn cross_validate(&self, is_interrupted: &dyn Fn() -> bool) -> Result<f64> {
        let mut folds = Vec::from_iter(self.folds().map(|[rest, held]| {
            (
                self.zeros(),
                self.subset(rest),
                held.len() as f64,
                self.subset(held),
            )
        }));
        let mut best = (f64::INFINITY, DEFAULT_DECAY);
        if folds.is_empty() {
            return Ok(DEFAULT_DECAY);
        }
        for decay in DECAYS {
            let mut loss = 0.0;
            for (head, rest, count, held) in &mut folds {
                head.minimise(rest, [decay, TOLERANCES[0]], is_interrupted)?;
                loss += *count * scalar(head.loss(held));
            }
            if loss >= best.0 {
                break;
            }
            best = (loss, decay);
        }
        Ok(best.1)
    }

    /// Stratified folds, as `[training rows, held-out rows]`. A class with a single example is
    /// never held out.
    fn folds(&self) -> impl Iterator<Item = [Vec<usize>; 2]> {
        let labels = &self.examples.labels;
        let mut order = Vec::from_iter(0..labels.len());
        order.sort_by_key(|&row| &labels[row]);
        let classes = order.chunk_by(|&a, &b| labels[a] == labels[b]);
        let mut folds = vec![None; labels.len()];
        for (turn, &row) in classes
            .filter(|class| class.len() > 1 || self.examples.are_tags)
            .flatten()
            .enumerate()
        {
            folds[row] = Some(turn % FOLDS);
        }
        let used = (ENOUGH_HELD_OUT * FOLDS).div_ceil(labels.len()).min(FOLDS);
        let sides = move |fold| (0..folds.len()).partition(|&row| folds[row] != Some(fold));
        let folds = (0..used).map(sides).map(<[Vec<usize>; 2]>::from);
        folds.filter(|sides| sides.iter().all(|it| !it.is_empty()))
    }

    fn zeros(&self) -> Head {
        let (classes, device) = (self.examples.weights.len(), &self.device);
        Head {
            weight: Param::from_tensor(Tensor::zeros([self.mean.len(), classes], device)),
            bias: (self.has_bias).then(|| Param::from_tensor(Tensor::zeros([classes], device))),
        }
    }

    fn subset(&self, rows: impl IntoIterator<Item = usize>) -> Subset {
        let (all, width) = (&self.examples, self.mean.len());
        let classes = all.weights.len();
        let (mut features, mut targets) = (Vec::new(), Vec::new());
        for row in rows {
            features.extend_from_slice(&all.features[row * width..][..width]);
            let start = targets.len();
            targets.resize(start + classes, 0.0);
            (all.labels[row].iter()).for_each(|&class| targets[start + class] = all.weights[class]);
        }
        let count = features.len() / width;
        let matrix = |values: Vec<f32>, columns| {
            Tensor::from_data(TensorData::new(values, [count, columns]), &self.device)
        };
        let negatives = || targets.iter().map(|&it| f32::from(it == 0.0)).collect();
        Subset {
            features: matrix(features, width),
            negatives: all.are_tags.then(|| matrix(negatives(), classes)),
            targets: matrix(targets, classes),
        }
    }
}

#[cfg(test)]
mod tests {
    use flashover_data::rand::rngs::StdRng;
    use flashover_data::rand::{RngExt, SeedableRng};

    use super::*;

    /// Features far from 0, of which one is higher by `signal` in each class.
    fn examples([count, width, classes]: [usize; 3], signal: f32, seed: u64) -> Examples {
        let mut rng = StdRng::seed_from_u64(seed);
        let labels = Vec::from_iter((0..count).map(|row| row % classes));
        let is_telling = |at: usize| u8::from(at % width == labels[at / width]);
        let value = |at| 30.0 + 5.0 * (rng.random::<f32>() + signal * f32::from(is_telling(at)));
        Examples {
            features: (0..count * width).map(value).collect(),
            labels: labels.into_iter().map(|label| vec![label]).collect(),
            weights: (0..classes).map(|class| 0.5 + class as f32 / 4.0).collect(),
            are_tags: false,
        }
    }

    #[test]
    fn the_gradient_of_a_plain_objective_vanishes_at_the_solution() {
        for (seed, shape @ [count, width, classes]) in
            (0..).zip([[37, 5, 3], [9, 19, 2], [70, 33, 7]])
        {
            let (given, decay) = (examples(shape, 0.5, seed), 1e-2);
            let regression = Regression::new(examples(shape, 0.5, seed), true);
            let solution = regression.fit(Some(decay), &|| false).unwrap().unwrap();
            let weight = Vec::from_iter(solution.weight.iter::<f64>());
            let bias = Vec::from_iter(solution.bias.unwrap().iter::<f64>());

            let scale = f64::from(regression.scale);
            let mut gradient = Vec::from_iter(weight.iter().map(|it| decay * it / scale));
            gradient.resize(classes * (width + 1), 0.0);
            for (row, features) in given.features.chunks(width).enumerate() {
                let logit = |class: usize| {
                    let terms = features.iter().zip(&weight[class * width..]);
                    bias[class] + terms.map(|(&x, w)| f64::from(x) * w).sum::<f64>()
                };
                let total: f64 = (0..classes).map(|class| logit(class).exp()).sum();
                for class in 0..classes {
                    let error =
                        logit(class).exp() / total - f64::from(class == given.labels[row][0]);
                    let error =
                        error * f64::from(given.weights[given.labels[row][0]]) / count as f64;
                    gradient[classes * width + class] += error;
                    for (column, (x, mean)) in features.iter().zip(&regression.mean).enumerate() {
                        gradient[class * width + column] += error * f64::from(x - mean) * scale;
                    }
                }
            }
            assert!(
                gradient.iter().all(|it| it.abs() < 2e-4),
                "{shape:?}: {gradient:?}"
            );
        }
    }

    #[test]
    fn noise_gets_a_stronger_penalty_than_a_clear_signal() {
        let decay = |signal| {
            let regression = Regression::new(examples([60, 20, 3], signal, 0), true);
            regression.fit(None, &|| false).unwrap().unwrap().decay
        };
        assert!(decay(0.0) >= 3e-2 && decay(3.0) <= 1e-4);
    }

    #[test]
    fn a_head_without_a_bias_fits_too_and_a_signal_leaves_nothing() {
        let regression = Regression::new(examples([30, 7, 3], 3.0, 0), false);
        let solution = regression.fit(None, &|| false).unwrap().unwrap();
        assert!(
            solution.bias.is_none() && solution.loss < 0.1,
            "{}",
            solution.loss
        );
        assert!(regression.fit(None, &|| true).unwrap().is_none());
    }
}
