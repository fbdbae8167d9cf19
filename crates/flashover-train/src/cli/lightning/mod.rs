//! The keys of a `LightningCLI` config as Flashover's options, with the meaning that they have there.

mod callbacks;
mod class;
mod optimizers;

use super::UsageError;
use super::declaration::Declarations;
use super::given::Entry;
use class::{Class, Rule};

/// The keys under which Lightning has a class, or a list of them.
const SLOTS: [&str; 8] = [
    "optimizer",
    "lr_scheduler",
    "callbacks",
    "logger",
    "strategy",
    "profiler",
    "model",
    "data",
];
const COMMANDS: [&str; 4] = ["fit", "validate", "test", "predict"];

/// Lightning's switches that are no option here.
const SWITCHES: [(&str, Rule); 12] = [
    ("enable_model_summary", Rule::Ignore),
    ("enable_autolog_hparams", Rule::Ignore),
    // A run is always deterministic, and a loss that is not finite always ends it.
    ("deterministic", Rule::Ignore),
    ("detect_anomaly", Rule::Ignore),
    ("benchmark", Rule::Ignore),
    ("inference_mode", Rule::Ignore),
    // Nothing in a file of weights is ever run.
    ("weights_only", Rule::Ignore),
    ("verbose", Rule::Ignore),
    ("return_predictions", Rule::Ignore),
    ("pin_memory", Rule::Ignore),
    ("use_distributed_sampler", Rule::RefuseUnless("true")),
    ("barebones", Rule::RefuseUnless("false")),
];

/// Likewise, its settings that take a value.
const SETTINGS: [(&str, Rule); 6] = [
    ("reload_dataloaders_every_n_epochs", Rule::Ignore),
    ("min_steps", Rule::RefuseUnless("0")),
    ("limit_predict_batches", Rule::RefuseUnless("1.0")),
    ("overfit_batches", Rule::RefuseUnless("0")),
    ("plugins", Rule::RefuseUnless("null")),
    ("model_registry", Rule::RefuseUnless("null")),
];

fn rule_of(key: &str) -> Option<Rule> {
    let found = SWITCHES.iter().chain(&SETTINGS).find(|(it, _)| *it == key);
    found.map(|(_, rule)| *rule)
}

/// Whether `--name` is one of Lightning's switches, which need no value.
pub(super) fn is_switch(name: &str) -> bool {
    SWITCHES.iter().any(|(it, _)| *it == plain(name))
}

/// `name` with underscores and without the section `trainer`.
fn plain(name: &str) -> String {
    let name = name.replace('-', "_");
    name.strip_prefix("trainer.").unwrap_or(&name).into()
}

/// Whether the option `--name value` means something only once it is translated.
pub(super) fn needs_translation(known: &Declarations, name: &str, value: &str) -> bool {
    let key = plain(name);
    let first = key.split('.').next().unwrap_or_default();
    match (key.as_str(), known.find(name)) {
        ("seed_everything", _) => value.parse::<u64>().is_err(),
        ("max_epochs", _) => value == "-1",
        ("optimizer", Some(_)) => value.starts_with("torch.optim."),
        (_, Some(_)) => false,
        _ => SLOTS[..6].contains(&first) || rule_of(&key).is_some(),
    }
}

/// Entries under the names of options, and the faults of those that cannot be obeyed.
pub(super) struct Translation<'a> {
    known: &'a Declarations,
    pub entries: Vec<Entry>,
    pub faults: Vec<UsageError>,
}

/// Rewrites what is Lightning's among the `entries` of one source, for `command`.
pub(super) fn translate<'a>(
    known: &'a Declarations,
    command: &str,
    entries: Vec<Entry>,
) -> Translation<'a> {
    let mut translation = Translation {
        known,
        entries: Vec::new(),
        faults: Vec::new(),
    };
    let entries = entries.into_iter().filter_map(|mut entry| {
        // One file may have a section for each command.
        if let Some((section, rest)) = entry.name.split_once('.')
            && COMMANDS.contains(&section)
        {
            entry.name = (section == command).then_some(rest)?.into();
        }
        Some(entry)
    });
    let (mut classes, others) = Class::gather(known, entries.collect());
    others
        .into_iter()
        .for_each(|entry| translation.setting(entry));
    // The metric behind the best checkpoint is the run's own, whichever callback comes first.
    classes.sort_by_key(|class| class.name != "ModelCheckpoint");
    for class in classes {
        match class.slot {
            "optimizer" => translation.optimizer(class),
            "lr_scheduler" => translation.scheduler(class),
            "callbacks" => translation.callback(class),
            "logger" => translation.logger(class),
            "strategy" => translation.strategy(class),
            "profiler" => translation.profiler(class),
            _ => translation.module(class),
        }
    }
    translation
}

impl Translation<'_> {
    /// Gives the option `key` a value. Errors about it point to `entry`.
    fn set(&mut self, entry: &Entry, key: &str, value: impl ToString) -> &mut Entry {
        self.entries.push(Entry {
            name: key.into(),
            values: Some(vec![value.to_string()]),
            ..entry.clone()
        });
        self.entries.last_mut().expect("one was just added")
    }

    fn refuse(&mut self, entry: &Entry, help: impl Into<String>) {
        let value = entry.values.clone().unwrap_or_default().join(", ");
        let error = UsageError::new(format!("{} cannot be \"{value}\"", entry.label()));
        self.faults.push(error.help(help));
    }

    fn setting(&mut self, mut entry: Entry) {
        let name = plain(&entry.name);
        let text = entry.text().map(str::to_lowercase);
        match (name.as_str(), text.as_deref()) {
            ("seed_everything", Some("true" | "false")) => entry.values = None,
            ("max_epochs", Some("-1")) => entry.values = Some(vec![1_000_000_000.to_string()]),
            ("ckpt_path", Some("last")) => entry.values = Some(vec!["auto".into()]),
            ("devices", _) if entry.is_list => return self.devices(&entry),
            _ if self.known.find(&entry.name).is_some() => {}
            (slot, None | Some("true" | "false"))
                if SLOTS.contains(&slot) && entry.values.as_ref().is_none_or(|it| it.len() < 2) =>
            {
                return;
            }
            _ => {
                if let Some(rule) = rule_of(&name) {
                    return self.apply(rule, entry);
                }
            }
        }
        self.entries.push(entry);
    }

    /// A list names GPUs by their numbers.
    fn devices(&mut self, entry: &Entry) {
        let numbers = entry
            .values
            .iter()
            .flatten()
            .map(|text| text.parse::<u16>().ok());
        let numbers: Vec<u16> = numbers.collect::<Option<_>>().unwrap_or_default();
        let are_consecutive = numbers.is_sorted_by(|a, b| a.checked_add(1) == Some(*b));
        let Some(&first) = numbers.first().filter(|_| are_consecutive) else {
            let help =
                "list GPUs with consecutive numbers, or choose them with CUDA_VISIBLE_DEVICES";
            return self.refuse(entry, help);
        };
        self.set(entry, "devices", numbers.len());
        if first > 0 {
            self.set(entry, "gpu", first);
        }
    }

    fn strategy(&mut self, class: Class) {
        let name = class.name.to_lowercase();
        let supported = ["auto", "ddp", "single_device", "singledevice"];
        if !supported.iter().any(|it| name.starts_with(it)) {
            return self.refuse(
                &class.path,
                "replicas are data parallel, so choose auto or ddp",
            );
        }
        let rules = [("process_group_backend", Rule::MapsTo("dist_backend"))];
        self.arguments(class, &rules, Some(Rule::Ignore));
    }

    fn profiler(&mut self, class: Class) {
        let kind = match class.name.as_str() {
            "SimpleProfiler" => "simple",
            "PyTorchProfiler" | "AdvancedProfiler" => "ops",
            "PassThroughProfiler" => "off",
            other => other,
        };
        self.set(&class.path, "profiler", kind);
        self.arguments(
            class,
            &[("dirpath", Rule::MapsTo("profile_dir"))],
            Some(Rule::Ignore),
        );
    }

    /// The class of the model or the data. Its arguments are options.
    fn module(&mut self, class: Class) {
        let is_torchvision = class
            .path
            .text()
            .is_some_and(|it| it.starts_with("torchvision.models."));
        let rule = if is_torchvision {
            Rule::Ignore
        } else {
            Rule::WarnUnless("null")
        };
        if is_torchvision {
            self.set(&class.path, "arch", &class.name);
        }
        self.apply(rule, class.path);
        class
            .arguments
            .into_iter()
            .for_each(|(_, entry)| self.setting(entry));
    }
}
