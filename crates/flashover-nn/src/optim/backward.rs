//! From a loss to the gradients that optimizers have gathered.

use std::{mem, slice};

use burn::tensor::Tensor;

use super::gradients::Gradients;
use super::{Optimizer, check};
use crate::state::{Floats, Weights};
use crate::{Result, ops, parallel};

impl Optimizer {
    /// Like [`backward`](Self::backward), for a pass that another will follow before the step.
    /// Only that one exchanges gradients with other replicas.
    #[doc(hidden)]
    pub fn accumulate(&mut self, module: &dyn Weights, loss: Tensor<1>) -> Result<()> {
        if parallel::current().is_none() {
            return self.backward(module, loss);
        }
        let (loss, _) = scaled(slice::from_mut(self), module, loss)?;
        let _span = flashover_profile::span("backward");
        for (name, gradient) in own_gradients(module, &|name| self.owns(name), loss) {
            self.held.add(&name, gradient);
        }
        Ok(())
    }
}

/// Runs one backward pass, and gives each of `optimizers` the gradients of its parameters.
pub(super) fn backward(
    optimizers: &mut [Optimizer],
    module: &dyn Weights,
    loss: Tensor<1>,
) -> Result<()> {
    let (loss, scale) = scaled(optimizers, module, loss)?;
    let _span = flashover_profile::span("backward");
    let held = optimizers.iter_mut().map(|it| mem::take(&mut it.held).0);
    let held = held.flatten().collect();
    let wanted = |name: &str| optimizers.iter().any(|optimizer| optimizer.owns(name));
    let gradients = match parallel::current() {
        Some(replica) => replica.exchange(module, &wanted, loss, held)?,
        None => own_gradients(module, &wanted, loss),
    };
    let mut all = Gradients::default();
    (gradients.into_iter()).for_each(|(name, gradient)| all.add(&name, gradient));
    if let Some(scale) = scale {
        all.scale(scale.recip() as f32);
    }
    for (name, gradient) in all.0 {
        let mut owners = optimizers
            .iter_mut()
            .filter(|optimizer| optimizer.owns(&name));
        let first = owners.next();
        owners.for_each(|other| other.gradients.add(&name, gradient.clone()));
        if let Some(first) = first {
            first.gradients.add(&name, gradient);
        }
    }
    // Now, because clipping by value would hide an infinity.
    for optimizer in optimizers.iter_mut().filter(|it| it.loss_scale.is_some()) {
        optimizer.overflowed = !optimizer.gradient_norm().is_finite();
    }
    Ok(())
}

/// Checks `loss`, and multiplies it by this replica's weight and by the scale that is returned too.
fn scaled(
    optimizers: &mut [Optimizer],
    module: &dyn Weights,
    loss: Tensor<1>,
) -> Result<(Tensor<1>, Option<f64>)> {
    for optimizer in optimizers.iter_mut().filter(|optimizer| !optimizer.checked) {
        optimizer.check(module)?;
        optimizer.checked = true;
    }
    let [values] = loss.dims();
    check(values == 1, || {
        format!("the loss has {values} values instead of one\n  help: take their mean")
    })?;
    check(loss.is_tracked(), || {
        "the loss depends on no trainable parameter\n  help: unfreeze some, and compute the loss from the module in training mode".into()
    })?;
    let scales = optimizers.iter().filter_map(Optimizer::loss_scale);
    let scale = scales.reduce(f64::min);
    let weight = parallel::current().map(|replica| replica.weight());
    let factors = scale.into_iter().chain(weight);
    Ok((
        factors.fold(loss, |loss, it| ops::scale_scalar(loss, it as f32)),
        scale,
    ))
}

fn own_gradients(
    module: &dyn Weights,
    wanted: &dyn Fn(&str) -> bool,
    loss: Tensor<1>,
) -> Vec<(String, Floats)> {
    let (mut gradients, mut taken) = (loss.backward(), Vec::new());
    drop(loss);
    module.take_gradients(&mut gradients, wanted, &mut |name, gradient| {
        taken.push((name.to_owned(), gradient))
    });
    taken
}
