//! Modules of any types, one after the other.

use std::sync::Arc;

use burn::module::{
    Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
};
use burn::tensor::Device;

use super::AnyModule;
use crate::graph::{Forward, Value};
use crate::ops::Activation;

/// Like PyTorch's `Sequential`: its members go by their index, or by a name.
///
/// ```
/// # use burn::tensor::Device;
/// # use flashover_nn::layers::{Linear, Sequential};
/// # use flashover_nn::ops::Activation::Relu;
/// # let device = Device::flex();
/// let net = Sequential::new()
///     .with(Linear::new(4, 8).init(&device))
///     .activation(Relu)
///     .with(Linear::new(8, 2).init(&device));
/// assert_eq!(flashover_nn::state::parameter_names(&net)[2], "2.weight");
/// ```
///
/// A member's parameters have at most five axes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sequential {
    members: Vec<Member>,
    /// The index of the next member.
    next: usize,
}

#[derive(Clone, Debug)]
struct Member {
    name: Arc<str>,
    module: AnyModule,
    apply: fn(&AnyModule, Value) -> Value,
}

#[derive(Module, Debug)]
struct Activate {
    #[module(skip)]
    activation: Activation,
}

impl Forward for Activate {
    fn forward(&self, x: Value) -> Value {
        x.activate(self.activation)
    }
}

impl Sequential {
    /// Without members, it leaves its input as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `module` under the next index.
    pub fn with<M: Module + ModuleDisplay + Forward + Sync + 'static>(self, module: M) -> Self {
        let name = self.next.to_string();
        self.with_named(&name, module)
    }

    /// Adds `module` under `name`.
    pub fn with_named<M: Module + ModuleDisplay + Forward + Sync + 'static>(
        mut self,
        name: &str,
        module: M,
    ) -> Self {
        self.members.push(Member {
            name: name.into(),
            module: AnyModule::new(module),
            apply: |module, x| x.apply::<M>(module.downcast().expect("it keeps its type")),
        });
        self.skip()
    }

    /// Adds each of `modules` under the next index.
    pub fn with_all<M: Module + ModuleDisplay + Forward + Sync + 'static>(
        self,
        modules: impl IntoIterator<Item = M>,
    ) -> Self {
        modules.into_iter().fold(self, Self::with)
    }

    /// Adds `activation`, which takes an index unless it is the identity.
    pub fn activation(self, activation: Activation) -> Self {
        match activation {
            Activation::Identity => self,
            _ => self.with(Activate { activation }),
        }
    }

    /// Leaves an index out, where PyTorch's twin has a layer that is not needed here.
    pub fn skip(mut self) -> Self {
        self.next += 1;
        self
    }

    /// The last member, if it has this type.
    pub fn last<M: 'static>(&self) -> Option<&M> {
        self.members.last()?.module.downcast()
    }

    /// The output of each member in turn. Those that are not used cost nothing.
    pub fn outputs(&self, mut x: Value) -> Vec<Value> {
        let each = self.members.iter().map(|member| {
            x = (member.apply)(&member.module, x.clone());
            x.clone()
        });
        each.collect()
    }

    fn change(mut self, mut change: impl FnMut(&str, AnyModule) -> AnyModule) -> Self {
        let changed = self.members.into_iter().map(|member| Member {
            module: change(&member.name, member.module),
            ..member
        });
        self.members = changed.collect();
        self
    }
}

impl Forward for Sequential {
    fn forward(&self, x: Value) -> Value {
        (self.members.iter()).fold(x, |x, member| (member.apply)(&member.module, x))
    }
}

/// What visitors are told that it is.
const KIND: &str = "Struct:Sequential";

impl Module for Sequential {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        for Member { name, module, .. } in &self.members {
            visitor.enter_module(name, KIND);
            module.visit(visitor);
            visitor.exit_module(name, KIND);
        }
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        self.change(|name, module| {
            mapper.enter_module(name, KIND);
            let module = module.map(mapper);
            mapper.exit_module(name, KIND);
            module
        })
    }

    fn to_device(self, device: &Device) -> Self {
        self.change(|_, module| module.to_device(device))
    }

    fn fork(self, device: &Device) -> Self {
        self.change(|_, module| module.fork(device))
    }

    fn collect_devices(&self, devices: Devices) -> Devices {
        (self.members.iter()).fold(devices, |devices, it| it.module.collect_devices(devices))
    }

    fn materialize(self) -> Self {
        self.change(|_, module| module.materialize())
    }

    fn valid(&self) -> Self {
        let members = self.members.iter().map(|member| Member {
            name: member.name.clone(),
            module: member.module.valid(),
            apply: member.apply,
        });
        Self {
            members: members.collect(),
            next: self.next,
        }
    }

    fn train(self) -> Self {
        self.change(|_, module| module.train())
    }
}

impl ModuleDisplayDefault for Sequential {
    fn content(&self, content: Content) -> Option<Content> {
        let members = self.members.iter();
        (members.fold(content, |content, it| content.add(&it.name, &it.module))).optional()
    }
}

impl ModuleDisplay for Sequential {}
