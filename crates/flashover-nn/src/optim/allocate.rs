//! Making an optimizer's buffers before its first step.

use std::hint::black_box;

use rayon::prelude::*;

use super::Optimizer;
use super::update::VELOCITY;
use crate::Result;
use crate::state::{Floats, View, Weights};

impl Optimizer {
    /// Gives each of its trainable parameters in `module` a gradient of zeros and the rule's state,
    /// which the first step would otherwise make. Their memory is written, so it is really there.
    ///
    /// That step has the same result, except that it also decays parameters that the loss does not
    /// depend on, as PyTorch's does after `zero_grad(set_to_none=False)`.
    #[doc(hidden)]
    pub fn allocate(&mut self, module: &dyn Weights) -> Result<()> {
        self.check(module)?;
        self.find_matrices(module);
        let tied = module.tied_names();
        // A buffer without a name is the gradient.
        let mut missing = Vec::new();
        module.read_values(&mut |name, trainable, values| {
            if !trainable || !self.owns(name) || tied.contains(name) {
                return;
            }
            let memory = self.memory.get(name);
            let buffers = match self.orthogonalizes(name) {
                true => &[VELOCITY],
                false => self.rule.buffers(self.rates(name)),
            };
            let buffers = buffers
                .iter()
                .copied()
                .filter(|b| memory.is_none_or(|m| !m.buffers.contains_key(b)));
            let gradient = (!self.gradients.0.contains_key(name)).then_some(None);
            let on_gpu = match &values {
                View::Gpu(tensor) => Some(tensor.clone()),
                View::Host(_) | View::Card(_) => None,
            };
            for buffer in buffers.map(Some).chain(gradient) {
                let zeros = on_gpu.as_ref().map(|it| Floats::Gpu(it.zeros_like()));
                missing.push((name.to_owned(), buffer, values.len(), zeros));
            }
        });
        let made = missing.into_par_iter().with_max_len(1);
        let made = made.map(|(name, buffer, len, zeros)| {
            (
                name,
                buffer,
                zeros.unwrap_or_else(|| written_zeros(len).into()),
            )
        });
        for (name, buffer, zeros) in made.collect::<Vec<_>>() {
            match buffer {
                Some(buffer) => {
                    let memory = self.memory.entry(name).or_default();
                    memory.buffers.insert(buffer, zeros);
                }
                None => self.gradients.add(&name, zeros),
            }
        }
        Ok(())
    }
}

/// The zeros of new memory are only promised. A store into each page has the kernel write them.
fn written_zeros(len: usize) -> Vec<f32> {
    const PAGE: usize = 4096 / size_of::<f32>();
    // Threads that meet in one huge page would each clear it, so they take several at a time.
    const PIECE: usize = 1 << 21;
    let mut zeros = vec![0.0; len];
    zeros.par_chunks_mut(PIECE).for_each(|piece| {
        for index in (0..piece.len()).step_by(PAGE).chain([piece.len() - 1]) {
            piece[index] = black_box(0.0);
        }
    });
    zeros
}
