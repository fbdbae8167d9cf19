//! What a layer works out from its weights once, and uses until they change.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use super::cpu::{Dense, Identity};

type Entry<T> = (Vec<Identity>, Arc<T>);

/// A value made from some tensors.
///
/// A clone starts empty, so that what a copy for validation derives is freed with that copy.
pub(crate) struct Derived<T>(Arc<Mutex<Option<Entry<T>>>>);

impl<T> Derived<T> {
    /// Another handle to the same value.
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// The earlier value if it came from these very `sources` and `fits`, and else a new one.
    pub(crate) fn get<'a>(
        &self,
        sources: impl Iterator<Item = &'a Dense> + Clone,
        fits: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let entry = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((known, value)) = &*entry()
            && known.len() == sources.clone().count()
            && (known.iter().zip(sources.clone())).all(|(known, source)| known.is_of(source))
            && fits(value)
        {
            return value.clone();
        }
        // The old value makes room first. No lock is held while `make` waits for the thread pool.
        *entry() = None;
        let value = Arc::new(make());
        *entry() = Some((sources.map(Dense::identity).collect(), value.clone()));
        value
    }
}

impl<T> Default for Derived<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Derived<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T> fmt::Debug for Derived<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_lasts_until_its_source_is_changed_in_place() {
        let (derived, mut source) = (Derived::default(), Dense::vector(vec![1.0]));
        let get = |source: &Dense, new| *derived.get([source].into_iter(), |_| true, || new);
        assert_eq!([get(&source, 1), get(&source.clone(), 2)], [1, 1]);
        let address = source.values().as_ptr();
        source.values_mut()[0] = 2.0;
        assert_eq!(source.values().as_ptr(), address, "the values were copied");
        assert_eq!(get(&source, 3), 3);
    }
}
