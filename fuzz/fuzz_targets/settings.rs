//! A config file, ours or Lightning's, and then a command line's words, each after a zero byte.
//! Nothing is run.
#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use clap::Args;
use flashover::cli::{CommandLine, MachineOptions, TrainerOptions};

#[derive(Args)]
struct Options {
    #[arg(alias = "data")]
    path: Option<PathBuf>,
    #[arg(long, short, aliases = ["model", "model.name"], default_value = "resnet18")]
    arch: String,
    #[arg(long, value_delimiter = ',', default_value = "30,60")]
    milestones: Vec<usize>,
    #[arg(long)]
    freeze: Vec<String>,
    // Lightning's optimizers and schedulers are translated into these.
    #[arg(long, default_value = "sgd", value_parser = ["sgd", "adam", "adamw"])]
    optimizer: String,
    #[arg(long)]
    lr: Option<f64>,
    #[arg(long, value_delimiter = ',')]
    betas: Vec<f64>,
    #[arg(long)]
    schedule: Option<String>,
    #[command(flatten)]
    trainer: TrainerOptions,
    #[command(flatten)]
    machine: MachineOptions,
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, most: usize, seed: u32| {
    flashover_fuzz::mutate_text(data, len, most, seed)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.split(|&byte| byte == 0);
    std::env::set_current_dir(flashover_fuzz::scratch()).unwrap();
    std::fs::write("config.yaml", parts.next().unwrap()).unwrap();
    // Without slashes, no word names a file outside the scratch folder.
    let words = parts.filter(|word| !word.contains(&b'/'));
    let words = words.map(|word| OsString::from_vec(word.into()));
    let program = CommandLine::new("fuzz").command::<Options>("fit", "");
    let arguments = ["--config=config.yaml".into()].into_iter().chain(words);
    if let Ok(Some(settings)) = program.parse(arguments) {
        settings.to_json();
        let _ = settings.get::<Options>();
    }
});
