//! ResNet (He et al., 2015), ResNeXt (Xie et al., 2016) and Wide ResNet (Zagoruyko and Komodakis,
//! 2016), with a bottleneck's stride on its 3×3 convolution as in torchvision.

use super::prelude::*;
use Block::{Basic, Bottleneck};

const RESNET: Family = Family::new("resnet", &["fc"]);
const RESNEXT: Family = Family::new("resnext", &["fc"]);
const WIDE: Family = Family::new("wide_resnet", &["fc"]);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    RESNET.variant("resnet18", |kit| resnet(kit, Basic, [2, 2, 2, 2])),
    RESNET.variant("resnet34", |kit| resnet(kit, Basic, [3, 4, 6, 3])),
    RESNET.variant("resnet50", |kit| resnet(kit, Bottleneck(1, 64), [3, 4, 6, 3])),
    RESNET.variant("resnet101", |kit| resnet(kit, Bottleneck(1, 64), [3, 4, 23, 3])),
    RESNET.variant("resnet152", |kit| resnet(kit, Bottleneck(1, 64), [3, 8, 36, 3])),
    RESNEXT.variant("resnext50_32x4d", |kit| resnet(kit, Bottleneck(32, 4), [3, 4, 6, 3])),
    RESNEXT.variant("resnext101_32x8d", |kit| resnet(kit, Bottleneck(32, 8), [3, 4, 23, 3])),
    RESNEXT.variant("resnext101_64x4d", |kit| resnet(kit, Bottleneck(64, 4), [3, 4, 23, 3])).input(224, 232),
    WIDE.variant("wide_resnet50_2", |kit| resnet(kit, Bottleneck(1, 128), [3, 4, 6, 3])),
    WIDE.variant("wide_resnet101_2", |kit| resnet(kit, Bottleneck(1, 128), [3, 4, 23, 3])),
];

#[derive(Clone, Copy)]
enum Block {
    Basic,
    /// The groups of its 3×3 convolution, and their width in the first stage.
    Bottleneck(usize, usize),
}

fn resnet(kit: Kit, block: Block, depths: [usize; 4]) -> Layer {
    let kit = kit.init(Init::KaimingFanOut, Init::Default, Init::Default);
    let mut layers = vec![chain![
        conv1 = kit.conv(ConvUnit::new(3, 64, 7).stride(2)),
        bn1 = kit.batch_norm(64),
        _ = Relu,
        _ = MaxPool2d::new(3).stride(2).padding(1),
    ]];
    let mut channels = 64;
    for (index, depth) in depths.into_iter().enumerate() {
        let outs = if matches!(block, Basic) {
            64 << index
        } else {
            256 << index
        };
        let stride = if index == 0 { 1 } else { 2 };
        let blocks = stage([channels, outs], [depth, stride], |ins, stride| {
            let convs = match block {
                Basic => vec![
                    ConvUnit::new(ins, outs, 3).stride(stride),
                    ConvUnit::new(outs, outs, 3),
                ],
                Bottleneck(groups, width) => {
                    let width = (groups * width) << index;
                    let middle = ConvUnit::new(width, width, 3).stride(stride).groups(groups);
                    vec![
                        ConvUnit::new(ins, width, 1),
                        middle,
                        ConvUnit::new(width, outs, 1),
                    ]
                }
            };
            residual_block(kit, &convs, ConvUnit::new(ins, outs, 1).stride(stride))
        });
        layers.push(named(format!("layer{}", index + 1), numbered(blocks)));
        channels = outs;
    }
    chain![
        _ = group(Wiring::Chain, layers),
        _ = global_pool(),
        fc = kit.linear(channels, kit.classes)
    ]
}

fn residual_block(kit: Kit, convs: &[ConvUnit], downsample: ConvUnit) -> Layer {
    let mut body = Vec::new();
    for (number, &conv) in (1..).zip(convs) {
        body.extend((number > 1).then(|| Relu.into()));
        body.push(named(format!("conv{number}"), kit.conv(conv)));
        body.push(named(
            format!("bn{number}"),
            kit.batch_norm(conv.channels[1]),
        ));
    }
    let mut paths = vec![group(Wiring::Chain, body)];
    paths.extend(
        downsample
            .changes_shape()
            .then(|| named("downsample", kit.unit(downsample, Identity))),
    );
    group(Wiring::Residual(Relu), paths)
}
