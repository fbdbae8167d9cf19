//! A small GPT that learns the text of the Apache License byte by byte, and then writes on.

use flashover::nn::graph::{self, Forward, Value};
use flashover::nn::layers::{Attention, Embedding, Init, SelfAttention};
use flashover::prelude::*;

const TEXT: &str = include_str!("../LICENSE-APACHE");
const CONTEXT: usize = 32;
const WIDTH: usize = 64;

#[derive(Module, Debug)]
struct Block {
    norm1: LayerNorm,
    attn: SelfAttention,
    norm2: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Forward for Block {
    fn forward(&self, x: Value) -> Value {
        let x = x.apply(&self.norm1).apply(&self.attn) + x;
        x.apply(&self.norm2)
            .apply(&self.up)
            .gelu()
            .apply(&self.down)
            + x
    }
}

#[derive(Module, Debug)]
struct Gpt {
    tokens: Embedding,
    positions: Embedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

impl Forward for Gpt {
    fn forward(&self, bytes: Value) -> Value {
        let [_, len] = bytes.dims();
        let positions = bytes.parameter(self.positions.weight()).slice(0, 0..len);
        let x = bytes.apply(&self.tokens) + positions;
        x.apply(&self.blocks).apply(&self.norm).apply(&self.head)
    }
}

impl Task for Gpt {
    type Batch = Vec<&'static [u8]>;

    fn training_step(&self, batch: &Self::Batch, step: &mut Step) -> Result<Tensor<1>> {
        let bytes = TensorData::new(batch.concat(), [batch.len(), CONTEXT + 1]);
        let bytes = Tensor::<2, Int>::from_data(bytes, step.device());
        let logits: Tensor<3> = graph::run(self, bytes.clone().narrow(1, 0, CONTEXT))?;
        let loss = cross_entropy(
            logits.flatten(0, 1),
            bytes.narrow(1, 1, CONTEXT).flatten(0, 1),
        );
        step.log("loss", &loss).progress_bar(true);
        Ok(loss)
    }

    fn configure_optimizers(&self) -> Optimizers {
        Optimizer::from(AdamW::new(1e-2))
            .schedule(Schedule::one_cycle())
            .into()
    }
}

fn main() -> Result<()> {
    random::seed(0);
    let device = Device::flex();
    let linear = |ins, outs| Linear::new(ins, outs).init(&device);
    let norm = || LayerNorm::new(WIDTH).init(&device);
    let table = |rows| {
        Embedding::new(rows, WIDTH)
            .weight_init(Init::Normal(0.1))
            .init(&device)
    };
    let block = || Block {
        norm1: norm(),
        attn: SelfAttention {
            qkv: linear(WIDTH, 3 * WIDTH),
            attention: Attention::new(4).causal(true),
            proj: linear(WIDTH, WIDTH),
        },
        norm2: norm(),
        up: linear(WIDTH, 4 * WIDTH),
        down: linear(4 * WIDTH, WIDTH),
    };
    let gpt = Gpt {
        tokens: table(128),
        positions: table(CONTEXT),
        blocks: vec![block(), block()],
        norm: norm(),
        head: linear(WIDTH, 128),
    };
    let text = TEXT.split_whitespace().collect::<Vec<_>>().join(" ").leak();
    let windows: Vec<_> = text.as_bytes().windows(CONTEXT + 1).collect();
    let loader = Loader::builder(windows)
        .batch_size(32)
        .shuffle(true)
        .build();

    let mut trainer = Trainer::builder().max_epochs(2).save(false).build()?;
    let fitted = trainer.fit(gpt, loader)?;
    assert!(fitted.metrics.get("loss").is_some_and(|loss| loss < 1.0));

    let (gpt, mut written) = (fitted.task.valid(), b"You may ".to_vec());
    for _ in 0..60 {
        let recent = &written[written.len().saturating_sub(CONTEXT)..];
        let logits: Tensor<3> = graph::run(
            &gpt,
            Tensor::<1, Int>::from_data(recent, &device).unsqueeze::<2>(),
        )?;
        written.push(
            logits
                .narrow(1, recent.len() - 1, 1)
                .argmax(2)
                .into_scalar(),
        );
    }
    println!("{}", String::from_utf8_lossy(&written));
    Ok(())
}
