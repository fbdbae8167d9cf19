//! Every architecture beside what `scripts/golden/architectures.py` recorded from PyTorch.

#[path = "../../flashover-nn/tests/layers/mappers.rs"]
mod mappers;

use std::collections::BTreeSet;

use burn::module::Module;
use burn::tensor::{DType, Device, Tensor, TensorData};
use flashover_models::{Architecture, Logits, Model};
use flashover_nn::graph::Value;
use flashover_nn::layers::global_average_pool;
use flashover_nn::precision::Precision;
use flashover_nn::random;
use flashover_nn::state::{StateDict, Weights};
use flashover_nn::summary::{Depth, Summary};

use mappers::{ToGradients, Training};

fn text_hash(text: &str) -> u32 {
    text.bytes().fold(0, |key, byte| {
        key.wrapping_mul(31).wrapping_add(byte.into())
    })
}

/// Values from -1 to 1: a hash of the name and the index.
fn noise(name: &str, len: usize) -> impl Iterator<Item = f32> {
    let (key, mix) = (text_hash(name), |bits: u32| {
        (bits ^ (bits >> 16)).wrapping_mul(0x45d_9f3b)
    });
    (0..len as u32)
        .map(move |index| (mix(mix(index.wrapping_add(key))) >> 16) as f32 / 32768.0 - 1.0)
}

fn noise_tensor<const D: usize>(name: &str, shape: [usize; D]) -> Tensor<D> {
    let values = TensorData::new(noise(name, shape.iter().product()).collect(), shape);
    Tensor::from_data(values, &Device::flex())
}

fn weights(name: &str, like: &TensorData) -> TensorData {
    let (len, shape) = (like.num_elements(), like.shape().clone());
    let ends_with = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    let (scale, shift) = match like.rank() {
        _ if ends_with(&["tracked", "position_index", "coords_table"]) => return like.clone(),
        1 if ends_with(&["bias", "mean"]) => (0.25, 0.0),
        1 => (0.25, 0.75),
        _ => ((3.0 * shape[0] as f32 / len as f32).sqrt(), 0.0),
    };
    TensorData::new(
        noise(name, len).map(|it| it * scale + shift).collect(),
        shape,
    )
}

fn with_noise_for_weights(model: Model) -> Model {
    let mut state = StateDict::default();
    for (name, like) in StateDict::of(&model).iter() {
        state.insert(name, weights(name, like));
    }
    state.load_into(model).unwrap()
}

fn floats(data: &TensorData) -> Vec<f32> {
    data.clone().convert::<f32>().try_into_vec().unwrap()
}

/// The name and the shape of each tensor, sorted.
fn layout(model: &dyn Weights) -> String {
    let mut shapes = model.saved_shapes();
    shapes.sort();
    shapes
        .iter()
        .map(|(name, shape)| format!("{name}{shape:?}"))
        .collect()
}

#[test]
fn every_architecture_has_torchvisions_keys_shapes_and_parameter_count() {
    let golden: serde_json::Value =
        serde_json::from_str(include_str!("golden/layouts.json")).unwrap();
    assert_eq!(golden.as_object().unwrap().len(), Architecture::all().len());
    for architecture in Architecture::all() {
        let (name, model) = (
            architecture.name(),
            architecture.build(1000, &Device::flex()),
        );
        let listed = layout(&model);
        assert_eq!(
            golden[name]["tensors"],
            listed.matches('[').count(),
            "{name}"
        );
        assert_eq!(golden[name]["hash"], text_hash(&listed), "{name}: {listed}");
        assert_eq!(
            golden[name]["parameters"],
            Summary::new(&model, Depth::Top, |_| ()).parameters
        );
        for head in architecture.heads() {
            assert!(
                listed.contains(&format!("{head}.weight[1000, ")),
                "{name}: {head}"
            );
        }
    }
}

fn check_initialisation(arch: &str, fresh: &StateDict, spreads: Vec<f32>) {
    for ((name, data), expected) in fresh.iter().zip(spreads) {
        let len = data.num_elements() as f64;
        let squares: f64 = floats(data)
            .into_iter()
            .map(|it| f64::from(it).powi(2))
            .sum();
        let (actual, expected) = ((squares / len).sqrt(), f64::from(expected));
        // Both are samples. This is five standard deviations of their gap.
        let tolerance = expected * (5.0 / len.sqrt() + 1e-3);
        assert!(
            (actual - expected).abs() <= tolerance,
            "{arch} {name}: {actual} is not {expected}"
        );
    }
}

fn check_logits(arch: &str, logits: &Tensor<2>, expected: &[f32]) {
    check_logits_within(1e-4, arch, logits, expected);
}

fn check_logits_within(share: f32, arch: &str, logits: &Tensor<2>, expected: &[f32]) {
    let tolerance = share * expected.iter().fold(0.0, |most, it| it.abs().max(most));
    assert_eq!(logits.dims(), [2, 40]);
    for (actual, expected) in floats(&logits.to_data()).into_iter().zip(expected) {
        assert!(
            (actual - expected).abs() <= tolerance,
            "{arch}: {actual} is not {expected}"
        );
    }
}

/// The product of `data` with noise.
fn probe(name: &str, data: &TensorData) -> f32 {
    let terms = floats(data)
        .into_iter()
        .zip(noise(name, data.num_elements()));
    terms
        .map(|(value, noise)| f64::from(value * noise))
        .sum::<f64>() as f32
}

fn check_gradients(arch: &str, gradients: &StateDict, [probes, lengths]: [Vec<f32>; 2]) {
    for ((name, data), (expected, length)) in gradients.iter().zip(probes.into_iter().zip(lengths))
    {
        let actual = probe(name, data);
        // A wrong gradient is off by about its length. Rounding can flip a ReLU here and there.
        let is_close = (actual - expected).abs() <= 5e-3 * length + 1e-12;
        assert!(
            is_close,
            "{arch} {name}: {actual} is not {expected}, at a length of {length}"
        );
    }
}

#[test]
fn a_member_of_each_family_has_pytorchs_initialisation_logits_and_gradients() {
    let golden = StateDict::read("tests/golden/families.safetensors").unwrap();
    let mut families: BTreeSet<_> = Architecture::all()
        .iter()
        .map(Architecture::family)
        .collect();
    for (arch, size) in golden.metadata() {
        let golden = |name: &str| floats(golden.get(&format!("{arch}.{name}")).unwrap());
        let size = size.parse().unwrap();
        let architecture = Architecture::find(arch)
            .unwrap()
            .with_image_size(size)
            .unwrap();
        families.remove(architecture.family());
        random::seed(1);
        let model = architecture.build(40, &Device::flex().autodiff());
        check_initialisation(arch, &StateDict::of(&model), golden("spreads"));
        let model = with_noise_for_weights(model).map(&mut Training(false));
        let images = noise_tensor("images", [2, size, size, 3]);
        check_logits(
            arch,
            &model.valid().forward(images.clone()),
            &golden("logits"),
        );

        let maps = model.outputs(Value::input(images.clone())).maps;
        let sides: Vec<_> = maps.iter().map(|map| map.dims::<4>()[1]).collect();
        assert!(
            !sides.is_empty() && sides.is_sorted_by(|a, b| a > b),
            "{arch}: {sides:?}"
        );

        let features = model.valid().features(images.clone());
        match model.valid().head() {
            Some(head) => check_logits(arch, &head.forward(features), &golden("logits")),
            None => assert_eq!(
                (architecture.family(), features.dims()),
                ("squeezenet", [2, 512])
            ),
        }

        let logits = model.forward_with_auxiliary(images);
        check_logits(arch, &logits.main, &golden("logits"));
        let gradients = gradients(model, logits);
        check_gradients(arch, &gradients, ["probes", "lengths"].map(golden));
    }
    assert!(families.is_empty(), "no member of {families:?} is checked");
}

/// Dropout is off, since PyTorch draws other masks.
#[test]
fn a_member_of_each_family_has_pytorchs_logits_gradients_and_statistics_in_training() {
    let golden = StateDict::read("tests/golden/families.safetensors").unwrap();
    for (arch, size) in golden.metadata() {
        let golden = |name: &str| floats(golden.get(&format!("{arch}.training.{name}")).unwrap());
        let size = size.parse().unwrap();
        let architecture = Architecture::find(arch).unwrap().with_image_size(size);
        let model = architecture.unwrap().build(40, &Device::flex().autodiff());
        let model = with_noise_for_weights(model).without_dropout();
        let logits = model.forward_with_auxiliary(noise_tensor("images", [2, size, size, 3]));
        check_logits_within(1e-3, arch, &logits.main, &golden("logits"));

        let (found, lengths) = (gradients(model, logits), golden("lengths"));
        // A bias before a norm has no gradient but its rounding.
        let floor = 1e-5 * lengths.iter().fold(0.0, |most: f32, it| it.max(most));
        for ((name, data), (expected, length)) in
            found.iter().zip(golden("probes").into_iter().zip(lengths))
        {
            // Two images' own statistics magnify each ReLU that a rounding flips.
            let is_statistic = name.contains(".running_") || name.ends_with("tracked");
            let tolerance = if is_statistic {
                1e-3 * length
            } else {
                0.1 * length + floor
            };
            let actual = probe(name, data);
            assert!(
                (actual - expected).abs() <= tolerance,
                "{arch} {name}: {actual} is not {expected}, at a length of {length}"
            );
        }
    }
}

#[test]
fn the_hubs_models_have_their_librarys_names_and_logits() {
    let golden = StateDict::read("tests/golden/hub.safetensors").unwrap();
    let mut families = BTreeSet::new();
    for (name, text) in golden.metadata() {
        let case: serde_json::Value = serde_json::from_str(text).unwrap();
        let size = case["size"].as_u64().unwrap() as usize;
        let architecture = Architecture::from_config(name, &case["config"]).unwrap();
        families.insert(architecture.family());
        let model = architecture
            .with_image_size(size)
            .unwrap()
            .build(40, &Device::flex());
        assert_eq!(
            case["hash"],
            text_hash(&layout(&model)),
            "{name}: {}",
            layout(&model)
        );
        let (model, images) = (
            with_noise_for_weights(model).valid(),
            noise_tensor("images", [2, size, size, 3]),
        );
        let expected = floats(golden.get(name).unwrap());
        check_logits(name, &model.forward(images.clone()), &expected);
        check_logits(
            name,
            &model.head().unwrap().forward(model.features(images)),
            &expected,
        );
    }
    assert_eq!(families.len(), 7, "{families:?}");
}

#[test]
fn a_config_that_cannot_be_built_is_refused_with_its_cause() {
    for (config, cause) in [
        (r#"{"model_type": "swin"}"#, "\"swin\""),
        (r#"{"architecture": "resnet50c"}"#, "resnet50c"),
        (
            r#"{"architecture": "resnet18", "model_args": {"output_stride": 8}}"#,
            "output_stride",
        ),
        (
            r#"{"architecture": "vit_base_patch16_224", "global_pool": "avg"}"#,
            "global_pool",
        ),
        (
            r#"{"model_type": "dinov2", "use_swiglu_ffn": true}"#,
            "use_swiglu_ffn",
        ),
        (
            r#"{"model_type": "vit", "num_attention_heads": 0}"#,
            "0 heads",
        ),
        (
            r#"{"model_type": "vit", "hidden_size": 12000, "num_hidden_layers": 99}"#,
            "parameters",
        ),
        (r#"{"architecture": "resnext200_64x64d"}"#, "parameters"),
        (
            r#"{"architecture": "vit_huge_patch2048_224", "model_args": {"img_size": 2048}}"#,
            "parameters",
        ),
        (
            r#"{"model_type": "resnet", "hidden_sizes": [16384], "depths": [9]}"#,
            "parameters",
        ),
        (
            r#"{"model_type": "vit", "layer_norm_eps": -1}"#,
            "layer_norm_eps",
        ),
        (
            r#"{"model_type": "resnet", "depths": [1]}"#,
            "differ in length",
        ),
        (
            r#"{"architecture": "resnet18", "model_args": {"in_chans": 1}}"#,
            "in_chans",
        ),
        (
            r#"{"architecture": "resnet18", "model_args": {"global_pool": "max"}}"#,
            "global_pool",
        ),
        (r#"{"model_type": "resnet", "depths": "many"}"#, "damaged"),
        ("[]", "neither"),
    ] {
        let config = serde_json::from_str(config).unwrap();
        let error = Architecture::from_config("a/b", &config)
            .unwrap_err()
            .to_string();
        assert!(error.contains("a/b") && error.contains(cause), "{error}");
    }
}

#[test]
fn the_largest_variants_of_timm_are_within_the_limit_on_parameters() {
    for name in ["resnext101_32x48d", "vit_huge_patch14_224"] {
        let config = serde_json::json!({ "architecture": name });
        assert_eq!(
            Architecture::from_config(name, &config).unwrap().name(),
            name
        );
    }
}

#[test]
fn the_arguments_that_timm_records_in_every_config_are_taken() {
    for (name, pool) in [("resnet26d", "avg"), ("deit_tiny_patch16_224", "token")] {
        let arguments = serde_json::json!({ "num_classes": 7, "in_chans": 3, "global_pool": pool });
        let config = serde_json::json!({ "architecture": name, "model_args": arguments });
        assert_eq!(
            Architecture::from_config("a/b", &config)
                .unwrap()
                .image_size(),
            224
        );
    }
}

#[test]
fn feature_maps_come_one_a_stride_and_end_in_what_is_pooled() {
    for (arch, expected) in [
        (
            "resnet18",
            &[[32, 64], [16, 64], [8, 128], [4, 256], [2, 512]][..],
        ),
        (
            "densenet121",
            &[[32, 64], [16, 256], [8, 512], [4, 1024], [2, 1024]],
        ),
        (
            "mobilenet_v2",
            &[[32, 16], [16, 24], [8, 32], [4, 96], [2, 1280]],
        ),
        ("swin_t", &[[16, 96], [8, 192], [4, 384], [2, 768]]),
    ] {
        let (model, images) = (build(arch).valid(), noise_tensor("images", [2, 64, 64, 3]));
        let maps = model.feature_maps(images.clone());
        let shapes: Vec<_> = maps
            .iter()
            .map(|map| [map.dims()[1], map.dims()[3]])
            .collect();
        assert_eq!(shapes, expected, "{arch}");
        let pooled = global_average_pool(maps[maps.len() - 1].clone());
        let [pooled, features] = [pooled, model.features(images)].map(|it| floats(&it.into_data()));
        assert!(distance(&pooled, &features) < 1e-5, "{arch}");
    }
}

fn gradients(model: Model, logits: Logits) -> StateDict {
    let heads =
        (logits.auxiliary.into_iter()).fold(logits.main, |sum, (head, weight)| sum + head * weight);
    let gradients = (heads * noise_tensor("upstream", [2, 40])).sum().backward();
    StateDict::of(&model.map(&mut ToGradients(gradients)))
}

/// The logits of inference and the gradients with fixed statistics, each as one list.
fn logits_and_gradients(model: &Model, images: &Tensor<4>, precision: Precision) -> [Vec<f32>; 2] {
    let _entered = precision.enter();
    let logits = model.valid().forward(images.clone());
    assert_eq!(logits.dtype(), DType::F32);
    let fixed = model.clone().map(&mut Training(false));
    let gradients = gradients(fixed.clone(), fixed.forward_with_auxiliary(images.clone()));
    let gradients = gradients.iter().flat_map(|(_, data)| floats(data));
    [floats(&logits.into_data()), gradients.collect()]
}

/// The distance between two lists, as a share of the second's length.
fn distance(actual: &[f32], expected: &[f32]) -> f64 {
    let square = |value: f32| f64::from(value).powi(2);
    let gaps = actual.iter().zip(expected).map(|(a, b)| square(a - b));
    (gaps.sum::<f64>() / expected.iter().copied().map(square).sum::<f64>()).sqrt()
}

#[test]
fn each_family_stays_near_f32_in_bf16() {
    let golden = StateDict::read("tests/golden/families.safetensors").unwrap();
    for (arch, size) in golden.metadata() {
        let size = size.parse().unwrap();
        let architecture = Architecture::find(arch).unwrap().with_image_size(size);
        let model = architecture.unwrap().build(40, &Device::flex().autodiff());
        let model = with_noise_for_weights(model);
        let images = noise_tensor("images", [2, size, size, 3]);
        let [exact, mixed] = [Precision::F32, Precision::Bf16Mixed]
            .map(|precision| logits_and_gradients(&model, &images, precision));
        let errors = [0, 1].map(|part| distance(&mixed[part], &exact[part]));
        // Rounding flips some ReLUs and maxima, which moves the gradients further.
        assert!(
            0.0 < errors[0] && errors[0] < 0.02 && errors[1] < 0.2,
            "{arch}: {errors:?}"
        );

        // Two images' own statistics magnify each rounding, so this pass has no useful bound.
        let _entered = Precision::Bf16Mixed.enter();
        let gradients = gradients(model.clone(), model.forward_with_auxiliary(images));
        let mut values = gradients.iter().flat_map(|(_, data)| floats(data));
        assert!(values.all(f32::is_finite), "{arch}");
    }
}

fn build(arch: &str) -> Model {
    Architecture::find(arch)
        .unwrap()
        .build(3, &Device::flex().autodiff())
}

#[test]
fn weights_follow_the_seed() {
    let draw = |seed| {
        random::seed(seed);
        StateDict::of(&build("smallnet"))
    };
    assert!(draw(1) == draw(1) && draw(1) != draw(2));
}

#[test]
fn each_family_trains_on_one_image_of_the_least_size_that_it_accepts() {
    let golden = StateDict::read("tests/golden/families.safetensors").unwrap();
    for arch in golden
        .metadata()
        .keys()
        .map(String::as_str)
        .chain(["squeezenet1_0"])
    {
        let architecture = Architecture::find(arch).unwrap();
        let architecture = (0..)
            .find_map(|size| architecture.with_image_size(size).ok())
            .unwrap();
        let (size, device) = (architecture.image_size(), Device::flex().autodiff());
        random::seed(1);
        let image = Tensor::ones([1, size, size, 3], &device).require_grad();
        let logits = architecture
            .build(2, &device)
            .forward_with_auxiliary(image.clone());
        assert_eq!(logits.auxiliary.len() + 1, architecture.heads().len());
        let grad = image.grad(&logits.main.sum().backward()).unwrap();
        assert!(grad.into_data().iter::<f32>().all(f32::is_finite), "{arch}");
    }
}

#[test]
fn a_size_that_does_not_fit_is_refused_with_the_next_that_does() {
    for (arch, size, next) in [
        ("alexnet", 32, "63"),
        ("vit_b_16", 100, "112"),
        ("maxvit_t", 256, "448"),
    ] {
        let error = Architecture::find(arch)
            .unwrap()
            .with_image_size(size)
            .unwrap_err();
        assert!(error.to_string().ends_with(next), "{error}");
    }
}

#[test]
fn dropout_and_stochastic_depth_follow_the_seed_unless_they_are_off() {
    for (arch, size) in [("swin_t", 8), ("squeezenet1_1", 21)] {
        random::seed(0);
        let (model, images) = (build(arch), noise_tensor("images", [8, size, size, 3]));
        let logits = |model: &Model, seed| {
            random::seed(seed);
            model.forward(images.clone()).into_data()
        };
        assert!(logits(&model, 1) == logits(&model, 1) && logits(&model, 1) != logits(&model, 2));
        let steady = model
            .clone()
            .without_dropout()
            .valid()
            .train()
            .freeze()
            .unfreeze();
        assert_eq!(logits(&steady, 1), logits(&steady, 2), "{arch}");
        assert_eq!(
            logits(&steady.valid(), 1),
            logits(&model.valid(), 2),
            "{arch}"
        );
    }
}

#[test]
fn an_unknown_name_gets_the_nearest_as_a_hint() {
    assert_eq!(Architecture::find("ResNet50").unwrap().name(), "resnet50");
    for (typed, meant) in [
        ("resnet-50", "resnet50"),
        ("restnet152", "resnet152"),
        ("small", "smallnet"),
    ] {
        let message = Architecture::find(typed).unwrap_err().to_string();
        assert!(
            message.contains(typed) && message.ends_with(meant),
            "{message}"
        );
    }
}
