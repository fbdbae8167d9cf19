//! PyTorch's optimizers and schedulers.

use super::Rule::{Ignore, MapsTo, RefuseUnless, WarnUnless};
use super::{Class, Rule, Translation};

const OPTIMIZER: [(&str, Rule); 16] = [
    ("lr", MapsTo("lr")),
    ("weight_decay", MapsTo("weight_decay")),
    ("momentum", MapsTo("momentum")),
    ("nesterov", MapsTo("nesterov")),
    ("betas", MapsTo("betas")),
    ("eps", MapsTo("eps")),
    ("alpha", MapsTo("alpha")),
    ("dampening", RefuseUnless("0")),
    ("amsgrad", RefuseUnless("false")),
    ("centered", RefuseUnless("false")),
    ("maximize", RefuseUnless("false")),
    ("decoupled_weight_decay", RefuseUnless("false")),
    ("foreach", Ignore),
    ("fused", Ignore),
    ("capturable", Ignore),
    ("differentiable", Ignore),
];

const SCHEDULER: [(&str, Rule); 25] = [
    ("step_size", MapsTo("step_size")),
    ("milestones", MapsTo("milestones")),
    ("gamma", MapsTo("gamma")),
    ("last_epoch", RefuseUnless("-1")),
    ("verbose", Ignore),
    // CosineAnnealingLR
    ("T_max", MapsTo("cosine_epochs")),
    ("eta_min", MapsTo("min_lr")),
    // OneCycleLR, which always spans the run
    ("cycle_momentum", MapsTo("cycle_momentum")),
    ("total_steps", WarnUnless("null")),
    ("epochs", WarnUnless("null")),
    ("steps_per_epoch", WarnUnless("null")),
    ("pct_start", RefuseUnless("0.3")),
    ("anneal_strategy", RefuseUnless("cos")),
    ("base_momentum", RefuseUnless("0.85")),
    ("max_momentum", RefuseUnless("0.95")),
    ("div_factor", RefuseUnless("25")),
    ("final_div_factor", RefuseUnless("10000")),
    ("three_phase", RefuseUnless("false")),
    // ReduceLROnPlateau
    ("factor", MapsTo("gamma")),
    ("patience", MapsTo("plateau_patience")),
    ("threshold", RefuseUnless("0.0001")),
    ("threshold_mode", RefuseUnless("rel")),
    ("cooldown", RefuseUnless("0")),
    ("min_lr", RefuseUnless("0")),
    ("eps", RefuseUnless("1e-8")),
];

fn owned(pairs: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    Vec::from_iter(pairs.iter().map(|&(key, text)| (key, text.into())))
}

impl Translation<'_> {
    pub(super) fn optimizer(&mut self, class: Class) {
        let name = class.name.to_lowercase();
        let (lr, decay) = match name.as_str() {
            "sgd" | "adam" => ("0.001", "0"),
            "adamw" => ("0.001", "0.01"),
            "rmsprop" => ("0.01", "0"),
            _ => return self.refuse(&class.path, "choose from SGD, Adam, AdamW and RMSprop"),
        };
        self.set(&class.path, "optimizer", name).implies = owned(&[
            ("lr", lr),
            ("weight_decay", decay),
            ("momentum", "0"),
            ("nesterov", "false"),
            ("schedule", "constant"),
        ]);
        self.arguments(class, &OPTIMIZER, None);
    }

    pub(super) fn scheduler(&mut self, mut class: Class) {
        let (schedule, implies): (_, &[_]) = match class.name.as_str() {
            "StepLR" => ("step", &[("gamma", "0.1")]),
            "ExponentialLR" => ("step", &[("step_size", "1")]),
            "MultiStepLR" => ("multistep", &[("gamma", "0.1")]),
            "CosineAnnealingLR" => ("cosine", &[]),
            "OneCycleLR" => ("one-cycle", &[]),
            "ReduceLROnPlateau" => ("plateau", &[("gamma", "0.1")]),
            _ => {
                let help = "choose from StepLR, MultiStepLR, ExponentialLR, CosineAnnealingLR, \
                            OneCycleLR and ReduceLROnPlateau";
                return self.refuse(&class.path, help);
            }
        };
        self.set(&class.path, "schedule", schedule).implies = owned(implies);
        // It replaces the optimizer's rate.
        if let Some(peak) = class.take("max_lr") {
            self.entries.retain(|entry| entry.name != "lr");
            self.apply(MapsTo("lr"), peak);
        }
        self.monitor(&mut class, "plateau_monitor");
        self.arguments(class, &SCHEDULER, None);
    }
}
