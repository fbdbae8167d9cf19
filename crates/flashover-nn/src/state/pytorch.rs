//! State dicts from the files that `torch.save` writes.

use std::error::Error;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use burn::tensor::{BoolStore, DType, TensorData};
use pytorch_reader::{DType as Stored, PytorchReader};
use zip::ZipArchive;

use super::StateDict;

/// How many times its size a file may unzip to, and its tensors may take. Tied weights and views
/// share their bytes, so either can rightly exceed the file.
const MAX_GROWTH: u64 = 16;
/// Bytes that may come out however small the file is. A pickle's take far more once parsed.
const UNZIPPED_ALLOWANCE: u64 = 1 << 20;
const TENSOR_ALLOWANCE: u64 = 64 << 20;

/// Every tensor in the file, named by the keys that lead to it. The pickle is parsed, never run.
pub(super) fn read(path: &Path) -> Result<StateDict, Box<dyn Error>> {
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    if let Ok(mut zip) = ZipArchive::new(BufReader::new(file)) {
        let sizes = (0..zip.len()).filter_map(|n| Some(zip.by_index_raw(n).ok()?.size()));
        check_claim("entries", sizes, UNZIPPED_ALLOWANCE + MAX_GROWTH * len)?;
    }
    let tensors = PytorchReader::new(path)?.into_tensors();
    let sizes = tensors.values().map(|tensor| tensor.byte_len() as u64);
    check_claim("tensors", sizes, TENSOR_ALLOWANCE + MAX_GROWTH * len)?;
    let mut dict = StateDict::default();
    for (name, tensor) in tensors {
        let (shape, dtype) = (tensor.shape().to_vec(), dtype(tensor.dtype()));
        let data = TensorData::try_from_bytes_vec(tensor.read()?, shape, dtype)?;
        dict.insert(name, data);
    }
    match dict.is_empty() {
        true => Err("it holds no tensors".into()),
        false => Ok(dict),
    }
}

fn check_claim(what: &str, sizes: impl Iterator<Item = u64>, allowed: u64) -> Result<(), String> {
    match sizes.fold(0, u64::saturating_add) {
        total if total > allowed => Err(format!(
            "its {what} claim {total} bytes, more than {MAX_GROWTH} times its size"
        )),
        _ => Ok(()),
    }
}

fn dtype(stored: Stored) -> DType {
    match stored {
        Stored::F64 => DType::F64,
        Stored::F32 => DType::F32,
        Stored::F16 => DType::F16,
        Stored::BF16 => DType::BF16,
        Stored::I64 => DType::I64,
        Stored::I32 => DType::I32,
        Stored::I16 => DType::I16,
        Stored::I8 => DType::I8,
        Stored::U64 => DType::U64,
        Stored::U32 => DType::U32,
        Stored::U16 => DType::U16,
        Stored::U8 => DType::U8,
        Stored::Bool => DType::Bool(BoolStore::Native),
    }
}
