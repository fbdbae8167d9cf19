//! One file a family. Each lists its variants, and builds them with torchvision's names from the
//! public layers alone.

mod airbench;
mod alexnet;
mod convnext;
mod densenet;
pub(crate) mod efficientnet;
mod googlenet;
mod inception;
mod maxvit;
mod mnasnet;
mod mobilenet;
mod regnet;
pub(crate) mod resnet;
mod shufflenet;
mod smallnet;
mod squeezenet;
mod swin;
mod vgg;
mod vit;

/// The variants of each family.
pub(crate) const FAMILIES: &[&[crate::Architecture]] = &[
    airbench::VARIANTS,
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
