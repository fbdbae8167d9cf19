//! Choosing parameters by name, and giving them settings of their own.

use super::check;
use super::rules::Rates;
use crate::Result;
use crate::state::Pattern;

/// Settings of their own for the parameters that a [`Pattern`] matches.
#[derive(Clone, Debug)]
pub struct Group {
    pub(super) selection: Selection,
    pub(super) lr: Option<f64>,
    momentum: Option<f64>,
    weight_decay: Option<f64>,
}

impl Group {
    /// The parameters that match `pattern`, so far with the optimizer's settings.
    pub fn new(pattern: &str) -> Self {
        Self {
            selection: Selection::new(pattern),
            lr: None,
            momentum: None,
            weight_decay: None,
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

    pub(super) fn apply(&self, rates: Rates) -> Rates {
        Rates {
            lr: self.lr.unwrap_or(rates.lr),
            momentum: self.momentum.unwrap_or(rates.momentum),
            weight_decay: self.weight_decay.unwrap_or(rates.weight_decay),
        }
    }
}

/// A pattern whose faults wait for [`Optimizer::check`](super::Optimizer::check), so that builders need not return results.
#[derive(Clone, Debug)]
pub(super) struct Selection {
    pub glob: String,
    pattern: Option<Pattern>,
}

impl Selection {
    pub(super) fn new(glob: &str) -> Self {
        Self {
            glob: glob.into(),
            pattern: Pattern::new(glob).ok(),
        }
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.pattern
            .as_ref()
            .is_some_and(|pattern| pattern.matches(name))
    }

    pub(super) fn check(&self, names: &[String]) -> Result<()> {
        Pattern::new(&self.glob)?;
        check(names.iter().any(|name| self.matches(name)), || {
            let some = names[..names.len().min(3)].join(", ");
            format!(
                "the pattern {:?} matches no parameter\n  help: names look like {some}",
                self.glob
            )
        })
    }
}
