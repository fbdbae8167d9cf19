//! A product in cuBLASLt's terms.
//!
//! Its matrices are column-major, so it sees each of ours as its transpose. It therefore gets
//! `outputᵀ = rightᵀ × leftᵀ`, which needs no copy. Its bias for each row is ours for each column.

use super::MOST_WORKSPACE;
use super::object::{Object, call, create, set};
use crate::backend::{ALIGNMENT, Address};
use crate::native::api::cublaslt as sys;
use crate::native::api::cublaslt::cublasLtMatmulDescAttributes_t::*;
use crate::native::api::cublaslt::cublasLtMatmulPreferenceAttributes_t::*;
use crate::native::api::cublaslt::cublasLtMatrixLayoutAttribute_t::*;
use crate::native::api::cublaslt::cublasLtReductionScheme_t::*;
use crate::native::api::cublaslt::cudaDataType_t::{self as DataType, *};
use crate::node::{Product, Type};
use crate::{Error, Result};

/// A batch of matrices as cuBLASLt sees it, and the flag by which it uses them.
#[derive(Clone, Copy, Debug)]
struct Matrices {
    rows: usize,
    columns: usize,
    dtype: Type,
    is_transposed: bool,
}

impl Matrices {
    /// The first factor, which is our right one, the second factor, and the output.
    fn of(product: &Product, dtype: Type) -> [Self; 3] {
        let stored = |height, width, dtype, is_transposed| {
            let (rows, columns) = if is_transposed {
                (height, width)
            } else {
                (width, height)
            };
            Self {
                rows,
                columns,
                dtype,
                is_transposed,
            }
        };
        let [left, right] = product.transposed;
        [
            stored(product.depth, product.columns, dtype, right),
            stored(product.rows, product.depth, dtype, left),
            stored(product.rows, product.columns, product.output, false),
        ]
    }

    fn layout(self, batch: i32) -> Result<Object<sys::cublasLtMatrixLayoutOpaque_t>> {
        let (dtype, rows, columns) = (convert(self.dtype), self.rows as u64, self.columns as u64);
        let layout = create!(
            cublasLtMatrixLayoutCreate(dtype, rows, columns, rows as i64),
            cublasLtMatrixLayoutDestroy
        )?;
        if batch > 1 {
            let stride = (rows * columns) as i64;
            set!(cublasLtMatrixLayoutSetAttribute(
                layout,
                CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                batch
            ))?;
            set!(cublasLtMatrixLayoutSetAttribute(
                layout,
                CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                stride
            ))?;
        }
        Ok(layout)
    }

    /// What the address of every matrix in the batch is a multiple of.
    fn alignment(self, batch: usize) -> u32 {
        let stride = if batch > 1 {
            self.rows * self.columns * self.dtype.size()
        } else {
            0
        };
        1 << (stride | ALIGNMENT).trailing_zeros()
    }
}

fn convert(dtype: Type) -> DataType {
    match dtype {
        Type::F32 => CUDA_R_32F,
        Type::F16 => CUDA_R_16F,
        Type::BF16 => CUDA_R_16BF,
        Type::I32 => CUDA_R_32I,
    }
}

/// Making one needs no card.
pub struct Problem {
    pub(super) operation: Object<sys::cublasLtMatmulDescOpaque_t>,
    pub(super) layouts: [Object<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    pub(super) preference: Object<sys::cublasLtMatmulPreferenceOpaque_t>,
    pub(super) has_bias: bool,
}

impl Problem {
    pub fn new(product: &Product, dtype: Type) -> Result<Self> {
        let is_valid = dtype != Type::I32
            && [dtype, Type::F32].contains(&product.output)
            && ![product.batch, product.rows, product.depth, product.columns].contains(&0)
            && (product.batch == 1 || !product.bias);
        let (true, Ok(batch)) = (is_valid, i32::try_from(product.batch)) else {
            return Err(Error::Failed(format!(
                "{product:?} of {dtype:?} is not a valid product"
            )));
        };
        let matrices @ [a, b, d] = Matrices::of(product, dtype);

        // Unlike `CUBLAS_COMPUTE_32F_FAST_TF32`, this does not round the factors.
        let sums = sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
        let operation = create!(
            cublasLtMatmulDescCreate(sums, CUDA_R_32F),
            cublasLtMatmulDescDestroy
        )?;
        // `CUBLAS_OP_N` is 0, and `CUBLAS_OP_T` is 1.
        let mut settings = vec![
            (CUBLASLT_MATMUL_DESC_TRANSA, u32::from(a.is_transposed)),
            (CUBLASLT_MATMUL_DESC_TRANSB, u32::from(b.is_transposed)),
        ];
        if product.bias {
            let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS;
            settings.push((CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32));
            settings.push((CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, convert(d.dtype) as u32));
        }
        for (name, value) in settings {
            set!(cublasLtMatmulDescSetAttribute(operation, name, value))?;
        }

        let preference = create!(
            cublasLtMatmulPreferenceCreate(),
            cublasLtMatmulPreferenceDestroy
        )?;
        set!(cublasLtMatmulPreferenceSetAttribute(
            preference,
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            MOST_WORKSPACE as u64
        ))?;
        // The other ways to split the depth keep partial sums in the output's type.
        let schemes = match d.dtype {
            Type::F32 => CUBLASLT_REDUCTION_SCHEME_MASK,
            _ => CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
        };
        let alignments = matrices.map(|it| it.alignment(product.batch));
        for (name, value) in [
            (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes as u32),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[2]),
        ] {
            set!(cublasLtMatmulPreferenceSetAttribute(
                preference, name, value
            ))?;
        }

        let problem = Self {
            operation,
            layouts: [a.layout(batch)?, b.layout(batch)?, d.layout(batch)?],
            preference,
            has_bias: product.bias,
        };
        if product.bias {
            // The heuristics read only this address's alignment.
            problem.set_bias(ALIGNMENT as Address)?;
        }
        Ok(problem)
    }

    pub(super) fn set_bias(&self, bias: Address) -> Result<()> {
        set!(cublasLtMatmulDescSetAttribute(
            self.operation,
            CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            bias
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCT: Product = Product {
        batch: 1,
        rows: 2,
        depth: 3,
        columns: 5,
        transposed: [false; 2],
        bias: false,
        output: Type::F32,
    };

    /// Where cuBLASLt finds a factor's value, after it has applied the flag.
    fn position(it: Matrices, row: usize, column: usize) -> usize {
        let (row, column) = if it.is_transposed {
            (column, row)
        } else {
            (row, column)
        };
        assert!(row < it.rows && column < it.columns);
        row + column * it.rows
    }

    #[test]
    fn the_column_major_product_reads_and_writes_our_row_major_values() {
        let Product {
            rows,
            depth,
            columns,
            ..
        } = PRODUCT;
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            let [a, b, d] = Matrices::of(
                &Product {
                    transposed,
                    ..PRODUCT
                },
                Type::F32,
            );
            for i in 0..rows * depth * columns {
                let (row, k, column) = (i / columns / depth, i / columns % depth, i % columns);
                let left = if transposed[0] {
                    k * rows + row
                } else {
                    row * depth + k
                };
                let right = if transposed[1] {
                    column * depth + k
                } else {
                    k * columns + column
                };
                assert_eq!(position(a, column, k), right);
                assert_eq!(position(b, k, row), left);
                assert_eq!(position(d, column, row), row * columns + column);
            }
        }
    }

    #[test]
    fn odd_sizes_lower_the_alignment_only_in_a_batch() {
        let matrices = Matrices::of(&PRODUCT, Type::F16);
        assert_eq!(matrices.map(|it| it.alignment(1)), [256; 3]);
        assert_eq!(matrices.map(|it| it.alignment(2)), [2, 4, 8]);
    }
}
