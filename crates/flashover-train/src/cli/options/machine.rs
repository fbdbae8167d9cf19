use clap::Args;
use flashover_nn::device::Choice;

use super::ranks::RankOptions;
use crate::Precision;
use crate::cli::value;

/// Where a command computes, and in what precision. [`open`](Self::open) makes a
/// [`Machine`](crate::cli::Machine) of them.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Machine")]
pub struct MachineOptions {
    /// CPU compute threads [default: the available cores, divided among local processes]
    #[arg(long, value_name = "N", value_parser = threads)]
    pub(in crate::cli) threads: Option<usize>,
    /// auto, cpu, gpu, cuda, vulkan, metal or dml; add :N for a GPU index, as in cuda:1
    #[arg(long, visible_alias = "accelerator", default_value = "auto")]
    pub(in crate::cli) device: Choice,
    /// The index of the GPU to use, or of the first of --devices
    #[arg(long, value_name = "N")]
    pub(in crate::cli) gpu: Option<usize>,
    /// Fail instead of falling back if the GPU or the precision is unavailable
    #[arg(long)]
    pub(in crate::cli) strict_device: bool,
    /// Data-parallel replicas in this process, each on a GPU or some CPU cores; auto is all GPUs, 0
    /// the CPU
    #[arg(long, visible_alias = "num-gpus", value_name = "N")]
    #[arg(default_value = "1", value_parser = devices)]
    pub(in crate::cli) devices: Devices,
    /// 32, bf16-mixed or 16-mixed; --fp16 means 16-mixed
    #[arg(long, aliases = ["opt-level", "fp16"], value_name = "NAME")]
    #[arg(default_value = "32", value_parser = precision)]
    pub(in crate::cli) precision: Precision,
    /// A fixed loss scale for 16-mixed
    #[arg(long, value_name = "X", value_parser = value::positive)]
    pub(in crate::cli) static_loss_scale: Option<f64>,
    /// Dynamic loss scaling for 16-mixed, which is the default
    #[arg(long)]
    pub(in crate::cli) dynamic_loss_scale: bool,
    #[command(flatten)]
    pub(in crate::cli) ranks: RankOptions,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::cli) enum Devices {
    Cpu,
    Count(usize),
    EveryGpu,
}

fn threads(text: &str) -> Result<usize, String> {
    let threads = value::count(text).ok().filter(|&threads| threads <= 4096);
    threads.ok_or_else(|| "write a whole number from 1 to 4096".into())
}

fn devices(text: &str) -> Result<Devices, String> {
    match (text.to_lowercase().as_str(), text.parse()) {
        ("-1" | "auto", _) => Ok(Devices::EveryGpu),
        (_, Ok(0)) => Ok(Devices::Cpu),
        (_, Ok(count @ ..=4096)) => Ok(Devices::Count(count)),
        _ => Err("write a whole number up to 4096, or auto".into()),
    }
}

/// Apex's levels above O0 differ in which weights are `f16`. Here they are always `f32`.
fn precision(text: &str) -> Result<Precision, String> {
    match text.to_lowercase().as_str() {
        "32" | "32-true" | "fp32" | "f32" | "o0" => Ok(Precision::F32),
        "bf16-mixed" | "bf16" => Ok(Precision::Bf16Mixed),
        "16-mixed" | "16" | "fp16" | "f16" | "o1" | "o2" | "o3" => Ok(Precision::F16Mixed),
        _ => Err("choose from 32, bf16-mixed, 16-mixed".into()),
    }
}
