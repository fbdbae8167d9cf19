//! An update rule with its parameters, schedule, gradients and state.

use std::collections::{BTreeMap, HashMap};

use burn::tensor::{Device, Tensor};

use super::backward::backward;
use super::gradients::{Clip, Gradients};
use super::group::{Group, Selection};
use super::lbfgs::History;
use super::muon::Matrix;
use super::rules::{Rates, Rule};
use super::schedule::Plateau;
use super::update::Memory;
use super::{
    Adam, AdamW, Lbfgs, LossScale, Monitor, Muon, Optimizers, Progress, RmsProp, Schedule, Sgd,
    check,
};
use crate::profile::synchronize;
use crate::state::Weights;
use crate::{Error, Result, parallel};

/// Updates a module's parameters. Make one [`From`] an [`Sgd`], [`Adam`] or other rule.
///
/// Its state is kept by parameter name. A parameter that got no gradient is left alone, without
/// decay or momentum. Parameters that share an id, as clones do, are tied and stay equal.
#[derive(Clone, Debug)]
pub struct Optimizer {
    pub(super) rule: Rule,
    selections: Vec<Selection>,
    groups: Vec<Group>,
    schedule: Schedule,
    /// The schedule's factor and momentum for the next step.
    scheduled: (f64, Option<f64>),
    pub(super) checked: bool,
    pub(super) gradients: Gradients,
    /// Gradients that other replicas have not seen yet, still with the loss's scale.
    pub(super) held: Gradients,
    pub(super) memory: BTreeMap<String, Memory>,
    /// Empty unless the rule is Muon.
    pub(super) matrices: HashMap<String, Matrix>,
    pub(super) history: History,
    pub(super) plateau: Plateau,
    pub(super) loss_scale: Option<LossScale>,
    /// Whether a scaled backward pass has given gradients that are not finite.
    pub(super) overflowed: bool,
    skipped_steps: u64,
}

macro_rules! from_rules {
    ($($settings:ident => $rule:expr),*) => {$(
        impl From<$settings> for Optimizer {
            fn from(settings: $settings) -> Self {
                Self::new($rule(settings))
            }
        }

        impl From<$settings> for Optimizers {
            fn from(settings: $settings) -> Self {
                Optimizer::from(settings).into()
            }
        }
    )*};
}

from_rules!(Sgd => Rule::Sgd, Adam => Rule::Adam, AdamW => Rule::from, RmsProp => Rule::RmsProp, Muon => Rule::Muon, Lbfgs => Rule::Lbfgs);

impl Optimizer {
    fn new(rule: Rule) -> Self {
        Self {
            rule,
            selections: Vec::new(),
            groups: Vec::new(),
            schedule: Schedule::constant(),
            scheduled: (1.0, None),
            checked: false,
            gradients: Gradients::default(),
            held: Gradients::default(),
            memory: BTreeMap::new(),
            matrices: HashMap::new(),
            history: History::default(),
            plateau: Plateau::default(),
            loss_scale: None,
            overflowed: false,
            skipped_steps: 0,
        }
    }

    /// Updates only what this [`Pattern`](crate::state::Pattern) or that of another call matches, instead of everything.
    #[must_use]
    pub fn parameters(mut self, pattern: &str) -> Self {
        self.selections.push(Selection::new(pattern));
        self
    }

    /// Adds a group. Where several match a parameter, each overrides those before it.
    #[must_use]
    pub fn group(mut self, group: Group) -> Self {
        self.groups.push(group);
        self
    }

    /// Adds several, such as those of [`Group::layer_decay`].
    #[must_use]
    pub fn groups(mut self, groups: impl IntoIterator<Item = Group>) -> Self {
        self.groups.extend(groups);
        self
    }

    /// Sets how the learning rates move.
    #[must_use]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.schedule = schedule;
        self
    }

    /// Scales the loss of its backward passes. Under `16-mixed`, a trainer does so unless this has.
    ///
    /// Each such pass waits for a GPU, to learn whether the step must be skipped.
    pub fn set_loss_scale(&mut self, scale: LossScale) {
        self.loss_scale = Some(scale);
    }

    /// The factor on the next loss, if it is scaled.
    pub fn loss_scale(&self) -> Option<f64> {
        self.loss_scale.map(|scale| scale.state.factor)
    }

    /// How many steps it has skipped since it was made, because scaled gradients were not finite.
    pub fn skipped_steps(&self) -> u64 {
        self.skipped_steps
    }

    /// Refuses settings that are out of range, and patterns that match nothing in `module`.
    /// The first backward pass calls it.
    pub fn check(&self, module: &dyn Weights) -> Result<()> {
        let names = crate::state::parameter_names(module);
        self.rule.check(self.rule.rates())?;
        self.schedule.check()?;
        self.loss_scale.iter().try_for_each(LossScale::check)?;
        check(self.loss_scale.is_none() || !self.needs_closure(), || {
            "L-BFGS cannot scale its loss\n  help: use the precision bf16-mixed or 32".into()
        })?;
        self.selections
            .iter()
            .try_for_each(|selection| selection.check(&names))?;
        check(self.groups.is_empty() || !self.needs_closure(), || {
            "L-BFGS takes no parameter groups".into()
        })?;
        self.groups.iter().try_for_each(|group| {
            group.selection.check(&names)?;
            self.rule.check(group.apply(self.rule.rates()))
        })
    }

    /// The name of the rule, in lower case.
    pub fn name(&self) -> &'static str {
        self.rule.name()
    }

    /// The learning rate of the next step, for parameters in no group.
    pub fn lr(&self) -> f64 {
        self.rule.rates().lr * self.scheduled.0
    }

    /// The pattern and the next step's learning rate of each group that has a rate of its own.
    pub fn group_lrs(&self) -> impl Iterator<Item = (&str, f64)> {
        let groups = self.groups.iter();
        groups
            .filter_map(|group| Some((group.selection.glob.as_str(), group.lr? * self.scheduled.0)))
    }

    /// Multiplies every learning rate by `factor` until the next [`seek`](Self::seek).
    pub fn scale_lr(&mut self, factor: f64) {
        self.scheduled.0 *= factor;
    }

    /// Sets the rates that the schedule gives at `progress`. A trainer calls it before each step.
    pub fn seek(&mut self, progress: Progress) {
        self.scheduled = self.schedule.at(progress, self.plateau);
    }

    /// The metric that the schedule follows, if it follows one.
    pub fn monitor(&self) -> Option<&Monitor> {
        self.schedule.monitor()
    }

    /// Gives the schedule an epoch's `value` of its [`monitor`](Self::monitor).
    pub fn observe(&mut self, value: f64) {
        self.schedule
            .observe(value, self.rule.rates().lr, &mut self.plateau);
    }

    /// Has a plateau schedule compare later values only with each other.
    #[doc(hidden)]
    pub fn forget_observed(&mut self) {
        self.plateau.forget_best();
    }

    /// Whether only [`step_with`](Self::step_with) can step it, as with L-BFGS.
    pub fn needs_closure(&self) -> bool {
        matches!(self.rule, Rule::Lbfgs(_))
    }

    /// Forgets the gradients gathered since the last step.
    pub fn zero_grad(&mut self) {
        self.gradients.0.clear();
        self.held.0.clear();
        self.overflowed = false;
    }

    /// Adds the gradients of `loss` for this optimizer's parameters to those it has.
    ///
    /// In a step of several replicas, they are the gradients of the mean loss over all their samples.
    pub fn backward(&mut self, module: &dyn Weights, loss: Tensor<1>) -> Result<()> {
        backward(std::slice::from_mut(self), module, loss)
    }

    /// The Euclidean norm of all the gathered gradients together. It waits for a GPU.
    pub fn gradient_norm(&self) -> f64 {
        self.gradients.norm()
    }

    /// The name and the Euclidean norm of each gathered gradient.
    pub fn gradient_norms(&self) -> impl Iterator<Item = (&str, f64)> {
        self.gradients.norms()
    }

    /// Bounds the gathered gradients.
    pub fn clip(&mut self, clip: Clip) -> Result<()> {
        clip.check()?;
        self.gradients.clip(clip);
        Ok(())
    }

    /// Updates the parameters in place, and frees the gathered gradients.
    pub fn step(&mut self, module: &mut dyn Weights) -> Result<()> {
        check(!self.needs_closure(), || {
            "L-BFGS evaluates the loss several times in a step\n  help: call `step_with`".into()
        })?;
        let card = self.gradients.card();
        let gpu = (self.gradients.gpu()).or(card.as_ref().map(|_| Device::flex()));
        gpu.iter().for_each(synchronize);
        let _span = flashover_profile::op(|| self.describe_update());
        let mut gradients = std::mem::take(&mut self.gradients).0;
        if let Some(scale) = &mut self.loss_scale {
            if std::mem::take(&mut self.overflowed) {
                self.skipped_steps += 1;
                return scale.count_overflow();
            }
            scale.count_good_step();
        }
        if let Rule::Muon(muon) = self.rule {
            self.step_matrices(muon, module, &mut gradients)?;
        }
        match card {
            Some(card) => self.step_on_card(&card, module, &gradients),
            None => module.change_values(&|name| gradients.contains_key(name), &mut |name, it| {
                let (rates, memory) = (self.rates(name), self.memory.entry(name.into()));
                (self.rule).update(rates, it, gradients[name].view(), memory.or_default());
            }),
        }
        gpu.iter().for_each(synchronize);
        Ok(())
    }

    /// Takes a whole step on the loss that `closure` computes, and returns its first value.
    ///
    /// L-BFGS calls `closure` as often as it needs, and the other rules once.
    pub fn step_with<M: Weights, E: From<Error>>(
        &mut self,
        module: &mut M,
        mut closure: impl FnMut(&M) -> Result<Tensor<1>, E>,
    ) -> Result<Tensor<1>, E> {
        let mut evaluate = |optimizer: &mut Self, module: &M| {
            let loss = closure(module)?;
            let mut value = loss.clone().without_autodiff();
            optimizer.zero_grad();
            optimizer.backward(module, loss)?;
            // All replicas must take the same path through the line search.
            if let Some(replica) = parallel::current().filter(|_| optimizer.needs_closure()) {
                value = value.full_like(replica.mean(value.clone().into_scalar())?);
            }
            Ok::<_, E>(value)
        };
        let loss = evaluate(self, module)?;
        match self.rule {
            Rule::Lbfgs(lbfgs) => lbfgs.step(self, module, loss.clone(), &mut evaluate)?,
            _ => self.step(module)?,
        }
        Ok(loss)
    }

    pub(super) fn owns(&self, name: &str) -> bool {
        self.selections.is_empty()
            || self
                .selections
                .iter()
                .any(|selection| selection.matches(name))
    }

    pub(super) fn rates(&self, name: &str) -> Rates {
        let groups = self
            .groups
            .iter()
            .filter(|group| group.selection.matches(name));
        let rates = groups.fold(self.rule.rates(), |rates, group| group.apply(rates));
        let (factor, momentum) = self.scheduled;
        Rates {
            lr: rates.lr * factor,
            momentum: momentum.unwrap_or(rates.momentum),
            ..rates
        }
    }
}
