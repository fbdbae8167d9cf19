//! Published weights: a catalog of ImageNet's, and the models of the Hugging Face hub.

mod hub;
mod imagenet;
mod processor;

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use burn::tensor::Device;
use flashover_data::{Decoding, Interpolation, download};
use flashover_models::Architecture;
use flashover_train::{Result, bad_input};

use super::card::{IMAGENET_MEAN, IMAGENET_STD};
use super::{History, ImageClassifier, InputFormat, ModelCard, Weights};
pub use hub::HubModel;

static CATALOG: LazyLock<Vec<Pretrained>> = LazyLock::new(|| {
    let lines = include_str!("catalog.txt").lines();
    let parse = |line| Pretrained::parse(line).expect("the catalog is well formed");
    lines.map(parse).collect()
});

/// One published file of ImageNet weights. It displays as `architecture.tag`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pretrained {
    architecture: &'static str,
    tag: &'static str,
    source: Source,
    input: InputFormat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Timm,
    Torchvision { file: &'static str },
}

impl Pretrained {
    /// The default weights of an architecture, as in `resnet50`, or those with one of timm's or
    /// torchvision's tags, as in `resnet50.a1_in1k` and `resnet50.IMAGENET1K_V2`.
    pub fn find(name: &str) -> Result<Self> {
        let (architecture, tag) = name.split_once('.').unzip();
        let architecture = Architecture::find(architecture.unwrap_or(name)).map_err(bad_input)?;
        let is_meant = |known: &Self| tag.is_none_or(|tag| tag.eq_ignore_ascii_case(known.tag));
        Self::of(&architecture).find(is_meant).ok_or_else(|| {
            let tags: Vec<_> = Self::of(&architecture).map(|known| known.tag).collect();
            let help = match tags.is_empty() {
                true => format!("{} has no published weights", architecture.name()),
                false => format!("choose the tag from {}", tags.join(", ")),
            };
            bad_input(format!(
                "there are no pretrained weights for {name}\n  help: {help}"
            ))
        })
    }

    /// All that fit `architecture`, the default first.
    pub fn of(architecture: &Architecture) -> impl Iterator<Item = Self> + use<> {
        let name = architecture.name();
        let all = CATALOG.iter().copied();
        all.filter(move |known| known.architecture == name)
    }

    /// What follows the dot in their name.
    pub fn tag(&self) -> &'static str {
        self.tag
    }

    /// Their architecture and preprocessing, and ImageNet's class names.
    pub fn card(&self) -> ModelCard {
        ModelCard {
            architecture: self.architecture.into(),
            num_classes: imagenet::COUNT,
            classes: imagenet::names(),
            preprocessing: self.input,
            multi_label: false,
            columns: None,
            config: None,
            history: History::Unknown,
        }
    }

    /// Reads them from the cache, after a [`download`] if they are not there yet.
    pub fn fetch(&self) -> Result<Weights> {
        let path = match self.source {
            Source::Timm => download::from_hugging_face(&format!("timm/{self}"))?,
            Source::Torchvision { file } => download::from_torchvision(file)?,
        };
        Ok(read_downloaded(&path)?.with_card(self.card()))
    }

    fn parse(line: &'static str) -> Option<Self> {
        let fields: Vec<_> = line.split(' ').collect();
        let [architecture, tag, file, size, resize, filter, range] = fields[..] else {
            return None;
        };
        let (mean, std) = match range {
            "imagenet" => (IMAGENET_MEAN, IMAGENET_STD),
            "half" => ([0.5; 3], [0.5; 3]),
            _ => return None,
        };
        Some(Self {
            architecture,
            tag,
            source: match file {
                "timm" => Source::Timm,
                file => Source::Torchvision { file },
            },
            input: InputFormat {
                image_size: size.parse().ok()?,
                resize: resize.parse().ok()?,
                stretch: false,
                interpolation: filter.parse::<Interpolation>().ok()?,
                mean,
                std,
                decoding: Decoding::default(),
            },
        })
    }
}

fn read_downloaded(path: &Path) -> Result<Weights> {
    Weights::read(path).map_err(|error| {
        bad_input(format!(
            "{error:#}\n  help: remove that file to download it again"
        ))
    })
}

/// Those that [`HubModel::open`] or [`Pretrained::find`] finds under `name`.
pub(super) fn fetch(name: &str) -> Result<Weights> {
    match HubModel::is_meant(name) {
        true => HubModel::open(name)?.fetch(),
        false => Pretrained::find(name)?.fetch(),
    }
}

impl ImageClassifier {
    /// A model with the weights that [`Pretrained::find`] or [`HubModel::open`] finds under `name`.
    /// If they have no head, it gets a fresh one of one class.
    pub fn pretrained(name: &str, device: &Device) -> Result<Self> {
        let weights = fetch(name)?;
        let mut card = weights.card().expect("published weights have one").clone();
        if card.num_classes > 0 {
            return weights.load_into(Self::new(card, device)?);
        }
        card.num_classes = 1;
        weights.load_backbone_into(Self::new(card, device)?)
    }
}

impl fmt::Display for Pretrained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.architecture, self.tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_architecture_of_torchvision_has_weights() {
        for architecture in Architecture::all() {
            let name = architecture.name();
            let is_own = ["airbench", "smallnet"].contains(&name);
            assert_eq!(Pretrained::find(name).is_err(), is_own, "{name}");
        }
    }

    #[test]
    fn a_tag_picks_weights_together_with_their_preprocessing() {
        for (name, full, resize, filter) in [
            ("resnet50", "resnet50.a1_in1k", 235, "bicubic"),
            (
                "ResNet50.IMAGENET1K_V2",
                "resnet50.imagenet1k_v2",
                232,
                "bilinear",
            ),
            ("resnet34", "resnet34.imagenet1k_v1", 256, "bilinear"),
        ] {
            let found = Pretrained::find(name).unwrap();
            assert_eq!(found.to_string(), full);
            assert_eq!(found.input.resize, resize);
            assert_eq!(found.input.interpolation.to_string(), filter);
        }
    }

    #[test]
    fn weights_that_torchvision_renormalises_in_the_model_take_inputs_from_minus_one_to_one() {
        for name in ["googlenet", "inception_v3"] {
            let found = CATALOG.iter().find(|known| known.architecture == name);
            let InputFormat { mean, std, .. } = found.unwrap().input;
            assert_eq!((mean, std), ([0.5; 3], [0.5; 3]));
        }
    }
}
