//! transformers' ResNet.

use serde::Deserialize;
use serde_json::Value as Json;

use crate::hub::{Blueprint, one_of, parse, within};
use crate::parts::prelude::*;

#[derive(Deserialize)]
#[serde(default)]
struct Config {
    num_channels: usize,
    embedding_size: usize,
    hidden_sizes: Vec<usize>,
    depths: Vec<usize>,
    layer_type: String,
    hidden_act: String,
    downsample_in_first_stage: bool,
    downsample_in_bottleneck: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            num_channels: 3,
            embedding_size: 64,
            hidden_sizes: vec![256, 512, 1024, 2048],
            depths: vec![3, 4, 6, 3],
            layer_type: "bottleneck".into(),
            hidden_act: "relu".into(),
            downsample_in_first_stage: false,
            downsample_in_bottleneck: false,
        }
    }
}

#[derive(Module, Debug)]
struct ResNet {
    resnet: Backbone,
    classifier: Sequential,
}

#[derive(Module, Debug)]
struct Backbone {
    embedder: Sequential,
    encoder: Encoder,
}

#[derive(Module, Debug)]
struct Encoder {
    stages: Sequential,
}

impl Network for ResNet {
    fn forward(&self, images: Value) -> Outputs {
        let stem = images.apply(&self.resnet.embedder);
        let x = stem.apply(&MaxPool2d::new(3).stride(2).padding(1));
        let maps = [vec![stem], self.resnet.encoder.stages.outputs(x)].concat();
        let pooled = maps[maps.len() - 1].global_average_pool();
        classify(maps, pooled, &self.classifier)
    }

    fn head(&self) -> Option<&Linear> {
        self.classifier.last()
    }
}

#[derive(Module, Debug)]
struct Block {
    layer: Vec<Sequential>,
    shortcut: Option<Sequential>,
}

impl Forward for Block {
    fn forward(&self, x: Value) -> Value {
        (x.apply(&self.layer) + x.apply(&self.shortcut)).relu()
    }
}

pub(super) fn read(config: &Json) -> Result<Blueprint, String> {
    let config: Config = parse(config)?;
    one_of("num_channels", &config.num_channels, &[3])?;
    one_of("hidden_act", &&*config.hidden_act, &["relu"])?;
    one_of("layer_type", &&*config.layer_type, &["basic", "bottleneck"])?;
    within("number of stages", config.depths.len(), 8)?;
    within("`embedding_size`", config.embedding_size, 1 << 14)?;
    if config.depths.len() != config.hidden_sizes.len() {
        return Err("its `depths` and `hidden_sizes` differ in length".into());
    }
    // A block has at most so many parameters for each pair of its channels.
    let per_pair = if config.layer_type == "basic" { 18 } else { 2 };
    let mut parameters = 0;
    for (&depth, &width) in config.depths.iter().zip(&config.hidden_sizes) {
        within("depth of a stage", depth, 256)?;
        within("width of a stage, over 4", width / 4, 1 << 12)?;
        parameters += depth * per_pair * width * width.max(config.embedding_size);
    }
    Ok(Blueprint {
        family: Family::new("transformers_resnet", &["classifier.1"]),
        image_size: 224,
        parameters,
        build: Box::new(move |spec| resnet(spec, &config)),
    })
}

fn resnet(spec: Spec, config: &Config) -> Model {
    let make = Layers::new(spec).init(Init::KaimingFanOut, Init::Default, Init::Default);
    let unit = |shape, activation| {
        make.add_unit(
            Sequential::new(),
            ["convolution", "normalization"],
            shape,
            activation,
        )
    };
    let (mut stages, mut channels) = (Sequential::new(), config.embedding_size);
    let embedder = named(
        "embedder",
        unit(ConvShape::new(3, channels, 7).stride(2), Relu),
    );
    for (index, (&depth, &outs)) in config.depths.iter().zip(&config.hidden_sizes).enumerate() {
        let stride = 1 + usize::from(index > 0 || config.downsample_in_first_stage);
        let blocks = stage([channels, outs], [depth, stride], |ins, stride| {
            let (narrow, shortcut) = (outs / 4, ConvShape::new(ins, outs, 1).stride(stride));
            let [first, second] = if config.downsample_in_bottleneck {
                [stride, 1]
            } else {
                [1, stride]
            };
            let layer = match &*config.layer_type {
                "basic" => vec![
                    unit(ConvShape::new(ins, outs, 3).stride(stride), Relu),
                    unit(ConvShape::new(outs, outs, 3), Identity),
                ],
                _ => vec![
                    unit(ConvShape::new(ins, narrow, 1).stride(first), Relu),
                    unit(ConvShape::new(narrow, narrow, 3).stride(second), Relu),
                    unit(ConvShape::new(narrow, outs, 1), Identity),
                ],
            };
            let shortcut = (shortcut.changes_shape()).then(|| unit(shortcut, Identity));
            Block { layer, shortcut }
        });
        (stages, channels) = (stages.with(named("layers", blocks)), outs);
    }
    let encoder = Encoder { stages };
    Model::new(ResNet {
        resnet: Backbone { embedder, encoder },
        classifier: Sequential::new().skip().with(make.head(channels)),
    })
}
