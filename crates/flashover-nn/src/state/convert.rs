//! Between a module's tensors and those of a state dict, which have PyTorch's shapes.

use burn::module::{Module, Param};
use burn::tensor::{Bool, DType, Int, Tensor, TensorData};

use super::walk::{self, Map, Visit};
use super::{StateDict, ordered_data};

/// Whether `name` is batch norm's counter: an `i64` scalar in PyTorch, while Burn has no scalars.
pub(super) fn is_batch_counter(name: &str) -> bool {
    name.rsplit('.').next() == Some("num_batches_tracked")
}

fn reshaped(data: TensorData, shape: &[usize]) -> TensorData {
    let (bytes, _, dtype) = data.into_parts();
    TensorData::from_bytes(bytes, shape.to_vec(), dtype)
}

pub(super) fn shapes(module: &impl Module) -> Vec<(String, Vec<usize>)> {
    let mut shapes = Shapes(Vec::new());
    walk::visit(&module.valid(), &mut shapes);
    shapes.0
}

pub(super) fn save(module: &impl Module) -> StateDict {
    let mut dict = StateDict::default();
    // `valid` also applies the updates that Burn's running statistics hold back.
    walk::visit(&module.valid(), &mut dict);
    dict
}

/// A line for each chosen tensor of `dict` with a value that `module`'s integers cannot hold.
/// Burn panics on converting one.
pub(super) fn out_of_range(
    module: &impl Module,
    dict: &StateDict,
    chosen: &dyn Fn(&str) -> bool,
) -> Vec<String> {
    let mut ranges = Ranges {
        source: Load { dict, chosen },
        faults: Vec::new(),
    };
    walk::visit(module, &mut ranges);
    ranges.faults
}

pub(super) fn load<M: Module>(module: M, dict: &StateDict, chosen: &dyn Fn(&str) -> bool) -> M {
    walk::map(module, &mut Load { dict, chosen })
}

struct Shapes(Vec<(String, Vec<usize>)>);

impl Visit for Shapes {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        self.0
            .push((name.into(), param.transform_for_save().dims().into()));
    }

    fn int<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D, Int>>) {
        self.0
            .push((name.into(), param.transform_for_save().dims().into()));
    }

    fn bool<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D, Bool>>) {
        self.0
            .push((name.into(), param.transform_for_save().dims().into()));
    }
}

struct Ranges<'a> {
    source: Load<'a>,
    faults: Vec<String>,
}

impl Visit for Ranges<'_> {
    fn float<const D: usize>(&mut self, _: &str, _: &Param<Tensor<D>>) {}

    fn int<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D, Int>>) {
        let dtype = param.dtype();
        // Equal types need no check, and f64 would round their largest values out of range.
        let Some(data) = self.source.data(name).filter(|data| data.dtype() != dtype) else {
            return;
        };
        let count = (1u128 << (8 * dtype.size())) as f64;
        let least = if dtype.is_uint() { 0.0 } else { -count / 2.0 };
        let range = least..least + count;
        if let Some(value) = data.iter::<f64>().find(|value| !range.contains(value)) {
            let fault = format!("{name} has {value:?}, but the model's is {}", dtype.name());
            self.faults.push(fault);
        }
    }
}

impl Visit for StateDict {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        self.insert(name, ordered_data(param.transform_for_save().into_value()));
    }

    fn int<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D, Int>>) {
        let mut data = param.transform_for_save().into_value().into_data();
        if is_batch_counter(name) && data.num_elements() == 1 {
            data = reshaped(data.convert_dtype(DType::I64), &[]);
        }
        self.insert(name, data);
    }

    fn bool<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D, Bool>>) {
        let data = param.transform_for_save().into_value().into_data();
        self.insert(name, data.convert::<bool>());
    }
}

struct Load<'a> {
    dict: &'a StateDict,
    chosen: &'a dyn Fn(&str) -> bool,
}

impl Load<'_> {
    fn data(&self, name: &str) -> Option<TensorData> {
        let data = self.dict.get(name).filter(|_| (self.chosen)(name))?.clone();
        Some(if data.rank() == 0 {
            reshaped(data, &[1])
        } else {
            data
        })
    }
}

/// The body that the methods for the three kinds of tensor share.
macro_rules! load {
    ($self:ident, $name:ident, $param:ident) => {{
        let Some(data) = $self.data($name) else {
            return $param;
        };
        let (id, device) = ($param.id, $param.lazy_device());
        let tensor = Tensor::from_data(data, (&device, $param.dtype()));
        $param.transform_for_load(tensor, id)
    }};
}

impl Map for Load<'_> {
    fn float<const D: usize>(&mut self, name: &str, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        load!(self, name, param)
    }

    fn int<const D: usize>(
        &mut self,
        name: &str,
        param: Param<Tensor<D, Int>>,
    ) -> Param<Tensor<D, Int>> {
        load!(self, name, param)
    }

    fn bool<const D: usize>(
        &mut self,
        name: &str,
        param: Param<Tensor<D, Bool>>,
    ) -> Param<Tensor<D, Bool>> {
        load!(self, name, param)
    }
}
