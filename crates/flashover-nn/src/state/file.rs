//! State dicts as safetensors files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::thread;

use burn::tensor::{BoolStore, DType, TensorData};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::{StateDict, pytorch, write_atomically, write_seekable};
use crate::{Error, Result};

/// The limit of the format.
const MAX_HEADER_BYTES: u64 = 100_000_000;

const DTYPES: [(DType, Dtype); 13] = [
    (DType::F64, Dtype::F64),
    (DType::F32, Dtype::F32),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::I64, Dtype::I64),
    (DType::I32, Dtype::I32),
    (DType::I16, Dtype::I16),
    (DType::I8, Dtype::I8),
    (DType::U64, Dtype::U64),
    (DType::U32, Dtype::U32),
    (DType::U16, Dtype::U16),
    (DType::U8, Dtype::U8),
    (DType::Bool(BoolStore::Native), Dtype::BOOL),
];

pub(crate) fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::failure(format!("cannot write {}: {cause}", path.display()))
}

impl StateDict {
    /// Reads a safetensors file or any file of `torch.save`, whichever its content is.
    ///
    /// A tensor in nested dictionaries is named by their keys, as in `state_dict.fc.weight`.
    /// Nothing in a pickle is run, and what is no tensor is passed over. Two entries of the
    /// metadata, each a JSON object of texts, can tell of the rest:
    ///
    /// - `pytorch.entries`: a checkpoint's outermost keys, such as `arch`, and the attributes of
    ///   the objects under them, such as `args.model`. Each has its text or integer, or else `""`.
    /// - `pytorch.unread`: the tensors that are left out, such as sparse ones, each with the cause.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let shown = path.display();
        let unreadable = |cause| Error::bad_input(format!("cannot read {shown}: {cause}"));
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        // In safetensors, a JSON header follows its 8-byte length.
        if file.fill_buf().map_err(unreadable)?.get(8) != Some(&b'{') {
            return pytorch::read(path).map_err(|cause| {
                Error::bad_input(format!(
                    "{shown} is neither safetensors nor a whole PyTorch file: {cause}"
                ))
            });
        }
        Self::deserialize(file).map_err(|cause| {
            Error::bad_input(format!("{shown} is not a whole safetensors file: {cause}"))
        })
    }

    /// The library's own reader needs all of the file in memory, beside the tensors.
    fn deserialize(mut file: impl Read) -> Result<Self, Box<dyn std::error::Error>> {
        let mut len = [0; 8];
        file.read_exact(&mut len)?;
        let header: Metadata = match u64::from_le_bytes(len) {
            len @ ..=MAX_HEADER_BYTES => serde_json::from_slice(&read_part(&mut file, len)?)?,
            len => return Err(format!("its header claims {len} bytes").into()),
        };
        let mut dict = Self::default();
        dict.metadata
            .extend(header.metadata().clone().unwrap_or_default());
        let mut tensors: Vec<_> = header.tensors().into_iter().collect();
        // The library has checked that they follow each other and fit their shapes.
        tensors.sort_by_key(|(_, info)| info.data_offsets);
        for (name, info) in tensors {
            let known = DTYPES.iter().find(|(_, stored)| *stored == info.dtype);
            let (dtype, _) =
                known.ok_or_else(|| format!("{name} has the unsupported type {}", info.dtype))?;
            let (start, end) = info.data_offsets;
            let mut bytes = read_part(&mut file, (end - start) as u64)?;
            if info.dtype == Dtype::BOOL {
                // Any byte but 0 is true in PyTorch, while Burn panics on those above 1.
                bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
            }
            let data = TensorData::try_from_bytes_vec(bytes, info.shape.clone(), *dtype)?;
            dict.insert(name, data);
        }
        if file.read(&mut [0])? > 0 {
            return Err("it goes on after its last tensor".into());
        }
        Ok(dict)
    }

    /// Writes a safetensors file with [`write_atomically`].
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        write_atomically(path, |file| self.serialize(file))
            .map_err(|cause| cannot_write(path, &cause))
    }

    /// Like [`write`](Self::write), to several files at once. They are replaced in this order, and
    /// none after one that fails.
    #[doc(hidden)]
    pub fn write_each(&self, paths: &[PathBuf]) -> Result<()> {
        let (path, earlier) = match paths {
            [] => return Ok(()),
            [only] => return self.write(only),
            [earlier @ .., path] => (path, earlier),
        };
        thread::scope(|scope| {
            let (others, mut before) = (scope.spawn(|| self.write_each(earlier)), Ok(()));
            let written = write_seekable(path, |file| {
                let own = self.serialize(file).and_then(|()| file.flush());
                let own = own.and_then(|()| file.get_ref().sync_all());
                before = others.join().expect("writing does not panic");
                own.and(
                    before
                        .as_ref()
                        .copied()
                        .map_err(|_| io::ErrorKind::Other.into()),
                )
            });
            before.and(written.map_err(|cause| cannot_write(path, &cause)))
        })
    }

    /// The library's own writer neither syncs the file nor lets other users read it.
    fn serialize(&self, file: &mut dyn Write) -> io::Result<()> {
        // Widest types first, so that every tensor is aligned in a mapped file.
        let mut tensors: Vec<_> = self.iter().collect();
        tensors.sort_by_key(|(_, data)| std::cmp::Reverse(data.dtype().size()));
        let mut infos = Vec::new();
        let mut end = 0;
        for (name, data) in &tensors {
            let known = DTYPES.iter().find(|(dtype, _)| *dtype == data.dtype());
            let unsupported = || {
                io::Error::other(format!(
                    "{name} has the unsupported type {:?}",
                    data.dtype()
                ))
            };
            let start = end;
            end += data.as_bytes().len();
            let info = TensorInfo {
                dtype: known.ok_or_else(unsupported)?.1,
                shape: data.shape().to_vec(),
                data_offsets: (start, end),
            };
            infos.push((name.to_string(), info));
        }
        let text = (!self.metadata.is_empty()).then(|| self.metadata.clone().into_iter().collect());
        let header = Metadata::new(text, infos).map_err(io::Error::other)?;
        let mut header = serde_json::to_value(header)?;
        // The library keeps these in a hash map, so equal state dicts would give unequal files.
        if let Some(text) = header.get_mut("__metadata__") {
            text.sort_all_objects();
        }
        let mut header = serde_json::to_vec(&header)?;
        header.resize(header.len().next_multiple_of(8), b' ');
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        tensors
            .iter()
            .try_for_each(|(_, data)| file.write_all(data.as_bytes()))
    }
}

/// The next `len` bytes. A claim that the file does not make good takes no memory.
fn read_part(file: impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len.min(16 << 20) as usize);
    match file.take(len).read_to_end(&mut bytes)? as u64 == len {
        true => Ok(bytes),
        false => Err(io::Error::other("it is cut short")),
    }
}
