//! Options that have a value for each axis.

/// A height and a width, from `[height, width]` or from one number for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair(pub(super) [usize; 2]);

impl Pair {
    #[track_caller]
    pub(super) fn positive(self, option: &str) -> [usize; 2] {
        assert!(!self.0.contains(&0), "a {option} cannot be {:?}", self.0);
        self.0
    }
}

impl From<usize> for Pair {
    fn from(both: usize) -> Self {
        Self([both; 2])
    }
}

impl From<[usize; 2]> for Pair {
    fn from(each: [usize; 2]) -> Self {
        Self(each)
    }
}
