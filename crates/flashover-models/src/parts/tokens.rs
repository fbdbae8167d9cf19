//! A vision transformer's `[N, T, C]` tokens: a class token, and then the patches row by row.

use burn::module::Param;
use burn::tensor::Tensor;
use flashover_nn::graph::{Filter, Value};

/// From `[N, H, W, C]` patches and a `[1, 1, C]` token.
pub(crate) fn with_class_token(patches: &Value, token: &Param<Tensor<3>>) -> Value {
    let [images, height, width, channels] = patches.dims();
    let rows = patches.reshape([images, height * width, channels]);
    Value::concat([patches.parameter(token), rows], 1)
}

/// `[N, C]`
pub(crate) fn class_token(tokens: &Value) -> Value {
    let [images, _, channels] = tokens.dims();
    tokens.slice(1, 0..1).reshape([images, channels])
}

/// The other tokens, in the shape of the `patches`.
pub(crate) fn patch_map(tokens: &Value, patches: &Value) -> Value {
    let [_, count, _] = tokens.dims();
    tokens.slice(1, 1..count).reshape(patches.dims::<4>())
}

/// `[1, T, C]` `positions` that were learnt on a square, for the grid of these `patches`. The
/// parameter keeps its shape, so its weights fit every size of image.
pub(crate) fn resampled(positions: &Param<Tensor<3>>, patches: &Value, filter: Filter) -> Value {
    let ([_, count, channels], [_, height, width, _]) = (positions.dims(), patches.dims());
    let (side, positions) = ((count - 1).isqrt(), patches.parameter(positions));
    if [height, width] == [side; 2] {
        return positions;
    }
    let grid = positions
        .slice(1, 1..count)
        .reshape([1, side, side, channels]);
    let grid = grid
        .resize([height, width], filter)
        .reshape([1, height * width, channels]);
    Value::concat([positions.slice(1, 0..1), grid], 1)
}
