//! A classifier's weights, from a checkpoint, an export or another tool's state dict.

use std::path::{Path, PathBuf};

use anyhow::Context;
use flashover_models::Architecture;
use flashover_nn::state::{StateDict, parameter_names};
use flashover_train::{Checkpoint, Result, bad_input};

use super::{ImageClassifier, ModelCard, names};

/// The narrowest head has more. Without its bytes, a small file could ask for a huge model.
const FEWEST_FEATURES: usize = 64;

/// How the tool that trained a model numbered its class folders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClassOrder {
    /// By their names as text, as torchvision does: `grade10` comes before `grade2`.
    Text,
    /// By their lower-case names with digits read as numbers, as timm does: `grade2` comes first.
    Natural,
}

/// The weights of an [`ImageClassifier`], and its [`ModelCard`] if the file has one.
#[derive(Debug)]
pub struct Weights {
    path: PathBuf,
    card: Option<ModelCard>,
    state: StateDict,
}

impl Weights {
    /// Reads a checkpoint, an export or a state dict. A run folder stands for its best checkpoint,
    /// and averaged weights win where a checkpoint keeps them.
    ///
    /// Another tool's model may be wrapped, or be one part of a larger file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let checkpoint = Checkpoint::read(path)?;
        let saved = ModelCard::of(&checkpoint);
        let state = checkpoint.into_weights();
        let exported = ModelCard::from_metadata(state.metadata())
            .with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self {
            path: path.into(),
            card: saved.or(exported),
            state: names::modernize(state),
        })
    }

    pub(super) fn with_card(mut self, card: ModelCard) -> Self {
        self.card = Some(card);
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

    /// The number of classes of the head.
    pub fn num_classes(&self, architecture: &Architecture) -> Result<usize> {
        let key = format!("{}.weight", architecture.heads()[0]);
        let prefixes = names::prefixes(&self.state, std::slice::from_ref(&key));
        let head = prefixes
            .first()
            .and_then(|prefix| self.state.get(&format!("{prefix}{key}")));
        let classes = head.and_then(|head| {
            let classes = *head.shape().first()?;
            (head.num_elements().checked_div(classes)? >= FEWEST_FEATURES).then_some(classes)
        });
        classes.ok_or_else(|| {
            let misfit = self.misfit(architecture.name());
            bad_input(format!("{misfit}: they have no head, {key}"))
        })
    }

    /// The full keys in the file that [`load_backbone_into`](Self::load_backbone_into) drops.
    pub fn head_keys(&self, architecture: &Architecture) -> Vec<String> {
        let is_head = |name: &&str| {
            let name = format!(".{name}");
            (architecture.heads().iter()).any(|head| name.contains(&format!(".{head}.")))
        };
        let names = self.state.iter().map(|(name, _)| name);
        names.filter(is_head).map(String::from).collect()
    }

    /// The order of the classes, if the file shows which tool wrote it.
    pub fn class_order(&self) -> Option<ClassOrder> {
        None
    }

    /// Loads them all into `classifier`.
    pub fn load_into(self, classifier: ImageClassifier) -> Result<ImageClassifier> {
        let misfit = self.misfit(&classifier.card().architecture);
        self.into_state_for(&classifier)?
            .load_into(classifier)
            .context(misfit)
    }

    /// Loads all but the heads into `classifier`, which keeps its own.
    pub fn load_backbone_into(self, classifier: ImageClassifier) -> Result<ImageClassifier> {
        let misfit = self.misfit(&classifier.card().architecture);
        let heads = classifier.heads();
        self.into_state_for(&classifier)?
            .load_except(classifier, heads)
            .context(misfit)
    }

    /// The part of the file that is a model like `classifier`.
    fn into_state_for(mut self, classifier: &ImageClassifier) -> Result<StateDict> {
        let wanted = parameter_names(classifier);
        let prefixes = names::prefixes(&self.state, &wanted);
        let mut state = match prefixes[..] {
            [] | [""] => self.state,
            [prefix] => {
                let module = prefix.trim_end_matches('.').to_owned();
                self.state.unnest(&module)
            }
            _ => {
                return Err(bad_input(format!(
                    "{} holds several models, whose names begin with {}\n  help: save the one to use in a file of its own",
                    self.path.display(),
                    prefixes.join(" and ")
                )));
            }
        };
        // The counter of PyTorch's `AveragedModel`.
        state.remove("n_averaged");
        // torchvision drops auxiliary heads on request, and from a pretrained GoogLeNet unasked.
        for head in classifier.heads()[1..]
            .iter()
            .flat_map(|path| path.split('.').next())
        {
            let is_inside = |name: &str| name.split('.').next() == Some(head);
            if !state.iter().any(|(name, _)| is_inside(name)) {
                state.nest(head, StateDict::of(classifier).unnest(head));
            }
        }
        Ok(state)
    }

    fn misfit(&self, architecture: &str) -> String {
        let path = self.path.display();
        format!("the weights in {path} do not fit {architecture}")
    }
}

impl ImageClassifier {
    /// Writes a `.safetensors` state dict that torchvision loads with `strict=True`. Its metadata
    /// holds the [`ModelCard`].
    pub fn export(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut state = StateDict::of(self);
        *state.metadata_mut() = self.card().to_metadata()?;
        Ok(state.write(path)?)
    }
}
