//! A bias on attention for each offset between two pixels of a square window.

use burn::module::Param;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use flashover_nn::random;

/// A fresh table of `[offsets, heads]`.
pub(crate) fn offset_table(side: usize, heads: usize, device: &Device) -> Param<Tensor<2>> {
    Param::from_tensor(random::normal([(2 * side - 1).pow(2), heads], device) * 0.02)
}

/// For each query and key, the row of their offset in the table. torchvision stores it with the
/// weights.
pub(crate) fn offset_rows(side: usize, device: &Device) -> Tensor<2, Int> {
    let len = side * side;
    let row = |pair: usize| {
        let (query, key) = (pair / len, pair % len);
        let down = query / side + side - 1 - key / side;
        let across = query % side + side - 1 - key % side;
        (down * (2 * side - 1) + across) as i64
    };
    let rows = TensorData::new((0..len * len).map(row).collect(), [len, len]);
    Tensor::from_data(rows, (device, DType::I64)).without_autodiff()
}

/// `[heads, keys, queries]` from a table of `[offsets, heads]`.
pub(crate) fn bias_by_offset(table: Tensor<2>, side: usize) -> Tensor<3> {
    let (len, rows) = ((side * side) as isize, offset_rows(side, &table.device()));
    let bias = table.select(0, rows.reshape([-1])).reshape([len, len, -1]);
    bias.swap_dims(0, 2)
}
