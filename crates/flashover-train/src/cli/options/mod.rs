//! The options that every training program shares, in groups to `#[command(flatten)]`.

mod checkpoint;
mod evaluation;
mod machine;
mod profiler;
mod ranks;
mod trainer;

pub use checkpoint::CheckpointOptions;
pub use evaluation::EvaluationOptions;
pub(super) use machine::Devices;
pub use machine::MachineOptions;
pub use profiler::ProfilerOptions;
pub use trainer::TrainerOptions;
pub(super) use trainer::is_loss;

use crate::Limit;

/// A count of batches, or a share of them if it has a decimal point.
fn limit(text: &str) -> Result<Limit, String> {
    match (text.parse(), text.parse()) {
        (Ok(count), _) => Ok(Limit::Count(count)),
        (_, Ok(share)) if (0.0..=1.0).contains(&share) => Ok(Limit::Fraction(share)),
        _ => Err("write a count such as 100, or a fraction up to 1.0 such as 0.25".into()),
    }
}
