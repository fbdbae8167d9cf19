use std::fs;

use burn::module::{Module, Param, ParamId};
use burn::nn::{BatchNorm, BatchNormConfig};
use burn::tensor::{Bool, DType, Device, Int, Tensor, TensorData};
use flashover_nn::layers::Dropout;
use flashover_nn::optim::{Average, Optimizer, Sgd};
use flashover_nn::random;
use flashover_nn::state::{self, Pattern, StateDict};
use flashover_nn::summary::{self, Depth, Summary};

/// A layer whose weight is transposed in files, as Flashover's own are.
#[derive(Module, Debug)]
struct Dense {
    weight: Param<Tensor<2>>,
}

impl Dense {
    fn new(inputs: usize, outputs: usize) -> Self {
        let weight = Param::from_tensor(random::normal([inputs, outputs], &device()));
        Self {
            weight: weight
                .save_mapper(Tensor::transpose)
                .load_mapper(Tensor::transpose),
        }
    }

    fn forward(&self, input: Tensor<2>) -> Tensor<2> {
        let macs = input.dims()[0] * self.weight.shape().num_elements();
        let output = input.matmul(self.weight.val());
        summary::observe(self.weight.id, &output.dims(), macs as u64);
        output
    }
}

#[derive(Module, Debug)]
enum Head {
    Plain(Dense),
}

#[derive(Module, Debug)]
struct Net {
    body: Vec<Dense>,
    norm: BatchNorm,
    head: Head,
    mask: Param<Tensor<1, Bool>>,
    num_batches_tracked: Param<Tensor<1, Int>>,
}

#[derive(Module, Debug)]
struct Counts {
    counts: Param<Tensor<1, Int>>,
}

fn device() -> Device {
    Device::flex().autodiff()
}

impl Net {
    fn new(classes: usize) -> Self {
        let count = Tensor::from_data([classes as i32], &device());
        Self {
            body: vec![Dense::new(2, 3), Dense::new(3, 400)],
            norm: BatchNormConfig::new(400).init(&device()),
            head: Head::Plain(Dense::new(400, classes)),
            mask: Param::initialized(
                ParamId::new(),
                random::normal([9], &device()).greater_elem(0.0),
            ),
            num_batches_tracked: Param::initialized(ParamId::new(), count),
        }
    }

    fn forward(&self) -> Tensor<2> {
        let input = Tensor::from_data([[1.0, 2.0], [-1.0, 0.5]], &self.mask.device());
        let hidden = self.body.iter().fold(input, |x, layer| layer.forward(x));
        let Head::Plain(head) = &self.head;
        head.forward(self.norm.forward(hidden))
    }
}

#[test]
fn a_state_dict_has_dotted_names_and_saved_shapes() {
    let dict = StateDict::of(&Net::new(5));
    assert_eq!(
        dict.get("body.0.weight").unwrap().shape().as_slice(),
        [3, 2]
    );
    assert_eq!(
        dict.get("head.weight").unwrap().shape().as_slice(),
        [5, 400]
    );
    let counter = dict.get("num_batches_tracked").unwrap();
    assert_eq!((counter.rank(), counter.dtype()), (0, DType::I64));
}

#[test]
fn a_file_restores_parameters_buffers_and_metadata() {
    let (folder, net) = (tempfile::tempdir().unwrap(), Net::new(5));
    net.forward();
    let mut dict = StateDict::of(&net);
    assert_ne!(
        dict.get("norm.running_mean"),
        StateDict::of(&Net::new(5)).get("norm.running_mean")
    );
    dict.metadata_mut()
        .insert("note".into(), "é \"quoted\"".into());
    let path = folder.path().join("net.safetensors");
    dict.write(&path).unwrap();

    let read = StateDict::read(&path).unwrap();
    assert_eq!(read, dict);
    let loaded = read.load_into(Net::new(5)).unwrap();
    assert_eq!(StateDict::of(&loaded), StateDict::of(&net));
    assert!(loaded.body[0].weight.is_require_grad());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn equal_state_dicts_give_equal_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut dict = StateDict::of(&Net::new(5));
    dict.metadata_mut()
        .extend((0..20).map(|key| (key.to_string(), "text".into())));
    let [first, second] = ["first", "second"].map(|name| {
        let path = folder.path().join(name);
        dict.write(&path).unwrap();
        fs::read(path).unwrap()
    });
    assert!(first == second);
}

#[test]
fn half_precision_weights_load_as_f32() {
    let mut dict = StateDict::default();
    dict.insert(
        "weight",
        TensorData::from([[1.5, -2.0]]).convert_dtype(DType::BF16),
    );
    let loaded = dict.load_into(Dense::new(2, 1)).unwrap();
    assert_eq!(
        loaded.weight.to_data(),
        TensorData::from([[1.5f32], [-2.0]])
    );
}

#[test]
fn weights_that_do_not_fit_are_named_and_change_nothing() {
    let mut dict = StateDict::of(&Net::new(5));
    let moved = dict.remove("body.1.weight").unwrap();
    dict.insert("extra.weight", moved);
    let mut net = Net::new(7);
    let before = StateDict::of(&net);
    let error = dict.load(&mut net).unwrap_err();
    let expected = "the weights do not fit the model\n  missing: body.1.weight\n  \
        not in the model: extra.weight\n  wrong shape: head.weight is [5, 400], but the model's is [7, 400]";
    assert_eq!(error.to_string(), expected);
    assert!(error.is_bad_input());
    assert_eq!(StateDict::of(&net), before);
}

#[test]
fn values_load_as_integers_only_within_the_range_of_the_type() {
    let load = |data: TensorData, dtype| {
        let mut dict = StateDict::default();
        dict.insert("counts", data);
        let zeros = Tensor::zeros([2], (&device(), dtype));
        let counts = Param::initialized(ParamId::new(), zeros);
        let loaded = dict.load_into(Counts { counts });
        loaded.map(|loaded| loaded.counts.to_data().iter::<i64>().collect::<Vec<_>>())
    };
    for (dtype, least, most) in [
        (DType::I8, -128, 127),
        (DType::U8, 0, 255),
        (DType::I32, i32::MIN.into(), i32::MAX.into()),
        (DType::U32, 0, u32::MAX.into()),
    ] {
        for stored in [DType::I64, DType::F64] {
            let data = |values: [i64; 2]| TensorData::from(values).convert_dtype(stored);
            assert_eq!(load(data([least, most]), dtype).unwrap(), [least, most]);
            for outside in [least - 1, most + 1] {
                assert!(load(data([0, outside]), dtype).unwrap_err().is_bad_input());
            }
        }
    }
    let widest = [i64::MIN, i64::MAX];
    assert_eq!(load(widest.into(), DType::I64).unwrap(), widest);
    assert!(load([0, u64::MAX].into(), DType::I64).is_err());
    assert_eq!(
        load([0.0, f32::NAN].into(), DType::I32)
            .unwrap_err()
            .to_string(),
        "the weights do not fit the model\n  out of range: counts has NaN, but the model's is i32"
    );
}

#[test]
fn a_head_of_another_size_can_be_left_out() {
    let (dict, net) = (StateDict::of(&Net::new(5)), Net::new(7));
    let own = StateDict::of(&net);
    let loaded = StateDict::of(&dict.load_except(net, &["head"]).unwrap());
    assert_eq!(loaded.get("body.0.weight"), dict.get("body.0.weight"));
    assert_eq!(loaded.get("head.weight"), own.get("head.weight"));
}

#[test]
fn any_stored_byte_but_zero_is_true() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let mut dict = StateDict::default();
    dict.insert("mask", TensorData::from([false, true, true, true]));
    dict.write(&path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_chunk_mut().unwrap() = [0, 1, 2, 255];
    fs::write(&path, bytes).unwrap();
    assert_eq!(StateDict::read(&path).unwrap(), dict);
}

#[test]
fn a_file_cut_anywhere_is_bad_input() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    StateDict::of(&Dense::new(2, 3)).write(&path).unwrap();
    let bytes = fs::read(&path).unwrap();
    for len in 0..bytes.len() {
        fs::write(&path, &bytes[..len]).unwrap();
        let error = StateDict::read(&path).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains(path.to_str().unwrap()));
    }
}

#[test]
fn a_write_that_fails_halfway_keeps_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, "old").unwrap();
    let outcome = state::write_atomically(&path, |file| {
        file.write_all(&[0; 100_000])?;
        Err(std::io::ErrorKind::StorageFull.into())
    });
    assert!(outcome.is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn of_files_written_at_once_none_is_replaced_after_one_that_fails() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["first", "absent/second", "third"].map(|name| folder.path().join(name));
    fs::write(&paths[2], "old").unwrap();
    let dict = StateDict::of(&Dense::new(3, 5));
    let error = dict.write_each(&paths).unwrap_err().to_string();
    assert!(error.contains("second"), "{error}");
    assert_eq!(fs::read(&paths[2]).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);

    fs::create_dir(folder.path().join("absent")).unwrap();
    dict.write_each(&paths).unwrap();
    for path in paths {
        let read = StateDict::read(path).unwrap();
        assert_eq!(read.get("weight"), dict.get("weight"));
    }
}

#[test]
fn momentum_is_saved_in_the_shape_of_its_parameter() {
    let (layer, mut optimizer) = (
        &mut Dense::new(2, 3),
        Optimizer::from(Sgd::new(0.1).momentum(0.9)),
    );
    let gradient = Tensor::<2>::from_data([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], &device());
    optimizer
        .backward(layer, (layer.weight.val() * gradient.clone()).sum())
        .unwrap();
    optimizer.step(layer).unwrap();
    let state = optimizer.state_dict(layer);
    assert_eq!(
        state.get("momentum_buffer.weight"),
        Some(&gradient.transpose().to_data())
    );
}

#[test]
fn an_average_covers_buffers_and_leaves_the_module_alone() {
    let (net, mut average) = (Net::new(2), Average::default());
    average.update(&net, 1.0);
    net.forward();
    let after = StateDict::of(&net);
    average.update(&net, 0.25);
    let mean = |dict: &StateDict| {
        dict.get("norm.running_mean")
            .unwrap()
            .as_slice::<f32>()
            .unwrap()[0]
    };
    assert_eq!(mean(&average.state_dict(&net)), 0.25 * mean(&after));
    assert_eq!(StateDict::of(&net), after);
}

#[test]
fn only_a_mask_may_hold_minus_infinity() {
    for (value, allowed_if_frozen) in [
        (f32::NAN, false),
        (f32::INFINITY, false),
        (f32::NEG_INFINITY, true),
    ] {
        let layer = Dense {
            weight: Param::from_data([[0.0, value]], &device()),
        };
        assert_eq!(state::first_not_finite(&layer).as_deref(), Some("weight"));
        assert_eq!(
            state::first_not_finite(&layer.freeze()).is_none(),
            allowed_if_frozen
        );
    }
}

#[test]
fn a_pattern_matches_whole_modules_and_no_longer_names() {
    let matches = |glob, name| Pattern::new(glob).unwrap().matches(name);
    assert!(matches("layer1", "layer1.0.conv1.weight"));
    assert!(!matches("layer1", "layer10.weight"));
    assert!(matches("*.bias", "layer1.0.bn1.bias"));
    assert!(matches("layer{1,2}.*.bn?", "layer2.0.bn1.weight"));
}

#[test]
fn a_frozen_norm_layer_keeps_its_statistics() {
    let statistics_move = |glob| {
        let pattern = Pattern::new(glob).unwrap();
        let net = state::freeze_matching(Net::new(2), |name| pattern.matches(name));
        assert!(!net.norm.beta.is_require_grad() && net.body[0].weight.is_require_grad());
        let before = StateDict::of(&net);
        net.forward();
        StateDict::of(&net) != before
    };
    assert!(!statistics_move("norm"));
    assert!(!statistics_move("*.{gamma,beta}"));
    assert!(statistics_move("*.beta"));
}

#[test]
fn a_summary_counts_parameters_but_not_buffers() {
    let net = state::freeze_matching(Net::new(5), |name| name.starts_with("head"));
    let summarise = |depth| Summary::new(&net, depth, |net| drop(net.forward()));
    let expected = "\
Layer  Type       Output    Parameters  Multiply-adds
body   Vec        [2, 400]       1,206          2,412
norm   BatchNorm  -                800              0
head   Dense      [2, 5]         2,000          4,000

4,006 parameters (2,006 trainable), 6,412 multiply-adds";
    assert_eq!(summarise(Depth::Top).to_string(), expected);
    let full = summarise(Depth::Full).layers;
    assert_eq!((full[1].name.as_str(), full[1].parameters), ("body.0", 6));
    assert_eq!(full[1].output_shape, Some(vec![2, 3]));
}

#[test]
fn dropout_follows_the_seed_and_the_place() {
    let masks = |seed, step| {
        random::seek(seed, &[step], &device());
        let mask = || Dropout::new(0.25).forward(Tensor::<1>::ones([4000], &device()));
        [mask(), mask()].map(|mask| mask.to_data().try_into_vec::<f32>().unwrap())
    };
    let [first, second] = masks(1, 7);
    assert_ne!(first, second);
    assert_ne!(first, masks(1, 8)[0]);
    assert_ne!(first, masks(2, 7)[0]);
    assert_eq!(first, masks(1, 7)[0]);
    let kept = first.iter().filter(|&&value| value == 4.0 / 3.0).count();
    let dropped = first.iter().filter(|&&value| value == 0.0).count();
    assert!(kept + dropped == 4000 && (900..1100).contains(&dropped));
}

#[test]
fn dropout_rests_when_frozen_or_evaluating() {
    let passes = |dropout: Dropout| {
        dropout
            .forward(Tensor::<1>::ones([8], &device()))
            .sum()
            .into_scalar::<f32>()
    };
    assert_eq!(passes(Dropout::new(1.0).valid()), 8.0);
    assert_eq!(passes(Dropout::new(1.0).freeze()), 8.0);
    assert_eq!(passes(Dropout::new(1.0).freeze().unfreeze()), 0.0);
}
