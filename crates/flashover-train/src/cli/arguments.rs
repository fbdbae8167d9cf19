//! Reads the command line into options and operands. Lightning's spellings are rewritten to plain
//! ones, and `clap` does the rest.

use std::ffi::{OsStr, OsString};

use clap::error::ContextKind;
use clap::{Arg, ArgAction, Command, value_parser};

use super::UsageError;
use super::declaration::{Declaration, Declarations};
use super::given::Entry;
use super::lightning;

/// The id of the words that belong to no option; no option's key has a space.
const OPERANDS: &str = "the operands";

/// A command line, as text.
pub(super) struct Arguments {
    /// Each option's key and values.
    pub options: Vec<(String, Vec<OsString>)>,
    pub operands: Vec<OsString>,
    /// The options that only Lightning has, and those that name one of its classes.
    pub to_translate: Vec<Entry>,
}

pub(super) fn read(known: &Declarations, words: &[OsString]) -> Result<Arguments, UsageError> {
    let as_text = known.iter().map(|option| {
        let shorts = option.arg.get_all_short_aliases().unwrap_or_default();
        let arg = Arg::new(&option.key)
            .long(&option.key)
            .short(option.arg.get_short())
            .short_aliases(shorts)
            .value_parser(value_parser!(OsString))
            .action(ArgAction::Append)
            .allow_negative_numbers(true);
        match option.is_switch() {
            true => (arg.num_args(0..=1).require_equals(true)).default_missing_value("true"),
            false => arg,
        }
    });
    let operands = Arg::new(OPERANDS)
        .value_parser(value_parser!(OsString))
        .action(ArgAction::Append);
    let (plain, to_translate) = respell(known, words)?;
    let mut matches = Command::new("read")
        .no_binary_name(true)
        .disable_help_flag(true)
        .args(as_text)
        .arg(operands)
        .try_get_matches_from(plain)
        .map_err(|error| short_option_error(&error))?;

    let mut take = |id: &str| Some(matches.remove_many::<OsString>(id)?.collect::<Vec<_>>());
    let operands = take(OPERANDS).unwrap_or_default();
    let options = known.iter().filter_map(|option| {
        let mut values = take(&option.key)?;
        if !option.is_list() {
            values.drain(..values.len() - 1);
        }
        Some((option.key.clone(), values))
    });
    Ok(Arguments {
        options: options.collect(),
        operands,
        to_translate,
    })
}

/// Rewrites each long option as `--key=value`, and sets aside those that need translating.
fn respell(
    known: &Declarations,
    words: &[OsString],
) -> Result<(Vec<OsString>, Vec<Entry>), UsageError> {
    let (mut plain, mut to_translate) = (Vec::new(), Vec::new());
    let mut words = words.iter().peekable();
    while let Some(word) = words.next() {
        let raw = clap_lex::RawArgs::new([word]);
        let parsed = raw.next(&mut raw.cursor()).expect("one word was given");
        if parsed.is_escape() {
            plain.extend(std::iter::once(word).chain(words).cloned());
            break;
        }
        let Some((name, attached)) = parsed.to_long() else {
            plain.push(word.clone());
            continue;
        };
        let name = name.map_or_else(OsStr::to_string_lossy, Into::into);
        // Lightning adds to a list with `--trainer.callbacks+=NAME`.
        let mut entry = Entry::new(name.trim_end_matches('+').into(), None, None);
        let is_switch = lightning::is_switch(&entry.name);
        let is_its_value = |word: &&OsString| match is_switch {
            // `--deterministic warn` is Lightning's third state.
            true => is_truth_value(word) || *word == "null" || *word == "warn",
            false => !is_long_option(word),
        };
        let next = (words.peek().copied()).filter(|it| attached.is_none() && is_its_value(it));
        let text = attached.or(next.map(OsString::as_os_str));
        let text = text.and_then(OsStr::to_str).or(is_switch.then_some("true"));
        if lightning::needs_translation(known, &entry.name, text.unwrap_or_default()) {
            let text = text.ok_or_else(|| missing_value(&format!("--{name}")))?;
            entry.values = (text != "null").then(|| vec![text.into()]);
            to_translate.push(entry);
            words.next_if(|_| next.is_some());
            continue;
        }
        let found = known.find(&name).ok_or_else(|| entry.unknown(known))?;
        let option = found.option;

        let takes = |word: &&OsString| match found.is_switch() {
            true => is_truth_value(word),
            false => !is_long_option(word),
        };
        let value = attached.or_else(|| words.next_if(takes).map(OsString::as_os_str));
        let value = match value {
            Some(value) => value.to_owned(),
            None if found.is_switch() => "true".into(),
            None => return Err(missing_value(&format!("--{name}"))),
        };
        let value = found.value(&format!("--{name}"), value)?;
        plain.push(assignment(option, &value));

        // `--milestones 30 60 80`, as argparse takes it.
        while let Some(number) = words.next_if(|word| continues_list(option, word)) {
            plain.push(assignment(option, number));
        }
    }
    Ok((plain, to_translate))
}

pub(super) fn assignment(option: &Declaration, value: &OsStr) -> OsString {
    let mut word = OsString::from(format!("--{}=", option.key));
    word.push(value);
    word
}

fn is_long_option(word: &OsStr) -> bool {
    word.as_encoded_bytes().starts_with(b"--")
}

fn is_truth_value(word: &OsStr) -> bool {
    let is = |truth| word.eq_ignore_ascii_case(truth);
    ["true", "false", "1", "0"].into_iter().any(is)
}

fn continues_list(option: &Declaration, word: &OsStr) -> bool {
    let is_number = word.to_string_lossy().trim_end_matches(',').parse::<f64>();
    option.arg.get_value_delimiter().is_some() && is_number.is_ok()
}

fn missing_value(flag: &str) -> UsageError {
    UsageError::new(format!("{flag} needs a value")).help("--help says what it takes")
}

/// Long options were checked while they were respelled, so only a short one can be at fault.
fn short_option_error(error: &clap::Error) -> UsageError {
    let culprit = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let culprit = culprit.unwrap_or_default();
    match error.kind() {
        clap::error::ErrorKind::UnknownArgument => {
            UsageError::new(format!("there is no option {culprit}"))
                .help("long names take two dashes; --help lists the options")
        }
        _ => missing_value(
            &culprit
                .split(' ')
                .take(1)
                .collect::<String>()
                .replace('_', "-"),
        ),
    }
}
