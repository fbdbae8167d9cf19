//! The first-order update rules and their settings.

use super::{Lbfgs, Muon, check, check_non_negative, check_share};
use crate::Result;

/// Defines a builder method for each listed field.
macro_rules! setters {
    ($($(#[$doc:meta])* $($field:ident).+ as $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self, $name: $type) -> Self {
            self.$($field).+ = $name;
            self
        }
    )*};
}
pub(super) use setters;

/// Stochastic gradient descent: `torch.optim.SGD`.
#[derive(Clone, Copy, Debug)]
pub struct Sgd {
    rates: Rates,
    pub(super) dampening: f64,
    pub(super) nesterov: bool,
}

impl Sgd {
    /// Plain descent at the learning rate `lr`.
    pub fn new(lr: f64) -> Self {
        Self {
            rates: Rates::new(lr, 0.0, 0.0),
            dampening: 0.0,
            nesterov: false,
        }
    }

    setters! {
        /// The share of the velocity that each step keeps (0).
        rates.momentum as momentum: f64;
        /// The share of each gradient that the velocity leaves out (0).
        dampening as dampening: f64;
        /// Whether steps look ahead along the velocity (no).
        nesterov as nesterov: bool;
        /// The multiple of each weight that is added to its gradient (0).
        rates.weight_decay as weight_decay: f64;
    }
}

/// `torch.optim.Adam`.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    rates: Rates,
    pub(super) beta2: f64,
    pub(super) eps: f64,
}

impl Adam {
    /// Adam at the learning rate `lr`.
    pub fn new(lr: f64) -> Self {
        Self {
            rates: Rates::new(lr, 0.9, 0.0),
            beta2: 0.999,
            eps: 1e-8,
        }
    }

    /// The shares kept of the gradient's mean (0.9) and of its square's (0.999).
    #[must_use]
    pub fn betas(mut self, beta1: f64, beta2: f64) -> Self {
        (self.rates.momentum, self.beta2) = (beta1, beta2);
        self
    }

    setters! {
        /// What is added to the denominator (1e-8).
        eps as eps: f64;
        /// The multiple of each weight that is added to its gradient (0).
        rates.weight_decay as weight_decay: f64;
    }
}

/// Adam with decay applied to the weights themselves: `torch.optim.AdamW`.
#[derive(Clone, Copy, Debug)]
pub struct AdamW {
    adam: Adam,
}

impl AdamW {
    /// AdamW at the learning rate `lr`.
    pub fn new(lr: f64) -> Self {
        Self {
            adam: Adam::new(lr).weight_decay(0.01),
        }
    }

    /// The shares kept of the gradient's mean (0.9) and of its square's (0.999).
    #[must_use]
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self {
            adam: self.adam.betas(beta1, beta2),
        }
    }

    setters! {
        /// What is added to the denominator (1e-8).
        adam.eps as eps: f64;
        /// Each step shrinks the weights by this times the learning rate (0.01).
        adam.rates.weight_decay as weight_decay: f64;
    }
}

/// `torch.optim.RMSprop`.
#[derive(Clone, Copy, Debug)]
pub struct RmsProp {
    rates: Rates,
    pub(super) alpha: f64,
    pub(super) eps: f64,
}

impl RmsProp {
    /// RMSprop at the learning rate `lr`.
    pub fn new(lr: f64) -> Self {
        Self {
            rates: Rates::new(lr, 0.0, 0.0),
            alpha: 0.99,
            eps: 1e-8,
        }
    }

    setters! {
        /// The share kept of the squared gradient's mean (0.99).
        alpha as alpha: f64;
        /// What is added to the denominator (1e-8).
        eps as eps: f64;
        /// The share of the velocity that each step keeps (0).
        rates.momentum as momentum: f64;
        /// The multiple of each weight that is added to its gradient (0).
        rates.weight_decay as weight_decay: f64;
    }
}

/// The settings that groups and schedules can change.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rates {
    pub lr: f64,
    /// For Adam, the first beta.
    pub momentum: f64,
    pub weight_decay: f64,
    /// Whether Muon orthogonalizes its update, if it is a matrix.
    pub orthogonalizes: bool,
}

impl Rates {
    pub(super) fn new(lr: f64, momentum: f64, weight_decay: f64) -> Self {
        Self {
            lr,
            momentum,
            weight_decay,
            orthogonalizes: true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    Sgd(Sgd),
    Adam(Adam),
    AdamW(Adam),
    RmsProp(RmsProp),
    Muon(Muon),
    Lbfgs(Lbfgs),
}

impl From<AdamW> for Rule {
    fn from(settings: AdamW) -> Self {
        Self::AdamW(settings.adam)
    }
}

impl Rule {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Sgd(_) => "sgd",
            Self::Adam(_) => "adam",
            Self::AdamW(_) => "adamw",
            Self::RmsProp(_) => "rmsprop",
            Self::Muon(_) => "muon",
            Self::Lbfgs(_) => "lbfgs",
        }
    }

    pub fn rates(&self) -> Rates {
        match self {
            Self::Sgd(Sgd { rates, .. })
            | Self::Adam(Adam { rates, .. })
            | Self::AdamW(Adam { rates, .. })
            | Self::RmsProp(RmsProp { rates, .. })
            | Self::Muon(Muon { rates, .. }) => *rates,
            Self::Lbfgs(lbfgs) => Rates::new(lbfgs.lr, 0.0, 0.0),
        }
    }

    pub fn check(&self, rates: Rates) -> Result<()> {
        check_non_negative("the learning rate", rates.lr)?;
        check_non_negative("momentum", rates.momentum)?;
        check_non_negative("weight decay", rates.weight_decay)?;
        match *self {
            Self::Sgd(sgd) => {
                check_non_negative("dampening", sgd.dampening)?;
                let can_look_ahead = rates.momentum > 0.0 && sgd.dampening == 0.0;
                check(!sgd.nesterov || can_look_ahead, || {
                    "Nesterov needs momentum above 0 and no dampening".into()
                })
            }
            Self::Adam(adam) | Self::AdamW(adam) => {
                check_share("the first beta", rates.momentum)?;
                check_share("the second beta", adam.beta2)?;
                check_non_negative("eps", adam.eps)
            }
            Self::RmsProp(rms) => {
                check_share("alpha", rms.alpha)?;
                check_non_negative("eps", rms.eps)
            }
            Self::Muon(muon) => {
                check_share("momentum", rates.momentum)?;
                check((1..100).contains(&muon.iterations), || {
                    format!("Muon takes 1 to 99 iterations, not {}", muon.iterations)
                })?;
                muon.for_vectors().check(rates)
            }
            Self::Lbfgs(lbfgs) => lbfgs.check(),
        }
    }
}
