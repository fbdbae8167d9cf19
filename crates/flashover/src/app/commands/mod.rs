//! One module a command: its options, and a `run` that has them resolved, builds and runs.

mod bench;
mod bench_data;
mod check;
mod devices;
mod embed;
mod evaluate;
mod export;
mod find_lr;
mod fit;
pub mod load;
mod memory;
mod models;
mod predict;
mod report;
mod summary;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crate::cli::{self, CommandLine, Settings, UsageError, warn};
use crate::data::{Images, Split, is_formula};
use crate::train::Result;

type Run = fn(Settings) -> Result<ExitCode>;

/// The whole command line of the `flashover` binary, for a program that has first
/// [registered](crate::models::Architecture::register) architectures of its own.
///
/// `arguments` are those after the program's name. With none, it prints the help.
pub fn run_image_commands(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let mut arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    // Whoever types the bare name wants to know what it does, not to start a run.
    if arguments.is_empty() {
        arguments.push("--help".into());
    }
    let (program, runs) = program();
    cli::main(&program, arguments, |settings| {
        runs[settings.command()](settings)
    })
}

/// Whether the option `key` takes a list as one flag for each item, since an item may have commas.
pub fn is_repeated(key: &str) -> bool {
    program().0.is_repeated(key)
}

/// The commands, and what runs each.
fn program() -> (CommandLine, HashMap<&'static str, Run>) {
    let mut program = CommandLine::new("flashover")
        .about("Trains, evaluates and benchmarks image classifiers")
        .version(env!("CARGO_PKG_VERSION"));
    let mut runs = HashMap::<&str, Run>::new();
    macro_rules! commands {
        ($($name:literal, $options:ty, $run:expr, $about:literal;)*) => {$(
            program = program.command::<$options>($name, $about);
            runs.insert($name, $run);
        )*};
    }
    commands! {
        "fit", fit::Options, fit::run, "Train a model, validating each epoch";
        "validate", evaluate::Options, |settings| evaluate::run(settings, Split::Validation),
            "Evaluate weights on the validation split";
        "test", evaluate::Options, |settings| evaluate::run(settings, Split::Test),
            "Evaluate weights on the test split";
        "predict", predict::Options, predict::run, "Classify image files and folders";
        "embed", embed::Options, embed::run, "Write image embeddings to a .npy file";
        "find-lr", find_lr::Options, find_lr::run, "Run a learning rate range test";
        "export", export::Options, export::run, "Write a state dict for PyTorch, or an ONNX model";
        "check", check::Options, check::run, "Check data for bad files, duplicates and leaks";
        "report", report::Options, report::run, "Write an HTML report of one or more runs";
        "models", models::Options, models::run,
            "List the architectures and their pretrained weights";
        "devices", devices::Options, devices::run, "List the CPU and the GPUs";
        "summary", summary::Options, summary::run,
            "Show a model's layers, parameters and multiply-adds";
        "bench train", bench::Options, |settings| bench::run(settings, bench::Work::Train),
            "Time training steps";
        "bench infer", bench::Options, |settings| bench::run(settings, bench::Work::Infer),
            "Time forward passes";
        "bench data", bench_data::Options, bench_data::run, "Time the input pipeline alone";
        "bench construct", bench::construct::Options, bench::construct::run,
            "Time model and optimizer construction";
    }
    (program, runs)
}

/// Ends a command with the count of the images that `--on-bad-image skip` passed over.
fn report_skipped<'a>(splits: impl IntoIterator<Item = &'a Images>) {
    match splits.into_iter().map(Images::skipped).sum() {
        0 => {}
        1 => warn("1 unreadable image was skipped"),
        count => warn(format!("{count} unreadable images were skipped")),
    }
}

/// A cell that a spreadsheet does not run as a formula.
fn as_text(cell: &str) -> String {
    match is_formula(cell) {
        true => format!("'{cell}"),
        false => cell.into(),
    }
}

/// Before the work begins, checks that `output` has the extension of `example`, and makes its
/// folder. It may replace a file only if that `is_ours`.
fn prepare_output(
    output: &Path,
    example: &str,
    is_ours: fn(&Path) -> bool,
) -> Result<(), UsageError> {
    let (shown, wanted) = (
        output.display(),
        Path::new(example).extension().unwrap_or_default(),
    );
    if !output
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case(wanted))
        || output.is_dir()
    {
        let error = UsageError::new(format!("{shown} is no .{} file", wanted.display()));
        return Err(error.help(format!("write -o {example}")));
    }
    refuse_to_replace(output, is_ours)?;
    (output.parent().map_or(Ok(()), std::fs::create_dir_all))
        .map_err(|cause| UsageError::new(format!("cannot write {shown}: {cause}")))
}

/// An empty file loses nothing, and a program may have made it only to reserve its name.
fn refuse_to_replace(output: &Path, is_ours: fn(&Path) -> bool) -> Result<(), UsageError> {
    if output.metadata().is_ok_and(|it| it.len() > 0) && !is_ours(output) {
        let error = UsageError::new(format!("the output would replace {}", output.display()));
        return Err(error.help("move that file, or choose another with -o"));
    }
    Ok(())
}
