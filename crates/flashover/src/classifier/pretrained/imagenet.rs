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
    /// Those are [`classes`](Self::classes), unless the folders have ImageNet's WordNet ids and
    /// the model has ImageNet's classes, or a thousand without names.
    pub fn classes_as_in(&self, folders: &[String]) -> Vec<String> {
        let ids: Vec<String> = classes().map(|(id, _)| id.into()).collect();
        let known: HashSet<_> = ids.iter().collect();
        let is_imagenet =
            self.num_classes == COUNT && (self.classes.is_empty() || self.classes == names());
        match is_imagenet && folders.iter().any(|folder| known.contains(folder)) {
            true => ids,
            false => self.classes.clone(),
        }
    }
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
