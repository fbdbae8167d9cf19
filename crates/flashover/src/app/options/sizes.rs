//! Progressive resizing: the side of the training images in each epoch.

use clap::Args;

use super::input::side;
use crate::classifier::ModelCard;
use crate::cli::{UsageError, value};
use crate::train::Result;

#[derive(Args)]
#[command(next_help_heading = "Data")]
pub struct SizeOptions {
    /// The crop size for training; validation keeps --image-size [default: --image-size]
    #[arg(long, value_name = "PIXELS", value_parser = side)]
    train_size: Option<usize>,
    /// Progressive resizing: start at this crop size and grow to --train-size
    #[arg(long, value_name = "PIXELS", value_parser = side)]
    start_size: Option<usize>,
    /// The fractions of the run at which progressive resizing starts and ends
    #[arg(long, value_name = "FROM,TO", value_delimiter = ',', value_parser = value::below_one)]
    #[arg(default_value = "0.5,0.8")]
    resize_ramp: Vec<f64>,
}

/// The sides of a run's training crops.
#[derive(Debug, PartialEq)]
pub struct Sizes {
    /// Smaller sides in order, each with the epoch that it ends before.
    pub earlier: Vec<(usize, usize)>,
    pub last: usize,
}

impl Sizes {
    /// The side of validation, throughout.
    pub fn of(card: &ModelCard) -> Self {
        let (earlier, last) = (Vec::new(), card.preprocessing.image_size);
        Self { earlier, last }
    }

    /// A line for the log, unless training uses the validation size throughout.
    pub fn describe(&self, card: &ModelCard) -> Option<String> {
        let earlier =
            (self.earlier.iter()).map(|(side, end)| format!("{side} px before epoch {end}, then "));
        let text = format!("training at {}{} px", String::from_iter(earlier), self.last);
        (*self != Self::of(card)).then_some(text)
    }
}

impl SizeOptions {
    pub fn plan(&self, card: &ModelCard, epochs: usize) -> Result<Sizes> {
        let architecture = card.find_architecture()?;
        let fit = |side| architecture.next_size(side);
        let last = self.train_size.map_or(card.preprocessing.image_size, fit);
        let first = self.start_size.map_or(last, fit);
        if first > last {
            let cause =
                format!("--start-size {first} is above the {last} px that training ends at");
            return Err(UsageError::new(cause).help("lower it").into());
        }
        match self.resize_ramp[..] {
            [from, to] if from <= to => Ok(ramp([first, last], [from, to], epochs, fit)),
            _ => Err(UsageError::new("--resize-ramp is not two shares in order")
                .help("write them as in 0.5,0.8")
                .into()),
        }
    }
}

/// The size grows in only a few steps, since a GPU autotunes its kernels for each. The last epoch
/// always has the final size.
fn ramp(
    [first, last]: [usize; 2],
    [from, to]: [f64; 2],
    epochs: usize,
    fit: impl Fn(usize) -> usize,
) -> Sizes {
    let (step, mut earlier) = ((last / 8).next_power_of_two(), Vec::new());
    let mut begin = 0;
    for side in (first..last).step_by(step) {
        // A size is used until the linear ramp is nearer to the next one.
        let middle = (side + last.min(side + step)) as f64 / 2.0;
        let share = from + (to - from) * (middle - first as f64) / (last - first) as f64;
        let end = ((share * epochs as f64).round() as usize).min(epochs.saturating_sub(1));
        if end > begin && fit(side) < last {
            earlier.pop_if(|(before, _)| *before == fit(side));
            earlier.push((fit(side), end));
            begin = end;
        }
    }
    Sizes { earlier, last }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sides_grow_between_the_shares_and_the_last_epoch_has_the_last() {
        let earlier = |sides, shares, epochs, unit: usize| {
            ramp(sides, shares, epochs, |side| side.next_multiple_of(unit)).earlier
        };
        assert_eq!(earlier([160, 192], [0.72, 0.84], 32, 1), [(160, 25)]);
        let steps = [(128, 55), (160, 65), (192, 75)];
        assert_eq!(earlier([128, 224], [0.5, 0.8], 100, 1), steps);
        assert_eq!(earlier([16, 32], [0.5, 0.8], 100, 16), [(16, 54)]);
        assert_eq!(earlier([16, 32], [0.99, 0.99], 2, 1), [(16, 1)]);
        for (sides, epochs) in [([16, 32], 0), ([16, 32], 1), ([32, 32], 9)] {
            assert_eq!(earlier(sides, [0.5, 0.8], epochs, 1), []);
        }
    }
}
