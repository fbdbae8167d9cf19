//! Whole models.

use std::collections::HashSet;

use flashover::models::{Architecture, Model};
use flashover::nn::device::{check, cuda};
use flashover::nn::precision::Precision;
use flashover::nn::{ops, random};
use flashover::prelude::*;
use flashover_cuda::native::offline::Planner;
use flashover_cuda::node::Node;
use flashover_stand_in::Traits;

/// A member of each family, with a small image size that still reaches all of its code.
const MEMBERS: [(&str, usize); 24] = [
    ("airbench", 35),
    ("alexnet", 99),
    ("convnext_tiny", 35),
    ("densenet121", 67),
    ("efficientnet_b0", 67),
    ("efficientnet_v2_s", 67),
    ("googlenet", 67),
    ("inception_v3", 299),
    ("maxvit_t", 224),
    ("mnasnet0_5", 67),
    ("mobilenet_v2", 67),
    ("mobilenet_v3_small", 67),
    ("regnet_x_400mf", 67),
    ("regnet_y_400mf", 67),
    ("resnet50", 67),
    ("resnext50_32x4d", 67),
    ("shufflenet_v2_x1_0", 67),
    ("smallnet", 35),
    ("squeezenet1_1", 67),
    ("swin_t", 76),
    ("swin_v2_t", 76),
    ("vgg11_bn", 67),
    ("vit_b_32", 64),
    ("wide_resnet50_2", 67),
];

fn logits(model: &Model, images: Tensor<4>) -> Tensor<2> {
    let logits = model.forward_with_auxiliary(images);
    (logits.auxiliary.into_iter()).fold(logits.main, |sum, (more, _)| ops::add(sum, more))
}

fn findings(name: &str, side: usize, precision: Precision) -> [check::Finding; 2] {
    random::seed(0);
    let _card = cuda::enter(cuda::current().map(cuda::Card::always_fusing));
    let (device, architecture) = (Device::flex(), Architecture::find(name).unwrap());
    let model = architecture
        .with_image_size(side)
        .unwrap()
        .build(10, &device);
    let shape = [if side > 200 { 2 } else { 4 }, side, side, 3];
    let forward = |model: &Model, device: &Device| logits(model, random::normal(shape, device));
    [check::inference, check::training_step]
        .map(|it| it(name, (&device, precision), &model, forward))
}

#[test]
fn a_small_model_passes_its_check_in_every_precision() {
    super::open(1, Traits::default());
    for &precision in Precision::ALL {
        for finding in findings("smallnet", 35, precision) {
            assert!(finding.passes(), "{precision:?}, {finding}");
        }
    }
}

#[test]
#[ignore = "it takes minutes, so scripts/test_cuda.sh runs it"]
fn every_family_infers_and_trains_as_the_cpu_does() {
    let families = |all: &mut dyn Iterator<Item = Architecture>| {
        HashSet::<_>::from_iter(all.map(|it| it.family()))
    };
    let tested = families(&mut MEMBERS.iter().map(|it| Architecture::find(it.0).unwrap()));
    assert_eq!(tested, families(&mut Architecture::all().iter().cloned()));
    let mut wrong = Vec::new();
    for (name, side) in MEMBERS {
        for &precision in Precision::ALL {
            // In `32` the stand-in rounds nothing, and so must be much nearer than a card.
            let (is_plain, share) = if precision == Precision::F32 {
                (true, 0.1)
            } else {
                (false, 1.0)
            };
            super::open(
                1,
                Traits {
                    is_plain,
                    ..Traits::default()
                },
            );
            for finding in findings(name, side, precision) {
                eprintln!("{}, {finding}", precision.name());
                // Zeros are off by all of a result's length, and must never pass.
                let is_near = finding.error <= share * finding.allowed && finding.allowed < 1.0;
                wrong.extend((!is_near).then_some(finding));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// All that a member of each family may ask of the libraries, in training and in inference.
fn nodes(precision: Precision) -> HashSet<Node> {
    let dry = Traits {
        is_dry: true,
        ..Traits::default()
    };
    let (card, _precision) = (super::open(1, dry).remove(0), precision.enter());
    for (name, _) in MEMBERS {
        let (device, architecture) = (Device::flex().autodiff(), Architecture::find(name).unwrap());
        let (model, side) = (architecture.build(1000, &device), architecture.image_size());
        for model in [model.valid(), model] {
            logits(&model, Tensor::zeros([32, side, side, 3], &device));
        }
    }
    card.counts.prepared.lock().unwrap().clone()
}

fn plan(precision: Precision) {
    let planner = Planner::new(include_str!("../../../../flashover-cuda/tests/h100.json")).unwrap();
    // How many of the plain nodes and of the others there are, and how many have a plan.
    let mut counts = [[0; 2]; 2];
    for node in nodes(precision) {
        let plan = planner.plan(&node).unwrap();
        let [all, planned] = &mut counts[usize::from(!node.is_required())];
        (*all, *planned) = (*all + 1, *planned + usize::from(plan.is_some()));
    }
    let ([plain, others], version) = (counts, planner.cudnn_version());
    eprintln!(
        "cuDNN {version}, {}: {plain:?} plain nodes and plans, {others:?} optional ones",
        precision.name()
    );
    assert!(plain[0] > 0 && plain[0] == plain[1] && others[1] > 0);
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn cudnn_plans_every_node_for_an_h100_in_f32() {
    plan(Precision::F32);
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn cudnn_plans_every_node_for_an_h100_in_f16() {
    plan(Precision::F16Mixed);
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn cudnn_plans_every_node_for_an_h100_in_bf16() {
    plan(Precision::Bf16Mixed);
}
