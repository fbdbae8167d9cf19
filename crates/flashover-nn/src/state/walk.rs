//! Burn's visitors and mappers, given the dotted name of each parameter.

use burn::module::{Flag, Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{Bool, Int, Tensor};

/// Looks at parameters by name.
pub(crate) trait Visit {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>);
    fn int<const D: usize>(&mut self, _name: &str, _param: &Param<Tensor<D, Int>>) {}
    fn bool<const D: usize>(&mut self, _name: &str, _param: &Param<Tensor<D, Bool>>) {}
    /// The walk is about to enter a field of the struct called `name`, whose type is `kind`.
    fn parent(&mut self, _name: &str, _kind: &str) {}
}

/// Replaces parameters by name.
pub(crate) trait Map {
    fn float<const D: usize>(&mut self, name: &str, param: Param<Tensor<D>>) -> Param<Tensor<D>>;

    fn int<const D: usize>(
        &mut self,
        _name: &str,
        param: Param<Tensor<D, Int>>,
    ) -> Param<Tensor<D, Int>> {
        param
    }

    fn bool<const D: usize>(
        &mut self,
        _name: &str,
        param: Param<Tensor<D, Bool>>,
    ) -> Param<Tensor<D, Bool>> {
        param
    }

    fn flag(&mut self, _name: &str, flag: Param<Flag>) -> Param<Flag> {
        flag
    }
}

pub(crate) fn visit(module: &impl Module, visitor: &mut impl Visit) {
    module.visit(&mut Named::new(visitor));
}

pub(crate) fn map<M: Module>(module: M, mapper: &mut impl Map) -> M {
    module.map(&mut Named::new(mapper))
}

struct Named<'a, T> {
    inner: &'a mut T,
    name: String,
    /// The length of `name` outside each module that has been entered.
    marks: Vec<usize>,
}

impl<'a, T> Named<'a, T> {
    fn new(inner: &'a mut T) -> Self {
        Self {
            inner,
            name: String::new(),
            marks: Vec::new(),
        }
    }

    fn enter(&mut self, field: &str, container: &str) {
        self.marks.push(self.name.len());
        // PyTorch has no counterpart to a variant, so it stays out of the name.
        if !container.starts_with("Enum:") {
            if !self.name.is_empty() {
                self.name.push('.');
            }
            self.name.push_str(field.trim_start_matches("r#"));
        }
    }

    fn exit(&mut self) {
        self.name.truncate(self.marks.pop().unwrap_or(0));
    }
}

impl<T: Visit> ModuleVisitor for Named<'_, T> {
    fn enter_module(&mut self, field: &str, container: &str) {
        let kind = container.rsplit(':').next().unwrap_or(container);
        self.inner.parent(&self.name, kind);
        self.enter(field, container);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.exit();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.inner.float(&self.name, param);
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        self.inner.int(&self.name, param);
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        self.inner.bool(&self.name, param);
    }
}

impl<T: Map> ModuleMapper for Named<'_, T> {
    fn enter_module(&mut self, field: &str, container: &str) {
        self.enter(field, container);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.exit();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        self.inner.float(&self.name, param)
    }

    fn map_int<const D: usize>(&mut self, param: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        self.inner.int(&self.name, param)
    }

    fn map_bool<const D: usize>(
        &mut self,
        param: Param<Tensor<D, Bool>>,
    ) -> Param<Tensor<D, Bool>> {
        self.inner.bool(&self.name, param)
    }

    fn map_flag(&mut self, flag: Param<Flag>) -> Param<Flag> {
        self.inner.flag(&self.name, flag)
    }
}
