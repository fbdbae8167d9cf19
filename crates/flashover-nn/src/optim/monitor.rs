//! A metric to watch.

/// The name of a logged metric, and the direction in which it improves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monitor {
    name: String,
    maximize: bool,
}

impl Monitor {
    /// A metric that should fall, such as a loss.
    pub fn min(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            maximize: false,
        }
    }

    /// A metric that should rise, such as an accuracy.
    pub fn max(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            maximize: true,
        }
    }

    /// The metric's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether `value` beats `best` by more than `margin`. One that is not finite never does.
    pub fn improves(&self, value: f64, best: Option<f64>, margin: f64) -> bool {
        let gain = |best: f64| {
            if self.maximize {
                value - best
            } else {
                best - value
            }
        };
        value.is_finite() && best.is_none_or(|best| gain(best) > margin)
    }
}
