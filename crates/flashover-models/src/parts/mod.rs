//! Pieces that several families share.

mod blocks;
mod layers;
pub(crate) mod offsets;
pub(crate) mod tokens;

/// What a family's file needs.
pub(crate) mod prelude {
    pub(crate) use burn::module::{Module, Param};
    pub(crate) use burn::tensor::{Int, Tensor};
    pub(crate) use flashover_nn::graph::{Forward, Value};
    pub(crate) use flashover_nn::layers::*;
    pub(crate) use flashover_nn::ops::Activation::{self, *};

    pub(crate) use super::blocks::*;
    pub(crate) use super::layers::*;
    pub(crate) use crate::{Architecture, Family, Model, Network, Outputs, Spec};
}
