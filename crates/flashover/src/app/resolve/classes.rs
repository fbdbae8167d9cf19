//! Which class each logit stands for.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;

use super::{Origin, Purpose};
use crate::classifier::{ClassOrder, ModelCard};
use crate::cli::{Settings, UsageError, warn};
use crate::data::{ImageData, Split, class_key, some_of};
use crate::models::Architecture;
use crate::train::Result;

/// Room for a million long names.
const MAX_FILE_BYTES: u64 = 128 << 20;

/// The names in the file of `--classes`. A resumed run has them in its checkpoint.
pub fn listed(settings: &Settings, origin: &Origin) -> Result<Option<Vec<String>>> {
    let path = settings.path("classes");
    let path = path.filter(|_| !matches!(origin, Origin::Resumed { .. }));
    Ok(path.as_deref().map(read).transpose()?)
}

/// The names in a file, one a line.
pub fn read(path: &Path) -> Result<Vec<String>, UsageError> {
    let refuse = |cause: &dyn std::fmt::Display| {
        UsageError::new(format!(
            "cannot read the classes in {}: {cause}",
            path.display()
        ))
        .help("write one name a line, in the order of the logits, in UTF-8 or UTF-16")
    };
    if path.metadata().is_ok_and(|it| it.len() > MAX_FILE_BYTES) {
        return Err(refuse(&format_args!(
            "it has more than {MAX_FILE_BYTES} bytes"
        )));
    }
    let bytes = fs::read(path).map_err(|cause| refuse(&cause))?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    if is_damaged || text.contains('\0') {
        return Err(refuse(&"it is in another encoding"));
    }
    let lines = text.split(['\n', '\r']).map(str::trim);
    let names: Vec<String> = lines
        .filter(|line| !line.is_empty())
        .map(Into::into)
        .collect();
    let mut keys = HashSet::new();
    match names.iter().find(|name| !keys.insert(class_key(name))) {
        Some(name) => Err(refuse(&format_args!("it has {name:?} twice"))),
        None if names.is_empty() => Err(refuse(&"it has no names")),
        None => Ok(names.clone()),
    }
}

/// The card of the weights as they are, with the size of their head.
fn head_of(origin: &Origin, architecture: &Architecture) -> Result<Option<ModelCard>> {
    if let Some(card) = origin.card().filter(|card| card.num_classes == 0) {
        let cause = format!("{} has no head, and so no classes", card.architecture);
        let help = "`fit` trains a head for your classes, and `embed` writes its features";
        return Err(UsageError::new(cause).help(help).into());
    }
    let Origin::File(weights) = origin else {
        return Ok(origin.card().cloned());
    };
    let head = weights.num_classes(architecture)?;
    let mut card = (weights.card().cloned()).unwrap_or(ModelCard::new(architecture, head));
    card.num_classes = head;
    Ok(Some(card))
}

/// The card of a model whose head stays. With `data`, its classes are named as that names them.
pub fn with_kept_head(
    settings: &Settings,
    origin: &Origin,
    data: Option<&ImageData>,
    listed: Option<Vec<String>>,
    blank: ModelCard,
    purpose: Purpose,
) -> Result<ModelCard> {
    let head = match (purpose, origin) {
        // Features need no head.
        (Purpose::Embed, Origin::File(_) | Origin::Published(..)) => return Ok(blank),
        (Purpose::Time | Purpose::Build, _)
            if origin.card().is_some_and(|it| it.num_classes == 0) =>
        {
            None
        }
        _ => head_of(origin, &blank.find_architecture()?)?,
    };
    let Some(mut card) = head else {
        let help = "give --weights a checkpoint, a run folder or an export, or give --pretrained";
        return match purpose {
            Purpose::Evaluate | Purpose::Apply | Purpose::Embed => Err(UsageError::new(format!(
                "there are no weights to {}",
                settings.command()
            ))
            .help(help)
            .into()),
            _ => Ok(blank),
        };
    };
    if origin.card().is_some() && blank.multi_label && !card.multi_label {
        let cause = "--multi-label is given, but these weights give one class an image";
        return Err(UsageError::new(cause)
            .help("`fit --weights --multi-label` trains a new head")
            .into());
    }
    card.multi_label |= blank.multi_label;
    let head = card.num_classes;
    if let Some(given) = settings
        .read::<usize>("num_classes")
        .filter(|&given| given != head)
    {
        let cause = format!("--num-classes is {given}, but the head of the weights has {head}");
        return Err(UsageError::new(cause).help("leave it out").into());
    }
    if let Some(listed) = listed {
        check_names(&card, &listed)?;
        card.classes = listed;
    }
    let Some(data) = data else { return Ok(card) };
    card.classes = card.classes_as_in(data.classes());
    if !card.classes.is_empty() {
        return Ok(card);
    }
    let ours = data.classes().len();
    let counts = format!("the data has {ours} classes and the weights have {head}");
    if ours > head {
        let help = "`fit --weights` trains a new head for these classes";
        return Err(UsageError::new(counts).help(help).into());
    }
    if ours < head {
        warn(format!(
            "{counts}, without names: the accuracy holds only if these are their first {ours}; --classes FILE names them all"
        ));
    }
    card.classes = in_training_tool_order(origin, data);
    Ok(card)
}

/// Refuses `listed` names that cannot be those of the logits of `card`.
fn check_names(card: &ModelCard, listed: &[String]) -> Result<(), UsageError> {
    let (count, head) = (listed.len(), card.num_classes);
    if count != head && count != card.classes.len() {
        let cause =
            format!("--classes lists {count} names, but the head of the weights has {head}");
        return Err(UsageError::new(cause).help("write one name a line, and nothing else"));
    }
    match reordered(&card.classes, listed) {
        Some(own) if own != listed => {
            let cause = "--classes has the weights' own classes in another order";
            Err(UsageError::new(cause).help("leave it out: these weights know their order"))
        }
        _ => Ok(()),
    }
}

/// The card of a model that is to learn the classes of `data`. They keep the order of any head
/// that has just these classes.
pub fn for_training(
    settings: &Settings,
    origin: &Origin,
    data: &ImageData,
    listed: Option<Vec<String>>,
    mut card: ModelCard,
) -> Result<ModelCard> {
    let found = data.classes();
    let given = settings.read("num_classes");
    let head = head_of(origin, &card.find_architecture()?).ok().flatten();
    let head = head.filter(|head| head.num_classes == given.unwrap_or(found.len()));
    card.classes = match (listed, &head) {
        (Some(listed), _) => listed,
        (None, Some(head)) => match head.classes_as_in(found) {
            names if names.is_empty() => in_training_tool_order(origin, data),
            names => reordered(&names, found).unwrap_or(found.into()),
        },
        (None, None) => found.into(),
    };
    card.num_classes = given.unwrap_or(card.classes.len());
    if let Origin::Resumed { path, card: saved } = origin {
        // `--classes` may have named some that the data has no folder for.
        let is_listed = settings.is_set("classes") && missing(found, &saved.classes).is_none();
        if is_listed {
            card.classes.clone_from(&saved.classes);
        }
        if let Some(difference) = difference(saved, &card) {
            let cause = format!("cannot resume {}: {difference}", path.display());
            let help = "--weights starts a new run from it, with a new head";
            return Err(UsageError::new(cause).help(help).into());
        }
    }
    if card.num_classes < card.classes.len() {
        let (given, needed) = (card.num_classes, card.classes.len());
        let cause = format!("--num-classes is {given}, but the data has {needed} classes");
        return Err(UsageError::new(cause).help("leave it out").into());
    }
    Ok(card)
}

/// The classes of `data` as the tool that wrote the weights would have numbered them.
fn in_training_tool_order(origin: &Origin, data: &ImageData) -> Vec<String> {
    let by_text = data.classes().to_vec();
    let splits = [Split::Train, Split::Validation, Split::Test];
    // CIFAR and IDX files number their classes themselves.
    let (Origin::File(weights), true) =
        (origin, splits.iter().any(|&it| data.folder(it).is_some()))
    else {
        return by_text;
    };
    let mut natural = by_text.clone();
    natural.sort_by_cached_key(|name| natural_key(name));
    match weights.class_order() {
        Some(ClassOrder::Natural) => return natural,
        None if natural != by_text => warn(format!(
            "{} does not name its classes, and tools sort these names in different ways. \
             Taking torchvision's text order: {}. --classes FILE gives another",
            weights.path().display(),
            some_of(by_text.iter().cloned())
        )),
        _ => {}
    }
    by_text
}

/// Sorts as timm does: in lower case, and runs of digits by their value.
fn natural_key(name: &str) -> Vec<(String, usize, String)> {
    let (lower, mut key) = (name.to_lowercase(), Vec::new());
    let mut rest = lower.as_str();
    while !rest.is_empty() {
        let is_digit = |letter: char| letter.is_ascii_digit();
        let (text, after) = rest.split_at(rest.find(is_digit).unwrap_or(rest.len()));
        rest = after.trim_start_matches(is_digit);
        let digits = &after[..after.len() - rest.len()];
        let value = digits.trim_start_matches('0');
        key.push((
            text.into(),
            value.len() + usize::from(!digits.is_empty()),
            value.into(),
        ));
    }
    key
}

/// `names` in the order of `order`, if both have the same classes.
fn reordered(order: &[String], names: &[String]) -> Option<Vec<String>> {
    let spellings: HashMap<_, _> = names.iter().map(|name| (class_key(name), name)).collect();
    let spelling = |name: &String| spellings.get(&*class_key(name)).map(|&it| it.clone());
    (order.len() == names.len()).then(|| order.iter().map(spelling).collect())?
}

/// The first of `classes` that `others` lacks.
fn missing<'a>(classes: &'a [String], others: &[String]) -> Option<&'a String> {
    let others: HashSet<_> = others.iter().map(|name| class_key(name)).collect();
    classes
        .iter()
        .find(|name| !others.contains(&*class_key(name)))
}

/// Why the weights of `origin` cannot keep their head for the classes of `card`, if they cannot.
pub fn why_new_head(
    origin: &Origin,
    architecture: &Architecture,
    card: &ModelCard,
) -> Option<String> {
    match head_of(origin, architecture) {
        Ok(Some(mut theirs)) => {
            theirs.classes = theirs.classes_as_in(&card.classes);
            difference(&theirs, card)
        }
        Ok(None) => None,
        Err(_) => Some("it has none that gives logits by itself".into()),
    }
}

/// How the classes of a file differ from those of the run, if they do.
pub fn difference(file: &ModelCard, run: &ModelCard) -> Option<String> {
    let named = !file.classes.is_empty() && !run.classes.is_empty();
    let is_in_order =
        || (file.classes.iter().zip(&run.classes)).all(|(a, b)| class_key(a) == class_key(b));
    if let Some(class) = missing(&run.classes, &file.classes).filter(|_| named) {
        Some(format!("it lacks the data's class {class:?}"))
    } else if let Some(class) = missing(&file.classes, &run.classes).filter(|_| named) {
        Some(format!("it has the class {class:?}, which the data lacks"))
    } else if named && file.multi_label != run.multi_label {
        let own = if file.multi_label {
            "any number of tags"
        } else {
            "one class"
        };
        Some(format!("it gives an image {own}"))
    } else if file.num_classes != run.num_classes {
        let (theirs, ours) = (file.num_classes, run.num_classes);
        Some(format!("it has {theirs} classes, not {ours}"))
    } else {
        (!is_in_order()).then(|| "its classes are in another order".into())
    }
}

#[cfg(test)]
mod tests {
    use super::natural_key;

    #[test]
    fn the_natural_order_is_timms() {
        let sorted = [
            "2", "010", "11", "a", "a0", "a1b", "a2", "A10", "a_1", "B", "grade9x",
        ];
        let mut names = sorted;
        names.sort_unstable();
        names.sort_by_key(|name| natural_key(name));
        assert_eq!(names, sorted);
    }
}
