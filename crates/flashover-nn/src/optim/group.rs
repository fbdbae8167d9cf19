//! Choosing parameters by name, and giving them settings of their own.

use std::collections::HashSet;

use super::check;
use super::rules::Rates;
use crate::Result;
use crate::state::{Pattern, Weights, parameter_names};

/// As many as timm makes of a model whose blocks it does not know, and as ViT-B has blocks.
const DEPTHS: usize = 12;

/// Settings of their own for the parameters that a [`Pattern`] matches.
#[derive(Clone, Debug)]
pub struct Group {
    pub(super) selection: Selection,
    pub(super) lr: Option<f64>,
    momentum: Option<f64>,
    weight_decay: Option<f64>,
    orthogonalizes: Option<bool>,
}

impl Group {
    /// The parameters that match `pattern`, so far with the optimizer's settings.
    pub fn new(pattern: &str) -> Self {
        Self::of(Selection::new(pattern))
    }

    /// Groups whose rates fall from `lr` in the last layer of `module` towards its first.
    ///
    /// The layers before the last are cut, in the order of the module's fields, into twelve groups
    /// of about as many. Each group has `decay` times the rate of the next, so a value means the
    /// same for a model of any depth.
    pub fn layer_decay(module: &dyn Weights, lr: f64, decay: f64) -> Vec<Self> {
        let names = parameter_names(module);
        let layer = |name: &String| name.rsplit_once('.').map_or("", |it| it.0).to_owned();
        let layers: Vec<_> = names.chunk_by(|a, b| layer(a) == layer(b)).collect();
        let Some((last, body)) = layers.split_last() else {
            return Vec::new();
        };
        let count = DEPTHS.min(body.len());
        let part =
            |at: usize| body[at * body.len() / count..(at + 1) * body.len() / count].concat();
        let group = |(at, names): (usize, Vec<String>)| {
            let label = layer(&names[0]);
            let selection = Selection {
                glob: label,
                matcher: Matcher::Names(names.into_iter().collect()),
            };
            Self::of(selection).lr(lr * decay.powi((count - at) as i32))
        };
        let parts = (0..count).map(part).chain([last.to_vec()]);
        parts.enumerate().map(group).collect()
    }

    /// The weights and biases of the norm layers in `module`, if it has any. They are known by a
    /// `weight` that is a vector.
    pub fn norms(module: &dyn Weights) -> Option<Self> {
        let mut names = HashSet::new();
        for (name, shape) in module.saved_shapes() {
            if let (Some(layer), [_]) = (name.strip_suffix("weight"), &shape[..]) {
                names.extend([format!("{layer}bias"), name.clone()]);
            }
        }
        let is_found = !names.is_empty();
        let (glob, matcher) = ("norms".into(), Matcher::Names(names));
        is_found.then(|| Self::of(Selection { glob, matcher }))
    }

    fn of(selection: Selection) -> Self {
        Self {
            selection,
            lr: None,
            momentum: None,
            weight_decay: None,
            orthogonalizes: None,
        }
    }

    /// Their learning rate, before the schedule's factor.
    #[must_use]
    pub fn lr(mut self, lr: f64) -> Self {
        self.lr = Some(lr);
        self
    }

    /// Their momentum, or Adam's first beta.
    #[must_use]
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.momentum = Some(momentum);
        self
    }

    /// Their weight decay.
    #[must_use]
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.weight_decay = Some(weight_decay);
        self
    }

    /// Whether [`Muon`](super::Muon) orthogonalizes those that are matrices (it does), or treats
    /// them as it does vectors.
    #[must_use]
    pub fn orthogonalize(mut self, orthogonalizes: bool) -> Self {
        self.orthogonalizes = Some(orthogonalizes);
        self
    }

    pub(super) fn apply(&self, rates: Rates) -> Rates {
        Rates {
            lr: self.lr.unwrap_or(rates.lr),
            momentum: self.momentum.unwrap_or(rates.momentum),
            weight_decay: self.weight_decay.unwrap_or(rates.weight_decay),
            orthogonalizes: self.orthogonalizes.unwrap_or(rates.orthogonalizes),
        }
    }
}

/// A pattern whose faults wait for [`Optimizer::check`](super::Optimizer::check), so that builders need not return results.
#[derive(Clone, Debug)]
pub(super) struct Selection {
    /// The pattern, or what a list of names is called.
    pub glob: String,
    matcher: Matcher,
}

#[derive(Clone, Debug)]
enum Matcher {
    Pattern(Option<Pattern>),
    Names(HashSet<String>),
}

impl Selection {
    pub(super) fn new(glob: &str) -> Self {
        Self {
            glob: glob.into(),
            matcher: Matcher::Pattern(Pattern::new(glob).ok()),
        }
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        match &self.matcher {
            Matcher::Pattern(pattern) => pattern.as_ref().is_some_and(|it| it.matches(name)),
            Matcher::Names(names) => names.contains(name),
        }
    }

    pub(super) fn check(&self, names: &[String]) -> Result<()> {
        if let Matcher::Pattern(_) = self.matcher {
            Pattern::new(&self.glob)?;
        }
        check(names.iter().any(|name| self.matches(name)), || {
            let some = names[..names.len().min(3)].join(", ");
            format!(
                "the pattern {:?} matches no parameter\n  help: names look like {some}",
                self.glob
            )
        })
    }
}
