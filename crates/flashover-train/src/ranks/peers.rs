//! The other ranks, as optimizers and layers reach them within a step.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use burn::tensor::Device;
use flashover_dist::Collective;
use flashover_nn::device;
use flashover_nn::device::cuda::{Card, Group};
use flashover_nn::parallel::{Bucket, Peers, Replica};
use flashover_nn::state::Weights;

use super::{Ranks, Strategy, Team};
use crate::error::warn;
use crate::{Result, bad_input};

struct Channels {
    team: Arc<Team>,
    /// Buckets have a channel of their own, since batch norm communicates at the same time.
    buckets: Arc<dyn Collective>,
    strategy: Arc<dyn Strategy>,
    cards: Option<(Card, Arc<dyn Group>)>,
}

impl Peers for Channels {
    fn reduce(&self, bucket: &mut Bucket) -> Result<(), String> {
        let reduced = (self.team).try_to(|| self.strategy.reduce(bucket, &*self.buckets));
        reduced.map_err(|it| format!("{it:#}"))
    }

    fn sum(&self, values: &mut [f64]) -> Result<(), String> {
        let sum = self.team.call(|all| Ok(all.all_reduce(values.into())?));
        sum.map_err(|it| format!("{it:#}"))
    }

    fn cards(&self) -> Option<(Card, Arc<dyn Group>)> {
        self.cards.clone()
    }
}

impl Ranks {
    /// The data-parallel context of this rank's steps, or `None` if it is alone. `nccl` is its card
    /// and the timeout.
    pub fn replica(
        &self,
        strategy: &Arc<dyn Strategy>,
        nccl: Option<(&Card, Duration)>,
        sync_batchnorm: bool,
    ) -> Result<Option<Rc<Replica>>> {
        let Some(team) = &self.0 else { return Ok(None) };
        let cards = self.join_cards(nccl.filter(|_| strategy.only_sums()))?;
        *team.group() = cards.as_ref().map(|it| Arc::downgrade(&it.1));
        let channels = Arc::new(Channels {
            cards,
            team: team.clone(),
            buckets: team.call(|all| Ok(all.duplicate()?))?,
            strategy: strategy.clone(),
        });
        let replica = Replica::new(channels, strategy.bucket_len(), sync_batchnorm)?;
        Ok(Some(replica))
    }

    /// NCCL's group, if every rank has a card of its own.
    fn join_cards(
        &self,
        nccl: Option<(&Card, Duration)>,
    ) -> Result<Option<(Card, Arc<dyn Group>)>> {
        let ids = self.all_gather(nccl.map(|(card, _)| card.backend().properties().uuid))?;
        let Some((ids, (card, timeout))) =
            ids.into_iter().collect::<Option<HashSet<_>>>().zip(nccl)
        else {
            return Ok(None);
        };
        if ids.len() < self.world() {
            warn(
                "gradients are summed through the host, since NCCL cannot join ranks that share a card",
            );
            return Ok(None);
        }
        // A rank that cannot join would leave the others waiting for it.
        let backend = card.backend();
        let name = backend.check_groups().and_then(|()| match self.rank() {
            0 => backend.new_group(),
            _ => Ok(Vec::new()),
        });
        let names = self.all_gather(name.map_err(|error| error.to_string()))?;
        let names: Vec<_> = names
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(bad_input)?;
        let group = backend.join(&names[0], self.rank(), self.world(), timeout)?;
        Ok(Some((card.clone(), group.into())))
    }

    /// Whether NCCL sums the gradients.
    pub fn has_group(&self) -> bool {
        (self.0.as_ref()).is_some_and(|team| team.group().is_some())
    }

    /// Waits until all ranks' cards have done their sums, which the hosts have only queued.
    pub fn finish_sums(&self, device: &Device) -> Result<()> {
        if !self.has_group() {
            return Ok(());
        }
        device::wait_for(device)?;
        self.barrier()
    }

    pub fn after_step(
        &self,
        strategy: &dyn Strategy,
        weights: &mut dyn Weights,
        steps: u64,
    ) -> Result<()> {
        let Some(team) = &self.0 else { return Ok(()) };
        team.call(|all| strategy.after_step(weights, steps, all))
    }
}
