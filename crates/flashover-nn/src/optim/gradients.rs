//! The gradients that an optimizer has gathered for its next step.

use std::collections::BTreeMap;
use std::ops::Deref;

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

    fn each_mut(&mut self) -> Vec<&mut Floats> {
        self.0.values_mut().collect()
    }

    pub fn scale(&mut self, factor: f32) {
        scale_all(&mut self.each_mut(), factor);
    }

    pub fn clip(&mut self, clip: Clip) {
        clip_all(&mut self.each_mut(), clip);
    }

    pub fn norms(&self) -> impl Iterator<Item = (&str, f64)> {
        (self.0.iter()).map(|(name, values)| (name.as_str(), norm_of(values)))
    }

    pub fn norm(&self) -> f64 {
        let all = Vec::from_iter(self.0.values());
        if let Some((card, arrays)) = on_card(&all) {
            let squares = card.squares(&arrays).and_then(|it| it.read());
            return f64::from(squares.or_fault()[0]).sqrt();
        }
        norm_on_gpu(&all).map_or_else(|| joint_norm(&all), Tensor::into_scalar)
    }
}

/// If any of `all` is on one of NVIDIA's cards, that card, and all of them on it.
fn on_card(all: &[impl Deref<Target = Floats>]) -> Option<(Card, Vec<Array>)> {
    let card = all.iter().find_map(|it| it.card())?;
    let arrays = all.iter().map(|it| it.view().on_card(&card)).collect();
    Some((card, arrays))
}

/// Replaces all of them in one launch.
fn mix_all<'a>(all: &mut [&mut Floats], card: &Card, mixes: impl Iterator<Item = Mix<'a>>) {
    let mixed = card.mix(&Vec::from_iter(mixes)).or_fault();
    (all.iter_mut().zip(mixed)).for_each(|(values, new)| **values = Floats::Card(new));
}

fn norm_of(values: &Floats) -> f64 {
    match values {
        Floats::Gpu(values) => values.clone().square().sum().sqrt().into_scalar(),
        _ => {
            let values = values.view().read();
            kernels::dot(Isa::active(), &values, &values).sqrt()
        }
    }
}

fn joint_norm(all: &[impl Deref<Target = Floats>]) -> f64 {
    all.iter().fold(0.0, |norm, it| norm.hypot(norm_of(it)))
}

/// The joint norm without waiting for it, if all are on one of Burn's GPUs.
fn norm_on_gpu(all: &[impl Deref<Target = Floats>]) -> Option<Tensor<1>> {
    let squares = all.iter().map(|values| match &**values {
        Floats::Gpu(values) => Some(values.clone().square().sum()),
        _ => None,
    });
    let squares: Vec<_> = squares.collect::<Option<_>>()?;
    Some(squares.into_iter().reduce(Tensor::add)?.sqrt())
}

pub(super) fn scale_all(all: &mut [&mut Floats], factor: f32) {
    match on_card(all) {
        Some((card, arrays)) => {
            mix_all(all, &card, arrays.iter().map(|it| Mix::scaled(factor, it)))
        }
        None => all.iter_mut().for_each(|it| it.scale(factor)),
    }
}

/// It does not wait for a GPU.
pub(super) fn clip_all(all: &mut [&mut Floats], clip: Clip) {
    const EPSILON: f64 = 1e-6;
    if let Some((card, arrays)) = on_card(all) {
        let same = arrays.iter().map(|it| Mix::scaled(1.0, it));
        return match clip {
            Clip::Value(bound) => mix_all(all, &card, same.map(|it| it.clamped(bound as f32))),
            Clip::Norm(bound) => {
                let squares = card.squares(&arrays).or_fault();
                let clipped = same.map(|it| it.clipped_to_norm(bound as f32, &squares));
                mix_all(all, &card, clipped);
            }
        };
    }
    match clip {
        Clip::Value(bound) => all.iter_mut().for_each(|it| it.clamp(bound as f32)),
        Clip::Norm(bound) => match norm_on_gpu(all) {
            Some(norm) => {
                let factor = ((norm + EPSILON).recip() * bound).clamp_max(1.0);
                for values in all {
                    **values = Floats::Gpu(values.view().on(&factor.device()) * factor.clone());
                }
            }
            None => {
                let factor = (bound / (joint_norm(all) + EPSILON)) as f32;
                if factor < 1.0 {
                    scale_all(all, factor);
                }
            }
        },
    }
}
