//! Queueing a program on its card.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, PoisonError};

use super::{Argument, Instruction, Place, Program, Slot};
use crate::backend::{Address, Launch, Recording};
use crate::{Array, Result};

/// In a `Ref` of `common.cu`, the bit where the type starts, and the one that says "look it up".
const TYPE: u32 = 56;
const IS_INDIRECT: u64 = 1 << 60;

/// Fewer launches are no slower one by one.
const WORTH_RECORDING: usize = 4;
/// Recordings are kept by arena, so they would pile up if its address kept changing.
const MOST_RECORDINGS: usize = 4096;

/// How some instructions are queued, on one arena.
pub(super) enum Replay {
    /// They have run once, as the libraries need before they can be recorded.
    NotYet,
    Recorded(Box<dyn Recording>),
    /// A library refuses to be recorded.
    Never,
}

/// One pass through a program, with an arena of its own.
pub struct Run {
    program: Arc<Program>,
    arena: Array,
    outside: Vec<Option<Array>>,
    position: usize,
}

impl Run {
    /// At the start of `program`.
    pub fn new(program: &Arc<Program>) -> Result<Self> {
        Ok(Self {
            arena: program.card.allocate_arena(program.arena_bytes)?,
            outside: vec![None; program.outside.len()],
            program: program.clone(),
            position: 0,
        })
    }

    /// Runs all of a program that has no sums over replicas.
    pub fn whole(program: &Arc<Program>, inputs: &[(Slot, &Array)]) -> Result<Self> {
        let mut run = Self::new(program)?;
        (inputs.iter()).for_each(|&(slot, array)| run.give(slot, array.clone()));
        let sum = |_: &Array| unreachable!("it has no sums");
        run.advance(program.instructions.len(), &sum)?;
        Ok(run)
    }

    /// Gives an input its values, before the first instruction that reads them.
    pub fn give(&mut self, input: Slot, array: Array) {
        assert!(array.card() == &self.program.card && array.count() == input.len);
        let number = self.number(input);
        self.outside[number] = Some(array);
    }

    /// An output, once its instructions are queued.
    pub fn take(&self, output: Slot) -> Array {
        (self.outside[self.number(output)].clone()).expect("the output has been written")
    }

    /// Queues the instructions up to `end`. `sum` replaces values with their sums over all replicas.
    pub fn advance(&mut self, end: usize, sum: &dyn Fn(&Array) -> Result<()>) -> Result<()> {
        if end <= self.position {
            return Ok(());
        }
        let program = self.program.clone();
        for (array, &id) in self.outside.iter_mut().zip(&program.outside) {
            let value = &program.values[id];
            if array.is_none() && value.life.as_ref().is_some_and(|it| it.start < end) {
                *array = Some(program.card.allocate(value.bytes)?);
            }
        }
        let address = |array: &Option<Array>| array.as_ref().map_or(0, Array::address);
        let table: Vec<Address> = self.outside.iter().map(address).collect();
        (program.card.backend()).upload(bytemuck::cast_slice(&table), self.arena.address())?;

        let first = std::mem::replace(&mut self.position, end);
        let mut start = first;
        for at in first..end {
            if let Instruction::Sum(slot) = program.instructions[at] {
                self.queue(start..at)?;
                let offset = self.address(slot) - self.arena.address();
                sum(&self.arena.part(offset as usize / 4, slot.len))?;
                start = at + 1;
            }
        }
        self.queue(start..end)
    }

    fn queue(&self, range: Range<usize>) -> Result<()> {
        let (program, backend) = (&self.program, self.program.card.backend());
        let instructions = &program.instructions[range.clone()];
        let launches = || Vec::from_iter(instructions.iter().map(|it| self.launch(it)));
        if range.len() < WORTH_RECORDING {
            return backend.run(&launches());
        }
        let mut all = (program.recordings.lock()).unwrap_or_else(PoisonError::into_inner);
        if all.len() > MOST_RECORDINGS {
            all.clear();
        }
        let replay = match all.entry((self.arena.address(), range)) {
            Entry::Vacant(entry) => entry.insert(Replay::NotYet),
            Entry::Occupied(mut entry) => {
                if let Replay::NotYet = entry.get() {
                    entry.insert(
                        (backend.record(&launches())).map_or(Replay::Never, Replay::Recorded),
                    );
                }
                entry.into_mut()
            }
        };
        match replay {
            Replay::Recorded(recording) => recording.replay(),
            Replay::NotYet | Replay::Never => backend.run(&launches()),
        }
    }

    fn launch(&self, instruction: &Instruction) -> Launch {
        match instruction {
            Instruction::Kernel {
                name,
                arguments,
                items,
                lanes,
            } => Launch::Kernel {
                name: name.clone(),
                words: arguments.iter().map(|&it| self.word(it)).collect(),
                items: *items,
                lanes: *lanes,
            },
            Instruction::Node {
                node,
                operands,
                workspace,
            } => Launch::Node {
                node: *node,
                operands: operands.iter().map(|&it| self.address(it)).collect(),
                workspace: self.address(*workspace),
            },
            Instruction::Sum(_) => unreachable!("launches end before a sum"),
        }
    }

    fn word(&self, argument: Argument) -> u64 {
        match argument {
            Argument::Slot(slot) => self.address(slot) | (slot.dtype as u64) << TYPE,
            Argument::Word(word) => word,
        }
    }

    fn address(&self, slot: Slot) -> Address {
        let arena = |offset: usize| self.arena.address() + offset as Address;
        match &self.program.values[slot.id].place {
            Place::Arena(offset) => arena(offset + slot.start * slot.dtype.size()),
            Place::Outside(number) => arena(8 * number) | IS_INDIRECT,
            Place::Constant(array) => array.address(),
        }
    }

    fn number(&self, slot: Slot) -> usize {
        match self.program.values[slot.id].place {
            Place::Outside(number) => number,
            _ => unreachable!("only inputs and outputs have arrays"),
        }
    }
}
