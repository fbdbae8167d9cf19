//! Export to ONNX.

mod attention;
mod builder;
mod nodes;
mod pool;
#[allow(clippy::all, dead_code, reason = "it is generated")]
mod proto;

use std::io;
use std::path::Path;

use burn::backend::DispatchTensor;
use burn::module::Module;
use burn::tensor::kind::Basic;
use burn::tensor::{Device, Tensor};
use prost::Message;

use super::evaluate::finish;
use super::ir::Graph;
use super::{Forward, Value};
use crate::Result;
use crate::state::{cannot_write, write_atomically};
use builder::Builder;
use proto::tensor_proto::DataLocation;
use proto::{ModelProto, OperatorSetIdProto, StringStringEntryProto};

/// The first opset with `LayerNormalization`, and its IR version.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;
/// Protobuf refuses a message of 2 GiB. This leaves room for all but the weights.
const MOST_BYTES: usize = 2_000_000_000;

/// A traced model in evaluation mode, as an ONNX model of opset 17 that takes any batch size.
///
/// ```no_run
/// # use burn::tensor::{Device, Tensor};
/// # use flashover_nn::graph::Onnx;
/// # use flashover_nn::layers::Linear;
/// let device = Device::flex();
/// let model = Linear::new(4, 2).init(&device);
/// Onnx::new(&model, Tensor::<2>::zeros([1, 4], &device))?.write("model.onnx")?;
/// # Ok::<(), flashover_nn::Error>(())
/// ```
#[derive(Debug)]
pub struct Onnx(ModelProto);

impl Onnx {
    /// With an `input` of the shape and the kind of `example` but for the batch, and an `output`.
    ///
    /// It fails if the model cannot be traced, or if its graph depends on the size of the batch.
    #[track_caller]
    pub fn new<M: Module + Forward, const D: usize, K: Basic>(
        model: &M,
        example: Tensor<D, K>,
    ) -> Result<Self> {
        let model = model.valid().to_device(&Device::flex());
        let trace = |batch| {
            let mut shape = example.dims();
            shape[0] = batch;
            let input = Tensor::<D, K>::zeros(shape, &Device::flex());
            finish(&[Value::input(input).apply(&model)])
        };
        Self::of_traces(trace, ["input", "output"])
    }

    /// For a model of `[N, H, W, 3]` images of this `size`, as other tools expect one. Its input,
    /// `images`, is `[N, 3, H, W]` from 0 to 1, which it normalises by `mean` and `std`. Its output
    /// is `logits`, with the channels first if it is images.
    #[track_caller]
    pub fn of_images<M: Module + Forward>(
        model: &M,
        [height, width]: [usize; 2],
        mean: [f32; 3],
        std: [f32; 3],
    ) -> Result<Self> {
        let (device, model) = (Device::flex(), model.valid().to_device(&Device::flex()));
        let trace = |batch| {
            let x = Value::input(Tensor::<4>::zeros([batch, 3, height, width], &device));
            let [shift, scale] = [mean.map(|it| -it), std.map(f32::recip)]
                .map(|it| x.lift(Tensor::<1>::from_data(it, &device).reshape([3, 1, 1])));
            let output = ((x + shift) * scale).permute([0, 2, 3, 1]).apply(&model);
            finish(&[match output.shape().rank() {
                4 => output.permute([0, 3, 1, 2]),
                _ => output,
            }])
        };
        Self::of_traces(trace, ["images", "logits"])
    }

    /// Two batch sizes show which lengths follow the batch.
    fn of_traces(
        trace: impl Fn(usize) -> Result<(Graph, Vec<DispatchTensor>)>,
        names: [&str; 2],
    ) -> Result<Self> {
        let graph = Builder::new(trace(2)?, trace(3)?)?.build(names)?;
        Ok(Self(ModelProto {
            ir_version: Some(IR_VERSION),
            opset_import: vec![OperatorSetIdProto {
                domain: Some(String::new()),
                version: Some(OPSET),
            }],
            producer_name: Some("flashover".into()),
            producer_version: Some(env!("CARGO_PKG_VERSION").into()),
            graph: Some(graph),
            ..ModelProto::default()
        }))
    }

    /// Adds an entry to the model's metadata.
    #[must_use]
    pub fn metadata(mut self, key: &str, value: &str) -> Self {
        self.0.metadata_props.push(entry(key, value));
        self
    }

    /// Whether the file at `path` is a model that [`write`](Self::write) made.
    pub fn is_export(path: impl AsRef<Path>) -> bool {
        let model = std::fs::read(path).ok();
        let model = model.and_then(|bytes| ModelProto::decode(&*bytes).ok());
        model.is_some_and(|model| model.producer_name() == "flashover")
    }

    /// Replaces the file at `path`. Weights of more than 2 GB go into a second file beside it,
    /// whose name adds `.data`.
    pub fn write(self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        (self.write_within(path, MOST_BYTES)).map_err(|cause| cannot_write(path, &cause))
    }

    fn write_within(mut self, path: &Path, most_bytes: usize) -> io::Result<()> {
        if self.0.encoded_len() > most_bytes {
            let beside = path.with_added_extension("data");
            let name = beside.file_name().unwrap_or_default().to_string_lossy();
            let tensors = self.0.graph.iter_mut().flat_map(|it| &mut it.initializer);
            // Runtimes read shapes and other small constants only from the model itself.
            let large = tensors.filter(|tensor| tensor.raw_data().len() > 1024);
            write_atomically(&beside, |file| {
                let mut offset = 0;
                for tensor in large {
                    let bytes = tensor.raw_data.take().unwrap_or_default();
                    file.write_all(&bytes)?;
                    tensor.set_data_location(DataLocation::External);
                    tensor.external_data = vec![
                        entry("location", &name),
                        entry("offset", &offset.to_string()),
                        entry("length", &bytes.len().to_string()),
                    ];
                    offset += bytes.len();
                }
                Ok(())
            })?;
        }
        write_atomically(path, |file| file.write_all(&self.0.encode_to_vec()))
    }
}

fn entry(key: &str, value: &str) -> StringStringEntryProto {
    StringStringEntryProto {
        key: Some(key.into()),
        value: Some(value.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layers::{BatchNorm2d, Conv2d, Linear, Sequential};
    use crate::ops::Activation::Relu;

    #[test]
    fn a_convolutional_net_needs_no_transposes() {
        let device = Device::flex();
        let net = Sequential::new()
            .with(Conv2d::new(3, 4).init(&device))
            .with(BatchNorm2d::new(4).init(&device))
            .activation(Relu);
        let graph = (Onnx::of_images(&net, [5, 6], [0.5; 3], [0.2; 3])
            .unwrap()
            .0
            .graph)
            .unwrap();
        let types: Vec<_> = graph.node.iter().map(|node| node.op_type()).collect();
        assert_eq!(
            types,
            [
                "Add",
                "Mul",
                "Conv",
                "BatchNormalization",
                "Relu",
                "Identity"
            ]
        );
    }

    #[test]
    fn weights_beyond_the_limit_lie_beside_the_model() {
        let (device, folder) = (Device::flex(), tempfile::tempdir().unwrap());
        let (model, path) = (
            Linear::new(40, 30).init(&device),
            folder.path().join("m.onnx"),
        );
        let onnx = Onnx::new(&model, Tensor::<2>::zeros([1, 40], &device)).unwrap();
        let weights = onnx.0.graph.as_ref().unwrap().initializer[0]
            .raw_data
            .clone();
        onnx.write_within(&path, 1000).unwrap();
        assert_eq!(
            std::fs::read(folder.path().join("m.onnx.data")).ok(),
            weights
        );
        assert!(path.metadata().unwrap().len() < 1000 && Onnx::is_export(&path));
    }

    #[derive(Module, Debug)]
    struct ScaledByBatch {
        linear: Linear,
    }

    impl Forward for ScaledByBatch {
        fn forward(&self, x: Value) -> Value {
            x.apply(&self.linear) * x.shape()[0] as f32
        }
    }

    #[test]
    fn a_graph_that_depends_on_the_batch_is_refused_with_its_line() {
        let linear = Linear::new(4, 2).init(&Device::flex());
        let example = Tensor::<2>::zeros([1, 4], &Device::flex());
        let error = Onnx::new(&ScaledByBatch { linear }, example)
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("size of the batch") && error.contains(file!()),
            "{error}"
        );
    }
}
