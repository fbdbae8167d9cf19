//! ResNet (He et al., 2015), ResNeXt (Xie et al., 2016) and Wide ResNet (Zagoruyko and Komodakis,
//! 2016), with a bottleneck's stride on its 3×3 convolution as in torchvision.

use crate::parts::prelude::*;
use Kind::{Basic, Bottleneck};

const RESNET: Family = Family::new("resnet", &["fc"]);
const RESNEXT: Family = Family::new("resnext", &["fc"]);
const WIDE: Family = Family::new("wide_resnet", &["fc"]);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    RESNET.variant("resnet18", |spec| resnet(spec, Basic, [2, 2, 2, 2])),
    RESNET.variant("resnet34", |spec| resnet(spec, Basic, [3, 4, 6, 3])),
    RESNET.variant("resnet50", |spec| resnet(spec, Bottleneck(1, 64), [3, 4, 6, 3])),
    RESNET.variant("resnet101", |spec| resnet(spec, Bottleneck(1, 64), [3, 4, 23, 3])),
    RESNET.variant("resnet152", |spec| resnet(spec, Bottleneck(1, 64), [3, 8, 36, 3])),
    RESNEXT.variant("resnext50_32x4d", |spec| resnet(spec, Bottleneck(32, 4), [3, 4, 6, 3])),
    RESNEXT.variant("resnext101_32x8d", |spec| resnet(spec, Bottleneck(32, 8), [3, 4, 23, 3])),
    RESNEXT.variant("resnext101_64x4d", |spec| resnet(spec, Bottleneck(64, 4), [3, 4, 23, 3])).input(224, 232),
    WIDE.variant("wide_resnet50_2", |spec| resnet(spec, Bottleneck(1, 128), [3, 4, 6, 3])),
    WIDE.variant("wide_resnet101_2", |spec| resnet(spec, Bottleneck(1, 128), [3, 4, 23, 3])),
];

#[derive(Module, Debug)]
struct ResNet {
    conv1: Stem,
    bn1: BatchNorm2d,
    layer1: Vec<Block>,
    layer2: Vec<Block>,
    layer3: Vec<Block>,
    layer4: Vec<Block>,
    fc: Linear,
}

impl Network for ResNet {
    fn forward(&self, images: Value) -> Outputs {
        let stem = images.apply(&self.conv1).apply(&self.bn1).relu();
        let mut x = stem.apply(&MaxPool2d::new(3).stride(2).padding(1));
        let mut maps = vec![stem];
        for layer in [&self.layer1, &self.layer2, &self.layer3, &self.layer4] {
            x = x.apply(layer);
            maps.push(x.clone());
        }
        Outputs::pooled(maps, &self.fc)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.fc)
    }
}

#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "a model has one")]
enum Stem {
    Single(Conv2d),
    Deep(Sequential),
}

impl Forward for Stem {
    fn forward(&self, x: Value) -> Value {
        match self {
            Self::Single(conv) => x.apply(conv),
            Self::Deep(convs) => x.apply(convs),
        }
    }
}

/// Only a bottleneck has the third convolution.
#[derive(Module, Debug)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    conv2: Conv2d,
    bn2: BatchNorm2d,
    conv3: Option<Conv2d>,
    bn3: Option<BatchNorm2d>,
    se: Option<SqueezeExcite>,
    downsample: Option<Sequential>,
}

impl Forward for Block {
    fn forward(&self, x: Value) -> Value {
        let y = x.apply(&self.conv1).apply(&self.bn1).relu();
        let mut y = y.apply(&self.conv2).apply(&self.bn2);
        if self.conv3.is_some() {
            y = y.relu().apply(&self.conv3).apply(&self.bn3);
        }
        (y.apply(&self.se) + x.apply(&self.downsample)).relu()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Basic,
    /// The groups of its 3×3 convolution, and their width in the first stage.
    Bottleneck(usize, usize),
}

/// What timm's variants add.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tweaks {
    /// The first width of a stem of three 3×3 convolutions. With it, shortcuts pool where others
    /// stride, as in ResNet-D (He et al., 2018).
    pub deep_stem: Option<usize>,
    pub squeeze_excite: bool,
}

fn resnet(spec: Spec, kind: Kind, depths: [usize; 4]) -> Model {
    tweaked(spec, kind, depths, Tweaks::default())
}

pub(crate) fn tweaked(spec: Spec, kind: Kind, depths: [usize; 4], tweaks: Tweaks) -> Model {
    let make = Layers::new(spec).init(Init::KaimingFanOut, Init::Default, Init::Default);
    let conv1 = match tweaks.deep_stem {
        None => Stem::Single(make.conv(ConvShape::new(3, 64, 7).stride(2))),
        Some(first) => {
            let convs = make.extend(
                Sequential::new(),
                ConvShape::new(3, first, 3).stride(2),
                Relu,
            );
            let convs = make.extend(convs, ConvShape::new(first, 32, 3), Relu);
            Stem::Deep(convs.with(make.conv(ConvShape::new(32, 64, 3))))
        }
    };
    let mut channels = 64;
    let [layer1, layer2, layer3, layer4] = [0, 1, 2, 3].map(|index| {
        let (outs, stride) = (
            if matches!(kind, Basic) { 64 } else { 256 } << index,
            1 + index.min(1),
        );
        let ins = std::mem::replace(&mut channels, outs);
        stage([ins, outs], [depths[index], stride], |ins, stride| {
            let (first, second, third) = match kind {
                Basic => (
                    ConvShape::new(ins, outs, 3).stride(stride),
                    ConvShape::new(outs, outs, 3),
                    None,
                ),
                Bottleneck(groups, width) => {
                    let width = (groups * width) << index;
                    let middle = ConvShape::new(width, width, 3)
                        .stride(stride)
                        .groups(groups);
                    (
                        ConvShape::new(ins, width, 1),
                        middle,
                        Some(ConvShape::new(width, outs, 1)),
                    )
                }
            };
            Block {
                conv1: make.conv(first),
                bn1: make.batch_norm(first.outs),
                conv2: make.conv(second),
                bn2: make.batch_norm(second.outs),
                conv3: third.map(|third| make.conv(third)),
                bn3: third.map(|_| make.batch_norm(outs)),
                se: (tweaks.squeeze_excite)
                    .then(|| make.squeeze_excite([outs, (outs / 16).max(8)], [Relu, Sigmoid])),
                downsample: downsample(make, ConvShape::new(ins, outs, 1).stride(stride), tweaks),
            }
        })
    });
    Model::new(ResNet {
        conv1,
        bn1: make.batch_norm(64),
        layer1,
        layer2,
        layer3,
        layer4,
        fc: make.head(channels),
    })
}

fn downsample(make: Layers, conv: ConvShape, tweaks: Tweaks) -> Option<Sequential> {
    conv.changes_shape()
        .then(|| match (tweaks.deep_stem, conv.stride) {
            (None, _) => make.unit(conv, Identity),
            (Some(_), 1) => make.extend(Sequential::new().skip(), conv, Identity),
            (Some(_), _) => {
                let pool = AvgPool2d::new(2).ceil_mode(true).count_include_pad(false);
                make.extend(Sequential::new().with(pool), conv.stride(1), Identity)
            }
        })
}
