//! The options of a program, read from their `clap` declarations.

use std::any::TypeId;
use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, PossibleValue, TypedValueParser};
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Command};

use super::UsageError;

/// The groups of a Lightning config. Here they only decorate a name: `trainer.max_epochs` is
/// `max_epochs`.
const SECTIONS: [&str; 5] = ["trainer", "model", "data", "optimizer", "init_args"];

/// One option: a flag on the command line and a key in YAML.
#[derive(Clone, Debug)]
pub(super) struct Declaration {
    /// The long name with underscores.
    pub key: String,
    pub arg: Arg,
}

impl Declaration {
    pub fn new(arg: &Arg) -> Self {
        let key = normalize(arg.get_long().unwrap_or(arg.get_id().as_str()));
        assert!(
            matches!(
                arg.get_action(),
                ArgAction::Set | ArgAction::Append | ArgAction::SetTrue
            ),
            "the option {key} must be a value, a list or a switch",
        );
        Self {
            key,
            arg: arg.clone(),
        }
    }

    pub fn flag(&self) -> String {
        format!("--{}", self.key.replace('_', "-"))
    }

    pub fn holds<T: 'static>(&self) -> bool {
        self.arg.get_value_parser().type_id() == TypeId::of::<T>()
    }

    pub fn is_switch(&self) -> bool {
        self.holds::<bool>()
    }

    pub fn is_list(&self) -> bool {
        matches!(self.arg.get_action(), ArgAction::Append)
    }

    /// Whether `text` is a word that the value's name offers, as `FILE|auto` offers `auto`.
    pub fn is_keyword(&self, text: &str) -> bool {
        let mut names = self.arg.get_value_names().unwrap_or_default().iter();
        names.any(|name| name.split('|').skip(1).any(|word| word == text))
    }

    pub fn default(&self) -> Option<Vec<OsString>> {
        let declared = self.arg.get_default_values();
        if !declared.is_empty() {
            let values: Vec<OsString> = declared.iter().map(Into::into).collect();
            Some(self.split(&values))
        } else if matches!(self.arg.get_action(), ArgAction::SetTrue) {
            Some(vec!["false".into()])
        } else {
            None
        }
    }

    /// Checks values as they were typed and returns their canonical text. `name` is what the
    /// error calls the option.
    pub fn check(&self, name: &str, values: &[OsString]) -> Result<Vec<OsString>, UsageError> {
        let values = self.split(values);
        if !self.is_list() && values.len() != 1 {
            return Err(UsageError::new(format!(
                "{name} takes one value, not a list"
            )));
        }
        let check = |value| self.check_one(name, value);
        values.iter().map(check).collect()
    }

    /// Takes `30,60`, `[30, 60]` and `(30, 60)` apart.
    fn split(&self, values: &[OsString]) -> Vec<OsString> {
        let Some(delimiter) = self.arg.get_value_delimiter() else {
            return values.to_vec();
        };
        let split = |value: &OsString| -> Vec<OsString> {
            let text = value.to_string_lossy();
            let items = text.trim_matches(['[', ']', '(', ')']).split(delimiter);
            let items = items.map(str::trim).filter(|item| !item.is_empty());
            items.map(Into::into).collect()
        };
        values.iter().flat_map(split).collect()
    }

    fn check_one(&self, name: &str, value: &OsString) -> Result<OsString, UsageError> {
        if self.is_switch() {
            return Ok(truth(name, value)?.to_string().into());
        }
        let parser = self.arg.get_value_parser().clone();
        let alone = Arg::new("value").value_parser(parser).ignore_case(true);
        Command::new("check")
            .no_binary_name(true)
            .arg(alone)
            .try_get_matches_from([OsStr::new("--"), value])
            .map_err(|error| self.rejection(name, value, &error))?;
        Ok(if let Some(choice) = self.choice(value) {
            choice.get_name().into()
        } else if self.holds::<PathBuf>() {
            expand_home(value.into()).into()
        } else {
            value.clone()
        })
    }

    fn choice(&self, value: &OsStr) -> Option<PossibleValue> {
        let mut choices = self.arg.get_possible_values().into_iter();
        choices.find(|choice| choice.matches(&value.to_string_lossy(), true))
    }

    fn rejection(&self, name: &str, value: &OsStr, error: &clap::Error) -> UsageError {
        let help = match (error.get(ContextKind::ValidValue), error.source()) {
            (Some(ContextValue::Strings(valid)), _) if !valid.is_empty() => {
                format!("choose from {}", valid.join(", "))
            }
            (_, Some(cause)) if cause.is::<std::num::ParseIntError>() => {
                "write a whole number in the option's range, such as 0 or 10".into()
            }
            (_, Some(cause)) if cause.is::<std::num::ParseFloatError>() => {
                "write a number such as 0.01 or 1e-2".into()
            }
            // An error that has its own way out only repeats the value before it.
            (_, Some(cause)) => cause.to_string().rsplit("help: ").take(1).collect(),
            _ => "give it a value".into(),
        };
        rejected(name, value).help(help)
    }
}

fn rejected(name: &str, value: &OsStr) -> UsageError {
    UsageError::new(format!("{name} cannot be \"{}\"", value.display()))
}

fn truth(name: &str, value: &OsStr) -> Result<bool, UsageError> {
    let parsed = BoolishValueParser::new().parse_ref(&Command::new("check"), None, value);
    parsed.map_err(|_| rejected(name, value).help("write true or false"))
}

/// No shell expands the `~` of a config file or of `--path=~/photos`.
fn expand_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

fn normalize(name: &str) -> String {
    name.replace('-', "_")
}

/// What a spelling stands for.
pub(super) struct Found<'a> {
    pub option: &'a Declaration,
    /// For a switch that stands for values of the option, those of on and off.
    stands_for: Option<[&'static str; 2]>,
}

impl Found<'_> {
    pub fn is_switch(&self) -> bool {
        self.stands_for.is_some() || self.option.is_switch()
    }

    /// The option's value, given the `value` of this spelling, which errors call `name`.
    pub fn value(&self, name: &str, value: OsString) -> Result<OsString, UsageError> {
        let Some([on, off]) = self.stands_for else {
            return Ok(value);
        };
        Ok(if truth(name, &value)? { on } else { off }.into())
    }
}

/// A set of options, looked up by any of their spellings.
#[derive(Clone, Debug, Default)]
pub(super) struct Declarations(Vec<Declaration>);

impl Declarations {
    pub fn of<'a>(commands: impl IntoIterator<Item = &'a Command>) -> Self {
        let mut all = Self::default();
        for arg in commands.into_iter().flat_map(Command::get_arguments) {
            let option = Declaration::new(arg);
            if all.get(&option.key).is_none() {
                all.0.push(option);
            }
        }
        all
    }

    pub fn iter(&self) -> impl Iterator<Item = &Declaration> {
        self.0.iter()
    }

    pub fn get(&self, key: &str) -> Option<&Declaration> {
        self.iter().find(|option| option.key == key)
    }

    fn spellings(&self) -> impl Iterator<Item = (String, &Declaration)> {
        let keys = self.iter().map(|option| (option.key.clone(), option));
        let aliases = self.iter().flat_map(|option| {
            let aliases = option.arg.get_all_aliases().unwrap_or_default();
            aliases
                .into_iter()
                .map(move |alias| (normalize(alias), option))
        });
        keys.chain(aliases)
    }

    pub fn find(&self, spelling: &str) -> Option<Found<'_>> {
        let exact = |name: &str| {
            let (_, option) = self.spellings().find(|(known, _)| known == name)?;
            let is_fp16 = name == "fp16" && option.key == "precision";
            let stands_for = is_fp16.then_some(["16-mixed", "32"]);
            Some(Found { option, stands_for })
        };
        let negated = |name: &str| {
            let mut found = exact(name.strip_prefix("no_")?).filter(Found::is_switch)?;
            let [on, off] = found.stands_for.unwrap_or(["true", "false"]);
            found.stands_for = Some([off, on]);
            Some(found)
        };
        let spelling = normalize(spelling);
        let mut name = spelling.as_str();
        loop {
            if let Some(found) = exact(name).or_else(|| negated(name)) {
                return Some(found);
            }
            let (section, rest) = name.split_once('.')?;
            name = is_section(section).then_some(rest)?;
        }
    }

    /// The known spelling that `spelling` is most likely a slip for, with underscores.
    pub fn nearest(&self, spelling: &str) -> Option<String> {
        let spelling = normalize(spelling).to_lowercase();
        let (section, name) = spelling.rsplit_once('.').unwrap_or(("", &spelling));
        if let Some(slip) = section.split('.').find(|s| !s.is_empty() && !is_section(s)) {
            let meant = nearest(slip, SECTIONS.map(String::from));
            return meant.map(|meant| spelling.replacen(slip, &meant, 1));
        }
        let names = self.spellings().flat_map(|(known, option)| {
            let off = option.is_switch() && name.starts_with("no_");
            [off.then(|| format!("no_{known}")), Some(known)]
        });
        let sections = SECTIONS.into_iter().filter(|&section| section != name);
        nearest(name, names.flatten().chain(sections.map(String::from)))
    }
}

pub(super) fn is_section(name: &str) -> bool {
    SECTIONS.contains(&name)
}

/// The candidate that is a few slips of the hand away from `typed`, or that `typed` shortens.
pub(super) fn nearest(typed: &str, candidates: impl IntoIterator<Item = String>) -> Option<String> {
    let allowed = (typed.len() / 3).max(1);
    let scored = candidates.into_iter().filter_map(|candidate| {
        let edits = strsim::damerau_levenshtein(typed, &candidate);
        let shortened = typed.len() >= 4 && candidate.starts_with(typed);
        (edits <= allowed || shortened).then_some((edits, candidate))
    });
    Some(scored.min_by_key(|(edits, _)| *edits)?.1)
}
