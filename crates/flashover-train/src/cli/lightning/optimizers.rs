//! PyTorch's optimizers and schedulers.

use super::Rule::{Inert, Is, Only, Unused};
use super::{Class, Rule, Translation};

const OPTIMIZER: [(&str, Rule); 16] = [
    ("lr", Is("lr")),
    ("weight_decay", Is("weight_decay")),
    ("momentum", Is("momentum")),
    ("nesterov", Is("nesterov")),
    ("betas", Is("betas")),
    ("eps", Is("eps")),
    ("alpha", Is("alpha")),
    ("dampening", Only("0")),
    ("amsgrad", Only("false")),
    ("centered", Only("false")),
    ("maximize", Only("false")),
    ("decoupled_weight_decay", Only("false")),
    ("foreach", Inert),
    ("fused", Inert),
    ("capturable", Inert),
    ("differentiable", Inert),
];

const SCHEDULER: [(&str, Rule); 25] = [
    ("step_size", Is("step_size")),
    ("milestones", Is("milestones")),
    ("gamma", Is("gamma")),
    ("last_epoch", Only("-1")),
    ("verbose", Inert),
    // CosineAnnealingLR
    ("T_max", Is("cosine_epochs")),
    ("eta_min", Is("min_lr")),
    // OneCycleLR, which always spans the run
    ("cycle_momentum", Is("cycle_momentum")),
    ("total_steps", Unused("null")),
    ("epochs", Unused("null")),
    ("steps_per_epoch", Unused("null")),
    ("pct_start", Only("0.3")),
    ("anneal_strategy", Only("cos")),
    ("base_momentum", Only("0.85")),
    ("max_momentum", Only("0.95")),
    ("div_factor", Only("25")),
    ("final_div_factor", Only("10000")),
    ("three_phase", Only("false")),
    // ReduceLROnPlateau
    ("factor", Is("gamma")),
    ("patience", Is("plateau_patience")),
    ("threshold", Only("0.0001")),
    ("threshold_mode", Only("rel")),
    ("cooldown", Only("0")),
    ("min_lr", Only("0")),
    ("eps", Only("1e-8")),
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
            self.apply(Is("lr"), peak);
        }
        self.monitor(&mut class, "plateau_monitor");
        self.arguments(class, &SCHEDULER, None);
    }
}
