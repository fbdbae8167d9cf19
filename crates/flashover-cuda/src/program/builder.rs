//! Writing a program: its values and its instructions.

use std::collections::HashMap;
use std::sync::Arc;

use super::tape::Tape;
use super::{Argument, Instruction, Place, Program, Slot, Value, arena};
use crate::backend::{ALIGNMENT, Engine};
use crate::kernels::LANES;
use crate::node::{Node, Type, Work};
use crate::{Card, Error, Result};

/// Kernels and cuDNN count a value's places in 32 bits.
const LONGEST: usize = i32::MAX as usize;

/// A program in the making. Its methods for layers are in [`layers`](crate::layers).
///
/// They return no errors: the first is kept for [`finish`](Self::finish).
pub struct Builder {
    card: Card,
    /// The type of the operands of products.
    pub(crate) precision: Type,
    /// Whether it takes every fused engine that is offered, however slow, as a check must.
    pub always_fuses: bool,
    values: Vec<Value>,
    outside: Vec<usize>,
    instructions: Vec<Instruction>,
    pub(crate) tape: Tape,
    /// Values in the type of products, which all their readers share.
    pub(crate) rounded: HashMap<Slot, Slot>,
    /// The sums and the sums of squares that a convolution has made of its output's channels.
    pub(crate) measured: HashMap<Slot, [Slot; 2]>,
    fault: Option<Error>,
}

/// A way to do some work: calls to the libraries, and the bytes that our own kernels move besides.
pub(crate) type Strategy = (Vec<Work>, usize);

/// How many values a kernel takes at a time, if that must divide `len`.
pub(crate) fn width(len: usize) -> usize {
    if len.is_multiple_of(8) { 8 } else { 1 }
}

impl Builder {
    /// For products whose operands have the type `precision`.
    pub fn new(card: &Card, precision: Type) -> Self {
        Self {
            card: card.clone(),
            precision,
            always_fuses: false,
            values: Vec::new(),
            outside: Vec::new(),
            instructions: Vec::new(),
            tape: Tape::default(),
            rounded: HashMap::new(),
            measured: HashMap::new(),
            fault: None,
        }
    }

    /// How many instructions there are so far.
    pub fn position(&self) -> usize {
        self.instructions.len()
    }

    /// A value that each run is [given](super::Run::give).
    pub fn input(&mut self, dtype: Type, len: usize) -> Slot {
        let slot = self.slot(dtype, len);
        self.move_outside(slot);
        slot
    }

    /// `slot` in `f32`, as a value that can be [taken](super::Run::take) from a run.
    pub fn output(&mut self, mut slot: Slot) -> Slot {
        let value = &self.values[slot.id];
        if slot.dtype != Type::F32 || value.stays_inside {
            slot = self.copy_as(Type::F32, slot);
        }
        if !matches!(self.values[slot.id].place, Place::Outside(_)) {
            self.move_outside(slot);
        }
        slot
    }

    /// Plans the arena.
    pub fn finish(mut self) -> Result<Arc<Program>> {
        self.fault.map_or(Ok(()), Err)?;
        let inside = self.values.iter_mut().filter_map(|value| match value {
            Value {
                place: Place::Arena(offset),
                life: Some(life),
                ..
            } => Some((offset, (value.bytes, life.clone()))),
            _ => None,
        });
        let (places, needs): (Vec<_>, Vec<_>) = inside.unzip();
        let (offsets, bytes) = arena::plan(&needs);
        let table = (8 * self.outside.len()).next_multiple_of(ALIGNMENT);
        for (place, offset) in places.into_iter().zip(offsets) {
            *place = table + offset;
        }
        Ok(Arc::new(Program {
            card: self.card,
            values: self.values,
            outside: self.outside,
            instructions: self.instructions,
            arena_bytes: table + bytes,
            recordings: Default::default(),
        }))
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.fault.get_or_insert(error);
    }

    pub(crate) fn slot(&mut self, dtype: Type, len: usize) -> Slot {
        if len > LONGEST {
            self.fail(Error::Failed(format!(
                "a tensor of {len} values is more than the {LONGEST} that a card can take\n  help: lower --batch-size"
            )));
        }
        self.values.push(Value {
            place: Place::Arena(0),
            bytes: len * dtype.size(),
            life: None,
            stays_inside: false,
        });
        Slot {
            id: self.values.len() - 1,
            start: 0,
            len,
            dtype,
        }
    }

    pub(crate) fn like(&mut self, other: Slot) -> Slot {
        self.slot(other.dtype, other.len)
    }

    pub(crate) fn floats<const N: usize>(&mut self, len: usize) -> [Slot; N] {
        [(); N].map(|()| self.slot(Type::F32, len))
    }

    /// Values of 4 bytes that all runs share.
    pub(crate) fn constant(&mut self, dtype: Type, bits: impl Iterator<Item = u32>) -> Slot {
        let bits: Vec<_> = bits.collect();
        let slot = self.slot(dtype, bits.len());
        match self.card.upload(bytemuck::cast_slice(&bits)) {
            Ok(array) => self.values[slot.id].place = Place::Constant(array),
            Err(error) => self.fail(error),
        }
        slot
    }

    pub(crate) fn indices(&mut self, indices: impl IntoIterator<Item = usize>) -> Slot {
        self.constant(Type::I32, indices.into_iter().map(|it| it as u32))
    }

    /// A kernel with a thread for each of `items`.
    pub(crate) fn threads(&mut self, name: &str, items: usize, arguments: Vec<Argument>) {
        self.kernel(name, items, 1, arguments);
    }

    /// A kernel with a thread for each `width` of `len` values.
    pub(crate) fn vectors(&mut self, name: &str, [len, width]: [usize; 2], all: Vec<Argument>) {
        self.threads(&format!("{name}_{width}"), len / width, all);
    }

    /// A kernel with a warp for each of `rows`.
    pub(crate) fn warps(&mut self, name: &str, rows: usize, arguments: Vec<Argument>) {
        self.kernel(name, rows, LANES, arguments);
    }

    fn kernel(&mut self, name: &str, items: usize, lanes: u32, arguments: Vec<Argument>) {
        for argument in &arguments {
            if let Argument::Slot(slot) = argument {
                self.touch(*slot, false);
            }
        }
        self.instructions.push(Instruction::Kernel {
            name: name.into(),
            arguments,
            items: items as u32,
            lanes,
        });
    }

    /// Replaces the values with their sums over all replicas.
    pub(crate) fn sum_over_replicas(&mut self, slot: Slot) {
        self.touch(slot, true);
        self.instructions.push(Instruction::Sum(slot));
    }

    fn engine(&mut self, dtype: Type, work: Work) -> Option<Engine> {
        if self.fault.is_some() {
            return None;
        }
        let prepare = || self.card.backend().prepare(&Node { work, dtype });
        let engine = self.card.retry_if_out_of_memory(prepare);
        engine.map_err(|error| self.fail(error)).ok()?
    }

    /// Whether the libraries have an engine for all of `works`.
    pub(crate) fn offers(&mut self, dtype: Type, works: &[Work]) -> bool {
        (works.iter()).all(|&work| self.engine(dtype, work).is_some())
    }

    /// The index of the fastest, by its engines' times and its bytes at the memory's bandwidth.
    pub(crate) fn fastest(&mut self, strategies: &[Strategy]) -> usize {
        let bandwidth = self.card.backend().properties().bandwidth as f64;
        let weight = f64::from(!self.always_fuses);
        let mut seconds = |(works, bytes): &Strategy| {
            let engines = works.iter().map(|&it| self.engine(self.precision, it));
            let seconds = engines.map(|it| it.map_or(f64::INFINITY, |it| weight * it.seconds));
            seconds.sum::<f64>() + *bytes as f64 / bandwidth
        };
        let all = strategies.iter().map(&mut seconds).enumerate();
        all.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |it| it.0)
    }

    /// Has a library do `work`, and gives what that writes. What it has `read` is converted to the
    /// types that it takes.
    pub(crate) fn node(&mut self, dtype: Type, work: Work, read: &[Slot]) -> Vec<Slot> {
        let (node, engine) = (Node { work, dtype }, self.engine(dtype, work));
        if engine.is_none() {
            self.fail(Error::Failed(format!(
                "no library has an engine for {node:?}"
            )));
        }
        let (mut operands, mut given) = (Vec::new(), read.iter());
        for operand in node.operands() {
            assert_eq!(operand.is_written, given.len() == 0, "{}", operand.name);
            let slot = match given.next() {
                Some(&slot) => self.inside_as(operand.dtype, slot),
                None => self.slot(operand.dtype, operand.len),
            };
            assert_eq!(slot.len, operand.len, "the {} of {node:?}", operand.name);
            operands.push(slot);
        }
        let bytes = engine.map_or(0, |it| it.workspace);
        let workspace = self.slot(Type::I32, bytes.div_ceil(4));
        (operands.iter().chain([&workspace])).for_each(|&slot| self.touch(slot, true));
        let written = operands[read.len()..].to_vec();
        self.instructions.push(Instruction::Node {
            node,
            operands,
            workspace,
        });
        written
    }

    /// `slot` itself if a library can read it as `dtype`, and else a copy.
    pub(crate) fn inside_as(&mut self, dtype: Type, slot: Slot) -> Slot {
        match self.values[slot.id].place {
            Place::Arena(_) if slot.dtype == dtype => slot,
            _ => self.copy_as(dtype, slot),
        }
    }

    /// The next instruction uses `slot`.
    fn touch(&mut self, slot: Slot, stays_inside: bool) {
        let (position, value) = (self.position(), &mut self.values[slot.id]);
        value.life.get_or_insert(position..position).end = position + 1;
        value.stays_inside |= stays_inside;
    }

    fn move_outside(&mut self, slot: Slot) {
        self.values[slot.id].place = Place::Outside(self.outside.len());
        self.outside.push(slot.id);
    }
}
