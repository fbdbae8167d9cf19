//! GoogLeNet (Szegedy et al., 2014) as torchvision has it: with batch norm, and 3×3 for 5×5.

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("googlenet", &["fc", "aux1.fc2", "aux2.fc2"]).least_size(15);

pub(super) const VARIANTS: &[Architecture] = &[FAMILY.variant("googlenet", googlenet)];

#[derive(Module, Debug)]
struct GoogLeNet {
    conv1: Sequential,
    conv2: Sequential,
    conv3: Sequential,
    inception3a: Inception,
    inception3b: Inception,
    inception4a: Inception,
    aux1: Auxiliary,
    inception4b: Inception,
    inception4c: Inception,
    inception4d: Inception,
    aux2: Auxiliary,
    inception4e: Inception,
    inception5a: Inception,
    inception5b: Inception,
    dropout: Dropout,
    fc: Linear,
}

impl Network for GoogLeNet {
    fn forward(&self, images: Value) -> Outputs {
        let pool = |kernel| MaxPool2d::new(kernel).stride(2).ceil_mode(true);
        let first = images.apply(&self.conv1);
        let second = first.apply(&pool(3)).apply(&self.conv2).apply(&self.conv3);
        let third = second
            .apply(&pool(3))
            .apply(&self.inception3a)
            .apply(&self.inception3b);
        let x = third.apply(&pool(3)).apply(&self.inception4a);
        let aux1 = x.apply(&self.aux1);
        let x = x
            .apply(&self.inception4b)
            .apply(&self.inception4c)
            .apply(&self.inception4d);
        let aux2 = x.apply(&self.aux2);
        let fourth = x.apply(&self.inception4e);
        let fifth = fourth
            .apply(&pool(2))
            .apply(&self.inception5a)
            .apply(&self.inception5b);
        let features = fifth.global_average_pool().apply(&self.dropout);
        let logits = features.apply(&self.fc);
        Outputs::new([first, second, third, fourth, fifth], features, logits)
            .with_auxiliary(aux1, 0.3)
            .with_auxiliary(aux2, 0.3)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.fc)
    }
}

#[derive(Module, Debug)]
struct Inception {
    branch1: Sequential,
    branch2: Sequential,
    branch3: Sequential,
    branch4: Sequential,
}

impl Forward for Inception {
    fn forward(&self, x: Value) -> Value {
        let branches = [&self.branch1, &self.branch2, &self.branch3, &self.branch4];
        Value::concat(branches.map(|branch| x.apply(branch)), 3)
    }
}

#[derive(Module, Debug)]
struct Auxiliary {
    conv: Sequential,
    fc1: Linear,
    dropout: Dropout,
    fc2: Linear,
}

impl Forward for Auxiliary {
    fn forward(&self, x: Value) -> Value {
        let x = x.apply(&AdaptiveAvgPool2d::new(4)).apply(&self.conv);
        let x = x.flatten_channels_first().apply(&self.fc1).relu();
        x.apply(&self.dropout).apply(&self.fc2)
    }
}

fn googlenet(spec: Spec) -> Model {
    let make = Layers::new(spec)
        .init(Init::Normal(0.01), Init::Normal(0.01), Init::Default)
        .eps(1e-3);
    let unit = |shape: ConvShape| make.add_unit(Sequential::new(), ["conv", "bn"], shape, Relu);
    let inception =
        |ins, [first, second_reduced, second, third_reduced, third, pooled]: [usize; 6]| {
            let reduce = |outs| unit(ConvShape::new(ins, outs, 1));
            let pair = |reduced, outs| {
                Sequential::new()
                    .with(reduce(reduced))
                    .with(unit(ConvShape::new(reduced, outs, 3)))
            };
            let pool = MaxPool2d::new(3).stride(1).padding(1);
            Inception {
                branch1: reduce(first),
                branch2: pair(second_reduced, second),
                branch3: pair(third_reduced, third),
                branch4: Sequential::new().with(pool).with(reduce(pooled)),
            }
        };
    let auxiliary = |ins| Auxiliary {
        conv: unit(ConvShape::new(ins, 128, 1)),
        fc1: make.linear(2048, 1024),
        dropout: Dropout::new(0.7),
        fc2: make.head(1024),
    };
    Model::new(GoogLeNet {
        conv1: unit(ConvShape::new(3, 64, 7).stride(2)),
        conv2: unit(ConvShape::new(64, 64, 1)),
        conv3: unit(ConvShape::new(64, 192, 3)),
        inception3a: inception(192, [64, 96, 128, 16, 32, 32]),
        inception3b: inception(256, [128, 128, 192, 32, 96, 64]),
        inception4a: inception(480, [192, 96, 208, 16, 48, 64]),
        aux1: auxiliary(512),
        inception4b: inception(512, [160, 112, 224, 24, 64, 64]),
        inception4c: inception(512, [128, 128, 256, 24, 64, 64]),
        inception4d: inception(512, [112, 144, 288, 32, 64, 64]),
        aux2: auxiliary(528),
        inception4e: inception(528, [256, 160, 320, 32, 128, 128]),
        inception5a: inception(832, [256, 160, 320, 32, 128, 128]),
        inception5b: inception(832, [384, 192, 384, 48, 128, 128]),
        dropout: Dropout::new(0.2),
        fc: make.head(1024),
    })
}
