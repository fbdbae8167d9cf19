//! The merged settings of one invocation.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;

use clap::{ArgAction, Args, Command};
use serde_json::{Map, Value};

use super::arguments::assignment;
use super::declaration::{Declaration, Declarations};
use super::given::Values;
use super::{UsageError, print, yaml};

/// What the user asked for: the command, and the values that its options have so far.
///
/// They begin as the config files and the command line. Whatever ranks below those (a resumed
/// checkpoint, then a recipe, then derived values) is added in that order by
/// [`fall_back_on`](Self::fall_back_on), and the declared defaults come last.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) command: String,
    pub(super) options: Declarations,
    pub(super) values: Values,
    pub(super) print_config: bool,
    pub(super) json: bool,
    /// What `--device` has come to, such as `cpu` or `cuda`, once a machine is open.
    pub(super) device_kind: Option<String>,
}

impl Settings {
    /// The command's name, as it was declared.
    pub fn command(&self) -> &str {
        &self.command
    }

    /// Whether `--print-config` was given: the program should stop at
    /// [`print_config`](Self::print_config).
    pub fn wants_config(&self) -> bool {
        self.print_config
    }

    /// Whether `--json` was given.
    pub fn wants_json(&self) -> bool {
        self.json
    }

    /// Whether anything but its default gives the option `key` a value.
    pub fn is_set(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// Whether the command has an option `key`.
    pub fn has(&self, key: &str) -> bool {
        self.options.get(key).is_some()
    }

    /// The value or else the default of the option `key`, if it has one that is a `T`.
    pub fn read<T: FromStr>(&self, key: &str) -> Option<T> {
        self.value(key)?.first()?.to_str()?.parse().ok()
    }

    /// Like [`read`](Self::read), for a path.
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        Some(self.value(key)?.first()?.into())
    }

    /// Whether the switch `key` is on.
    pub fn is_on(&self, key: &str) -> bool {
        self.read(key) == Some(true)
    }

    /// The options of `O`, which is the command's type or one that it flattens.
    pub fn get<O: Args>(&self) -> Result<O, UsageError> {
        let command = O::augment_args(Command::new("get"));
        let mut words = Vec::new();
        for option in Declarations::of([&command]).iter() {
            match self.value(&option.key) {
                Some(values) => words.extend(values.iter().map(|v| assignment(option, v))),
                None if option.arg.is_required_set() => return Err(self.missing(option)),
                None => {}
            }
        }
        let matches = command
            .no_binary_name(true)
            .disable_help_flag(true)
            .mut_args(|arg| {
                let option = Declaration::new(&arg);
                let arg = match (self.value(&option.key).is_some(), arg.get_action()) {
                    (true, ArgAction::SetTrue) => arg.action(ArgAction::Set),
                    // An empty list is a value too, which no default may replace.
                    (true, ArgAction::Append) => arg.default_value(None),
                    _ => arg,
                };
                arg.alias(None).long(option.key)
            })
            .try_get_matches_from(words);
        matches
            .and_then(|matches| O::from_arg_matches(&matches))
            .map_err(|error| {
                let text = error.render().to_string();
                let cause = text.split("\n\n").next().unwrap_or_default();
                UsageError::new(cause.trim_start_matches("error: ").trim_end())
            })
    }

    /// The command's default counts, since it may differ from that of a type that it flattens.
    fn value(&self, key: &str) -> Option<Vec<OsString>> {
        let given = self.values.get(key).cloned();
        given.or_else(|| self.options.get(key)?.default())
    }

    fn missing(&self, option: &Declaration) -> UsageError {
        let name = match option.arg.get_value_names() {
            Some([name, ..]) if option.arg.is_positional() => name.to_string(),
            _ => option.flag(),
        };
        let error = UsageError::new(format!("{} needs {name}", self.command));
        match option.arg.get_help() {
            Some(help) => error.help(help.to_string()),
            None => error,
        }
    }

    /// Gives each option in `values`, a JSON object, its value there unless it already has one.
    /// Nulls and keys that this command lacks are passed over.
    ///
    /// ```
    /// # use flashover_train::cli::CommandLine;
    /// #[derive(clap::Args)]
    /// struct Options {
    ///     #[arg(long, default_value_t = 32)]
    ///     batch_size: usize,
    ///     #[arg(long, default_value_t = 0.1)]
    ///     lr: f64,
    /// }
    ///
    /// let program = CommandLine::new("demo").command::<Options>("fit", "Train");
    /// let mut settings = program.parse(["--lr=0.5"])?.unwrap();
    /// settings.fall_back_on(&serde_json::json!({ "lr": 0.2, "batch_size": 8 }))?;
    /// let options: Options = settings.get()?;
    /// assert_eq!((options.lr, options.batch_size), (0.5, 8));
    /// # Ok::<(), flashover_train::cli::UsageError>(())
    /// ```
    pub fn fall_back_on(&mut self, values: &Value) -> Result<(), UsageError> {
        for (key, value) in values.as_object().into_iter().flatten() {
            if !self.is_set(key) {
                self.set(key, value)?;
            }
        }
        Ok(())
    }

    /// Gives the option `key` this value, whatever it had; null returns it to its default.
    pub fn set(&mut self, key: &str, value: &Value) -> Result<(), UsageError> {
        let text = |value: &Value| match value {
            Value::String(text) => OsString::from(text),
            other => other.to_string().into(),
        };
        let Some(option) = self.options.get(key) else {
            return Ok(());
        };
        match value {
            Value::Null => self.values.remove(key),
            Value::Array(items) => {
                let values = option.check(key, &items.iter().map(text).collect::<Vec<_>>())?;
                self.values.insert(key.into(), values)
            }
            single => (self.values).insert(key.into(), option.check(key, &[text(single)])?),
        };
        Ok(())
    }

    /// Every option and its value, in the order of declaration, with null for none.
    pub fn to_json(&self) -> Value {
        let entries = self.options.iter().map(|option| {
            let value = self.value(&option.key).map(|values| {
                let mut values = values.iter().map(|value| typed(option, value));
                match option.is_list() {
                    true => values.collect(),
                    false => values.next().unwrap_or_default(),
                }
            });
            (option.key.clone(), value.unwrap_or_default())
        });
        Value::Object(entries.collect::<Map<_, _>>())
    }

    /// Prints [`to_json`](Self::to_json) as a config file, or as JSON under `--json`.
    pub fn print_config(&self) -> crate::Result<ExitCode> {
        match self.json {
            true => print(self.to_json())?,
            false => print(yaml::write(self.to_json()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A value as it is shown: numbers and switches bare, and the paths of existing files absolute, so
/// that a config works from any folder.
fn typed(option: &Declaration, value: &OsStr) -> Value {
    let text = value.to_string_lossy();
    if option.holds::<PathBuf>() && !option.is_keyword(&text) {
        let absolute = std::path::absolute(value).ok();
        let existing = absolute.filter(|path| path.exists());
        let path = existing.as_deref().unwrap_or(Path::new(value));
        return path.to_string_lossy().into();
    }
    match serde_json::from_str(&text) {
        Ok(bare @ (Value::Number(_) | Value::Bool(_))) if !option.holds::<String>() => bare,
        _ => text.into(),
    }
}
