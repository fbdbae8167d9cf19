//! A `class_path` with its `init_args`, and what becomes of each of those.

use super::{SLOTS, Translation, plain};
use crate::cli::declaration::Declarations;
use crate::cli::given::Entry;
use crate::cli::warn;

/// What to do with one of Lightning's settings.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// It is the option with this key.
    MapsTo(&'static str),
    /// No value of it changes what a run does.
    Ignore,
    /// It does not affect the model, so a value other than this default only gets a warning.
    WarnUnless(&'static str),
    /// Flashover always behaves as under this default, so any other value is an error.
    RefuseUnless(&'static str),
}

pub(super) struct Class {
    pub slot: &'static str,
    /// The last part of its path.
    pub name: String,
    pub path: Entry,
    pub arguments: Vec<(String, Entry)>,
    /// The start that the names of its entries share.
    prefix: String,
}

/// Splits `callbacks.0.init_args.x` into its slot `callbacks`, its prefix `callbacks.0`, and the
/// rest.
fn split(name: &str) -> Option<(&'static str, &str, &str)> {
    let mut parts = name.split('.');
    let slot = parts
        .next()
        .and_then(|first| SLOTS.into_iter().find(|&it| it == first))?;
    let index = parts.next().filter(|part| part.parse::<usize>().is_ok());
    let (prefix, rest) = name.split_at(slot.len() + index.map_or(0, |it| 1 + it.len()));
    Some((slot, prefix, rest.trim_start_matches('.')))
}

impl Class {
    /// The classes among `entries`, and the entries that belong to none.
    pub fn gather(known: &Declarations, entries: Vec<Entry>) -> (Vec<Self>, Vec<Entry>) {
        let (mut classes, mut others) = (Vec::new(), Vec::new());
        for entry in entries {
            match Self::named_by(known, &entry) {
                found if found.is_empty() => others.push(entry),
                found => classes.extend(found),
            }
        }
        others.retain(|entry| {
            let name = plain(&entry.name);
            let Some((_, prefix, rest)) = split(&name).filter(|it| !it.2.is_empty()) else {
                return true;
            };
            let Some(class) = classes
                .iter_mut()
                .rfind(|it: &&mut Self| it.prefix == prefix)
            else {
                return true;
            };
            let argument = ["init_args", "dict_kwargs"]
                .into_iter()
                .find_map(|it| rest.strip_prefix(it));
            let argument = argument.unwrap_or(rest).trim_start_matches('.');
            if !argument.is_empty() {
                class.arguments.push((argument.into(), entry.clone()));
            }
            false
        });
        (classes, others)
    }

    fn named_by(known: &Declarations, entry: &Entry) -> Vec<Self> {
        let name = plain(&entry.name);
        let Some((slot, prefix, rest)) = split(&name) else {
            return Vec::new();
        };
        let is_class = |text: &&String| match (rest, known.find(&entry.name)) {
            ("class_path", _) => true,
            // `optimizer: adamw` is the option, and `optimizer: torch.optim.AdamW` the class.
            ("", Some(_)) => text.starts_with("torch.optim.") || text.ends_with("Profiler"),
            ("", None) => !["true", "false"].contains(&&*text.to_lowercase()),
            _ => false,
        };
        let class = |text: &String| Self {
            slot,
            name: text.rsplit('.').next().unwrap_or_default().into(),
            path: Entry {
                values: Some(vec![text.clone()]),
                ..entry.clone()
            },
            arguments: Vec::new(),
            prefix: prefix.into(),
        };
        entry
            .values
            .iter()
            .flatten()
            .filter(is_class)
            .map(class)
            .collect()
    }

    /// Takes out the argument `name`, unless it is missing or null.
    pub fn take(&mut self, name: &str) -> Option<Entry> {
        let at = self.arguments.iter().position(|(key, _)| key == name)?;
        Some(self.arguments.remove(at).1).filter(|entry| entry.values.is_some())
    }

    /// The text of the argument `name`, which it takes out.
    pub fn take_text(&mut self, name: &str) -> Option<String> {
        Some(self.take(name)?.text()?.into())
    }
}

/// Whether `entry` is null, an empty list, or `default` in any spelling.
fn has_default(entry: &Entry, default: &str) -> bool {
    match entry.values.as_deref() {
        None | Some([]) => true,
        Some([text]) => match (text.parse::<f64>(), default.parse::<f64>()) {
            (Ok(number), Ok(default)) => number == default,
            _ => text.eq_ignore_ascii_case(default),
        },
        Some(_) => false,
    }
}

impl Translation<'_> {
    pub(super) fn apply(&mut self, rule: Rule, mut entry: Entry) {
        match rule {
            Rule::MapsTo(_) if entry.values.is_none() => {}
            Rule::MapsTo(key) => {
                entry.name = key.into();
                self.entries.push(entry);
            }
            Rule::WarnUnless(default) if !has_default(&entry, default) => {
                warn(format_args!("{} has no effect here", entry.label()));
            }
            Rule::RefuseUnless(default) if !has_default(&entry, default) => {
                self.refuse(&entry, format!("only {default} is supported; leave it out"));
            }
            _ => {}
        }
    }

    /// Applies `rules` to the arguments of `class`, and `otherwise` to those that they lack.
    pub(super) fn arguments(
        &mut self,
        class: Class,
        rules: &[(&str, Rule)],
        otherwise: Option<Rule>,
    ) {
        for (name, entry) in class.arguments {
            let rule = rules.iter().find(|(key, _)| *key == name).map(|it| it.1);
            match rule.or(otherwise) {
                Some(rule) => self.apply(rule, entry),
                None => self.faults.push(entry.unknown(self.known)),
            }
        }
    }
}
