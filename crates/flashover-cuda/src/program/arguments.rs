//! A kernel's fields, before values have addresses.

use super::Slot;

/// One field of 8 bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Argument {
    Slot(Slot),
    Word(u64),
}

/// What fills one or more of a kernel's fields.
pub(crate) trait Arguments {
    fn add_to(&self, all: &mut Vec<Argument>);
}

/// A kernel's fields, in the order of its struct.
macro_rules! arguments {
    ($($each:expr),* $(,)?) => {{
        let mut all = Vec::new();
        $($crate::program::Arguments::add_to(&$each, &mut all);)*
        all
    }};
}
pub(crate) use arguments;

impl Arguments for Slot {
    fn add_to(&self, all: &mut Vec<Argument>) {
        all.push(Argument::Slot(*self));
    }
}

impl Arguments for Option<Slot> {
    fn add_to(&self, all: &mut Vec<Argument>) {
        all.push(self.map_or(Argument::Word(0), Argument::Slot));
    }
}

impl Arguments for usize {
    fn add_to(&self, all: &mut Vec<Argument>) {
        all.push(Argument::Word(*self as u64));
    }
}

impl Arguments for bool {
    fn add_to(&self, all: &mut Vec<Argument>) {
        all.push(Argument::Word((*self).into()));
    }
}

impl Arguments for f32 {
    fn add_to(&self, all: &mut Vec<Argument>) {
        all.push(Argument::Word(self.to_bits().into()));
    }
}

impl<T: Arguments, const N: usize> Arguments for [T; N] {
    fn add_to(&self, all: &mut Vec<Argument>) {
        self.iter().for_each(|it| it.add_to(all));
    }
}

impl Arguments for Vec<Argument> {
    fn add_to(&self, all: &mut Vec<Argument>) {
        all.extend(self);
    }
}
