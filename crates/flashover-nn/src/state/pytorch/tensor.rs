//! The ways in which PyTorch has pickled a tensor, and reading one from its storage.

use std::collections::HashMap;

use burn::tensor::{BoolStore, DType, TensorData};

use super::Result;
use super::pickle::{Id, Object, Pickle, Value};

pub(super) const MAX_RANK: usize = 64;

/// The start of the name of a storage's class, the name of its `torch.dtype`, and ours.
const TYPES: [(&str, &str, DType); 13] = [
    ("Double", "float64", DType::F64),
    ("Float", "float32", DType::F32),
    ("Half", "float16", DType::F16),
    ("BFloat16", "bfloat16", DType::BF16),
    ("Long", "int64", DType::I64),
    ("Int", "int32", DType::I32),
    ("Short", "int16", DType::I16),
    ("Char", "int8", DType::I8),
    ("UInt64", "uint64", DType::U64),
    ("UInt32", "uint32", DType::U32),
    ("UInt16", "uint16", DType::U16),
    ("Byte", "uint8", DType::U8),
    ("Bool", "bool", DType::Bool(BoolStore::Native)),
];

/// A tensor, or the end of a sentence that says why it cannot be read.
pub(super) type Tensor = std::result::Result<View, &'static str>;

/// The tensors that the tar format lists outside its pickle, by key.
pub(super) type Table = HashMap<String, Tensor>;

const MALFORMED: &str = "is damaged, or has no storage";

/// `Float` for `torch.FloatStorage` or `torch.cuda.FloatStorage`.
fn type_name(storage_class: &str) -> Option<&str> {
    storage_class.rsplit('.').next()?.strip_suffix("Storage")
}

/// The type of the values in a storage of this class, if Burn has it.
pub(super) fn dtype(storage_class: &str) -> Option<DType> {
    let name = type_name(storage_class)?;
    TYPES.iter().find(|row| row.0 == name).map(|row| row.2)
}

/// The bytes of each value in a storage of this class, even if it cannot be read.
pub(super) fn element_size(storage_class: &str) -> Option<u64> {
    Some(match type_name(storage_class)? {
        "ComplexDouble" => 16,
        "ComplexFloat" => 8,
        "QInt32" => 4,
        "Untyped" | "QInt8" | "QUInt8" | "QUInt4x2" | "QUInt2x4" => 1,
        _ => dtype(storage_class)?.size() as u64,
    })
}

/// Where a tensor's values lie in a storage. The offset and the strides count values.
#[derive(Clone)]
pub(super) struct View {
    storage: String,
    dtype: DType,
    offset: u64,
    shape: Vec<u64>,
    strides: Vec<u64>,
}

impl View {
    pub fn new(
        storage: String,
        dtype: Option<DType>,
        offset: u64,
        [shape, strides]: [Vec<u64>; 2],
    ) -> Tensor {
        let dtype = dtype.ok_or("has an unsupported type, such as complex or 8-bit floats")?;
        // Even an empty tensor's other sides are multiplied somewhere.
        let bytes = (shape.iter()).try_fold(dtype.size() as u64, |bytes, &side| {
            bytes.checked_mul(side.max(1))
        });
        if shape.len() != strides.len() || bytes.is_none_or(|n| isize::try_from(n).is_err()) {
            return Err(MALFORMED);
        }
        Ok(Self {
            storage,
            dtype,
            offset,
            shape,
            strides,
        })
    }

    pub fn storage(&self) -> &str {
        &self.storage
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn byte_len(&self) -> u64 {
        self.shape.iter().product::<u64>() * self.dtype.size() as u64
    }

    /// Its values in row-major order. The last reader of a storage may take it, to save a copy.
    pub fn read(&self, storage: &mut Vec<u8>, is_last: bool) -> Result<TensorData> {
        let len = self.byte_len() as usize;
        let mut bytes = Vec::new();
        if len > 0 {
            self.check_bounds(storage.len())?;
            let (run, axes) = self.runs();
            if is_last && axes.is_empty() && run == storage.len() {
                bytes = std::mem::take(storage);
            } else {
                bytes.try_reserve_exact(len)?;
                let start = self.offset as usize * self.dtype.size();
                gather(&storage[start..], &axes, run, &mut bytes);
            }
        }
        if self.dtype.is_bool() {
            // Any byte but 0 is true in PyTorch, while Burn panics on those above 1.
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        let shape: Vec<_> = self.shape.iter().map(|&side| side as usize).collect();
        Ok(TensorData::try_from_bytes_vec(bytes, shape, self.dtype)?)
    }

    fn check_bounds(&self, storage_len: usize) -> Result<()> {
        let last = (self.shape.iter().zip(&self.strides))
            .map(|(side, &stride)| (side - 1).saturating_mul(stride))
            .fold(self.offset, u64::saturating_add);
        match last < (storage_len / self.dtype.size()) as u64 {
            true => Ok(()),
            false => Err("it reaches past the end of its storage".into()),
        }
    }

    /// The bytes that the innermost axes cover without a gap, and the length and the stride in
    /// bytes of each other axis.
    fn runs(&self) -> (usize, Vec<[usize; 2]>) {
        let size = self.dtype.size();
        let mut axes: Vec<_> = (self.shape.iter().zip(&self.strides))
            .filter(|&(&side, _)| side > 1)
            .map(|(&side, &stride)| [side as usize, stride as usize * size])
            .collect();
        let mut run = size;
        while let Some([side, _]) = axes.pop_if(|[_, stride]| *stride == run) {
            run *= side;
        }
        (run, axes)
    }
}

fn gather(storage: &[u8], axes: &[[usize; 2]], run: usize, bytes: &mut Vec<u8>) {
    match axes {
        [] => bytes.extend_from_slice(&storage[..run]),
        [[side, stride], inner @ ..] => {
            (0..*side).for_each(|index| gather(&storage[index * stride..], inner, run, bytes));
        }
    }
}

/// The tensor that the value `id` stands for, if it is one.
pub(super) fn recognize(pickle: &Pickle, table: &Table, mut id: Id) -> Option<Tensor> {
    // A parameter wraps a tensor. The count ends a cycle of wrappers.
    for _ in 0..4 {
        let object = match pickle.get(id) {
            Value::Persistent(key) => return table.get(pickle.name(*key)?).cloned(),
            Value::Object(object) => object,
            _ => return None,
        };
        let (callable, arguments) = call(pickle, object)?;
        let state = pickle.list(object.state);
        let name = callable.strip_prefix("torch.")?.rsplit('.').next()?;
        id = match name {
            "_rebuild_parameter"
            | "_rebuild_parameter_with_state"
            | "_rebuild_device_tensor_from_cpu_tensor" => *arguments.first()?,
            // Before PyTorch 0.4, the tensor is the first part of the state. In 0.4.1 it is an
            // argument.
            "Parameter" | "Variable" => *state.first().or(arguments.first())?,
            "_rebuild_tensor" | "_rebuild_tensor_v2" => {
                return Some(view(pickle, arguments, false));
            }
            "_rebuild_tensor_v3" => return Some(view(pickle, arguments, true)),
            // Early in 2017, a `torch.FloatTensor` had as its state what those have as arguments.
            _ if name.ends_with("Tensor") && state.len() == 4 => {
                return Some(view(pickle, state, false));
            }
            _ if name.starts_with("_rebuild_") => {
                return Some(Err("is sparse, quantized, nested or without values"));
            }
            _ => return None,
        };
    }
    None
}

/// The function that makes `object`, and its arguments. A subclass of `Tensor` passes both on.
fn call<'a>(pickle: &'a Pickle, object: &Object) -> Option<(&'a str, &'a [Id])> {
    match (pickle.name(object.callable)?, pickle.list(object.arguments)) {
        (name, &[inner, _class, arguments, _state]) if name.contains("._rebuild_from_type") => {
            Some((pickle.name(inner)?, pickle.list(arguments)))
        }
        call => Some(call),
    }
}

/// From a storage, an offset, a shape and strides. Two arguments about gradients may follow, then
/// the type if `has_dtype`, and then flags.
fn view(pickle: &Pickle, arguments: &[Id], has_dtype: bool) -> Tensor {
    let &[storage, offset, shape, strides, ..] = arguments else {
        return Err(MALFORMED);
    };
    let storage = match pickle.get(storage) {
        Value::Persistent(id) => Storage::of(pickle, *id).ok_or(MALFORMED)?,
        Value::Object(_) => return Err("was saved by `pickle.dump`, not by `torch.save`"),
        _ => return Err(MALFORMED),
    };
    let flags = arguments.get(6 + usize::from(has_dtype));
    if flags.is_some_and(|&flags| pickle.dict(flags).next().is_some()) {
        return Err("is a negated or conjugated view");
    }
    let dtype = match has_dtype {
        true => (arguments.get(6))
            .and_then(|&id| pickle.text(id)?.strip_prefix("torch."))
            .and_then(|name| TYPES.iter().find(|row| row.1 == name))
            .map(|row| row.2),
        false => dtype(storage.class),
    };
    let counts = |id| {
        let items = Some(pickle.list(id)).filter(|items| items.len() <= MAX_RANK);
        let counts = items.and_then(|items| items.iter().map(|&n| pickle.count(n)).collect());
        counts.ok_or(MALFORMED)
    };
    let offset = pickle.count(offset).ok_or(MALFORMED)?;
    let offset = offset.saturating_add(storage.offset);
    View::new(
        storage.key,
        dtype,
        offset,
        [counts(shape)?, counts(strides)?],
    )
}

/// A pickle's reference to a storage.
pub(super) struct Storage<'a> {
    pub class: &'a str,
    pub key: String,
    /// Before PyTorch 1.0, a storage could be a part of another.
    offset: u64,
}

impl<'a> Storage<'a> {
    /// From `("storage", class, key, device, length)`, and then perhaps `(key, offset, length)`.
    pub fn of(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let [kind, class, key, _device, _len, rest @ ..] = pickle.list(id) else {
            return None;
        };
        let offset = match rest.first().map(|&part| pickle.list(part)) {
            Some(&[_key, offset, _len]) => pickle.count(offset)?,
            _ => 0,
        };
        let (class, key) = (pickle.text(*class)?, pickle.key(*key)?);
        (pickle.text(*kind)? == "storage").then_some(Self { class, key, offset })
    }
}
