//! Inception V3 (Szegedy et al., 2015).
#![allow(non_snake_case, reason = "the fields have torchvision's names")]

use crate::parts::prelude::*;

/// Below its own size, the auxiliary head's 5×5 convolution has too few pixels.
const FAMILY: Family = Family::new("inception", &["fc", "AuxLogits.fc"]).least_size(299);

pub(super) const VARIANTS: &[Architecture] =
    &[FAMILY.variant("inception_v3", inception).input(299, 342)];

#[derive(Module, Debug)]
struct InceptionV3 {
    Conv2d_1a_3x3: Unit,
    Conv2d_2a_3x3: Unit,
    Conv2d_2b_3x3: Unit,
    Conv2d_3b_1x1: Unit,
    Conv2d_4a_3x3: Unit,
    Mixed_5b: BlockA,
    Mixed_5c: BlockA,
    Mixed_5d: BlockA,
    Mixed_6a: BlockB,
    Mixed_6b: BlockC,
    Mixed_6c: BlockC,
    Mixed_6d: BlockC,
    Mixed_6e: BlockC,
    AuxLogits: Auxiliary,
    Mixed_7a: BlockD,
    Mixed_7b: BlockE,
    Mixed_7c: BlockE,
    dropout: Dropout,
    fc: Linear,
}

impl Network for InceptionV3 {
    fn forward(&self, images: Value) -> Outputs {
        let first = chain(
            &images,
            [
                &self.Conv2d_1a_3x3,
                &self.Conv2d_2a_3x3,
                &self.Conv2d_2b_3x3,
            ],
        );
        let second = chain(&reduced(&first), [&self.Conv2d_3b_1x1, &self.Conv2d_4a_3x3]);
        let third = chain(
            &reduced(&second),
            [&self.Mixed_5b, &self.Mixed_5c, &self.Mixed_5d],
        );
        let x = third.apply(&self.Mixed_6a);
        let fourth = chain(
            &x,
            [
                &self.Mixed_6b,
                &self.Mixed_6c,
                &self.Mixed_6d,
                &self.Mixed_6e,
            ],
        );
        let auxiliary = fourth.apply(&self.AuxLogits);
        let fifth = chain(
            &fourth.apply(&self.Mixed_7a),
            [&self.Mixed_7b, &self.Mixed_7c],
        );
        let features = fifth.global_average_pool().apply(&self.dropout);
        let logits = features.apply(&self.fc);
        Outputs::new([first, second, third, fourth, fifth], features, logits)
            .with_auxiliary(auxiliary, 0.4)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.fc)
    }
}

fn chain<M: Forward, const N: usize>(x: &Value, modules: [&M; N]) -> Value {
    (modules.into_iter()).fold(x.clone(), |x, module| x.apply(module))
}

fn reduced(x: &Value) -> Value {
    x.apply(&MaxPool2d::new(3).stride(2))
}

fn smoothed(x: &Value) -> Value {
    x.apply(&AvgPool2d::new(3).stride(1).padding(1))
}

#[derive(Module, Debug)]
struct Unit {
    conv: Conv2d,
    bn: BatchNorm2d,
}

impl Forward for Unit {
    fn forward(&self, x: Value) -> Value {
        x.apply(&self.conv).apply(&self.bn).relu()
    }
}

#[derive(Module, Debug)]
struct BlockA {
    branch1x1: Unit,
    branch5x5_1: Unit,
    branch5x5_2: Unit,
    branch3x3dbl_1: Unit,
    branch3x3dbl_2: Unit,
    branch3x3dbl_3: Unit,
    branch_pool: Unit,
}

impl Forward for BlockA {
    fn forward(&self, x: Value) -> Value {
        let branches = [
            x.apply(&self.branch1x1),
            chain(&x, [&self.branch5x5_1, &self.branch5x5_2]),
            chain(
                &x,
                [
                    &self.branch3x3dbl_1,
                    &self.branch3x3dbl_2,
                    &self.branch3x3dbl_3,
                ],
            ),
            smoothed(&x).apply(&self.branch_pool),
        ];
        Value::concat(branches, 3)
    }
}

#[derive(Module, Debug)]
struct BlockB {
    branch3x3: Unit,
    branch3x3dbl_1: Unit,
    branch3x3dbl_2: Unit,
    branch3x3dbl_3: Unit,
}

impl Forward for BlockB {
    fn forward(&self, x: Value) -> Value {
        let double = [
            &self.branch3x3dbl_1,
            &self.branch3x3dbl_2,
            &self.branch3x3dbl_3,
        ];
        Value::concat(
            [x.apply(&self.branch3x3), chain(&x, double), reduced(&x)],
            3,
        )
    }
}

#[derive(Module, Debug)]
struct BlockC {
    branch1x1: Unit,
    branch7x7_1: Unit,
    branch7x7_2: Unit,
    branch7x7_3: Unit,
    branch7x7dbl_1: Unit,
    branch7x7dbl_2: Unit,
    branch7x7dbl_3: Unit,
    branch7x7dbl_4: Unit,
    branch7x7dbl_5: Unit,
    branch_pool: Unit,
}

impl Forward for BlockC {
    fn forward(&self, x: Value) -> Value {
        let first = x.apply(&self.branch1x1);
        let single = chain(
            &x,
            [&self.branch7x7_1, &self.branch7x7_2, &self.branch7x7_3],
        );
        let double = chain(
            &x,
            [
                &self.branch7x7dbl_1,
                &self.branch7x7dbl_2,
                &self.branch7x7dbl_3,
            ],
        );
        let double = chain(&double, [&self.branch7x7dbl_4, &self.branch7x7dbl_5]);
        Value::concat(
            [first, single, double, smoothed(&x).apply(&self.branch_pool)],
            3,
        )
    }
}

#[derive(Module, Debug)]
struct BlockD {
    branch3x3_1: Unit,
    branch3x3_2: Unit,
    branch7x7x3_1: Unit,
    branch7x7x3_2: Unit,
    branch7x7x3_3: Unit,
    branch7x7x3_4: Unit,
}

impl Forward for BlockD {
    fn forward(&self, x: Value) -> Value {
        let first = chain(&x, [&self.branch3x3_1, &self.branch3x3_2]);
        let second = chain(&x, [&self.branch7x7x3_1, &self.branch7x7x3_2]);
        let second = chain(&second, [&self.branch7x7x3_3, &self.branch7x7x3_4]);
        Value::concat([first, second, reduced(&x)], 3)
    }
}

#[derive(Module, Debug)]
struct BlockE {
    branch1x1: Unit,
    branch3x3_1: Unit,
    branch3x3_2a: Unit,
    branch3x3_2b: Unit,
    branch3x3dbl_1: Unit,
    branch3x3dbl_2: Unit,
    branch3x3dbl_3a: Unit,
    branch3x3dbl_3b: Unit,
    branch_pool: Unit,
}

impl Forward for BlockE {
    fn forward(&self, x: Value) -> Value {
        let single = x.apply(&self.branch3x3_1);
        let double = chain(&x, [&self.branch3x3dbl_1, &self.branch3x3dbl_2]);
        let branches = [
            x.apply(&self.branch1x1),
            single.apply(&self.branch3x3_2a),
            single.apply(&self.branch3x3_2b),
            double.apply(&self.branch3x3dbl_3a),
            double.apply(&self.branch3x3dbl_3b),
            smoothed(&x).apply(&self.branch_pool),
        ];
        Value::concat(branches, 3)
    }
}

#[derive(Module, Debug)]
struct Auxiliary {
    conv0: Unit,
    conv1: Unit,
    fc: Linear,
}

impl Forward for Auxiliary {
    fn forward(&self, x: Value) -> Value {
        let x = chain(
            &x.apply(&AvgPool2d::new(5).stride(3)),
            [&self.conv0, &self.conv1],
        );
        x.global_average_pool().apply(&self.fc)
    }
}

const POINT: [usize; 2] = [1, 1];
const SQUARE: [usize; 2] = [3, 3];
const WIDE: [usize; 2] = [1, 7];
const TALL: [usize; 2] = [7, 1];

fn inception(spec: Spec) -> Model {
    let make = Layers::new(spec)
        .init(Init::Normal(0.1), Init::Normal(0.1), Init::Default)
        .eps(1e-3);
    let unit = |outs, conv: Conv2dBuilder| Unit {
        conv: make.conv(conv.bias(false)),
        bn: make.batch_norm(outs),
    };
    // Padded to keep the size.
    let same = |ins, outs, kernel: [usize; 2]| {
        unit(
            outs,
            Conv2d::new(ins, outs)
                .kernel(kernel)
                .padding(kernel.map(|len| len / 2)),
        )
    };
    let unpadded = |ins, outs, kernel: usize, stride: usize| {
        unit(outs, Conv2d::new(ins, outs).kernel(kernel).stride(stride))
    };
    let a = |ins, pooled| BlockA {
        branch1x1: same(ins, 64, POINT),
        branch5x5_1: same(ins, 48, POINT),
        branch5x5_2: same(48, 64, [5, 5]),
        branch3x3dbl_1: same(ins, 64, POINT),
        branch3x3dbl_2: same(64, 96, SQUARE),
        branch3x3dbl_3: same(96, 96, SQUARE),
        branch_pool: same(ins, pooled, POINT),
    };
    let c = |width| BlockC {
        branch1x1: same(768, 192, POINT),
        branch7x7_1: same(768, width, POINT),
        branch7x7_2: same(width, width, WIDE),
        branch7x7_3: same(width, 192, TALL),
        branch7x7dbl_1: same(768, width, POINT),
        branch7x7dbl_2: same(width, width, TALL),
        branch7x7dbl_3: same(width, width, WIDE),
        branch7x7dbl_4: same(width, width, TALL),
        branch7x7dbl_5: same(width, 192, WIDE),
        branch_pool: same(768, 192, POINT),
    };
    let e = |ins| BlockE {
        branch1x1: same(ins, 320, POINT),
        branch3x3_1: same(ins, 384, POINT),
        branch3x3_2a: same(384, 384, [1, 3]),
        branch3x3_2b: same(384, 384, [3, 1]),
        branch3x3dbl_1: same(ins, 448, POINT),
        branch3x3dbl_2: same(448, 384, SQUARE),
        branch3x3dbl_3a: same(384, 384, [1, 3]),
        branch3x3dbl_3b: same(384, 384, [3, 1]),
        branch_pool: same(ins, 192, POINT),
    };
    Model::new(InceptionV3 {
        Conv2d_1a_3x3: unpadded(3, 32, 3, 2),
        Conv2d_2a_3x3: unpadded(32, 32, 3, 1),
        Conv2d_2b_3x3: same(32, 64, SQUARE),
        Conv2d_3b_1x1: same(64, 80, POINT),
        Conv2d_4a_3x3: unpadded(80, 192, 3, 1),
        Mixed_5b: a(192, 32),
        Mixed_5c: a(256, 64),
        Mixed_5d: a(288, 64),
        Mixed_6a: BlockB {
            branch3x3: unpadded(288, 384, 3, 2),
            branch3x3dbl_1: same(288, 64, POINT),
            branch3x3dbl_2: same(64, 96, SQUARE),
            branch3x3dbl_3: unpadded(96, 96, 3, 2),
        },
        Mixed_6b: c(128),
        Mixed_6c: c(160),
        Mixed_6d: c(160),
        Mixed_6e: c(192),
        // torchvision means `conv1` to start smaller, but sets that on the wrong module.
        AuxLogits: Auxiliary {
            conv0: same(768, 128, POINT),
            conv1: unpadded(128, 768, 5, 1),
            fc: make.linear_init(Init::Normal(0.001)).head(768),
        },
        Mixed_7a: BlockD {
            branch3x3_1: same(768, 192, POINT),
            branch3x3_2: unpadded(192, 320, 3, 2),
            branch7x7x3_1: same(768, 192, POINT),
            branch7x7x3_2: same(192, 192, WIDE),
            branch7x7x3_3: same(192, 192, TALL),
            branch7x7x3_4: unpadded(192, 192, 3, 2),
        },
        Mixed_7b: e(1280),
        Mixed_7c: e(2048),
        dropout: Dropout::new(0.5),
        fc: make.head(2048),
    })
}
