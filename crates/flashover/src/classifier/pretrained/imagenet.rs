//! ImageNet's classes, which have names for people and WordNet ids for folders.

use std::collections::HashSet;

use crate::classifier::ModelCard;

pub(super) const COUNT: usize = 1000;

/// Each class's WordNet id and name.
fn classes() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("imagenet.txt").lines();
    lines.filter_map(|line| line.split_once(' '))
}

pub(super) fn names() -> Vec<String> {
    classes().map(|(_, name)| name.into()).collect()
}

impl ModelCard {
    /// The model's classes as a data set with the classes `folders` calls them.
    ///
    /// Those are [`classes`](Self::classes), unless the model has ImageNet's classes, or a thousand
    /// without names, and the folders have ImageNet's WordNet ids or its numbers from 0.
    pub fn classes_as_in(&self, folders: &[String]) -> Vec<String> {
        if self.num_classes != COUNT
            || !(self.classes.is_empty() || are_imagenet_names(&self.classes))
        {
            return self.classes.clone();
        }
        let ids: Vec<String> = classes().map(|(id, _)| id.into()).collect();
        let known: HashSet<_> = ids.iter().collect();
        match folders.iter().any(|folder| known.contains(folder)) {
            true => ids,
            false => numbered(folders).unwrap_or_else(|| self.classes.clone()),
        }
    }
}

/// Other lists give each class's synonyms after a comma, and name a few classes otherwise.
fn are_imagenet_names(names: &[String]) -> bool {
    let pairs = names.iter().zip(classes());
    let same = pairs.filter(|(name, (_, ours))| name.split(',').next() == Some(ours));
    names.len() == COUNT && same.count() > COUNT * 9 / 10
}

/// A name for each class, if all `folders` are numbers of classes: theirs, or else the plain number.
fn numbered(folders: &[String]) -> Option<Vec<String>> {
    let mut names: Vec<_> = (0..COUNT).map(|number| number.to_string()).collect();
    for folder in folders {
        names
            .get_mut(folder.parse::<usize>().ok()?)?
            .clone_from(folder);
    }
    (!folders.is_empty()).then_some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_classes_are_distinct_and_in_the_order_of_their_ids() {
        let ids: Vec<_> = classes().map(|(id, _)| id).collect();
        assert!(ids.is_sorted_by(|a, b| a < b));
        assert_eq!(names().iter().collect::<HashSet<_>>().len(), COUNT);
        assert_eq!(classes().nth(207), Some(("n02099601", "golden retriever")));
    }
}
