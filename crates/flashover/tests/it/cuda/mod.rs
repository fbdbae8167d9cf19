//! The CUDA executor, with the host in the place of a card.

mod commands;
mod families;
mod ranks;
mod steps;

use std::sync::Arc;

use flashover::nn::device::Choice;
use flashover::nn::device::cuda::{self, Card};
use flashover_stand_in::{StandIn, Traits};

/// Has this thread find so many cards.
fn offer(count: usize, traits: Traits) -> Vec<Arc<StandIn>> {
    let all: Vec<_> = (0..count).map(|_| StandIn::new(traits)).collect();
    let cache = std::env::var_os("STAND_IN_CACHE").map(Into::into);
    let cards = all.iter().map(|it| Card::new(it.clone(), cache.clone()));
    cuda::offer(Ok(cards.collect()));
    all
}

/// Opens them too, as a program does.
fn open(count: usize, traits: Traits) -> Vec<Arc<StandIn>> {
    let all = offer(count, traits);
    cuda::close_all();
    for adapter in "auto".parse::<Choice>().unwrap().find_all().unwrap() {
        adapter.open().unwrap();
    }
    all
}
