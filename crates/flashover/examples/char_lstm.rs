//! A character LSTM made of Burn's own layers, trained by truncated backpropagation through time.

use flashover::burn::nn::{Embedding, EmbeddingConfig, Lstm, LstmConfig, LstmState};
use flashover::nn::optim::Clip;
use flashover::prelude::*;

const TEXT: &str = "smoke gathers under a ceiling until every surface ignites at once. ";
const CHARACTERS: usize = 128;
const LINE: usize = 48;

/// Characters as `[line, time]`.
type Lines = Tensor<2, Int>;

#[derive(Module, Debug)]
struct Writer {
    embedding: Embedding,
    lstm: Lstm,
    head: Linear,
}

impl Writer {
    fn forward(&self, lines: Lines, state: Option<LstmState<2>>) -> (Tensor<2>, LstmState<2>) {
        let (hidden, state) = self.lstm.forward(self.embedding.forward(lines), state);
        (self.head.forward(hidden.flatten(0, 1)), state)
    }

    /// Adds the likeliest next character to `text` until it is `len` long.
    fn complete(&self, text: &str, len: usize) -> String {
        let mut text = text.to_owned();
        while text.len() < len {
            let (logits, _) = self.forward(encode(text.as_bytes()), None);
            text.push(
                logits
                    .narrow(0, text.len() - 1, 1)
                    .argmax(1)
                    .into_scalar::<u8>()
                    .into(),
            );
        }
        text
    }
}

impl Task for Writer {
    type Batch = (Lines, Lines);

    fn split_batch(&self, batch: &Self::Batch) -> Option<Vec<Self::Batch>> {
        Some(batch.split_time(12))
    }

    fn training_step(&self, (lines, next): &Self::Batch, step: &mut Step) -> Result<Tensor<1>> {
        let carried = step.carried("cell").zip(step.carried("hidden"));
        let state = carried.map(|(cell, hidden)| LstmState::new(cell, hidden));
        let (logits, state) = self.forward(lines.clone(), state);
        step.carry("cell", state.cell);
        step.carry("hidden", state.hidden);
        let loss = cross_entropy(logits, next.clone().flatten(0, 1));
        step.log("loss", &loss).on_epoch(true).progress_bar(true);
        Ok(loss)
    }

    fn configure_optimizers(&self) -> Optimizers {
        Adam::new(0.02).into()
    }
}

fn encode(line: &[u8]) -> Lines {
    Tensor::<1, Int>::from_data(line, &Device::flex()).unsqueeze()
}

fn main() -> Result<()> {
    random::seed(0);
    let device = Device::flex();
    let writer = Writer {
        embedding: EmbeddingConfig::new(CHARACTERS, 16).init(&device),
        lstm: LstmConfig::new(16, 48, true).init(&device),
        head: Linear::new(48, CHARACTERS).init(&device),
    };
    let lines: Vec<_> = TEXT
        .repeat(2)
        .as_bytes()
        .windows(LINE + 1)
        .map(encode)
        .collect();
    let loader = Loader::builder(lines)
        .batch_size(16)
        .shuffle(true)
        .collate(|lines| {
            let lines = Tensor::cat(lines, 0);
            (lines.clone().narrow(1, 0, LINE), lines.narrow(1, 1, LINE))
        });

    let trainer = Trainer::builder()
        .max_epochs(12)
        .clip(Clip::Norm(1.0))
        .save(false);
    let writer = trainer.build()?.fit(writer, loader)?.task.valid();

    let text = writer.complete("smoke", TEXT.len());
    println!("{text}");
    assert_eq!(text, TEXT);
    Ok(())
}
