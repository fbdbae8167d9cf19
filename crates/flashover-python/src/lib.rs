//! `flashover._native`, which the package in `python/flashover` wraps. `_native.pyi` has its types.
#![cfg(feature = "python")]

mod call;
mod model;

use flashover::nn::cpu::BestFit;
use flashover::profile::CountingAllocator;
use mimalloc::MiMalloc;

// The binary's, for the same speed. Python's own objects do not pass through it.
#[global_allocator]
static ALLOCATOR: CountingAllocator<BestFit<MiMalloc>> =
    CountingAllocator::new(BestFit::new(MiMalloc));

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;
    use std::process::ExitCode;

    use flashover::cli::Parent;
    use flashover::{data, dist, python};
    use pyo3::prelude::*;

    use crate::call::exception;
    #[pymodule_export]
    use crate::model::Model;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let path = module.py().import("sys")?.getattr("path")?;
        // It may hold other things than paths, which Python passes over too.
        let folders = path.try_iter()?.filter_map(|it| it.ok()?.extract().ok());
        flashover_cuda::native::set_python_path(folders.collect());
        Ok(())
    }

    /// Runs a command line, as all that this process does, and returns its exit status. Further
    /// ranks start as `python` with the `prefix` and the same `arguments`.
    #[pyfunction]
    fn main(py: Python, python: PathBuf, prefix: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        dist::relaunch_as(python, [prefix, arguments.clone()].concat());
        // As in the binary, memory is kept from step to step.
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
        let status = py.detach(|| flashover::run_image_commands(arguments));
        // An `ExitCode` does not tell its number.
        ((0..=u8::MAX).find(|&number| ExitCode::from(number) == status)).unwrap_or(1)
    }

    /// Has `main` report to the process that started this one.
    #[pyfunction]
    fn attach_parent(wants_rows: bool, draws_bar: bool) -> PyResult<()> {
        Ok(Parent::attach(wants_rows, draws_bar)?)
    }

    /// Loads NVIDIA's libraries as opening a GPU would, which shows an installation without one.
    #[pyfunction]
    fn load_cuda_libraries() -> PyResult<()> {
        flashover_cuda::native::check_libraries().map_err(|error| exception(&error.into()))
    }

    #[pyfunction]
    fn is_repeated(key: &str) -> bool {
        python::is_repeated(key)
    }

    #[pyfunction]
    fn report_of(folder: PathBuf) -> PathBuf {
        python::page_of(&folder)
    }

    #[pyfunction]
    fn cache_folder() -> PyResult<PathBuf> {
        data::download::cache_folder().map_err(|error| exception(&error.into()))
    }
}
