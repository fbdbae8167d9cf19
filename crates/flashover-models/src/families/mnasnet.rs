//! MnasNet-B1 (Tan et al., 2018).

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("mnasnet", &["classifier.1"]);

pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("mnasnet0_5", |spec| mnasnet(spec, 0.5)),
    FAMILY
        .variant("mnasnet0_75", |spec| mnasnet(spec, 0.75))
        .input(224, 232),
    FAMILY.variant("mnasnet1_0", |spec| mnasnet(spec, 1.0)),
    FAMILY
        .variant("mnasnet1_3", |spec| mnasnet(spec, 1.3))
        .input(224, 232),
];

/// Output channels at width 1, kernel, expansion, depth and stride of each stage.
const STAGES: [[usize; 5]; 6] = [
    [24, 3, 3, 3, 2],
    [40, 5, 3, 3, 2],
    [80, 5, 6, 3, 2],
    [96, 3, 6, 2, 1],
    [192, 5, 6, 4, 2],
    [320, 3, 6, 1, 1],
];

#[derive(Module, Debug)]
struct MnasNet {
    layers: Sequential,
    classifier: Sequential,
}

impl Network for MnasNet {
    fn forward(&self, images: Value) -> Outputs {
        let maps = self.layers.outputs(images);
        let pooled = maps[maps.len() - 1].global_average_pool();
        classify(maps, pooled, &self.classifier)
    }

    fn head(&self) -> Option<&Linear> {
        self.classifier.last()
    }
}

fn mnasnet(spec: Spec, width: f64) -> Model {
    let head_init = Init::Uniform((3.0 / spec.classes as f32).sqrt());
    let make = Layers::new(spec)
        .init(Init::KaimingFanOut, head_init, Init::Zeros)
        .momentum(1.0 - 0.9997);
    let scaled = |channels: usize| divisible(channels as f64 * width, 8);
    let separable = |first: ConvShape, kernel, stride, outs| {
        let wide = first.outs;
        let layers = make.extend(Sequential::new(), first, Relu);
        let layers = make.extend(
            layers,
            ConvShape::depthwise(wide, kernel).stride(stride),
            Relu,
        );
        make.extend(layers, ConvShape::new(wide, outs, 1), Identity)
    };
    let mut channels = scaled(16);
    let mut layers = separable(ConvShape::new(3, scaled(32), 3).stride(2), 3, 1, channels);
    for [outs, kernel, expansion, depth, stride] in STAGES {
        let outs = scaled(outs);
        layers = layers.with(stage([channels, outs], [depth, stride], |ins, stride| {
            let body = separable(
                ConvShape::new(ins, ins * expansion, 1),
                kernel,
                stride,
                outs,
            );
            shortcut_if(ins == outs && stride == 1, named("layers", body), 0.0)
        }));
        channels = outs;
    }
    Model::new(MnasNet {
        layers: make.extend(layers, ConvShape::new(channels, 1280, 1), Relu),
        classifier: Sequential::new()
            .with(Dropout::new(0.2))
            .with(make.head(1280)),
    })
}
