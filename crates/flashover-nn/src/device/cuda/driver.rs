//! Counting and opening cards.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use flashover_cuda::backend::Properties;
use flashover_cuda::{Error, Result, native};

use super::{Card, lock};

thread_local! {
    static OFFERED: RefCell<Option<Result<Vec<Card>>>> = const { RefCell::new(None) };
}

/// Has this thread find `cards`, or their error, in place of asking the driver. Tests do so.
pub fn offer(cards: Result<Vec<Card>>) {
    OFFERED.set(Some(cards));
}

fn offered() -> Option<Result<Vec<Card>>> {
    OFFERED.with_borrow(Clone::clone)
}

/// The cards, if they have all the libraries that they need.
pub(in crate::device) fn count() -> Result<usize> {
    match offered() {
        Some(cards) => Ok(cards?.len()),
        None => match native::count()? {
            0 => Ok(0),
            count => native::check_libraries().map(|()| count),
        },
    }
}

/// Why a machine that has NVIDIA's driver cannot use it.
pub fn obstacle() -> Option<crate::Error> {
    let error = count().err().filter(|error| *error != Error::NoDriver)?;
    Some(error.into())
}

pub(in crate::device) fn properties(index: usize) -> Result<Properties> {
    match offered() {
        Some(cards) => Ok(cards?[index].backend().properties().clone()),
        None => native::properties(index),
    }
}

/// A card stays open, with its plans and its memory, until the process ends.
pub(in crate::device) fn open(index: usize) -> Result<Card> {
    static OPEN: Mutex<BTreeMap<usize, Card>> = Mutex::new(BTreeMap::new());
    if let Some(cards) = offered() {
        return Ok(cards?.swap_remove(index));
    }
    let mut open = lock(&OPEN);
    if let Some(card) = open.get(&index) {
        return Ok(card.clone());
    }
    let cache = cache();
    let card = Card::new(native::open(index, cache.as_deref())?, cache);
    Ok(open.entry(index).or_insert(card).clone())
}

/// Where compiled kernels, the choice of engines and passed checks are kept.
fn cache() -> Option<PathBuf> {
    let chosen = std::env::var_os("FLASHOVER_CACHE").filter(|it| !it.is_empty());
    let usual = || Some(dirs::cache_dir()?.join("flashover"));
    Some(chosen.map(PathBuf::from).or_else(usual)?.join("cuda"))
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::NoDriver | Error::Unusable(_) => Self::bad_input(error.to_string()),
            Error::OutOfMemory | Error::Failed(_) => Self::failure(error.to_string()),
        }
    }
}
