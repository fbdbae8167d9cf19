//! RegNet (Radosavovic et al., 2020): X, and Y with squeeze-excite.

use crate::parts::prelude::*;

const X: Family = Family::new("regnet_x", &["fc"]);
const Y: Family = Family::new("regnet_y", &["fc"]);

/// The stages' widths and depths, and the width of a group, as the paper's rule gives them.
#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    X.variant("regnet_x_400mf", |spec| x(spec, [32, 64, 160, 400], [1, 2, 7, 12], 16)),
    X.variant("regnet_x_800mf", |spec| x(spec, [64, 128, 288, 672], [1, 3, 7, 5], 16)),
    X.variant("regnet_x_1_6gf", |spec| x(spec, [72, 168, 408, 912], [2, 4, 10, 2], 24)),
    X.variant("regnet_x_3_2gf", |spec| x(spec, [96, 192, 432, 1008], [2, 6, 15, 2], 48)),
    X.variant("regnet_x_8gf", |spec| x(spec, [80, 240, 720, 1920], [2, 5, 15, 1], 120)),
    X.variant("regnet_x_16gf", |spec| x(spec, [256, 512, 896, 2048], [2, 6, 13, 1], 128)),
    X.variant("regnet_x_32gf", |spec| x(spec, [336, 672, 1344, 2520], [2, 7, 13, 1], 168)),
    Y.variant("regnet_y_400mf", |spec| y(spec, [48, 104, 208, 440], [1, 3, 6, 6], 8)),
    Y.variant("regnet_y_800mf", |spec| y(spec, [64, 144, 320, 784], [1, 3, 8, 2], 16)),
    Y.variant("regnet_y_1_6gf", |spec| y(spec, [48, 120, 336, 888], [2, 6, 17, 2], 24)),
    Y.variant("regnet_y_3_2gf", |spec| y(spec, [72, 216, 576, 1512], [2, 5, 13, 1], 24)),
    Y.variant("regnet_y_8gf", |spec| y(spec, [224, 448, 896, 2016], [2, 4, 10, 1], 56)),
    Y.variant("regnet_y_16gf", |spec| y(spec, [224, 448, 1232, 3024], [2, 4, 11, 1], 112)),
    Y.variant("regnet_y_32gf", |spec| y(spec, [232, 696, 1392, 3712], [2, 5, 12, 1], 232)),
    Y.bicubic().variant("regnet_y_128gf", |spec| y(spec, [528, 1056, 2904, 7392], [2, 7, 17, 1], 264)).input(384, 384),
];

fn x(spec: Spec, widths: [usize; 4], depths: [usize; 4], group_width: usize) -> Model {
    regnet(spec, [widths, depths], group_width, false)
}

fn y(spec: Spec, widths: [usize; 4], depths: [usize; 4], group_width: usize) -> Model {
    regnet(spec, [widths, depths], group_width, true)
}

#[derive(Module, Debug)]
struct RegNet {
    stem: Sequential,
    trunk_output: Sequential,
    fc: Linear,
}

impl Network for RegNet {
    fn forward(&self, images: Value) -> Outputs {
        let stem = images.apply(&self.stem);
        let maps = [vec![stem.clone()], self.trunk_output.outputs(stem)];
        Outputs::pooled(maps.concat(), &self.fc)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.fc)
    }
}

#[derive(Module, Debug)]
struct Block {
    f: Sequential,
    proj: Option<Sequential>,
}

impl Forward for Block {
    fn forward(&self, x: Value) -> Value {
        (x.apply(&self.f) + x.apply(&self.proj)).relu()
    }
}

fn regnet(
    spec: Spec,
    [widths, depths]: [[usize; 4]; 2],
    group_width: usize,
    excites: bool,
) -> Model {
    let make = Layers::new(spec).init(Init::KaimingFanOut, Init::Normal(0.01), Init::Default);
    let (mut trunk_output, mut channels) = (Sequential::new(), 32);
    for (number, (outs, depth)) in (1..).zip(widths.into_iter().zip(depths)) {
        let grouped = ConvShape::new(outs, outs, 3).groups(outs / group_width.min(outs));
        let blocks = stage([channels, outs], [depth, 2], |ins, stride| {
            let mut f = Sequential::new()
                .with_named("a", make.unit(ConvShape::new(ins, outs, 1), Relu))
                .with_named("b", make.unit(grouped.stride(stride), Relu));
            if excites {
                f = f.with_named("se", make.squeeze_excite([outs, ins / 4], [Relu, Sigmoid]));
            }
            let projection = ConvShape::new(ins, outs, 1).stride(stride);
            Block {
                f: f.with_named("c", make.unit(ConvShape::new(outs, outs, 1), Identity)),
                proj: (projection.changes_shape()).then(|| make.unit(projection, Identity)),
            }
        });
        let mut stage = Sequential::new();
        for (index, block) in blocks.into_iter().enumerate() {
            stage = stage.with_named(&format!("block{number}-{index}"), block);
        }
        trunk_output = trunk_output.with_named(&format!("block{number}"), stage);
        channels = outs;
    }
    Model::new(RegNet {
        stem: make.unit(ConvShape::new(3, 32, 3).stride(2), Relu),
        trunk_output,
        fc: make.bias_init(Init::Zeros).head(channels),
    })
}
