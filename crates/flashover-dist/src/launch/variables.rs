//! The environment, as plain data.

use std::collections::HashMap;
use std::fs::File;
use std::str::FromStr;

use crate::{Error, Result};

/// An empty variable counts as unset.
pub(crate) struct Variables {
    values: HashMap<String, String>,
    /// This process's id, if it has a controlling terminal.
    pub(super) pid_on_terminal: Option<u32>,
}

impl Variables {
    pub(crate) fn of_process() -> Self {
        let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Self {
            values: variables.collect(),
            pid_on_terminal: File::open("/dev/tty").is_ok().then(std::process::id),
        }
    }

    /// From words such as `RANK=1 WORLD_SIZE=2`.
    #[cfg(test)]
    pub(super) fn from_words(words: &str) -> Self {
        let pairs = words.split_whitespace().flat_map(|it| it.split_once('='));
        Self {
            values: (pairs.map(|(name, value)| (name.into(), value.into()))).collect(),
            pid_on_terminal: None,
        }
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        let value = self.values.get(name).map(|value| value.trim());
        value.filter(|value| !value.is_empty())
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse().map_err(|_| {
                Error::bad_input(format!(
                    "the variable {name} is {text:?}, which is not a whole number in its range"
                ))
            })
        };
        self.text(name).map(parse).transpose()
    }

    /// The first of `names` that is set.
    pub(super) fn first_number<T: FromStr>(&self, names: &[&str]) -> Result<Option<T>> {
        let name = names.iter().find(|name| self.text(name).is_some());
        name.map_or(Ok(None), |name| self.number(name))
    }
}
