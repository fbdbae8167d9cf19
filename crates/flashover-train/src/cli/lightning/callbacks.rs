//! Lightning's callbacks and loggers.

use std::path::Path;

use super::Rule::{Ignore, MapsTo, RefuseUnless, WarnUnless};
use super::{Class, Rule, Translation};
use crate::cli::options::is_loss;

const MODEL_CHECKPOINT: [(&str, Rule); 12] = [
    ("every_n_train_steps", MapsTo("checkpoint_every")),
    ("dirpath", WarnUnless("null")),
    ("filename", WarnUnless("null")),
    ("every_n_epochs", WarnUnless("1")),
    ("train_time_interval", WarnUnless("null")),
    ("save_weights_only", WarnUnless("false")),
    ("save_last", Ignore),
    ("save_on_exception", Ignore),
    ("save_on_train_epoch_end", Ignore),
    ("auto_insert_metric_name", Ignore),
    ("enable_version_counter", Ignore),
    ("verbose", Ignore),
];

const EARLY_STOPPING: [(&str, Rule); 8] = [
    ("min_delta", MapsTo("min_delta")),
    ("stopping_threshold", RefuseUnless("null")),
    ("divergence_threshold", RefuseUnless("null")),
    ("check_on_train_epoch_end", Ignore),
    ("check_finite", Ignore),
    ("strict", Ignore),
    ("log_rank_zero_only", Ignore),
    ("verbose", Ignore),
];

const AVERAGING: [(&str, Rule); 10] = [
    ("update_every_n_steps", RefuseUnless("1")),
    ("update_starting_at_step", RefuseUnless("0")),
    ("update_starting_at_epoch", RefuseUnless("0")),
    ("use_buffers", RefuseUnless("true")),
    ("avg_fn", RefuseUnless("null")),
    ("multi_avg_fn", RefuseUnless("null")),
    // The average leaves the learning rate to the schedule.
    ("swa_lrs", WarnUnless("null")),
    ("annealing_epochs", Ignore),
    ("annealing_strategy", Ignore),
    ("device", Ignore),
];

/// They only show or log what every run shows or logs.
const ALWAYS_ON: [&str; 7] = [
    "LearningRateMonitor",
    "ThroughputMonitor",
    "DeviceStatsMonitor",
    "ModelSummary",
    "RichModelSummary",
    "TQDMProgressBar",
    "RichProgressBar",
];

impl Translation<'_> {
    pub(super) fn callback(&mut self, mut class: Class) {
        let rules: &[_] = match class.name.as_str() {
            "ModelCheckpoint" => {
                self.monitor(&mut class, "monitor");
                if let Some(entry) = class.take("save_top_k") {
                    match entry.text() {
                        Some("-1") => drop(self.set(&entry, "save_top_k", 1_000_000_000)),
                        Some("0") => {}
                        _ => self.apply(MapsTo("save_top_k"), entry),
                    }
                }
                &MODEL_CHECKPOINT
            }
            "EarlyStopping" => {
                self.monitor(&mut class, "stop_monitor");
                self.argument_or(&mut class, "patience", "early_stopping", "3");
                &EARLY_STOPPING
            }
            "EMAWeightAveraging" => {
                self.argument_or(&mut class, "decay", "ema", "0.999");
                &AVERAGING
            }
            "StochasticWeightAveraging" => {
                self.argument_or(&mut class, "swa_epoch_start", "swa", "0.8");
                &AVERAGING
            }
            "WeightAveraging" => {
                self.set(&class.path, "swa", 0);
                &AVERAGING
            }
            "Timer" => &[
                ("duration", MapsTo("max_time")),
                ("interval", Ignore),
                ("verbose", Ignore),
            ],
            name if ALWAYS_ON.contains(&name) => return,
            _ => {
                let help = "choose from ModelCheckpoint, EarlyStopping, EMAWeightAveraging, \
                            StochasticWeightAveraging, WeightAveraging, Timer, and Lightning's \
                            monitors, summaries and progress bars";
                return self.refuse(&class.path, help);
            }
        };
        self.arguments(class, rules, None);
    }

    pub(super) fn logger(&mut self, mut class: Class) {
        if !["CSVLogger", "TensorBoardLogger"].contains(&class.name.as_str()) {
            return self.refuse(&class.path, "choose from CSVLogger and TensorBoardLogger");
        }
        // One run folder holds both logs, so the first logger says where it is.
        let is_first = !self
            .entries
            .iter()
            .any(|it| it.implies.iter().any(|it| it.0 == "default_root_dir"));
        let Some(folder) = class.take_text("save_dir").filter(|_| is_first) else {
            return;
        };
        let name = class.take_text("name").unwrap_or("lightning_logs".into());
        let root = Path::new(&folder).join(name);
        let version = class
            .take_text("version")
            .map(|it| match it.parse::<u64>() {
                Ok(number) => format!("version_{number}"),
                Err(_) => it,
            });
        // It wins over the trainer's own folder.
        self.entries
            .retain(|it| super::plain(&it.name) != "default_root_dir");
        let mut implies = vec![("default_root_dir", root.display().to_string())];
        implies.extend(version.map(|it| ("out", root.join(it).display().to_string())));
        self.set(&class.path, "default_root_dir", root.display())
            .implies = implies;
    }

    fn argument_or(&mut self, class: &mut Class, name: &str, key: &'static str, default: &str) {
        match class.take(name) {
            Some(entry) => self.apply(MapsTo(key), entry),
            None => drop(self.set(&class.path, key, default)),
        }
    }

    /// The first metric that a class follows is the run's `monitor`. Another goes to `own_key`.
    pub(super) fn monitor(&mut self, class: &mut Class, own_key: &str) {
        let mode = class.take_text("mode").unwrap_or("min".into());
        let Some(entry) = class.take("monitor") else {
            return;
        };
        let metric = entry.text().unwrap_or_default();
        let first = self
            .entries
            .iter()
            .find(|it| it.name == "monitor" && it.values.is_some());
        match first.map(|first| first.text() == Some(metric)) {
            None | Some(true) => {
                self.set(&entry, "monitor", metric);
                self.set(&entry, "monitor_mode", mode);
            }
            Some(false) if is_loss(metric) == (mode == "min") => {
                self.set(&entry, own_key, metric);
            }
            Some(false) => {
                let help = "beside the run's own monitor, a loss must have the mode min, and any other metric max";
                self.refuse(&entry, help);
            }
        }
    }
}
