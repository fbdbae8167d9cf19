//! SqueezeNet (Iandola et al., 2016).

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("squeezenet", &["classifier.1"]).least_size(21);

pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("squeezenet1_0", |spec| squeezenet(spec, [96, 7], [0, 3, 7])),
    FAMILY.variant("squeezenet1_1", |spec| squeezenet(spec, [64, 3], [0, 2, 4])),
];

#[derive(Module, Debug)]
struct SqueezeNet {
    features: Sequential,
    classifier: (Dropout, Conv2d),
}

impl Network for SqueezeNet {
    fn forward(&self, images: Value) -> Outputs {
        let maps = self.features.outputs(images);
        let pixels = maps[maps.len() - 1].apply(&self.classifier.0);
        let logits = pixels
            .apply(&self.classifier.1)
            .relu()
            .global_average_pool();
        Outputs::new(maps, pixels.global_average_pool(), logits)
    }

    fn head(&self) -> Option<&Linear> {
        None
    }
}

#[derive(Module, Debug)]
struct Fire {
    squeeze: Conv2d,
    expand1x1: Conv2d,
    expand3x3: Conv2d,
}

impl Forward for Fire {
    fn forward(&self, x: Value) -> Value {
        let x = x.apply(&self.squeeze).relu();
        Value::concat([x.apply(&self.expand1x1), x.apply(&self.expand3x3)], 3).relu()
    }
}

/// `pools` are the fire modules that have a pool before them.
fn squeezenet(spec: Spec, [mut ins, kernel]: [usize; 2], pools: [usize; 3]) -> Model {
    let with = |init| Layers::new(spec).init(init, Init::Default, Init::Zeros);
    let kaiming = |fan_in: usize| with(Init::Uniform((6.0 / fan_in as f32).sqrt()));
    let conv = |ins, outs, kernel| {
        kaiming(ins * kernel * kernel).conv(ConvShape::new(ins, outs, kernel).with_bias())
    };
    let stem = kaiming(3 * kernel * kernel).conv(Conv2d::new(3, ins).kernel(kernel).stride(2));
    let mut features = Sequential::new().with(stem).activation(Relu);
    for index in 0..8 {
        if pools.contains(&index) {
            features = features.with(MaxPool2d::new(3).stride(2).ceil_mode(true));
        }
        let squeezed = 16 * (index / 2 + 1);
        features = features.with(Fire {
            squeeze: conv(ins, squeezed, 1),
            expand1x1: conv(squeezed, 4 * squeezed, 1),
            expand3x3: conv(squeezed, 4 * squeezed, 3),
        });
        ins = 8 * squeezed;
    }
    let head = with(Init::Normal(0.01)).conv(Conv2d::new(ins, spec.classes));
    Model::new(SqueezeNet {
        features,
        classifier: (Dropout::new(0.5), head),
    })
}
