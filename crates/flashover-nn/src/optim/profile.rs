//! An optimizer's update, as a profiler sees it.

use flashover_profile::Op;

use super::Optimizer;
use super::rules::Rule;
use crate::profile::FLOAT;

impl Optimizer {
    /// The work of a step on the gathered gradients, with the buffers of parameters in no group.
    pub(super) fn describe_update(&self) -> Op {
        let values: usize = self.gradients.0.values().map(|it| it.view().len()).sum();
        let (name, flops) = match self.rule {
            Rule::Sgd(_) => ("sgd_update", 6),
            Rule::Adam(_) => ("adam_update", 14),
            Rule::AdamW(_) => ("adamw_update", 14),
            Rule::RmsProp(_) => ("rmsprop_update", 10),
            // Its products are ops of their own.
            Rule::Muon(_) => ("muon_update", 12),
            Rule::Lbfgs(_) => ("lbfgs_update", 0),
        };
        let buffers = self.rule.buffers(self.rule.rates()).len();
        // The gradient is read. The weights and the buffers are read and written.
        Op::new(name, [[values]]).forward(flops * values, (3 + 2 * buffers) * values * FLOAT)
    }
}
