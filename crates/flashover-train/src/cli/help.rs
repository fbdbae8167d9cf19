//! What a program says about itself: its help, and its completions for a shell.

use std::ffi::OsString;

use clap::{Arg, Command, ValueEnum};
use clap_complete::Shell;

use super::UsageError;
use super::declaration::Declaration;

/// The command that every program has.
pub(super) const COMPLETIONS: &str = "completions";

fn completions_command() -> Command {
    let shell = Arg::new("SHELL").required(true);
    Command::new(COMPLETIONS)
        .about("Print a shell completion script")
        .arg(shell.value_parser(clap::value_parser!(Shell)))
}

/// The list of the program's `commands`.
pub(super) fn overview(root: &Command, commands: &[Command]) -> String {
    let program = root.get_name();
    let page = (root.clone().subcommands(commands))
        .subcommand(completions_command())
        .disable_help_subcommand(true)
        .after_help(format!(
            "`{program} COMMAND --help` lists a command's options."
        ));
    render(page)
}

/// The list of one command's options.
pub(super) fn page(root: &Command, command: Command) -> String {
    let usage_name = format!("{} {}", root.get_name(), command.get_name());
    render(command.bin_name(usage_name).mut_args(describe_switch))
}

fn render(page: Command) -> String {
    page.max_term_width(110).render_help().to_string()
}

/// The answer to `completions` followed by `words`.
pub(super) fn completions(
    root: &Command,
    commands: impl Iterator<Item = Command>,
    words: &[OsString],
) -> Result<String, UsageError> {
    if words.iter().any(|word| word == "--help" || word == "-h") {
        return Ok(page(root, completions_command()));
    }
    let shell = match words {
        [name] => Shell::from_str(&name.to_string_lossy(), true).ok(),
        _ => None,
    };
    let Some(shell) = shell else {
        let names: Vec<_> = (Shell::value_variants().iter().map(Shell::to_string)).collect();
        let error = UsageError::new("completions needs the name of one shell");
        return Err(error.help(format!("choose from {}", names.join(", "))));
    };
    let commands = commands.map(with_negations).chain([completions_command()]);
    let mut tree = commands.fold(root.clone(), nest);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut tree, root.get_name(), &mut script);
    Ok(String::from_utf8_lossy(&script).into())
}

/// Adds `command` to `parent`, a level deeper for each word of its name.
fn nest(parent: Command, command: Command) -> Command {
    let (parent, name) = (
        parent.disable_help_subcommand(true),
        command.get_name().to_owned(),
    );
    let Some((first, rest)) = name.split_once(' ') else {
        return parent.subcommand(command);
    };
    let parent = match parent.find_subcommand(first) {
        Some(_) => parent,
        None => parent.subcommand(Command::new(first.to_owned())),
    };
    parent.mut_subcommand(first, |family| nest(family, command.name(rest.to_owned())))
}

/// The flag, without its dashes, that turns off a switch which is on by default.
fn negation(arg: &Arg) -> Option<String> {
    let option = Declaration::new(arg);
    let is_on = option.is_switch() && option.default() == Some(vec!["true".into()]);
    is_on.then(|| option.flag().replacen("--", "no-", 1))
}

fn with_negations(command: Command) -> Command {
    let off = |arg: &Arg| {
        let name = negation(arg)?;
        let help = format!("Turn {} off", Declaration::new(arg).flag());
        let switch = Arg::new(&name).long(name).action(clap::ArgAction::SetTrue);
        Some(switch.help(help))
    };
    let negations: Vec<_> = command.get_arguments().filter_map(off).collect();
    command.args(negations)
}

/// Shows a switch that is on by default as one, with the way to turn it off.
fn describe_switch(arg: Arg) -> Arg {
    let Some(off) = negation(&arg) else {
        return arg;
    };
    let help = arg.get_help().cloned().unwrap_or_default();
    // clap shows the default only of an option that takes values, and refuses to hide any other.
    let takes_values = arg.get_action().takes_values();
    arg.help(format!("{help} [default: on; --{off} turns it off]"))
        .hide_default_value(takes_values)
}

#[cfg(test)]
mod tests {
    use clap::ArgAction;

    use super::*;

    /// clap checks this only in a debug build, where it panics.
    #[test]
    fn only_a_switch_that_takes_values_has_its_default_hidden() {
        for (action, hidden) in [(ArgAction::SetTrue, false), (ArgAction::Set, true)] {
            let switch = Arg::new("shuffle").value_parser(clap::value_parser!(bool));
            let described = describe_switch(switch.action(action).default_value("true"));
            let help = described.get_help().unwrap().to_string();
            assert!(help.contains("--no-shuffle"));
            assert_eq!(described.is_hide_default_value_set(), hidden);
        }
    }
}
