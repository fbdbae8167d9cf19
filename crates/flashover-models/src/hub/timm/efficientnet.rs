//! timm's EfficientNet and EfficientNetV2. Those from TensorFlow, `tf_`, pad and normalise as it does.

use crate::families::efficientnet::{LARGE, MEDIUM, Plan, SCALES, SMALL, Stage};
use crate::hub::Blueprint;
use crate::parts::prelude::*;

#[derive(Module, Debug)]
struct EfficientNet {
    pad: Option<SamePadding>,
    conv_stem: Conv2d,
    bn1: BatchNorm2d,
    blocks: Sequential,
    conv_head: Conv2d,
    bn2: BatchNorm2d,
    classifier: Linear,
}

impl Network for EfficientNet {
    fn forward(&self, images: Value) -> Outputs {
        let x = images.apply(&self.pad).apply(&self.conv_stem);
        let mut maps = self.blocks.outputs(x.apply(&self.bn1).activate(Silu));
        let x = maps[maps.len() - 1].apply(&self.conv_head);
        maps.push(x.apply(&self.bn2).activate(Silu));
        Outputs::pooled(maps, &self.classifier)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.classifier)
    }
}

/// Just enough zeros for a convolution of stride 2 to halve the size, with the odd one last.
#[derive(Module, Debug)]
struct SamePadding {
    kernel: usize,
}

impl Forward for SamePadding {
    fn forward(&self, x: Value) -> Value {
        [1, 2].into_iter().fold(x, |x, axis| {
            let zeros = self.kernel - 2 + x.shape()[axis] % 2;
            x.pad(axis, [zeros / 2, zeros.div_ceil(2)])
        })
    }
}

#[derive(Module, Debug)]
struct Excite {
    conv_reduce: Conv2d,
    conv_expand: Conv2d,
}

impl Forward for Excite {
    fn forward(&self, x: Value) -> Value {
        excite(x, [&self.conv_reduce, &self.conv_expand], [Silu, Sigmoid])
    }
}

pub(super) fn read(variant: &str, image_size: usize) -> Option<Blueprint> {
    let own = variant.strip_prefix("tf_");
    let plan = match own.unwrap_or(variant).strip_prefix("efficientnet")? {
        "v2_s" => Plan::v2(SMALL),
        "v2_m" => Plan::v2(MEDIUM),
        "v2_l" => Plan::v2(LARGE),
        size => Plan::v1(
            size.strip_prefix("_b")?
                .parse()
                .ok()
                .filter(|&it| it < SCALES.len())?,
        ),
    };
    let from_tensorflow = own.is_some();
    Some(Blueprint {
        family: Family::new("timm_efficientnet", &["classifier"]),
        image_size,
        parameters: 0,
        build: Box::new(move |spec| {
            let make = Layers::new(spec).init(Init::KaimingFanOut, Init::Default, Init::Zeros);
            let make = make.eps(if from_tensorflow { 1e-3 } else { 1e-5 });
            Builder {
                make,
                from_tensorflow,
            }
            .net(&plan)
        }),
    })
}

struct Builder<'a> {
    make: Layers<'a>,
    from_tensorflow: bool,
}

impl Builder<'_> {
    fn conv(&self, shape: ConvShape) -> (Option<SamePadding>, Conv2d) {
        let kernel = shape.kernel;
        match self.from_tensorflow && shape.stride > 1 {
            true => (
                Some(SamePadding { kernel }),
                self.make.conv(Conv2dBuilder::from(shape).padding(0)),
            ),
            false => (None, self.make.conv(shape)),
        }
    }

    fn unit(
        &self,
        layers: Sequential,
        names: [&str; 2],
        shape: ConvShape,
        activation: Activation,
    ) -> Sequential {
        let (pad, conv) = self.conv(shape);
        let layers = layers.with_all(pad).with_named(names[0], conv);
        (layers.with_named(names[1], self.make.batch_norm(shape.outs))).activation(activation)
    }

    fn body(&self, stage: &Stage, ins: usize, stride: usize) -> Sequential {
        let (wide, start) = (ins * stage.expansion, Sequential::new());
        let full = |outs| ConvShape::new(ins, outs, stage.kernel).stride(stride);
        let depthwise = ConvShape::depthwise(wide, stage.kernel).stride(stride);
        let excited = |layers: Sequential| {
            let se = Excite {
                conv_reduce: self.make.conv(Conv2d::new(wide, ins / 4)),
                conv_expand: self.make.conv(Conv2d::new(ins / 4, wide)),
            };
            layers.with_named("se", se)
        };
        let (layers, last) = match (stage.is_fused, wide > ins) {
            (true, false) => return self.unit(start, ["conv", "bn1"], full(stage.outs), Silu),
            (true, true) => (
                self.unit(start, ["conv_exp", "bn1"], full(wide), Silu),
                ["conv_pwl", "bn2"],
            ),
            (false, false) => (
                excited(self.unit(start, ["conv_dw", "bn1"], depthwise, Silu)),
                ["conv_pw", "bn2"],
            ),
            (false, true) => {
                let layers = self.unit(
                    start,
                    ["conv_pw", "bn1"],
                    ConvShape::new(ins, wide, 1),
                    Silu,
                );
                (
                    excited(self.unit(layers, ["conv_dw", "bn2"], depthwise, Silu)),
                    ["conv_pwl", "bn3"],
                )
            }
        };
        self.unit(layers, last, ConvShape::new(wide, stage.outs, 1), Identity)
    }

    fn net(&self, plan: &Plan) -> Model {
        let (pad, conv_stem) = self.conv(ConvShape::new(3, plan.stem, 3).stride(2));
        let (mut blocks, mut channels) = (Sequential::new(), plan.stem);
        for it in &plan.stages {
            blocks = blocks.with(stage(
                [channels, it.outs],
                [it.depth, it.stride],
                |ins, stride| {
                    shortcut_if(
                        ins == it.outs && stride == 1,
                        self.body(it, ins, stride),
                        0.0,
                    )
                },
            ));
            channels = it.outs;
        }
        Model::new(EfficientNet {
            pad,
            conv_stem,
            bn1: self.make.batch_norm(plan.stem),
            blocks,
            conv_head: self.make.conv(ConvShape::new(channels, plan.features, 1)),
            bn2: self.make.batch_norm(plan.features),
            classifier: self.make.head(plan.features),
        })
    }
}
