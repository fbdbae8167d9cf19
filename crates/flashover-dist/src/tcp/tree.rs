//! Which ranks are connected.

use std::ops::Range;

/// A rank's neighbours in a balanced binary tree, whose root is rank 0.
///
/// A subtree is a run of ranks that starts with its root. So a gather needs no sorting, and most
/// neighbours share a host.
pub(super) struct Tree {
    pub(super) parent: Option<usize>,
    /// The ranks under each child, which is the first of them.
    pub(super) branches: Vec<Range<usize>>,
}

impl Tree {
    pub(super) fn around(rank: usize, world_size: usize) -> Self {
        let (mut parent, mut subtree) = (None, 0..world_size);
        loop {
            let middle = subtree.start + 1 + subtree.len() / 2;
            let halves = [subtree.start + 1..middle, middle..subtree.end];
            let Some(half) = halves.iter().find(|half| half.contains(&rank)) else {
                let branches = halves.into_iter().filter(|it| !it.is_empty()).collect();
                return Self { parent, branches };
            };
            (parent, subtree) = (Some(subtree.start), half.clone());
        }
    }

    pub(super) fn children(&self) -> impl Iterator<Item = usize> {
        self.branches.iter().map(|branch| branch.start)
    }

    pub(super) fn neighbours(&self) -> impl Iterator<Item = usize> {
        self.parent.into_iter().chain(self.children())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists the ranks from `rank` down, and returns the depth of that subtree.
    fn walk(rank: usize, world_size: usize, ranks: &mut Vec<usize>) -> u32 {
        ranks.push(rank);
        let depths = Tree::around(rank, world_size)
            .branches
            .into_iter()
            .map(|branch| {
                assert_eq!(Tree::around(branch.start, world_size).parent, Some(rank));
                let depth = walk(branch.start, world_size, ranks);
                assert_eq!(ranks.len(), branch.end);
                depth + 1
            });
        depths.max().unwrap_or(0)
    }

    #[test]
    fn the_tree_is_shallow_and_holds_every_rank_in_order() {
        for world_size in 1..130 {
            let mut ranks = Vec::new();
            assert_eq!(walk(0, world_size, &mut ranks), world_size.ilog2());
            assert!(ranks.into_iter().eq(0..world_size));
        }
    }
}
