//! Copying a permuted tensor into the order of its axes.
//!
//! Every filter is permuted on its way to and from a file, and Burn's own copy would take most of
//! the time of a save.

use burn::backend::Flex;
use burn::tensor::{DType, Tensor, TensorData};
use rayon::prelude::*;

use crate::device::is_gpu;

/// Rows are written so many at a time, which uses a whole cache line of the source.
const ROWS: usize = 16;

/// What `tensor.into_data()` gives.
pub(crate) fn ordered_data<const D: usize>(tensor: Tensor<D>) -> TensorData {
    let is_plain = !is_gpu(&tensor.device()) && tensor.dtype() == DType::F32 && D > 1;
    let on_cpu = is_plain.then(|| (tensor.clone().without_autodiff()).try_into_primitive::<Flex>());
    let Some(view) = on_cpu.and_then(Result::ok).filter(|view| {
        let layout = view.layout();
        !layout.is_contiguous() && layout.has_positive_strides() && layout.num_elements() > 0
    }) else {
        return tensor.into_data();
    };
    let (shape, strides) = (tensor.dims(), view.layout().strides());
    let source = &view.storage::<f32>()[view.layout().start_offset()..];
    // As a matrix, whose neighbouring rows are near each other in the source.
    let split = if strides[0] == 1 { 1 } else { D - 1 };
    let rows = offsets(&shape[..split], &strides[..split]);
    let columns = offsets(&shape[split..], &strides[split..]);

    let mut values = vec![0.0; rows.len() * columns.len()];
    let blocks = values.par_chunks_mut(ROWS * columns.len());
    blocks.zip(rows.par_chunks(ROWS)).for_each(|(block, rows)| {
        for (x, column) in columns.iter().enumerate() {
            for (y, row) in rows.iter().enumerate() {
                block[y * columns.len() + x] = source[row + column];
            }
        }
    });
    TensorData::new(values, shape)
}

/// Where each element along these axes lies.
fn offsets(shape: &[usize], strides: &[isize]) -> Vec<usize> {
    shape
        .iter()
        .zip(strides)
        .fold(vec![0], |starts, (&len, &stride)| {
            let along = |start| (0..len).map(move |at| start + at * stride as usize);
            starts.into_iter().flat_map(along).collect()
        })
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;

    #[test]
    fn it_gives_what_burn_gives_for_any_view() {
        for shape in [[3, 3, 5, 37], [1, 1, 19, 16], [17, 2, 1, 3]] {
            let values = Vec::from_iter((0..shape.iter().product()).map(|at: usize| at as f32));
            let whole = Tensor::<4>::from_data(TensorData::new(values, shape), &Device::flex());
            for view in [
                whole.clone(),
                whole.clone().narrow(3, 1, 2),
                whole.flip([3]),
            ] {
                for axes in [[0, 1, 2, 3], [3, 2, 0, 1], [2, 3, 1, 0], [1, 3, 0, 2]] {
                    let permuted = view.clone().permute(axes);
                    assert_eq!(ordered_data(permuted.clone()), permuted.into_data());
                }
            }
        }
    }
}
