use burn::backend::Flex;
use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_nn::layers::{BatchNorm2d, Conv2d};
use flashover_nn::optim::{Adam, AdamW, Optimizer, RmsProp, Sgd};
use flashover_nn::random;
use flashover_nn::state::{StateDict, freeze_matching, replicate};

#[derive(Module, Debug)]
struct Net {
    conv: Conv2d,
    norm: BatchNorm2d,
    scale: Param<Tensor<1>>,
    tied: Param<Tensor<1>>,
}

impl Net {
    fn new() -> Self {
        random::seed(1);
        let device = Device::flex().autodiff();
        let scale = Param::from_data([1.5], &device);
        Self {
            conv: Conv2d::new(3, 5).kernel(3).init(&device),
            norm: BatchNorm2d::new(5).init(&device),
            tied: scale.clone(),
            scale,
        }
    }

    fn loss(&self) -> Tensor<1> {
        random::seed(2);
        let images = random::normal([2, 5, 5, 3], &Device::flex().autodiff());
        let features = self.norm.forward(self.conv.forward(images));
        features.exp().mean() * self.scale.val() + self.tied.val().square()
    }

    fn step(&mut self, optimizer: &mut Optimizer) {
        optimizer.backward(self, self.loss()).unwrap();
        optimizer.step(self).unwrap();
    }
}

fn bytes(state: &StateDict) -> Vec<(String, Vec<u8>)> {
    let tensors = state.iter();
    (tensors.map(|(name, data)| (name.into(), data.as_bytes().to_vec()))).collect()
}

fn names(state: &StateDict) -> Vec<&str> {
    state.iter().map(|(name, _)| name).collect()
}

#[test]
fn a_replica_trains_as_the_original_does_and_leaves_it_alone() {
    let mut original = Net::new();
    let mut replica = replicate(&original, 2, &Device::flex()).remove(1);
    let start = bytes(&StateDict::of(&original));
    assert_eq!(bytes(&StateDict::of(&replica)), start);

    replica.step(&mut Sgd::new(0.1).into());
    assert_eq!(bytes(&StateDict::of(&original)), start);
    original.step(&mut Sgd::new(0.1).into());
    let stepped = bytes(&StateDict::of(&original));
    assert_ne!(stepped, start);
    assert_eq!(bytes(&StateDict::of(&replica)), stepped);
    assert_eq!(replica.scale.to_data(), replica.tied.to_data());
}

#[test]
fn a_replica_has_memory_and_gradients_of_its_own() {
    let original = Net::new();
    let [replica, other] = replicate(&original, 2, &Device::flex()).try_into().unwrap();
    let address = |net: &Net| {
        let tensor = net.scale.val().without_autodiff();
        let tensor = tensor.try_into_primitive::<Flex>().unwrap();
        tensor.as_slice::<f32>().unwrap().as_ptr()
    };
    assert_ne!(address(&original), address(&replica));
    assert_ne!(address(&other), address(&replica));
    let gradients = replica.loss().backward();
    assert!(replica.scale.grad(&gradients).is_some());
    assert!(original.scale.grad(&gradients).is_none());
    assert!(other.scale.grad(&gradients).is_none());
}

#[test]
fn frozen_parameters_stay_frozen_and_get_no_buffers() {
    let original = freeze_matching(Net::new(), |name| name.starts_with("conv"));
    let replica = replicate(&original, 2, &Device::flex()).remove(1);
    let mut optimizer = Optimizer::from(Adam::new(0.1)).parameters("{conv,norm}");
    optimizer.allocate(&replica).unwrap();
    let gradients: Vec<_> = optimizer.gradient_norms().collect();
    assert_eq!(gradients, [("norm.bias", 0.0), ("norm.weight", 0.0)]);
}

#[test]
fn allocating_makes_every_buffer_of_a_rule_and_changes_no_step() {
    let rules: [Optimizer; 7] = [
        Sgd::new(0.1).into(),
        Sgd::new(0.1).momentum(0.9).nesterov(true).into(),
        Sgd::new(0.1).momentum(0.9).dampening(0.5).into(),
        Adam::new(0.1).into(),
        AdamW::new(0.1).into(),
        RmsProp::new(0.01).into(),
        RmsProp::new(0.01).momentum(0.5).into(),
    ];
    for mut lazy in rules {
        let (mut eager, mut nets) = (lazy.clone(), [Net::new(), Net::new()]);
        eager.allocate(&nets[0]).unwrap();
        let allocated = eager.state_dict(&nets[0]);
        for _ in 0..2 {
            nets[0].step(&mut eager);
            nets[1].step(&mut lazy);
            eager.allocate(&nets[0]).unwrap();
        }
        assert_eq!(names(&allocated), names(&lazy.state_dict(&nets[1])));
        let [eager, lazy] = nets.map(|net| bytes(&StateDict::of(&net)));
        assert_eq!(eager, lazy);
    }
}
