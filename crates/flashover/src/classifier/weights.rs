//! A classifier's weights, from a checkpoint, an export or another tool's state dict.

mod beside;
mod ensemble;
mod layout;
mod order;
mod parts;
mod suggest;

use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;
use burn::module::Module;
use burn::tensor::TensorData;
use flashover_models::Architecture;
use flashover_nn::state::StateDict;
use flashover_train::{Checkpoint, Error, Result, bad_input};

use super::{Folds, HubModel, ImageClassifier, ModelCard, names};
use layout::Layout;
pub use order::ClassOrder;
use parts::{Head, Parts};

/// Every head has more inputs than this. Without the bound, a small file could claim so many
/// classes that the model fills memory.
const MIN_FEATURES: usize = 64;

/// The weights of an [`ImageClassifier`], and its [`ModelCard`] if the file has one.
#[derive(Debug)]
pub struct Weights {
    path: PathBuf,
    card: Option<ModelCard>,
    state: StateDict,
    /// The key in the file, for each tensor that has another name in `state`.
    keys: BTreeMap<String, String>,
    /// A PyTorch file's values that are not tensors, such as `epoch`.
    entries: BTreeMap<String, String>,
    /// The keys of the tensors that could not be read, each with the cause.
    unread: BTreeMap<String, String>,
    /// The further models of an ensemble.
    others: Vec<Weights>,
    /// Cached by architecture, since each takes building a model.
    layouts: Mutex<BTreeMap<&'static str, Arc<Layout>>>,
}

impl Weights {
    /// Reads a checkpoint, an export or a state dict. A run folder stands for its best checkpoint,
    /// and averaged weights win where a checkpoint keeps them. The folder of a cross-validation
    /// stands for the mean of its models' probabilities, and that of a [`HubModel`] for that model.
    ///
    /// Another tool's model may be wrapped, or be one part of a larger file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if HubModel::is_folder(path) {
            return HubModel::in_folder(path)?.fetch();
        }
        match Folds::read(path)? {
            Some(folds) => Self::of_folds(path, &folds),
            None => Self::of(Checkpoint::read(path)?, path),
        }
    }

    /// Those in `checkpoint`, which was read from `path`.
    pub(crate) fn of(checkpoint: Checkpoint, path: &Path) -> Result<Self> {
        let saved = ModelCard::of(&checkpoint);
        let mut state = checkpoint.into_weights();
        let exported = ModelCard::from_metadata(state.metadata())
            .with_context(|| format!("cannot use {}", path.display()))?;
        let [entries, unread] = ["pytorch.entries", "pytorch.unread"].map(|key| {
            let text = state.metadata().get(key);
            (text.and_then(|text| serde_json::from_str(text).ok())).unwrap_or_default()
        });
        Ok(Self {
            path: path.into(),
            card: saved.or(exported),
            keys: names::modernize(&mut state),
            state,
            entries,
            unread,
            others: Vec::new(),
            layouts: Mutex::default(),
        })
    }

    pub(super) fn with_card(mut self, card: ModelCard) -> Self {
        self.card = Some(card);
        self
    }

    /// For the file of a transformers model. It names all but the `head` within `base`, unless the
    /// model had no head, and may hold parts that only pretraining uses.
    pub(super) fn within_base_model(mut self, base: &str, head: &str) -> Self {
        let names: Vec<String> = self.state.iter().map(|(name, _)| name.into()).collect();
        for name in names {
            let data = self.state.remove(&name).expect("it is listed");
            let own = name.strip_prefix(&format!("{base}.")).unwrap_or(&name);
            let is_unused = ["pooler", "decoder"].contains(&names::root(own))
                || (base == "vit" && own == "embeddings.mask_token");
            match names::is_within(head, names::root(&name)) {
                true => self.state.insert(name, data),
                false if is_unused => {}
                false => self.state.insert(format!("{base}.{own}"), data),
            }
        }
        self
    }

    /// The path that they were read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the file says about its model; another tool's file says nothing.
    pub fn card(&self) -> Option<&ModelCard> {
        self.card.as_ref()
    }

    /// The order of the classes, if the file shows which tool wrote it.
    pub fn class_order(&self) -> Option<ClassOrder> {
        order::of_checkpoint(&self.entries)
    }

    /// The median, over the matrices and filters, of their root mean square.
    pub(crate) fn median_rms(&self) -> Option<f64> {
        let tensors = self.state.iter().map(|(_, data)| data);
        let matrices = tensors.filter(|data| data.rank() > 1);
        let sizes = matrices.filter_map(|data| {
            let values = data.as_slice::<f32>().ok()?;
            // Some thousands of values tell the size well enough.
            let sample = &values[..values.len().min(1 << 14)];
            let squares: f64 = sample.iter().map(|&it| f64::from(it).powi(2)).sum();
            Some((squares / sample.len() as f64).sqrt())
        });
        let mut sizes: Vec<f64> = sizes.filter(|size| size.is_normal()).collect();
        sizes.sort_by(f64::total_cmp);
        sizes.get(sizes.len() / 2).copied()
    }

    /// The number of classes of the head.
    ///
    /// It fails if there is none, or if the file has a further layer that could take the model's
    /// output, as the head's logits might then not be the file's.
    pub fn num_classes(&self, architecture: &Architecture) -> Result<usize> {
        let (name, key) = (architecture.name(), architecture.heads()[0]);
        if let Some(head) = self.state.get(&format!("{key}.weight")) {
            let classes = head.shape().first().copied().unwrap_or(1);
            if head.num_elements() == 0 {
                let cause = format!("they have no head, as {key}.weight is empty");
                return Err(self.mismatch_error(name, &cause));
            }
            // A file with a card holds the model alone, which saves building one to compare.
            let is_alone = self.card().is_some_and(|card| card.architecture == name);
            if is_alone && head.num_elements() / classes >= MIN_FEATURES {
                return Ok(classes);
            }
        }
        let layout = self.layout(architecture)?;
        let parts = self.parts(name, &layout)?;
        Ok(self.head(name, &layout, &parts)?.1)
    }

    /// The full keys in the file that [`load_backbone_into`](Self::load_backbone_into) drops: those
    /// of the heads, and of any layers that are left over. A file that does not fit has none.
    pub fn head_keys(&self, architecture: &Architecture) -> Vec<String> {
        let layout = self.layout(architecture);
        let Ok(parts) = layout.and_then(|layout| self.parts(architecture.name(), &layout)) else {
            return Vec::new();
        };
        let names = parts.top.iter().chain(&parts.auxiliary);
        names.map(|name| self.key(name).to_owned()).collect()
    }

    /// Loads them all into `classifier`. It fails wherever [`num_classes`](Self::num_classes) does.
    pub fn load_into(mut self, classifier: ImageClassifier) -> Result<ImageClassifier> {
        let name = classifier.card().architecture.clone();
        let layout = Layout::of(&classifier, classifier.heads());
        let mut parts = self.parts(&name, &layout)?;
        let (module, classes) = self.head(&name, &layout, &parts)?;
        let error_context = self.error_context(&name);
        let mut state = self.take(&parts.prefix, &parts.backbone);

        let [weight, bias] = ["weight", "bias"].map(|part| format!("{}.{part}", layout.head()));
        if layout.shape(&bias).is_some() {
            state.insert(&bias, TensorData::new(vec![0f32; classes], [classes]));
        }
        for (name, part) in [(weight, "weight"), (bias, "bias")] {
            if let Some(data) = self.state.remove(&format!("{module}{part}")) {
                state.insert(name, data);
            }
        }
        // Auxiliary heads play no part in predictions, and users often leave them at ImageNet's
        // classes.
        for &head in layout.auxiliary_heads() {
            if layout.fits(head, &self.state, &parts.prefix) {
                let module = format!("{}{head}", parts.prefix);
                state.nest(head, self.state.unnest(&module));
            } else {
                parts.fresh.push(head.into());
            }
        }
        let mut loaded = load(&state, classifier, &parts.fresh, error_context)?;
        for other in self.others {
            let device = loaded
                .model
                .devices()
                .pop()
                .expect("a model has parameters");
            let fresh = ImageClassifier::new(loaded.card().clone(), &device)?;
            loaded.others.push(other.load_into(fresh)?.model);
        }
        Ok(loaded)
    }

    /// Loads all but the heads into `classifier`, which keeps its own. The file may have any head,
    /// or none: [`head_keys`](Self::head_keys) tells what is dropped.
    pub fn load_backbone_into(mut self, classifier: ImageClassifier) -> Result<ImageClassifier> {
        self.require_one("a backbone")?;
        let name = &classifier.card().architecture;
        let heads = classifier.heads();
        let mut parts = self.parts(name, &Layout::of(&classifier, heads))?;
        let error_context = self.error_context(name);
        let state = self.take(&parts.prefix, &parts.backbone);
        parts.fresh.extend(heads.iter().map(|&head| head.into()));
        load(&state, classifier, &parts.fresh, error_context)
    }

    fn layout(&self, architecture: &Architecture) -> Result<Arc<Layout>> {
        let mut layouts = self.layouts.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Arc::clone(match layouts.entry(architecture.name()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Layout::build(architecture)?.into()),
        }))
    }

    /// Finds the model in the file, and sorts the tensors in and around it.
    fn parts(&self, architecture: &str, layout: &Layout) -> Result<Parts> {
        let copies = names::copies(&self.state, layout.parameters());
        match copies.best[..] {
            [prefix] => {
                let unread: Vec<_> = self.unread.keys().map(|key| names::modern(key)).collect();
                Ok(Parts::sort(
                    &self.state,
                    &unread,
                    layout,
                    prefix,
                    &copies.all,
                ))
            }
            [] => {
                let keys = listed(self.state.iter().map(|(name, _)| self.key(name)), 4);
                let wanted = listed(layout.parameters().iter().map(String::as_str), 2);
                let cause = format!(
                    "their keys differ\n  in the file: {keys}\n  in {architecture}: {wanted}"
                );
                Err(self.mismatch_error(architecture, &cause))
            }
            _ => Err(bad_input(format!(
                "{} holds several models, whose names begin with {}\n  help: save the one to use in a file of its own",
                self.path.display(),
                listed(copies.best.into_iter(), 4)
            ))),
        }
    }

    /// The module that is the head, with its dot, and its number of classes.
    fn head(&self, architecture: &str, layout: &Layout, parts: &Parts) -> Result<(String, usize)> {
        let head = layout.head();
        let cause = match &parts.head {
            Head::Usable { module, classes } => return Ok((module.clone(), *classes)),
            Head::None => format!("they have no head, {head}.weight"),
            Head::Unusable => {
                let keys = listed(parts.top.iter().map(|name| self.key(name)), 32);
                format!(
                    "its head is the one layer {head}, and cannot stand for the layers that could take the model's output\n  left over: {keys}"
                )
            }
        };
        let help = "`flashover fit --weights` keeps the backbone, and trains a new head";
        Err(match self.suggestion(architecture) {
            Some(_) => self.mismatch_error(architecture, &cause),
            None => self.mismatch_error(architecture, &format!("{cause}\n  help: {help}")),
        })
    }

    /// Takes out the tensors called `names`, and drops their `prefix`.
    fn take(&mut self, prefix: &str, names: &[String]) -> StateDict {
        let mut state = StateDict::default();
        for name in names {
            if let Some(data) = self.state.remove(name) {
                state.insert(&name[prefix.len()..], data);
            }
        }
        state
    }

    fn key<'a>(&'a self, name: &'a str) -> &'a str {
        self.keys.get(name).map_or(name, String::as_str)
    }

    /// Only torchvision's architectures can be recognised, and a hub model's file is its own.
    fn suggestion(&self, architecture: &str) -> Option<String> {
        let is_of_hub = self.card().is_some_and(|card| card.config.is_some());
        suggest::advice(&self.state, architecture).filter(|_| !is_of_hub)
    }

    /// What comes before and after the cause in an error.
    fn error_context(&self, architecture: &str) -> [String; 2] {
        let path = self.path.display();
        let unread = (self.unread.iter().take(4))
            .map(|(key, cause)| format!("\n  not read: {key}, which {cause}"));
        let advice = self.suggestion(architecture);
        [
            format!("the weights in {path} do not fit {architecture}"),
            (unread.chain(advice.map(|advice| format!("\n  help: {advice}")))).collect(),
        ]
    }

    fn mismatch_error(&self, architecture: &str, cause: &str) -> Error {
        let [before, after] = self.error_context(architecture);
        bad_input(format!("{before}: {cause}{after}"))
    }
}

/// Loads `state` into all of `classifier` but the modules called `fresh`.
fn load(
    state: &StateDict,
    classifier: ImageClassifier,
    fresh: &[String],
    [before, after]: [String; 2],
) -> Result<ImageClassifier> {
    let fresh: Vec<_> = fresh.iter().map(String::as_str).collect();
    (state.load_except(classifier, &fresh))
        .map_err(|cause| bad_input(format!("{before}: {cause}{after}")))
}

/// The first of `names`, and how many more there are.
fn listed<'a>(mut names: impl Iterator<Item = &'a str>, most: usize) -> String {
    let shown = names.by_ref().take(most).collect::<Vec<_>>().join("; ");
    match names.count() {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}
