//! Finding the tensors in a pickle, and naming each by the keys that lead to it.

use std::collections::{BTreeMap, HashSet};

use super::Result;
use super::pickle::{Id, Object, Pickle, Value};
use super::tensor::{self, Table, Tensor, View};

const MAX_DEPTH: usize = 1000;
/// A value costs a step each time that it is reached, and a tensor one for each byte kept about it.
const MAX_STEPS: usize = 64_000_000;
/// About what a tensor takes besides its name, its shape and its values.
const TENSOR_BYTES: usize = 256;
const MAX_ENTRIES: usize = 1000;

#[derive(Default)]
pub(super) struct Found {
    pub views: BTreeMap<String, View>,
    /// Why each of the other tensors cannot be read.
    pub unread: BTreeMap<String, String>,
}

pub(super) fn tensors(pickle: &Pickle, table: &Table) -> Result<Found> {
    let mut walk = Walk {
        pickle,
        table,
        path: Vec::new(),
        closed: vec![false; pickle.values().len()],
        steps: 0,
        found: Found::default(),
    };
    walk.visit(pickle.root, 0)?;
    Ok(walk.found)
}

/// The keys of the outermost dictionary, each with its text or integer, and the attributes of its
/// objects in the same way. A plain state dict gives none.
pub(super) fn entries(pickle: &Pickle) -> BTreeMap<String, String> {
    let outermost = || pickle.dict(pickle.root).take(MAX_ENTRIES);
    let is_dict = |id| pickle.dict(id).next().is_some();
    if !outermost().any(|[_, value]| is_dict(value)) {
        return BTreeMap::new();
    }
    let own = outermost().filter_map(|[key, value]| Some((pickle.key(key)?, value)));
    let attributes = outermost().filter_map(|[key, value]| match pickle.get(value) {
        Value::Object(object) if !is_dict(value) => Some((pickle.text(key)?, object.state)),
        _ => None,
    });
    let attributes = attributes.flat_map(|(key, state)| {
        let named = move |[name, value]: [Id; 2]| {
            (format!("{key}.{}", pickle.text(name).unwrap_or("?")), value)
        };
        pickle.dict(state).map(named)
    });
    (own.chain(attributes).take(MAX_ENTRIES))
        .map(|(name, value)| (name, pickle.key(value).unwrap_or_default()))
        .collect()
}

/// One part of a name.
#[derive(Clone, Copy)]
enum Part {
    /// A dictionary's key, and its place, which stands in for a key that is no text or integer.
    Key(Id, usize),
    Index(usize),
}

struct Walk<'a> {
    pickle: &'a Pickle,
    table: &'a Table,
    path: Vec<Part>,
    /// The values not to enter: those on the path, and objects that have been searched.
    closed: Vec<bool>,
    steps: usize,
    found: Found,
}

impl Walk<'_> {
    fn visit(&mut self, id: Id, depth: usize) -> Result<()> {
        self.spend(1)?;
        if depth > MAX_DEPTH {
            return Err(format!("its nesting is deeper than {MAX_DEPTH} levels").into());
        }
        if let Some(tensor) = tensor::recognize(self.pickle, self.table, id) {
            return self.keep(tensor);
        }
        if std::mem::replace(&mut self.closed[id as usize], true) {
            return Ok(());
        }
        let pickle = self.pickle;
        match pickle.get(id) {
            Value::List(items) => self.items(items, depth)?,
            Value::Dict(_) => self.entries(pickle.dict(id), depth)?,
            Value::Object(object) => return self.object(id, object, depth),
            _ => {}
        }
        self.closed[id as usize] = false;
        Ok(())
    }

    fn object(&mut self, id: Id, object: &Object, depth: usize) -> Result<()> {
        let pickle = self.pickle;
        // With `__slots__`, the state is a pair of dictionaries.
        let states = match pickle.get(object.state) {
            Value::List(states) => states,
            _ => std::slice::from_ref(&object.state),
        };
        let attributes = states.first().copied().unwrap_or_default();
        self.spend(pickle.dict(attributes).count())?;
        if pickle.entry(attributes, "_modules").is_some() {
            self.module(attributes, depth)?;
        } else if pickle.dict(id).next().is_some() {
            self.entries(pickle.dict(id), depth)?;
        } else {
            self.items(&object.items, depth)?;
            let arguments = pickle.list(object.arguments);
            for (index, &part) in arguments.iter().chain(states).enumerate() {
                match pickle.get(part) {
                    Value::Dict(_) => self.visit(part, depth + 1)?,
                    _ => self.enter(Part::Index(index), part, depth)?,
                }
            }
            // It stays closed: a trainer or a config is a web with countless paths through it.
            return Ok(());
        }
        self.closed[id as usize] = false;
        Ok(())
    }

    /// What a `torch.nn.Module` would put in its `state_dict()`.
    fn module(&mut self, attributes: Id, depth: usize) -> Result<()> {
        let pickle = self.pickle;
        let attribute = |name| pickle.entry(attributes, name).unwrap_or_default();
        let transient = pickle.list(attribute("_non_persistent_buffers_set"));
        let transient = transient
            .iter()
            .map(|&id| pickle.text(id).unwrap_or_default());
        self.spend(transient.clone().map(|name| 1 + name.len()).sum())?;
        let transient: HashSet<_> = transient.collect();
        for part in ["_parameters", "_buffers", "_modules"] {
            for (place, [key, value]) in pickle.dict(attribute(part)).enumerate() {
                let name = pickle.text(key).unwrap_or_default();
                self.spend(1 + name.len())?;
                if !transient.contains(name) {
                    self.enter(Part::Key(key, place), value, depth)?;
                }
            }
        }
        Ok(())
    }

    fn entries(&mut self, entries: impl Iterator<Item = [Id; 2]>, depth: usize) -> Result<()> {
        (entries.enumerate())
            .try_for_each(|(place, [key, value])| self.enter(Part::Key(key, place), value, depth))
    }

    fn items(&mut self, items: &[Id], depth: usize) -> Result<()> {
        (items.iter().enumerate())
            .try_for_each(|(index, &item)| self.enter(Part::Index(index), item, depth))
    }

    fn enter(&mut self, part: Part, id: Id, depth: usize) -> Result<()> {
        self.path.push(part);
        self.visit(id, depth + 1)?;
        self.path.pop();
        Ok(())
    }

    fn keep(&mut self, tensor: Tensor) -> Result<()> {
        let parts = self.path.iter().map(|part| match *part {
            Part::Key(key, place) => self.pickle.key(key).unwrap_or_else(|| place.to_string()),
            Part::Index(index) => index.to_string(),
        });
        let name = parts.collect::<Vec<_>>().join(".");
        self.spend(TENSOR_BYTES + name.len())?;
        match tensor {
            Ok(view) => {
                self.spend(16 * view.rank() + view.storage().len())?;
                self.found.views.insert(name, view);
            }
            Err(cause) => _ = self.found.unread.insert(name, cause.into()),
        }
        Ok(())
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        match self.steps > MAX_STEPS {
            true => {
                Err("it has too many tensors, or repeats shared values like a memo bomb".into())
            }
            false => Ok(()),
        }
    }
}
