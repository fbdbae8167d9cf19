//! Inception V3 (Szegedy et al., 2015).

use super::prelude::*;

/// Below its own size, the auxiliary head's 5×5 convolution has too few pixels.
const FAMILY: Family = Family::new("inception", &["fc", "AuxLogits.fc"]).least_size(299);

pub(super) const VARIANTS: &[Architecture] =
    &[FAMILY.variant("inception_v3", inception).input(299, 342)];

/// A convolution's output channels, kernel and how it treats the image's size.
#[derive(Clone, Copy)]
enum Conv {
    /// Padded to keep the size.
    Same(usize, [usize; 2]),
    /// Square and unpadded, with a stride.
    Valid(usize, usize, usize),
}
use Conv::{Same, Valid};

const POINT: [usize; 2] = [1, 1];
const SQUARE: [usize; 2] = [3, 3];
const WIDE: [usize; 2] = [1, 7];
const TALL: [usize; 2] = [7, 1];

impl Conv {
    fn outs(self) -> usize {
        let (Same(outs, _) | Valid(outs, ..)) = self;
        outs
    }
}

fn inception(kit: Kit) -> Layer {
    let kit = kit
        .init(Init::Normal(0.1), Init::Normal(0.1), Init::Default)
        .norms(1e-3, 0.1);
    chain![
        Conv2d_1a_3x3 = unit(kit, 3, Valid(32, 3, 2)),
        Conv2d_2a_3x3 = unit(kit, 32, Valid(32, 3, 1)),
        Conv2d_2b_3x3 = unit(kit, 32, Same(64, SQUARE)),
        _ = reducing_pool(),
        Conv2d_3b_1x1 = unit(kit, 64, Same(80, POINT)),
        Conv2d_4a_3x3 = unit(kit, 80, Valid(192, 3, 1)),
        _ = reducing_pool(),
        Mixed_5b = block_a(kit, 192, 32),
        Mixed_5c = block_a(kit, 256, 64),
        Mixed_5d = block_a(kit, 288, 64),
        Mixed_6a = block_b(kit, 288),
        Mixed_6b = block_c(kit, 128),
        Mixed_6c = block_c(kit, 160),
        Mixed_6d = block_c(kit, 160),
        Mixed_6e = block_c(kit, 192),
        AuxLogits = auxiliary(kit),
        Mixed_7a = block_d(kit, 768),
        Mixed_7b = block_e(kit, 1280),
        Mixed_7c = block_e(kit, 2048),
        _ = global_pool(),
        _ = Dropout::new(0.5),
        fc = kit.linear(2048, kit.classes),
    ]
}

fn unit(kit: Kit, ins: usize, conv: Conv) -> Layer {
    let builder = Conv2d::new(ins, conv.outs()).bias(false);
    let builder = match conv {
        Same(_, kernel) => builder.kernel(kernel).padding(kernel.map(|len| len / 2)),
        Valid(_, kernel, stride) => builder.kernel(kernel).stride(stride),
    };
    chain![
        conv = kit.conv(builder),
        bn = kit.batch_norm(conv.outs()),
        _ = Relu
    ]
}

/// Units called `name_1`, `name_2` and so on.
fn branch(kit: Kit, name: &str, mut ins: usize, convs: &[Conv]) -> Layer {
    let units = (1..).zip(convs).map(|(number, &conv)| {
        named(
            format!("{name}_{number}"),
            unit(kit, std::mem::replace(&mut ins, conv.outs()), conv),
        )
    });
    group(Wiring::Chain, units.collect())
}

fn reducing_pool() -> Layer {
    MaxPool2d::new(3).stride(2).into()
}

/// A block that keeps the size: a 1×1 branch, two of its own, and a pooled one.
fn block(kit: Kit, ins: usize, [first, pooled]: [usize; 2], [second, third]: [Layer; 2]) -> Layer {
    let first = named("branch1x1", unit(kit, ins, Same(first, POINT)));
    let pool = AvgPool2d::new(3).stride(1).padding(1);
    let pooled = chain![_ = pool, branch_pool = unit(kit, ins, Same(pooled, POINT))];
    group(Wiring::Concat, vec![first, second, third, pooled])
}

fn block_a(kit: Kit, ins: usize, pooled: usize) -> Layer {
    let second = branch(kit, "branch5x5", ins, &[Same(48, POINT), Same(64, [5, 5])]);
    let third = branch(
        kit,
        "branch3x3dbl",
        ins,
        &[Same(64, POINT), Same(96, SQUARE), Same(96, SQUARE)],
    );
    block(kit, ins, [64, pooled], [second, third])
}

fn block_b(kit: Kit, ins: usize) -> Layer {
    let first = named("branch3x3", unit(kit, ins, Valid(384, 3, 2)));
    let second = branch(
        kit,
        "branch3x3dbl",
        ins,
        &[Same(64, POINT), Same(96, SQUARE), Valid(96, 3, 2)],
    );
    group(Wiring::Concat, vec![first, second, reducing_pool()])
}

fn block_c(kit: Kit, width: usize) -> Layer {
    let [point, wide, tall] = [POINT, WIDE, TALL].map(|kernel| Same(width, kernel));
    let second = branch(kit, "branch7x7", 768, &[point, wide, Same(192, TALL)]);
    let third = branch(
        kit,
        "branch7x7dbl",
        768,
        &[point, tall, wide, tall, Same(192, WIDE)],
    );
    block(kit, 768, [192, 192], [second, third])
}

fn block_d(kit: Kit, ins: usize) -> Layer {
    let [point, wide, tall] = [POINT, WIDE, TALL].map(|kernel| Same(192, kernel));
    let first = branch(kit, "branch3x3", ins, &[point, Valid(320, 3, 2)]);
    let second = branch(
        kit,
        "branch7x7x3",
        ins,
        &[point, wide, tall, Valid(192, 3, 2)],
    );
    group(Wiring::Concat, vec![first, second, reducing_pool()])
}

fn block_e(kit: Kit, ins: usize) -> Layer {
    let forked = |name: &str, convs: &[Conv]| {
        let tip = |letter, kernel| {
            named(
                format!("{name}_{}{letter}", convs.len() + 1),
                unit(kit, 384, Same(384, kernel)),
            )
        };
        let tips = group(Wiring::Concat, vec![tip('a', [1, 3]), tip('b', [3, 1])]);
        chain![_ = branch(kit, name, ins, convs), _ = tips]
    };
    let second = forked("branch3x3", &[Same(384, POINT)]);
    let third = forked("branch3x3dbl", &[Same(448, POINT), Same(384, SQUARE)]);
    block(kit, ins, [320, 192], [second, third])
}

/// torchvision means `conv1` to start smaller, but sets that on the wrong module.
fn auxiliary(kit: Kit) -> Layer {
    let head = chain![
        _ = AvgPool2d::new(5).stride(3),
        conv0 = unit(kit, 768, Same(128, POINT)),
        conv1 = unit(kit, 128, Valid(768, 5, 1)),
        _ = global_pool(),
        fc = Kit {
            linear_init: Init::Normal(0.001),
            ..kit
        }
        .linear(768, kit.classes),
    ];
    group(Wiring::Auxiliary(0.4), vec![head])
}
