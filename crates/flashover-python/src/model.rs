//! A loaded model, in Python's types.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flashover::python::{Loaded, Output};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;

use crate::call::call;

#[pyclass(frozen, module = "flashover._native")]
pub struct Model(Arc<Loaded>);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, options: Vec<OsString>) -> PyResult<Self> {
        call(py, |_| Ok(Self(Loaded::open(options)?.into())))
    }

    #[getter]
    fn arch(&self) -> &str {
        &self.0.card().architecture
    }

    #[getter]
    fn classes(&self) -> Vec<String> {
        self.0.classes()
    }

    #[getter]
    fn file(&self) -> Option<&Path> {
        self.0.file()
    }

    #[getter]
    fn batch_size(&self) -> usize {
        self.0.batch_size()
    }

    #[getter]
    fn image_size(&self) -> usize {
        self.0.card().preprocessing.image_size
    }

    #[getter]
    fn ignores_exif(&self) -> bool {
        self.0.card().preprocessing.decoding.ignore_exif
    }

    fn of_files<'py>(
        &self,
        py: Python<'py>,
        files: Vec<PathBuf>,
        features: bool,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let model = self.0.clone();
        let rows = call(py, move |is_cancelled| {
            model.of_files(&files, output(features), is_cancelled)
        })?;
        bytes_of(py, &rows)
    }

    fn of_pixels<'py>(
        &self,
        py: Python<'py>,
        images: Vec<(PyBackedBytes, [usize; 3])>,
        features: bool,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let model = self.0.clone();
        let rows = call(py, move |_| {
            let images = Vec::from_iter(images.iter().map(|(values, shape)| (&**values, *shape)));
            model.of_pixels(&images, output(features))
        })?;
        bytes_of(py, &rows)
    }
}

fn output(features: bool) -> Output {
    match features {
        true => Output::Features,
        false => Output::Probabilities,
    }
}

/// NumPy wraps these without a copy, so the crate needs no bindings to it.
fn bytes_of<'py>(py: Python<'py>, values: &[f32]) -> PyResult<Bound<'py, PyByteArray>> {
    PyByteArray::new_with(py, size_of_val(values), |bytes| {
        for (four, value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
            *four = value.to_ne_bytes();
        }
        Ok(())
    })
}
