//! Products, through cuBLASLt.

mod object;
mod problem;

use std::ffi::{c_int, c_void};
use std::ptr::from_ref;
use std::rc::Rc;

use self::object::{Object, call, create};
pub use self::problem::Problem;
use super::api::cublaslt::{self as sys, cublasStatus_t as Status};
use super::api::driver::CUstream;
use super::tuning::{CANDIDATES, Candidate, Offer, Plan};
use crate::Result;
use crate::backend::Address;
use crate::node::{Product, Type};

/// The most scratch memory that an algorithm may ask for, as NVIDIA advises for Hopper.
pub const MOST_WORKSPACE: usize = 32 << 20;

type Handle = Object<sys::cublasLtContext>;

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
        let algorithms = match self.algorithms(&problem) {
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

    /// What the heuristics propose, with the likely best first.
    fn algorithms(&self, problem: &Problem) -> Result<Vec<sys::cublasLtMatmulHeuristicResult_t>> {
        // SAFETY: these are numbers, and a status for which zero is success.
        let mut results: [sys::cublasLtMatmulHeuristicResult_t; CANDIDATES] =
            unsafe { std::mem::zeroed() };
        let ([a, b, d], mut count) = (problem.layouts.each_ref().map(|it| it.raw), 0);
        // SAFETY: all objects are live, and `results` has the room that is stated.
        unsafe {
            call!(cublasLtMatmulAlgoGetHeuristic(
                self.handle.raw,
                problem.operation.raw,
                a,
                b,
                d,
                d,
                problem.preference.raw,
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
