//! A list of launches, on values whose places are planned.

mod arena;
mod arguments;
mod builder;
mod run;
mod tape;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use crate::backend::Address;
use crate::node::{Node, Type};
use crate::{Array, Card};
pub(crate) use arguments::{Argument, Arguments, arguments};
pub use builder::Builder;
pub(crate) use builder::{Strategy, width};
pub use run::Run;

/// A value of a program, or a part of one. It has no shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    id: usize,
    /// In values. Only what lies in the arena has parts.
    start: usize,
    pub(crate) len: usize,
    /// The type of its values.
    pub dtype: Type,
}

impl Slot {
    pub(crate) fn part(self, start: usize, len: usize) -> Self {
        assert!(start + len <= self.len);
        let start = self.start + start;
        Self { start, len, ..self }
    }
}

/// Where a value lies.
#[derive(Clone, Debug)]
enum Place {
    /// At this offset in the arena, once that is planned.
    Arena(usize),
    /// In an array of its own. The arena starts with a table of their addresses, since a recorded
    /// graph knows no others. This is its number there.
    Outside(usize),
    Constant(Array),
}

#[derive(Clone, Debug)]
struct Value {
    place: Place,
    bytes: usize,
    /// From the first instruction that uses it to the one after the last.
    life: Option<Range<usize>>,
    /// Whether a library or a sum uses it. Those cannot look its address up.
    stays_inside: bool,
}

#[derive(Debug)]
enum Instruction {
    Kernel {
        name: String,
        arguments: Vec<Argument>,
        items: u32,
        lanes: u32,
    },
    Node {
        node: Node,
        operands: Vec<Slot>,
        workspace: Slot,
    },
    /// Over all replicas, in place.
    Sum(Slot),
}

/// What a [`Builder`] has built.
pub struct Program {
    card: Card,
    values: Vec<Value>,
    /// The values that lie outside, by their numbers.
    outside: Vec<usize>,
    instructions: Vec<Instruction>,
    arena_bytes: usize,
    recordings: Mutex<HashMap<(Address, Range<usize>), run::Replay>>,
}
