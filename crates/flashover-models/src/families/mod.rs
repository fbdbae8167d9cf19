//! One file a family. Each lists its variants, and builds them with torchvision's names.

mod alexnet;
mod convnext;
mod densenet;
mod efficientnet;
mod googlenet;
mod inception;
mod maxvit;
mod mnasnet;
mod mobilenet;
mod regnet;
mod resnet;
mod shufflenet;
mod smallnet;
mod squeezenet;
mod swin;
mod vgg;
mod vit;

/// The variants of each family.
pub(crate) const FAMILIES: &[&[crate::Architecture]] = &[
    alexnet::VARIANTS,
    convnext::VARIANTS,
    densenet::VARIANTS,
    efficientnet::VARIANTS,
    googlenet::VARIANTS,
    inception::VARIANTS,
    maxvit::VARIANTS,
    mnasnet::VARIANTS,
    mobilenet::VARIANTS,
    regnet::VARIANTS,
    resnet::VARIANTS,
    shufflenet::VARIANTS,
    smallnet::VARIANTS,
    squeezenet::VARIANTS,
    swin::VARIANTS,
    vgg::VARIANTS,
    vit::VARIANTS,
];

/// What the families are written in.
mod prelude {
    pub(super) use flashover_nn::layers::{
        AdaptiveAvgPool2d, AvgPool2d, Conv2d, Dropout, Init, MaxPool2d,
    };
    pub(super) use flashover_nn::ops::Activation::{self, *};

    pub(super) use crate::graph::scale::DropPath;
    pub(super) use crate::graph::*;
    pub(super) use crate::registry::{Architecture, Family};

    /// `body` plus its input, with no activation after the sum.
    pub(super) fn residual(body: Layer) -> Layer {
        group(Wiring::Residual(Identity), vec![body])
    }

    /// A [`residual`] where `body` keeps the shape, as in the mobile families.
    pub(super) fn residual_if(keeps_shape: bool, body: Layer) -> Layer {
        if keeps_shape { residual(body) } else { body }
    }

    /// A stage's blocks, each given its input channels and stride. Only the first changes the shape.
    pub(super) fn stage(
        [ins, outs]: [usize; 2],
        [depth, stride]: [usize; 2],
        mut block: impl FnMut(usize, usize) -> Layer,
    ) -> Vec<Layer> {
        let shapes = (0..depth).map(|index| if index == 0 { (ins, stride) } else { (outs, 1) });
        shapes.map(|(ins, stride)| block(ins, stride)).collect()
    }
}
