//! `devices`.

mod check;

use std::process::ExitCode;

use crate::cli::{Settings, print, warn};
use crate::nn::precision::Precision;
use crate::nn::{cpu, device};
use crate::train::Result;
use clap::Args;
use serde::Serialize;
use serde_json::json;

#[derive(Args)]
pub struct Options {
    /// Test a GPU: compare each operation and a training step with the CPU's results
    #[arg(long)]
    check: bool,
    /// The GPU to check
    #[arg(long, default_value = "gpu")]
    device: device::Choice,
}

#[derive(Serialize)]
struct Row {
    name: String,
    model: String,
    memory_bytes: Option<u64>,
    precisions: Vec<&'static str>,
    software: bool,
    /// Whether `--device auto` takes it.
    default: bool,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    if settings.wants_config() {
        return settings.print_config();
    }
    let options: Options = settings.get()?;
    if options.check {
        return check::run(options.device, settings.wants_json());
    }
    device::cuda::obstacle()
        .into_iter()
        .for_each(|it| warn(format_args!("CUDA is left out, because {it}")));
    let names = |precisions: &[Precision]| precisions.iter().map(|it| it.name()).collect();
    let best = "auto".parse::<device::Choice>()?.find()?;
    let mut rows = vec![Row {
        name: "cpu".into(),
        model: format!("{} threads, {}", cpu::threads(), cpu::isa()?),
        memory_bytes: None,
        precisions: names(Precision::ALL),
        software: false,
        default: best.is_none(),
    }];
    for adapter in device::adapters() {
        match adapter.describe() {
            Ok(description) => rows.push(Row {
                name: adapter.to_string(),
                model: description.model,
                memory_bytes: description.memory,
                precisions: names(&description.precisions),
                software: adapter.is_software(),
                default: best == Some(adapter),
            }),
            Err(error) => warn(error),
        }
    }
    if settings.wants_json() {
        print(json!({ "devices": rows }))?;
        return Ok(ExitCode::SUCCESS);
    }
    let line = |name: &str, memory: &str, precisions: &str, model: &str| {
        print(format!("{name:10}{memory:>10}  {precisions:26}{model}"))
    };
    line("Name", "Memory", "Precisions", "Model")?;
    for row in rows {
        let gibibytes = row.memory_bytes.map(|it| it as f64 / f64::from(1 << 30));
        let memory = gibibytes.map_or_else(String::new, |it| format!("{it:.1} GiB"));
        let remark = match (row.default, row.software) {
            (true, _) => " (the default)",
            (_, true) => " (software)",
            _ => "",
        };
        let model = row.model + remark;
        line(&row.name, &memory, &row.precisions.join(", "), &model)?;
    }
    Ok(ExitCode::SUCCESS)
}
