//! A module whose type is known only at run time.
//!
//! Burn's visitors are generic over a parameter's rank, so no trait object can be one. Here a
//! parameter crosses as [`Any`], and gets its type back on the other side.

use std::any::Any;
use std::fmt::Debug;

use burn::module::{
    Content, DisplaySettings, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper,
    ModuleVisitor, Param,
};
use burn::module::{Devices, Flag};
use burn::tensor::{Bool, Device, Int, Tensor};

/// Any module. It adds nothing to its parameters' names.
///
/// Parameters have at most five axes of floats, three of integers or two of booleans.
#[derive(Debug)]
pub struct AnyModule(Box<dyn Erased>);

impl AnyModule {
    /// Hides the type of `module`.
    pub fn new<M: Module + ModuleDisplay + Sync + 'static>(module: M) -> Self {
        Self(Box::new(module))
    }

    /// The module, if it has this type.
    pub fn downcast<M: 'static>(&self) -> Option<&M> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

/// [`Module`]'s methods that take and return the module.
enum Change<'a> {
    Map(&'a mut dyn Walk),
    ToDevice(&'a Device),
    Fork(&'a Device),
    Materialize,
    Train,
}

trait Erased: Any + Debug + Send + Sync {
    fn cloned(&self) -> Box<dyn Erased>;
    fn validated(&self) -> Box<dyn Erased>;
    fn changed(self: Box<Self>, change: Change) -> Box<dyn Erased>;
    fn walk(&self, walk: &mut dyn Walk);
    fn add_devices(&self, devices: Devices) -> Devices;
    fn text(&self, settings: DisplaySettings) -> String;
}

impl<M: Module + ModuleDisplay + Sync + 'static> Erased for M {
    fn cloned(&self) -> Box<dyn Erased> {
        Box::new(self.clone())
    }

    fn validated(&self) -> Box<dyn Erased> {
        Box::new(self.valid())
    }

    fn changed(self: Box<Self>, change: Change) -> Box<dyn Erased> {
        Box::new(match change {
            Change::Map(walk) => (*self).map(&mut Inner(walk)),
            Change::ToDevice(device) => (*self).to_device(device),
            Change::Fork(device) => (*self).fork(device),
            Change::Materialize => (*self).materialize(),
            Change::Train => (*self).train(),
        })
    }

    fn walk(&self, walk: &mut dyn Walk) {
        self.visit(&mut Inner(walk));
    }

    fn add_devices(&self, devices: Devices) -> Devices {
        self.collect_devices(devices)
    }

    fn text(&self, settings: DisplaySettings) -> String {
        self.format(settings)
    }
}

/// A visitor or a mapper whose type is hidden.
trait Walk {
    fn enter(&mut self, name: &str, container: &str);
    fn exit(&mut self, name: &str, container: &str);
    /// A visitor's: `param` is a `Param`.
    fn visit(&mut self, _param: &dyn Any) {}
    /// A mapper's: `param` is `Some(Param)`, before and after.
    fn map(&mut self, _param: &mut dyn Any) {}
}

/// What the hidden module sees.
struct Inner<'a>(&'a mut dyn Walk);

impl Inner<'_> {
    fn mapped<T: 'static>(&mut self, param: T) -> T {
        let mut slot = Some(param);
        self.0.map(&mut slot);
        slot.expect("a mapper puts it back")
    }
}

macro_rules! inner_scopes {
    () => {
        fn enter_module(&mut self, name: &str, container: &str) {
            self.0.enter(name, container);
        }

        fn exit_module(&mut self, name: &str, container: &str) {
            self.0.exit(name, container);
        }
    };
}

impl ModuleVisitor for Inner<'_> {
    inner_scopes!();

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.0.visit(param);
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        self.0.visit(param);
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        self.0.visit(param);
    }

    fn visit_flag(&mut self, flag: &Param<Flag>) {
        self.0.visit(flag);
    }
}

impl ModuleMapper for Inner<'_> {
    inner_scopes!();

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        self.mapped(param)
    }

    fn map_int<const D: usize>(&mut self, param: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        self.mapped(param)
    }

    fn map_bool<const D: usize>(
        &mut self,
        param: Param<Tensor<D, Bool>>,
    ) -> Param<Tensor<D, Bool>> {
        self.mapped(param)
    }

    fn map_flag(&mut self, flag: Param<Flag>) -> Param<Flag> {
        self.mapped(flag)
    }
}

struct Visitor<'a, V>(&'a mut V);
struct Mapper<'a, M>(&'a mut M);

macro_rules! outer_scopes {
    () => {
        fn enter(&mut self, name: &str, container: &str) {
            self.0.enter_module(name, container);
        }

        fn exit(&mut self, name: &str, container: &str) {
            self.0.exit_module(name, container);
        }
    };
}

const TOO_MANY_AXES: &str =
    "a parameter here has at most five axes of floats, three of integers or two of booleans";

macro_rules! walks {
    ($($visit:ident $map:ident: $($type:ty),*;)*) => {
        impl<V: ModuleVisitor> Walk for Visitor<'_, V> {
            outer_scopes!();

            fn visit(&mut self, param: &dyn Any) {
                $($(if let Some(param) = param.downcast_ref::<Param<$type>>() {
                    return self.0.$visit(param);
                })*)*
                panic!("{TOO_MANY_AXES}");
            }
        }

        impl<M: ModuleMapper> Walk for Mapper<'_, M> {
            outer_scopes!();

            fn map(&mut self, param: &mut dyn Any) {
                $($(if let Some(slot) = param.downcast_mut::<Option<Param<$type>>>() {
                    *slot = slot.take().map(|param| self.0.$map(param));
                    return;
                })*)*
                panic!("{TOO_MANY_AXES}");
            }
        }
    };
}

walks! {
    visit_float map_float: Tensor<1>, Tensor<4>, Tensor<2>, Tensor<3>, Tensor<5>;
    visit_flag map_flag: Flag;
    visit_int map_int: Tensor<1, Int>, Tensor<2, Int>, Tensor<3, Int>;
    visit_bool map_bool: Tensor<1, Bool>, Tensor<2, Bool>;
}

impl Clone for AnyModule {
    fn clone(&self) -> Self {
        Self(self.0.cloned())
    }
}

impl Module for AnyModule {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        self.0.walk(&mut Visitor(visitor));
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        Self(self.0.changed(Change::Map(&mut Mapper(mapper))))
    }

    fn to_device(self, device: &Device) -> Self {
        Self(self.0.changed(Change::ToDevice(device)))
    }

    fn fork(self, device: &Device) -> Self {
        Self(self.0.changed(Change::Fork(device)))
    }

    fn collect_devices(&self, devices: Devices) -> Devices {
        self.0.add_devices(devices)
    }

    fn materialize(self) -> Self {
        Self(self.0.changed(Change::Materialize))
    }

    fn valid(&self) -> Self {
        Self(self.0.validated())
    }

    fn train(self) -> Self {
        Self(self.0.changed(Change::Train))
    }
}

impl ModuleDisplayDefault for AnyModule {
    fn content(&self, content: Content) -> Option<Content> {
        let text = self.0.text(content.display_settings.clone());
        content.add_formatted(&text).optional()
    }
}

impl ModuleDisplay for AnyModule {
    fn format(&self, settings: DisplaySettings) -> String {
        self.0.text(settings)
    }
}
