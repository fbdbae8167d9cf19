//! A table of a model's layers, output shapes, parameters and multiply-adds.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt;

use burn::module::{Module, Param, ParamId};
use burn::tensor::Tensor;
use serde::Serialize;

use crate::state::is_within;
use crate::state::walk::{self, Visit};

struct Call {
    /// It belongs to each module that holds both.
    parameters: [ParamId; 2],
    output_shape: Vec<usize>,
    macs: u64,
}

thread_local! {
    static CALLS: RefCell<Option<Vec<Call>>> = const { RefCell::new(None) };
}

/// Tells a [`Summary`] under way that the layer which owns `weight` has run.
///
/// Flashover's layers call this themselves. Call it in the `forward` of any other layer that
/// should show an output shape. At other times it does nothing.
pub fn observe(weight: ParamId, output_shape: &[usize], macs: u64) {
    observe_within([weight; 2], output_shape, macs);
}

pub(crate) fn is_under_way() -> bool {
    CALLS.with_borrow(Option::is_some)
}

pub(crate) fn observe_within(parameters: [ParamId; 2], output_shape: &[usize], macs: u64) {
    CALLS.with_borrow_mut(|calls| {
        if let Some(calls) = calls {
            let output_shape = output_shape.to_vec();
            calls.push(Call {
                parameters,
                output_shape,
                macs,
            });
        }
    });
}

/// Which modules get a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depth {
    /// The model's own fields.
    #[default]
    Top,
    /// Every module at any depth.
    Full,
}

/// The size and cost of a model. It displays as a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The number of values in parameters, frozen or not. Buffers do not count.
    pub parameters: usize,
    /// How many of them are not frozen.
    pub trainable: usize,
    /// The multiply-adds of the example's forward pass.
    pub macs: u64,
    /// One row for each module, in the order of the fields.
    pub layers: Vec<Layer>,
}

/// One row of a [`Summary`]. Its figures include the modules inside it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// The dotted name.
    pub name: String,
    /// The name of its type.
    pub kind: String,
    /// The shape of the last output that was [observed](observe) inside it.
    pub output_shape: Option<Vec<usize>>,
    /// The number of values in its parameters.
    pub parameters: usize,
    /// Its multiply-adds on the example.
    pub macs: u64,
}

impl Summary {
    /// Describes `module`. `example` runs a copy that is in evaluation mode on some input.
    pub fn new<M: Module>(module: &M, depth: Depth, example: impl FnOnce(&M)) -> Self {
        let outer = CALLS.replace(Some(Vec::new()));
        example(&module.valid());
        let calls = CALLS.replace(outer).unwrap_or_default();
        // Buffers are the tensors that take no gradients even when unfrozen.
        let (mut all, mut trainable) = (Tree::default(), Tree::default());
        walk::visit(&module.valid().train().unfreeze(), &mut all);
        walk::visit(&module.valid().train(), &mut trainable);
        Self {
            parameters: all.parameters(|_| true),
            trainable: trainable.parameters(|_| true),
            macs: calls.iter().map(|call| call.macs).sum(),
            layers: all.rows(depth, &calls),
        }
    }
}

#[derive(Default)]
struct Tree {
    /// The name and type of each module.
    modules: Vec<(String, String)>,
    /// The name and size of each parameter that takes gradients. Tied ones appear once.
    sizes: Vec<(String, usize)>,
    names: HashMap<ParamId, String>,
    entered: HashSet<String>,
}

impl Visit for Tree {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        if self.names.contains_key(&param.id) {
            return;
        }
        self.names.insert(param.id, name.into());
        if param.is_require_grad() {
            self.sizes.push((name.into(), param.shape().num_elements()));
        }
    }

    fn parent(&mut self, name: &str, kind: &str) {
        if self.entered.insert(name.into()) {
            self.modules.push((name.into(), kind.into()));
        } else if let Some(last) = self.modules.last_mut().filter(|last| last.0 == name) {
            // An enum goes by the type inside its variant.
            last.1 = kind.into();
        }
    }
}

impl Tree {
    fn parameters(&self, chosen: impl Fn(&str) -> bool) -> usize {
        let sizes = self.sizes.iter().filter(|(name, _)| chosen(name));
        sizes.map(|(_, size)| size).sum()
    }

    fn rows(&self, depth: Depth, calls: &[Call]) -> Vec<Layer> {
        let shown = |name: &str| !name.is_empty() && (depth == Depth::Full || !name.contains('.'));
        let row = |(name, kind): &(String, String)| {
            let inside = |call: &&Call| {
                let holds = |id| self.names.get(id).is_some_and(|it| is_within(it, name));
                call.parameters.iter().all(holds)
            };
            Layer {
                name: name.clone(),
                kind: kind.clone(),
                output_shape: calls
                    .iter()
                    .rfind(inside)
                    .map(|call| call.output_shape.clone()),
                parameters: self.parameters(|parameter| is_within(parameter, name)),
                macs: calls.iter().filter(inside).map(|call| call.macs).sum(),
            }
        };
        self.modules
            .iter()
            .filter(|(name, _)| shown(name))
            .map(row)
            .collect()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows =
            vec![["Layer", "Type", "Output", "Parameters", "Multiply-adds"].map(String::from)];
        rows.extend(self.layers.iter().map(|layer| {
            let shape = layer
                .output_shape
                .as_ref()
                .map(|shape| format!("{shape:?}"));
            let shape = shape.unwrap_or_else(|| "-".into());
            [
                layer.name.clone(),
                layer.kind.clone(),
                shape,
                grouped(layer.parameters),
                grouped(layer.macs),
            ]
        }));
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|column| width(column).unwrap_or(0));
        for [name, kind, shape, parameters, macs] in &rows {
            writeln!(
                f,
                "{name:a$}  {kind:b$}  {shape:c$}  {parameters:>d$}  {macs:>e$}"
            )?;
        }
        let (all, trainable) = (grouped(self.parameters), grouped(self.trainable));
        write!(
            f,
            "\n{all} parameters ({trainable} trainable), {} multiply-adds",
            grouped(self.macs)
        )
    }
}

/// `number` with commas between the thousands.
fn grouped(number: impl ToString) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}
