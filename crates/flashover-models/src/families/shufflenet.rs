//! ShuffleNet V2 (Ma et al., 2018).

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("shufflenet_v2", &["fc"]);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("shufflenet_v2_x0_5", |spec| shufflenet(spec, 48, 1024)),
    FAMILY.variant("shufflenet_v2_x1_0", |spec| shufflenet(spec, 116, 1024)),
    FAMILY.variant("shufflenet_v2_x1_5", |spec| shufflenet(spec, 176, 1024)).input(224, 232),
    FAMILY.variant("shufflenet_v2_x2_0", |spec| shufflenet(spec, 244, 2048)).input(224, 232),
];

#[derive(Module, Debug)]
struct ShuffleNet {
    conv1: Sequential,
    stage2: Vec<Unit>,
    stage3: Vec<Unit>,
    stage4: Vec<Unit>,
    conv5: Sequential,
    fc: Linear,
}

impl Network for ShuffleNet {
    fn forward(&self, images: Value) -> Outputs {
        let stem = images.apply(&self.conv1);
        let pooled = stem.apply(&MaxPool2d::new(3).stride(2).padding(1));
        let second = pooled.apply(&self.stage2);
        let third = second.apply(&self.stage3);
        let last = third.apply(&self.stage4).apply(&self.conv5);
        Outputs::pooled(vec![stem, pooled, second, third, last], &self.fc)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.fc)
    }
}

/// At stride 2, both branches take all the channels. Otherwise half of them pass untouched.
#[derive(Module, Debug)]
struct Unit {
    branch1: Option<Sequential>,
    branch2: Sequential,
}

impl Forward for Unit {
    fn forward(&self, x: Value) -> Value {
        let [.., all] = x.dims::<4>();
        let halves = match &self.branch1 {
            Some(branch1) => [x.apply(branch1), x.apply(&self.branch2)],
            None => [
                x.slice(3, 0..all / 2),
                x.slice(3, all / 2..all).apply(&self.branch2),
            ],
        };
        Value::concat(halves, 3).shuffle_channels(2)
    }
}

fn shufflenet(spec: Spec, width: usize, features: usize) -> Model {
    let make = Layers::new(spec);
    let units = |ins, outs, depth| {
        stage([ins, outs], [depth, 2], |ins, stride| {
            let half = outs / 2;
            let separable = |layers, ins| {
                let layers = make.extend(
                    layers,
                    ConvShape::depthwise(ins, 3).stride(stride),
                    Identity,
                );
                make.extend(layers, ConvShape::new(ins, half, 1), Relu)
            };
            let first = ConvShape::new(if stride > 1 { ins } else { half }, half, 1);
            Unit {
                branch1: (stride > 1).then(|| separable(Sequential::new(), ins)),
                branch2: separable(make.unit(first, Relu), half),
            }
        })
    };
    Model::new(ShuffleNet {
        conv1: make.unit(ConvShape::new(3, 24, 3).stride(2), Relu),
        stage2: units(24, width, 4),
        stage3: units(width, 2 * width, 8),
        stage4: units(2 * width, 4 * width, 4),
        conv5: make.unit(ConvShape::new(4 * width, features, 1), Relu),
        fc: make.head(features),
    })
}
