//! The tensors that lie beside a model in a file and are no part of it: those of a loss, a metric,
//! an optimizer, an average or another model.

use std::collections::HashSet;

use flashover_nn::state::StateDict;

use crate::classifier::names::{has_word, is_average, split_last};

/// Words in the name of something that helps to train a model.
#[rustfmt::skip]
const TRAINING: &[&str] = &[
    "loss", "losses", "criterion", "criteria",
    "metric", "metrics", "acc", "acc1", "acc5", "accuracy", "precision", "recall", "f1",
    "auc", "auroc", "confmat", "confusion",
    "opt", "optim", "optimizer", "optimizers", "optimiser", "scheduler", "schedulers", "scaler",
    "callbacks", "loops", "hyper", "hparams", "epoch", "rng",
];

/// What torchmetrics calls its float state, and losses their weights, whatever holds them.
#[rustfmt::skip]
const STATE: &[&str] = &[
    "tp", "fp", "tn", "fn", "correct", "total", "mean_value", "sum_value", "min_value", "max_value",
    "pos_weight", "class_weight", "class_weights",
];

/// Words in the name of a head. `metric_fc` is one, for all its `metric`.
pub(super) const HEAD: &[&str] = &["fc", "head", "heads", "classifier", "linear", "logits"];

pub(super) struct Beside<'a> {
    state: &'a StateDict,
    /// That of the model.
    prefix: &'a str,
    /// The prefixes of other models, up to where they part from the model's.
    others: HashSet<&'a str>,
    /// Where the model is a copy of what holds it, as `ema.net.` is of `net.`: the prefix of the
    /// copy, `ema.`, and of the original.
    original: Option<[&'a str; 2]>,
}

impl<'a> Beside<'a> {
    /// For the model under `prefix`, which is one of the `copies` of its architecture.
    pub fn new(state: &'a StateDict, prefix: &'a str, copies: &[&'a str]) -> Self {
        // Any model of images begins with a convolution of three channels.
        let stems = state.iter().filter_map(|(name, data)| {
            matches!(*data.shape().as_slice(), [_, 3, side, _] if side > 1).then_some(name)
        });
        let others = (stems.filter(|name| !name.starts_with(prefix))).chain(copies.iter().copied());
        let original = copies.iter().find_map(|copy| {
            let shared = shared_len(prefix, copy);
            let inner = prefix.strip_suffix(&copy[shared..])?;
            (inner.len() > shared && inner.ends_with('.')).then(|| [inner, &prefix[..shared]])
        });
        Self {
            state,
            prefix,
            others: others.map(|name| branch(prefix, name)).collect(),
            original,
        }
    }

    /// Whether the tensor `name`, which is not one of the architecture's, is beside the model.
    pub fn contains(&self, name: &str) -> bool {
        let own = &name[shared_len(self.prefix, name)..];
        let last = split_last(own).1;
        // An averaged backbone can go with an averaged head, which has no prefix in common with it.
        let is_layer = is_average(self.prefix) && ["weight", "bias"].contains(&last);
        (own.split('.')).any(|part| has_word(part, TRAINING) && !has_word(part, HEAD))
            || STATE.contains(&last)
            || (is_average(own) && !is_layer)
            || self.others.contains(branch(self.prefix, name))
            || self.has_copy(name)
    }

    fn has_copy(&self, name: &str) -> bool {
        self.original.is_some_and(|[copy, original]| {
            let rest = name.strip_prefix(original);
            !name.starts_with(copy)
                && rest.is_some_and(|rest| self.state.get(&format!("{copy}{rest}")).is_some())
        })
    }
}

/// The length of the whole parts, with their dots, that both names begin with.
fn shared_len(a: &str, b: &str) -> usize {
    let parts = a.split_inclusive('.').zip(b.split_inclusive('.'));
    let shared = parts.take_while(|(a, b)| a == b && a.ends_with('.'));
    shared.map(|(part, _)| part.len()).sum()
}

/// `name` up to and with the first part that `prefix` lacks.
fn branch<'a>(prefix: &str, name: &'a str) -> &'a str {
    let shared = shared_len(prefix, name);
    let part = name[shared..].split_inclusive('.').next();
    &name[..shared + part.map_or(0, str::len)]
}
