//! Optimizers and learning-rate schedules with PyTorch's arithmetic and defaults.
//!
//! ```
//! use flashover_nn::optim::{Group, Optimizer, Schedule, Sgd};
//!
//! let optimizer = Optimizer::from(Sgd::new(0.1).momentum(0.9).weight_decay(1e-4))
//!     .group(Group::new("*.bias").weight_decay(0.0))
//!     .schedule(Schedule::cosine().warmup(3));
//! ```

mod allocate;
mod average;
mod backward;
mod card;
mod gpu;
mod gradients;
mod group;
mod lbfgs;
mod line_search;
mod loss_scale;
mod monitor;
mod muon;
mod optimizer;
mod profile;
mod rules;
mod saved;
mod schedule;
mod set;
mod update;

#[doc(hidden)]
pub use average::Average;
pub use gradients::Clip;
pub use group::Group;
pub use lbfgs::Lbfgs;
pub use loss_scale::LossScale;
pub use monitor::Monitor;
pub use muon::Muon;
pub use optimizer::Optimizer;
pub use rules::{Adam, AdamW, RmsProp, Sgd};
pub use schedule::{Progress, Schedule};
pub use set::Optimizers;

use crate::{Error, Result};

/// Refuses a `value` of the setting `name` that is negative or not finite.
fn check_non_negative(name: &str, value: f64) -> Result<()> {
    check(value >= 0.0 && value.is_finite(), || {
        format!("{name} must be 0 or more, not {value}")
    })
}

/// Refuses a `value` of the setting `name` that is not from 0 up to 1.
fn check_share(name: &str, value: f64) -> Result<()> {
    check((0.0..1.0).contains(&value), || {
        format!("{name} must be at least 0 and below 1, not {value}")
    })
}

fn check(holds: bool, message: impl FnOnce() -> String) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::bad_input(message()))
    }
}
