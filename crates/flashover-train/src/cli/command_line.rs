//! A program's commands, and the way from its arguments to [`Settings`].

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{ArgAction, Args, Command};

use super::declaration::{Declaration, Declarations, nearest};
use super::given::{self, Entry, Given, Values};
use super::{Settings, UsageError, arguments, help, lightning, print, yaml};

// The options that every command has.
#[derive(Args)]
#[command(next_help_heading = "General")]
struct General {
    /// Read options from a YAML file; later files and the command line override it
    #[arg(long, short, value_name = "FILE")]
    config: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    /// Print this help
    #[arg(long, short)]
    help: bool,
    /// Print the version
    #[arg(long, short = 'V', hide = true)]
    version: bool,
}

// Those of them that a config file may hold too.
#[derive(Args)]
struct Output {
    /// Print the resolved options as YAML and exit
    #[arg(long)]
    print_config: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn is_on(values: &Values, switch: &str) -> bool {
    values.get(switch).is_some_and(|value| *value == ["true"])
}

fn translate(
    known: &Declarations,
    command: &str,
    entries: Vec<Entry>,
) -> Result<Vec<Given>, UsageError> {
    let translation = lightning::translate(known, command, entries);
    given::check(known, &translation.entries, translation.faults)
}

fn general() -> Command {
    General::augment_args(Command::new("general"))
}

/// `command` as a user meets it, with the options that every command has.
fn in_full(command: &Command) -> Command {
    General::augment_args(command.clone())
        .about(command.get_about().cloned().unwrap_or_default())
        .disable_help_flag(true)
}

/// The commands of a program, each with a type that derives [`clap::Args`].
///
/// That one declaration gives an option its flag, its help and its key in a config file. An
/// option's name must mean the same in every command that has it. Every program also has the
/// command `completions SHELL`.
#[derive(Clone, Debug)]
pub struct CommandLine {
    root: Command,
    commands: Vec<Command>,
}

impl CommandLine {
    /// A program without commands.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            root: Command::new(name.into()),
            commands: Vec::new(),
        }
    }

    /// Sets the first line of the help.
    pub fn about(mut self, about: impl Into<String>) -> Self {
        self.root = self.root.about(about.into());
        self
    }

    /// Sets what `--version` prints.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.root = self.root.version(version.into());
        self
    }

    /// Adds a command. Its name may have several words, as `bench train` has. The first command
    /// added is the one that runs when none is named.
    ///
    /// A positional argument can also be given as an option, under its field's name.
    pub fn command<O: Args>(mut self, name: &str, about: &str) -> Self {
        let command = O::augment_args(Command::new(name.to_owned()));
        (self.commands).push(command.about(about.to_owned()).long_about(None));
        self
    }

    /// Reads the arguments, without the program's name, and the config files that they name.
    /// Returns `None` if they only asked for the help, the version or completions, which have been
    /// printed.
    ///
    /// # Panics
    /// If no command was added, or an option is not a value, a list or a switch.
    pub fn parse(
        &self,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Option<Settings>, UsageError> {
        let mut words: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
        if words.first().is_some_and(|word| word == "help") {
            words[0] = "--help".into();
        }
        if let Some(at) = words.iter().position(|word| word != "--help")
            && words[at] == help::COMPLETIONS
        {
            words.remove(at);
            let commands = self.commands.iter().map(in_full);
            print(help::completions(&self.root, commands, &words)?).map_err(UsageError::new)?;
            return Ok(None);
        }
        let general = general();
        let known = Declarations::of(self.commands.iter().chain([&general]));
        let mut read = arguments::read(&known, &words)?;
        let (nulls, options): (Vec<_>, Vec<_>) =
            (read.options.into_iter()).partition(|(_, values)| *values == ["null"]);
        let mut given = Values::new();
        for (key, values) in options {
            let option = known.get(&key).expect("only known options are read");
            given.insert(key, option.check(&option.flag(), &values)?);
        }

        let named = self.take_command(&mut read.operands);
        if is_on(&given, "help") || is_on(&given, "version") {
            print(match named {
                _ if is_on(&given, "version") => self.root.render_version(),
                Some(command) => help::page(&self.root, in_full(command)),
                None => help::overview(&self.root, &self.commands),
            })
            .map_err(UsageError::new)?;
            return Ok(None);
        }
        let command = match named {
            Some(command) => command,
            None => self.default_command(&words, &read.operands)?,
        };
        assign_operands(command, read.operands, &mut given)?;
        let (name, used) = (command.get_name(), Declarations::of([command, &general]));
        let is_unused =
            |it: &&Declaration| given.contains_key(&it.key) && used.get(&it.key).is_none();
        let unused: Vec<_> = known
            .iter()
            .filter(is_unused)
            .map(Declaration::flag)
            .collect();
        if !unused.is_empty() {
            let error = UsageError::new(format!("{name} has no use for {}", unused.join(", ")));
            return Err(
                error.help("--help lists its options; a config may hold those of any command")
            );
        }

        // One file may serve every command, so the keys of all of them are known.
        let output = Output::augment_args(Command::new("output"));
        let keys = Declarations::of([command, &output].into_iter().chain(&self.commands));
        let mut all = Vec::new();
        for file in given.remove("config").unwrap_or_default() {
            all.extend(translate(
                &keys,
                name,
                yaml::read(&keys, Path::new(&file))?,
            )?);
        }
        all.extend(translate(&keys, name, read.to_translate)?);
        let nulls = nulls.into_iter().map(|(key, _)| (key, None));
        let typed = given.into_iter().map(|(key, values)| (key, Some(values)));
        all.extend(nulls.chain(typed).map(|(key, values)| Given {
            key,
            values,
            implies: Vec::new(),
        }));
        let mut values = given::merge(&keys, all)?;
        let (print_config, json) = (is_on(&values, "print_config"), is_on(&values, "json"));
        let options = Declarations::of([command]);
        values.retain(|key, _| options.get(key).is_some());
        Ok(Some(Settings {
            device_kind: None,
            command: command.get_name().into(),
            options,
            values,
            print_config,
            json,
        }))
    }

    /// Whether the option `key` takes a list as one flag for each item.
    #[doc(hidden)]
    pub fn is_repeated(&self, key: &str) -> bool {
        let known = Declarations::of(self.commands.iter().chain([&general()]));
        (known.find(key))
            .is_some_and(|it| it.option.is_list() && it.option.arg.get_value_delimiter().is_none())
    }

    /// Removes a command's name from the front of `operands`.
    fn take_command(&self, operands: &mut Vec<OsString>) -> Option<&Command> {
        self.commands.iter().find(|command| {
            let name: Vec<OsString> = command.get_name().split(' ').map(Into::into).collect();
            operands.starts_with(&name) && operands.drain(..name.len()).count() > 0
        })
    }

    fn default_command(
        &self,
        words: &[OsString],
        operands: &[OsString],
    ) -> Result<&Command, UsageError> {
        let default = self.commands.first().expect("a program has a command");
        let Some(first) = words.first().filter(|word| operands.first() == Some(word)) else {
            return Ok(default);
        };
        let typed = first.to_string_lossy();
        let names = (self.commands.iter().map(Command::get_name)).chain([help::COMPLETIONS]);
        let family: Vec<_> = (names.clone())
            .filter(|name| name.starts_with(&format!("{typed} ")))
            .collect();
        if !family.is_empty() {
            let error = UsageError::new(format!("{typed} needs a second word"));
            return Err(error.help(format!("choose from {}", family.join(", "))));
        }
        let help = match nearest(&typed, names.clone().map(String::from)) {
            _ if Path::new(first).exists() => {
                format!("name one first, as in `{} {typed}`", default.get_name())
            }
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("choose from {}", names.collect::<Vec<_>>().join(", ")),
        };
        Err(UsageError::new(format!("there is no command {typed}")).help(help))
    }
}

fn assign_operands(
    command: &Command,
    operands: Vec<OsString>,
    given: &mut Values,
) -> Result<(), UsageError> {
    let mut operands = operands.into_iter();
    for arg in command.get_positionals() {
        let option = Declaration::new(arg);
        let count = match arg.get_action() {
            ArgAction::Append => usize::MAX,
            _ => 1,
        };
        let values: Vec<_> = operands.by_ref().take(count).collect();
        if values.is_empty() {
            continue;
        }
        let values = option.check(&option.key, &values)?;
        if given.get(&option.key).is_some_and(|other| *other != values) {
            let (operand, flag) = (values[0].display(), option.flag());
            let error = UsageError::new(format!("both {operand} and {flag} were given"));
            return Err(error.help("they mean the same; keep one"));
        }
        given.insert(option.key, values);
    }
    match operands.next() {
        None => Ok(()),
        Some(extra) => Err(UsageError::new(format!(
            "{} does not expect \"{}\"",
            command.get_name(),
            extra.display()
        ))
        .help("an option starts with --, and a path with spaces needs quotes")),
    }
}
