//! Products, through cuBLASLt.
//!
//! Its matrices are column-major, so it sees each of ours as its transpose. It therefore gets
//! `outputᵀ = rightᵀ × leftᵀ`, which needs no copy, and its bias for each row is ours for each column.

use std::ffi::{c_int, c_void};
use std::ptr::{from_ref, null_mut};
use std::rc::Rc;

use super::api::cublaslt::cublasLtMatmulDescAttributes_t::*;
use super::api::cublaslt::cublasLtMatmulPreferenceAttributes_t::*;
use super::api::cublaslt::cublasLtMatrixLayoutAttribute_t::*;
use super::api::cublaslt::cublasLtReductionScheme_t::*;
use super::api::cublaslt::cudaDataType_t::{self as DataType, *};
use super::api::cublaslt::{self as sys, cublasStatus_t as Status};
use super::api::driver::CUstream;
use super::api::text;
use super::tuning::{CANDIDATES, Candidate, Offer, Plan};
use crate::backend::{ALIGNMENT, Address};
use crate::node::{Product, Type};
use crate::{Error, Result};

/// The most scratch memory that an algorithm may ask for, as NVIDIA advises for Hopper.
pub const MOST_WORKSPACE: usize = 32 << 20;

fn check(call: &str, status: Status) -> Result<()> {
    match status {
        Status::CUBLAS_STATUS_SUCCESS => Ok(()),
        Status::CUBLAS_STATUS_ALLOC_FAILED => Err(Error::OutOfMemory),
        _ => {
            // SAFETY: it returns a static string.
            let reason = unsafe { text(sys::cublasLtGetStatusString(status)) };
            Err(Error::Failed(format!(
                "{call} failed: {reason} ({status:?})"
            )))
        }
    }
}

/// Calls one of cuBLASLt's functions, and [`check`]s its result.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($name), sys::$name($($argument),*))
    };
}

/// Makes an [`Object`] with a function that takes the place for it first.
macro_rules! create {
    ($name:ident($($argument:expr),*), $destroy:ident) => {{
        let mut raw = null_mut();
        // SAFETY: the pointer is to a live handle, and the other arguments are plain values.
        unsafe { call!($name(&mut raw, $($argument),*)) }.map(|()| Object { raw, destroy: sys::$destroy })
    }};
}

/// Sets an attribute of an [`Object`], with the function for its kind.
macro_rules! set {
    ($name:ident($object:expr, $attribute:expr, $value:expr)) => {{
        let value = $value;
        // SAFETY: the object is live, and cuBLASLt copies the value after it has checked its size.
        unsafe {
            call!($name(
                $object.raw,
                $attribute,
                from_ref(&value).cast(),
                size_of_val(&value)
            ))
        }
    }};
}

/// Something that cuBLASLt has allocated.
struct Object<T> {
    raw: *mut T,
    destroy: unsafe fn(*mut T) -> Status,
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: `destroy` is for this kind of object, which is not used again.
        unsafe { (self.destroy)(self.raw) };
    }
}

type Handle = Object<sys::cublasLtContext>;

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

/// A product in cuBLASLt's terms. Making one needs no card.
pub struct Problem {
    operation: Object<sys::cublasLtMatmulDescOpaque_t>,
    layouts: [Object<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    preference: Object<sys::cublasLtMatmulPreferenceOpaque_t>,
    has_bias: bool,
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

    fn set_bias(&self, bias: Address) -> Result<()> {
        set!(cublasLtMatmulDescSetAttribute(
            self.operation,
            CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            bias
        ))
    }

    /// What the heuristics propose, with the likely best first.
    fn algorithms(&self, handle: &Handle) -> Result<Vec<sys::cublasLtMatmulHeuristicResult_t>> {
        // SAFETY: these are numbers, and a status for which zero is success.
        let mut results: [sys::cublasLtMatmulHeuristicResult_t; CANDIDATES] =
            unsafe { std::mem::zeroed() };
        let ([a, b, d], mut count) = (self.layouts.each_ref().map(|it| it.raw), 0);
        // SAFETY: all objects are live, and `results` has the room that is stated.
        unsafe {
            call!(cublasLtMatmulAlgoGetHeuristic(
                handle.raw,
                self.operation.raw,
                a,
                b,
                d,
                d,
                self.preference.raw,
                CANDIDATES as c_int,
                results.as_mut_ptr(),
                &mut count
            ))
        }?;
        let results = results.into_iter().take(count as usize);
        Ok(results
            .filter(|it| it.state == Status::CUBLAS_STATUS_SUCCESS)
            .collect())
    }
}

pub struct Cublas {
    handle: Rc<Handle>,
}

impl Cublas {
    /// For the card whose context is current.
    pub fn new() -> Result<Self> {
        let handle = Rc::new(create!(cublasLtCreate(), cublasLtDestroy)?);
        Ok(Self { handle })
    }

    /// The algorithms for a product whose factors are of `dtype`.
    pub fn offer(&self, product: &Product, dtype: Type) -> Result<Offer> {
        let problem = Rc::new(Problem::new(product, dtype)?);
        let algorithms = match problem.algorithms(&self.handle) {
            Ok(algorithms) => algorithms,
            Err(error) => return Ok(Offer::refused(error)),
        };
        let candidates = algorithms.into_iter().map(|it| {
            let plan = ProductPlan {
                algorithm: it.algo,
                workspace: it.workspaceSize,
                problem: problem.clone(),
                handle: self.handle.clone(),
            };
            Candidate {
                is_fallback: false,
                is_compiled: false,
                build: Box::new(|| Ok(Box::new(plan))),
            }
        });
        Ok(Offer {
            candidates: candidates.collect(),
            refusal: None,
        })
    }
}

struct ProductPlan {
    algorithm: sys::cublasLtMatmulAlgo_t,
    workspace: usize,
    problem: Rc<Problem>,
    handle: Rc<Handle>,
}

impl Plan for ProductPlan {
    fn workspace(&self) -> usize {
        self.workspace
    }

    unsafe fn run(&self, operands: &[Address], workspace: Address, stream: CUstream) -> Result<()> {
        let problem = &self.problem;
        if problem.has_bias {
            problem.set_bias(operands[2])?;
        }
        let [left, right, output, workspace] = [
            operands[0],
            operands[1],
            operands[operands.len() - 1],
            workspace,
        ]
        .map(|it| it as *mut c_void);
        let [a, b, d] = problem.layouts.each_ref().map(|it| it.raw);
        // It writes `one × product + zero × output`, and with that zero reads no output.
        let [one, zero] = [&1.0_f32, &0.0].map(|it| from_ref(it).cast());
        // SAFETY: the caller vouches for the memory and the stream, and `self` keeps the rest.
        unsafe {
            call!(cublasLtMatmul(
                self.handle.raw,
                problem.operation.raw,
                one,
                right,
                a,
                left,
                b,
                zero,
                output,
                d,
                output,
                d,
                &self.algorithm,
                workspace,
                self.workspace,
                stream.cast()
            ))
        }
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
