//! Work on many arrays of `f32` in one launch: what an optimizer does with parameters.
//!
//! Results go to new arrays. That moves no more memory than writing in place, and whatever shares
//! the old values keeps them.

use crate::backend::{Address, Launch};
use crate::kernels::LANES;
use crate::{Array, Card, Result};

/// The values in one item of `many.cu`.
const PIECE: usize = 1024;

/// `a x + b y` for `count` values, with zeros for what is missing.
#[derive(Clone, Copy, Debug)]
pub struct Mix<'a> {
    count: usize,
    terms: [Option<(f32, &'a Array)>; 2],
    bound: f32,
    max_norm: Option<(f32, &'a Array)>,
}

impl<'a> Mix<'a> {
    /// `a x`.
    pub fn scaled(a: f32, x: &'a Array) -> Self {
        Self {
            count: x.count(),
            terms: [Some((a, x)), None],
            bound: f32::INFINITY,
            max_norm: None,
        }
    }

    /// Adds `b y`.
    #[must_use]
    pub fn plus(mut self, b: f32, y: &'a Array) -> Self {
        assert_eq!(y.count(), self.count);
        self.terms[1] = Some((b, y));
        self
    }

    /// Brings each value to within `bound` of 0.
    #[must_use]
    pub fn clamped(self, bound: f32) -> Self {
        Self { bound, ..self }
    }

    /// Clips by the joint norm, which is the root of `squares` from [`Card::squares`].
    #[must_use]
    pub fn clipped_to_norm(self, max_norm: f32, squares: &'a Array) -> Self {
        let max_norm = Some((max_norm, squares));
        Self { max_norm, ..self }
    }

    fn entry(&self, output: &Array) -> Entry {
        let [x, y, max_norm] = [self.terms[0], self.terms[1], self.max_norm];
        let addresses = [x, y, max_norm].map(|it| address(it.map(|it| it.1)));
        let [a, b, max_norm] = [x, y, max_norm].map(|it| it.map_or(0.0, |it| it.0));
        let numbers = [a, b, self.bound, max_norm].map(word);
        let words = [&addresses[..], &[output.address()], &numbers].concat();
        (self.count, words)
    }
}

/// An optimizer's rule, with the numbers of one step.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Rule {
    /// Its buffer is the velocity, if it has momentum.
    Sgd {
        momentum: f32,
        dampening: f32,
        nesterov: bool,
    },
    /// Its buffers are the means of the gradient and of its square, of which each step replaces
    /// these `shares`. The second is divided by the square of `root_of_correction`.
    Adam {
        shares: [f32; 2],
        root_of_correction: f32,
        epsilon: f32,
    },
    /// Its buffers are the mean square, and the velocity if it has momentum.
    RmsProp {
        share: f32,
        epsilon: f32,
        momentum: f32,
    },
}

/// One parameter's step.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Update {
    pub rule: Rule,
    pub lr: f32,
    /// The multiple of each weight that is added to its gradient.
    pub decay: f32,
    /// The share of each weight that the step keeps.
    pub keeps: f32,
    pub weights: Array,
    pub grads: Array,
    /// The rule's. One that is missing is zeros.
    pub buffers: Vec<Option<Array>>,
}

impl Update {
    fn entry(&self, outputs: &[Array]) -> Entry {
        let count = self.weights.count();
        let others = self.buffers.iter().flatten().chain([&self.grads]);
        assert!(others.map(Array::count).all(|it| it == count));
        let (method, momentum, settings) = match self.rule {
            Rule::Sgd {
                momentum,
                dampening,
                nesterov,
            } => (0, momentum, [dampening, nesterov.into(), 0.0, 0.0]),
            Rule::Adam {
                shares: [first, second],
                root_of_correction,
                epsilon,
            } => (1, 0.0, [first, second, root_of_correction, epsilon]),
            Rule::RmsProp {
                share,
                epsilon,
                momentum,
            } => (2, momentum, [share, epsilon, 0.0, 0.0]),
        };
        let mut words = vec![self.weights.address(), self.grads.address()];
        words.extend([0, 1].map(|at| address(self.buffers.get(at).and_then(Option::as_ref))));
        words.extend([0, 1, 2].map(|at| address(outputs.get(at))));
        words.push(method);
        words.extend([self.lr, self.decay, self.keeps, momentum].map(word));
        words.extend(settings.map(word));
        (count, words)
    }
}

/// How many values an array has, and the fields of its rule in `many.cu`.
type Entry = (usize, Vec<u64>);

fn address(array: Option<&Array>) -> Address {
    array.map_or(0, Array::address)
}

fn word(number: f32) -> u64 {
    number.to_bits().into()
}

impl Card {
    /// The result of each of `mixes`.
    pub fn mix(&self, mixes: &[Mix]) -> Result<Vec<Array>> {
        let outputs = mixes.iter().map(|mix| self.allocate(4 * mix.count));
        let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
        let entries = mixes.iter().zip(&outputs).map(|(mix, to)| mix.entry(to));
        self.launch_many("mix", entries, None)?;
        Ok(outputs)
    }

    /// A copy of `parts` side by side, and each of them within it.
    pub fn pack(&self, parts: &[Array]) -> Result<(Array, Vec<Array>)> {
        let whole = self.allocate(parts.iter().map(|it| 4 * it.count()).sum())?;
        let mut end = 0;
        let within = parts.iter().map(|part| {
            end += part.count();
            whole.part(end - part.count(), part.count())
        });
        let within: Vec<_> = within.collect();
        let pairs = parts.iter().zip(&within);
        let entries = pairs.map(|(part, to)| Mix::scaled(1.0, part).entry(to));
        self.launch_many("mix", entries, None)?;
        Ok((whole, within))
    }

    /// The one sum of the squares of all values.
    pub fn squares(&self, arrays: &[Array]) -> Result<Array> {
        let pieces: usize = arrays.iter().map(|it| it.count().div_ceil(PIECE)).sum();
        let (partial, sum) = (self.allocate(4 * pieces)?, self.allocate(4)?);
        let entries = arrays.iter().map(|it| (it.count(), vec![it.address()]));
        self.launch_many("squares", entries, Some(&partial))?;
        let [from, to] = [&partial, &sum].map(Array::address);
        self.launch_warps("total", vec![from, to, 0, 0, pieces as u64, word(1.0)], 1)?;
        Ok(sum)
    }

    /// For each of `updates`, the new weights and then the new buffers.
    pub fn update(&self, updates: &[Update]) -> Result<Vec<Vec<Array>>> {
        let outputs = updates.iter().map(|update| {
            let each = |_| self.allocate(4 * update.weights.count());
            (0..=update.buffers.len()).map(each).collect()
        });
        let outputs: Vec<Vec<_>> = outputs.collect::<Result<_>>()?;
        let entries = updates.iter().zip(&outputs).map(|(it, to)| it.entry(to));
        self.launch_many("update", entries, None)?;
        Ok(outputs)
    }

    fn launch_many(
        &self,
        name: &str,
        entries: impl Iterator<Item = Entry>,
        sums: Option<&Array>,
    ) -> Result<()> {
        let (mut table, mut count, mut items) = (Vec::new(), 0, 0);
        for (len, words) in entries.filter(|(len, _)| *len > 0) {
            table.extend([items as u64, len as u64].into_iter().chain(words));
            (count, items) = (count + 1, items + len.div_ceil(PIECE));
        }
        if items == 0 {
            return Ok(());
        }
        let table = self.upload(bytemuck::cast_slice(&table))?;
        self.launch_warps(name, vec![table.address(), count, address(sums)], items)
    }

    fn launch_warps(&self, name: &str, words: Vec<u64>, items: usize) -> Result<()> {
        self.backend().run(&[Launch::Kernel {
            name: name.into(),
            words,
            items: items as u32,
            lanes: LANES,
        }])
    }
}
