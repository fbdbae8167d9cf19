//! The gradients that an optimizer has gathered for its next step.

use std::collections::BTreeMap;

use burn::tensor::{Device, Tensor};
use flashover_cuda::{Array, Card, Mix};
use flashover_kernels::{Isa, optim as kernels};

use super::check;
use crate::Result;
use crate::device::cuda::OrFault;
use crate::state::Floats;

/// A bound on gradients.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Clip {
    /// Scales all of an optimizer's gradients so that their joint norm is at most this.
    Norm(f64),
    /// Clamps each value to within this of 0.
    Value(f64),
}

impl Clip {
    /// Refuses a bound that is not above 0.
    pub fn check(self) -> Result<()> {
        let (Self::Norm(bound) | Self::Value(bound)) = self;
        check(bound > 0.0, || {
            format!("the gradient clip must be above 0, not {bound}")
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Gradients(pub BTreeMap<String, Floats>);

impl Gradients {
    pub fn add(&mut self, name: &str, gradient: Floats) {
        match self.0.get_mut(name) {
            Some(sum) => sum.add(gradient.view()),
            None => drop(self.0.insert(name.into(), gradient)),
        }
    }

    /// The GPU that they are on, if any.
    pub fn gpu(&self) -> Option<Device> {
        self.0.values().next()?.gpu()
    }

    /// The one of NVIDIA's cards that any of them is on.
    pub fn card(&self) -> Option<Card> {
        self.0.values().find_map(Floats::card)
    }

    fn on_card(&self, card: &Card) -> Vec<Array> {
        self.0.values().map(|it| it.view().on_card(card)).collect()
    }

    /// Replaces all of them in one launch.
    fn mix<'a>(&mut self, card: &Card, mixes: impl Iterator<Item = Mix<'a>>) {
        let mixed = card.mix(&Vec::from_iter(mixes)).or_fault();
        (self.0.values_mut().zip(mixed)).for_each(|(values, new)| *values = Floats::Card(new));
    }

    pub fn scale(&mut self, factor: f32) {
        match self.card() {
            Some(card) => self.mix(
                &card,
                self.on_card(&card).iter().map(|it| Mix::scaled(factor, it)),
            ),
            None => self.0.values_mut().for_each(|it| it.scale(factor)),
        }
    }

    pub fn norms(&self) -> impl Iterator<Item = (&str, f64)> {
        let norm = |values: &Floats| match values {
            Floats::Gpu(values) => values.clone().square().sum().sqrt().into_scalar(),
            _ => {
                let values = values.view().read();
                kernels::dot(Isa::active(), &values, &values).sqrt()
            }
        };
        self.0
            .iter()
            .map(move |(name, values)| (name.as_str(), norm(values)))
    }

    pub fn norm(&self) -> f64 {
        if let Some(card) = self.card() {
            let squares = card.squares(&self.on_card(&card)).and_then(|it| it.read());
            return f64::from(squares.or_fault()[0]).sqrt();
        }
        match self.norm_on_gpu() {
            Some(norm) => norm.into_scalar(),
            None => self.norms().fold(0.0, |all, (_, norm)| all.hypot(norm)),
        }
    }

    /// The norm without waiting for it, if that is where the gradients are.
    fn norm_on_gpu(&self) -> Option<Tensor<1>> {
        let squares = self.0.values().map(|values| match values {
            Floats::Gpu(values) => Some(values.clone().square().sum()),
            _ => None,
        });
        let squares: Vec<_> = squares.collect::<Option<_>>()?;
        Some(squares.into_iter().reduce(Tensor::add)?.sqrt())
    }

    pub fn clip(&mut self, clip: Clip) {
        const EPSILON: f64 = 1e-6;
        if let Some(card) = self.card() {
            let arrays = self.on_card(&card);
            let same = arrays.iter().map(|it| Mix::scaled(1.0, it));
            return match clip {
                Clip::Value(bound) => self.mix(&card, same.map(|it| it.clamped(bound as f32))),
                Clip::Norm(bound) => {
                    let squares = card.squares(&arrays).or_fault();
                    self.mix(
                        &card,
                        same.map(|it| it.no_longer_than(bound as f32, &squares)),
                    );
                }
            };
        }
        match clip {
            Clip::Value(bound) => self.0.values_mut().for_each(|it| it.clamp(bound as f32)),
            Clip::Norm(bound) => match self.norm_on_gpu() {
                Some(norm) => {
                    let factor = ((norm + EPSILON).recip() * bound).clamp_max(1.0);
                    for values in self.0.values_mut() {
                        *values = Floats::Gpu(values.view().on(&factor.device()) * factor.clone());
                    }
                }
                None => {
                    let factor = (bound / (self.norm() + EPSILON)) as f32;
                    if factor < 1.0 {
                        self.scale(factor);
                    }
                }
            },
        }
    }
}
