//! The backward pass of a program. Each layer leaves a closure that writes its part.

use std::collections::{HashMap, HashSet};

use super::{Builder, Slot};

/// A gradient as one or two terms. A norm adds the second as it reads, which saves a pass.
pub(crate) type Terms = (Slot, Option<Slot>);

type Backward = Box<dyn FnOnce(&mut Builder, Terms)>;

#[derive(Default)]
pub(crate) struct Tape {
    tracked: HashSet<Slot>,
    entries: Vec<(Slot, Backward)>,
    grads: HashMap<Slot, Terms>,
}

impl Builder {
    /// Asks for the gradient of an input.
    pub fn track(&mut self, slot: Slot) {
        self.tape.tracked.insert(slot);
    }

    /// How many layers have a backward pass that is not written yet.
    pub fn depth(&self) -> usize {
        self.tape.entries.len()
    }

    /// Writes the backward pass of the last layers, until `depth` of them are left.
    pub fn backward_to(&mut self, depth: usize) {
        for (output, backward) in self.tape.entries.split_off(depth).into_iter().rev() {
            if let Some(terms) = self.tape.grads.remove(&output) {
                backward(self, terms);
            }
        }
    }

    /// Adds `term` to the gradient of `slot`, if that is wanted.
    pub fn add_grad(&mut self, slot: Slot, term: Slot) {
        assert_eq!(slot.len, term.len);
        if self.wants(slot) {
            let terms = match self.take_grad(slot) {
                Some(sum) => (sum, Some(term)),
                None => (term, None),
            };
            self.tape.grads.insert(slot, terms);
        }
    }

    /// All of the gradient that `slot` has got.
    pub fn take_grad(&mut self, slot: Slot) -> Option<Slot> {
        let terms = self.tape.grads.remove(&slot)?;
        Some(self.sum_as(slot.dtype, terms))
    }

    pub(crate) fn wants(&self, slot: Slot) -> bool {
        self.tape.tracked.contains(&slot)
    }

    /// Adds the `term` that is written only if the gradient of `slot` is wanted.
    pub(crate) fn add_grad_with(
        &mut self,
        slot: impl Into<Option<Slot>>,
        term: impl FnOnce(&mut Self) -> Slot,
    ) {
        if let Some(slot) = slot.into().filter(|&it| self.wants(it)) {
            let term = term(self);
            self.add_grad(slot, term);
        }
    }

    /// `output`, which gets a `backward` pass if the gradient of any of `operands` is wanted.
    pub(crate) fn with_backward(
        &mut self,
        output: Slot,
        operands: impl IntoIterator<Item = impl Into<Option<Slot>>>,
        backward: impl FnOnce(&mut Self, Slot) + 'static,
    ) -> Slot {
        self.with_backward_of_terms(output, operands, move |builder, terms| {
            let grad = builder.sum_as(output.dtype, terms);
            backward(builder, grad);
        })
    }

    pub(crate) fn with_backward_of_terms(
        &mut self,
        output: Slot,
        operands: impl IntoIterator<Item = impl Into<Option<Slot>>>,
        backward: impl FnOnce(&mut Self, Terms) + 'static,
    ) -> Slot {
        let mut operands = operands.into_iter().filter_map(Into::into);
        if operands.any(|it| self.wants(it)) {
            self.track(output);
            self.tape.entries.push((output, Box::new(backward)));
        }
        output
    }
}
