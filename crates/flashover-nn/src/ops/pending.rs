//! A norm's output that need not be written.

use burn::tensor::Tensor;

use super::narrow::{self, is_narrow, widened};
use super::norm::{Normalize, batch_norm};
use super::span::FLOAT;
use super::stack::Stack;

/// Images whose batch norm and activation may be still to come.
///
/// A convolution or a max pool applies them as it reads, and again in the backward pass. That saves
/// two passes over memory, and the memory itself. Any tensor converts into one.
#[derive(Debug)]
#[must_use]
pub struct Pending {
    /// The images before the norm, which may be [narrow], or the token of `stack`.
    pub(crate) tensor: Tensor<4>,
    pub(crate) shape: [usize; 4],
    /// With its weight and bias.
    pub(crate) norm: Option<(Normalize, [Tensor<1>; 2])>,
    /// Where the images are the first channels of a wider buffer, and a norm is to come.
    pub(crate) stack: Option<Stack>,
}

impl From<Tensor<4>> for Pending {
    fn from(tensor: Tensor<4>) -> Self {
        Self {
            shape: tensor.dims(),
            tensor,
            norm: None,
            stack: None,
        }
    }
}

impl Pending {
    /// The images, with everything applied.
    pub fn into_tensor(self) -> Tensor<4> {
        widened(self.into_stored())
    }

    /// The same, which may be in bf16. Only a convolution, a batch norm or a pool can take that.
    pub fn into_stored(self) -> Tensor<4> {
        self.plus(None)
    }

    /// Images that have nothing to come are [`narrow::narrowed`].
    pub(crate) fn narrowed(self) -> Self {
        match self.norm {
            Some(_) => self,
            None => narrow::narrowed(self.tensor).into(),
        }
    }

    /// With `residual` added between the norm, which there must then be, and the activation.
    pub(crate) fn plus(self, residual: Option<Tensor<4>>) -> Tensor<4> {
        let input = match self.stack {
            Some(stack) => stack.read(self.tensor, self.shape[3]),
            None => self.tensor,
        };
        let residual = residual.map(|it| narrow::stored(it, is_narrow(&input)));
        match self.norm {
            Some((normalize, parameters)) => batch_norm(normalize, input, parameters, residual),
            None => input,
        }
    }

    /// The same with nothing left to come.
    pub(crate) fn written(self) -> Self {
        self.into_stored().into()
    }

    pub(crate) fn is_narrow(&self) -> bool {
        (self.stack.as_ref()).map_or_else(|| is_narrow(&self.tensor), |stack| stack.is_narrow)
    }

    /// The bytes of a value.
    pub(crate) fn value_size(&self) -> usize {
        if self.is_narrow() { FLOAT / 2 } else { FLOAT }
    }

    fn any(&self, of_images: fn(&Tensor<4>) -> bool, of_parameter: fn(&Tensor<1>) -> bool) -> bool {
        let mut parameters = self.norm.iter().flat_map(|(_, parameters)| parameters);
        of_images(&self.tensor) || parameters.any(of_parameter)
    }

    pub(crate) fn is_tracked(&self) -> bool {
        self.any(Tensor::is_tracked, Tensor::is_tracked)
    }

    pub(crate) fn is_autodiff(&self) -> bool {
        self.any(Tensor::is_autodiff, Tensor::is_autodiff)
    }
}
