//! What the families are written in: layers, and groups that wire them together.
//!
//! A model is a tree of [`Layer`]s. A group names its members as torchvision does, and a member
//! without a name adds nothing to its parameters' paths. So wiring and naming are independent, one
//! module type serves every family, and fusion is written once, in [`run`].

pub(crate) mod attention;
mod group;
mod parts;
mod paths;
mod run;
pub(crate) mod scale;

use burn::module::Module;
use burn::tensor::Tensor;
use flashover_nn::layers::{
    AdaptiveAvgPool2d, AvgPool2d, BatchNorm2d, Conv2d, Dropout, LayerNorm, Linear, MaxPool2d,
};
use flashover_nn::ops::Activation;

use attention::{ClassToken, GlobalAttention, Positions, RelativeAttention, SwinV2Attention};
pub(crate) use group::{Group, Wiring, group, named, numbered};
pub(crate) use parts::{ConvUnit, Kit, divisible, flatten, global_pool, pad_to, rising};
pub(crate) use run::{Pass, linear_head};
use scale::{DropPath, LayerScale};

macro_rules! layers {
    ($($variant:ident($type:ty),)*) => {
        /// A map from `[N, H, W, C]` to the same layout. Features are `[N, 1, 1, C]`.
        #[derive(Module, Debug)]
        #[allow(clippy::large_enum_variant, reason = "most layers are of the large kinds")]
        pub(crate) enum Layer {
            $($variant($type),)*
        }

        $(impl From<$type> for Layer {
            fn from(layer: $type) -> Self {
                Self::$variant(layer)
            }
        })*
    };
}

layers! {
    Group(Group),
    Conv(Conv2d),
    Linear(Linear),
    BatchNorm(BatchNorm2d),
    LayerNorm(LayerNorm),
    MaxPool(MaxPool2d),
    AvgPool(AvgPool2d),
    AdaptiveAvgPool(AdaptiveAvgPool2d),
    Activate(Activate),
    Function(Function),
    Dropout(Dropout),
    DropPath(DropPath),
    LayerScale(LayerScale),
    ClassToken(ClassToken),
    Positions(Positions),
    GlobalAttention(GlobalAttention),
    RelativeAttention(RelativeAttention),
    SwinV2Attention(SwinV2Attention),
}

impl Layer {
    /// With every probability of dropping at 0. Their training flags would not do, since
    /// [`Module::unfreeze`] sets those again.
    pub(crate) fn without_dropout(self) -> Self {
        match self {
            Self::Group(group) => group.map_members(&mut |_, it| it.without_dropout()).into(),
            Self::Dropout(_) => Dropout::new(0.0).into(),
            Self::DropPath(_) => DropPath::new(0.0).into(),
            other => other,
        }
    }
}

#[derive(Module, Debug)]
pub(crate) struct Activate {
    #[module(skip)]
    activation: Activation,
}

impl From<Activation> for Layer {
    fn from(activation: Activation) -> Self {
        Activate { activation }.into()
    }
}

/// Any other layer without parameters.
#[derive(Module, Debug)]
pub(crate) struct Function {
    #[module(skip)]
    function: fn(Tensor<4>) -> Tensor<4>,
}

pub(crate) fn function(function: fn(Tensor<4>) -> Tensor<4>) -> Layer {
    Function { function }.into()
}

/// A `Vec<Layer>` of anything that is a layer.
macro_rules! list {
    ($($layer:expr),* $(,)?) => { vec![$($crate::graph::Layer::from($layer)),*] };
}

/// Layers one after the other. `name = layer` names one, and `_ = layer` does not.
macro_rules! chain {
    ($($name:tt = $layer:expr),* $(,)?) => {
        $crate::graph::group(
            $crate::graph::Wiring::Chain,
            vec![$($crate::graph::named(stringify!($name).trim_matches('_'), $layer)),*],
        )
    };
}
pub(crate) use {chain, list};
