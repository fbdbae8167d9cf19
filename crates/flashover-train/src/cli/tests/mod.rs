mod arguments;
mod config;

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::{CommandLine, Settings, UsageError, value};

#[derive(Args, Debug, PartialEq)]
struct Fit {
    #[arg(alias = "data")]
    path: Option<PathBuf>,
    /// Passes over the data
    #[arg(long, alias = "max-epochs", default_value_t = 90)]
    epochs: usize,
    #[arg(long, short, default_value_t = 32, value_parser = value::count)]
    batch_size: usize,
    #[arg(long, value_parser = value::non_negative)]
    lr: Option<f64>,
    #[arg(long, aliases = ["model", "model.name"], default_value = "resnet18")]
    arch: String,
    #[arg(long, default_value = "sgd")]
    optimizer: Rule,
    #[arg(long, value_delimiter = ',', default_value = "30,60")]
    milestones: Vec<usize>,
    #[arg(long)]
    freeze: Vec<String>,
    #[arg(long)]
    nesterov: bool,
    #[arg(long, default_value_t = true)]
    shuffle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Rule {
    Sgd,
    Adamw,
}

#[derive(Args)]
struct Bench {
    #[arg(long, short, default_value_t = 32)]
    batch_size: usize,
    #[arg(long)]
    iterations: usize,
}

fn parse(arguments: &[&str]) -> Result<Settings, UsageError> {
    let program = CommandLine::new("demo")
        .command::<Fit>("fit", "Train")
        .command::<Bench>("bench train", "Time");
    Ok(program.parse(arguments)?.expect("no help was asked for"))
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

fn fit(line: &str) -> Fit {
    parse(&words(line)).unwrap().get().unwrap()
}

#[track_caller]
fn assert_says(error: UsageError, parts: &[&str]) {
    for part in parts {
        assert!(error.to_string().contains(part), "no {part:?} in: {error}");
    }
}
