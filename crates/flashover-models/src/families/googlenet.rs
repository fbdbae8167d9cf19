//! GoogLeNet (Szegedy et al., 2014) as torchvision has it: with batch norm, and 3×3 for 5×5.

use super::prelude::*;

const FAMILY: Family = Family::new("googlenet", &["fc", "aux1.fc2", "aux2.fc2"]).least_size(15);

pub(super) const VARIANTS: &[Architecture] = &[FAMILY.variant("googlenet", googlenet)];

fn googlenet(kit: Kit) -> Layer {
    let kit = kit
        .init(Init::Normal(0.01), Init::Normal(0.01), Init::Default)
        .norms(1e-3, 0.1);
    let pool = |kernel| MaxPool2d::new(kernel).stride(2).ceil_mode(true);
    chain![
        conv1 = unit(kit, ConvUnit::new(3, 64, 7).stride(2)),
        _ = pool(3),
        conv2 = unit(kit, ConvUnit::new(64, 64, 1)),
        conv3 = unit(kit, ConvUnit::new(64, 192, 3)),
        _ = pool(3),
        inception3a = inception(kit, 192, [64, 96, 128, 16, 32, 32]),
        inception3b = inception(kit, 256, [128, 128, 192, 32, 96, 64]),
        _ = pool(3),
        inception4a = inception(kit, 480, [192, 96, 208, 16, 48, 64]),
        aux1 = auxiliary(kit, 512),
        inception4b = inception(kit, 512, [160, 112, 224, 24, 64, 64]),
        inception4c = inception(kit, 512, [128, 128, 256, 24, 64, 64]),
        inception4d = inception(kit, 512, [112, 144, 288, 32, 64, 64]),
        aux2 = auxiliary(kit, 528),
        inception4e = inception(kit, 528, [256, 160, 320, 32, 128, 128]),
        _ = pool(2),
        inception5a = inception(kit, 832, [256, 160, 320, 32, 128, 128]),
        inception5b = inception(kit, 832, [384, 192, 384, 48, 128, 128]),
        _ = global_pool(),
        _ = Dropout::new(0.2),
        fc = kit.linear(1024, kit.classes),
    ]
}

fn unit(kit: Kit, conv: ConvUnit) -> Layer {
    chain![
        conv = kit.conv(conv),
        bn = kit.batch_norm(conv.channels[1]),
        _ = Relu
    ]
}

fn inception(kit: Kit, ins: usize, widths: [usize; 6]) -> Layer {
    let [first, second_reduced, second, third_reduced, third, pooled] = widths;
    let reduce = |outs| unit(kit, ConvUnit::new(ins, outs, 1));
    let pair =
        |reduced, outs| numbered([reduce(reduced), unit(kit, ConvUnit::new(reduced, outs, 3))]);
    let branches = vec![
        named("branch1", reduce(first)),
        named("branch2", pair(second_reduced, second)),
        named("branch3", pair(third_reduced, third)),
        named(
            "branch4",
            numbered(list![
                MaxPool2d::new(3).stride(1).padding(1),
                reduce(pooled)
            ]),
        ),
    ];
    group(Wiring::Concat, branches)
}

fn auxiliary(kit: Kit, ins: usize) -> Layer {
    let head = chain![
        _ = AdaptiveAvgPool2d::new(4),
        conv = unit(kit, ConvUnit::new(ins, 128, 1)),
        _ = flatten(),
        fc1 = kit.linear(2048, 1024),
        _ = Relu,
        _ = Dropout::new(0.7),
        fc2 = kit.linear(1024, kit.classes),
    ];
    group(Wiring::Auxiliary(0.3), vec![head])
}
