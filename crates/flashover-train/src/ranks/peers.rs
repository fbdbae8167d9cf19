//! The other ranks, as optimizers and layers reach them within a step.

use std::rc::Rc;
use std::sync::Arc;

use burn::tensor::Device;
use flashover_dist::Collective;
use flashover_nn::device::Nccl;
use flashover_nn::parallel::{Bucket, Peers, Replica};
use flashover_nn::state::Weights;

use super::{Ranks, Strategy, Team};
use crate::Result;

struct Channels {
    team: Arc<Team>,
    /// Buckets have a channel of their own, since batch norm communicates at the same time.
    buckets: Arc<dyn Collective>,
    strategy: Arc<dyn Strategy>,
    stages: Option<Stages>,
}

/// Sums a bucket over the devices of this process, without the host.
pub(crate) type DeviceSum = Box<dyn Fn(&mut Bucket) + Send + Sync>;

/// NCCL's, for the replica on the `own` one of `devices`, if NCCL joins them.
pub(crate) fn nccl_sum(devices: &[Device], own: &Device) -> Option<DeviceSum> {
    let (nccl, own) = (Nccl::between(devices)?, own.clone());
    Some(Box::new(move |it| it.change_on(&own, |row| nccl.sum(row))))
}

/// A sum within the process, and then between the processes' first replicas.
struct Stages {
    within: DeviceSum,
    has_processes: bool,
    /// The channel between them, if this is one.
    across: Option<Arc<dyn Collective>>,
}

impl Channels {
    fn reduce_in(&self, stages: &Stages, bucket: &mut Bucket) -> Result<()> {
        let sum_within = |bucket: &mut Bucket| {
            // NCCL would wait for ever for a replica that has failed.
            self.buckets
                .all_gather(&[])
                .map(|_| (stages.within)(bucket))
        };
        sum_within(bucket)?;
        if stages.has_processes {
            match &stages.across {
                Some(across) => self.strategy.reduce(bucket, &**across)?,
                None => bucket.clear(),
            }
            // With zeros from the others, it hands them the first's.
            sum_within(bucket)?;
        }
        Ok(())
    }
}

impl Peers for Channels {
    fn reduce(&self, bucket: &mut Bucket) -> Result<(), String> {
        let reduced = self.team.try_to(|| match &self.stages {
            Some(stages) => self.reduce_in(stages, bucket),
            None => self.strategy.reduce(bucket, &*self.buckets),
        });
        reduced.map_err(|it| format!("{it:#}"))
    }

    fn sum(&self, values: &mut [f64]) -> Result<(), String> {
        let sum = self.team.call(|all| Ok(all.all_reduce(values.into())?));
        sum.map_err(|it| format!("{it:#}"))
    }
}

impl Ranks {
    /// What training steps enter, unless this rank is alone.
    pub fn replica(
        &self,
        strategy: &Arc<dyn Strategy>,
        within: Option<DeviceSum>,
        sync_batchnorm: bool,
    ) -> Result<Option<Rc<Replica>>> {
        let Some(team) = &self.0 else { return Ok(None) };
        let [lacks_it] = self.any([within.is_none() || !strategy.only_sums()])?;
        let within = within.filter(|_| !lacks_it);
        let firsts = team.firsts.0.as_ref();
        let across = firsts.filter(|_| within.is_some() && self.is_first());
        let across = across.map(|it| it.all.duplicate()).transpose()?;
        let channels = Arc::new(Channels {
            stages: within.map(|within| Stages {
                within,
                has_processes: firsts.is_some(),
                across,
            }),
            team: team.clone(),
            buckets: team.call(|all| Ok(all.duplicate()?))?,
            strategy: strategy.clone(),
        });
        let replica = Replica::new(channels, strategy.bucket_len(), sync_batchnorm)?;
        Ok(Some(replica))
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

#[cfg(test)]
mod tests {
    use std::thread;

    use burn::module::{Module, Param};
    use burn::tensor::Tensor;
    use flashover_dist::replicas;
    use flashover_nn::optim::{Optimizer, Sgd};

    use super::*;
    use crate::DataParallel;
    use crate::ranks::{Work, run_replicas};

    /// The norm of the summed gradients, each of which is its rank plus one. Threads play NCCL.
    fn gradient(ranks: Ranks, within: Arc<dyn Collective>) -> Result<f64> {
        let sum = move |bucket: &mut Bucket| within.all_reduce(bucket.values_mut().into()).unwrap();
        let strategy: Arc<dyn Strategy> = Arc::new(DataParallel::new());
        let replica = ranks.replica(&strategy, Some(Box::new(sum)), false)?;
        let _entered = replica.as_ref().map(|replica| replica.enter(1.0));
        let weight = Param::<Tensor<1>>::from_data([0.0], &Device::flex()).train();
        let mut optimizer = Optimizer::from(Sgd::new(1.0));
        optimizer.backward(&weight, weight.val() * (ranks.rank() + 1) as f32)?;
        assert_eq!(
            optimizer.gradient_norm(),
            (1..=ranks.world()).sum::<usize>() as f64
        );
        ranks.barrier().map(|()| optimizer.gradient_norm())
    }

    #[test]
    fn a_sum_over_devices_and_then_over_processes_reaches_every_replica() {
        let process = |across| {
            let work = |within| -> Work<f64> { Box::new(|ranks| gradient(ranks, within)) };
            run_replicas(across, replicas(3, None).into_iter().map(work).collect()).unwrap()
        };
        assert_eq!(process(None), 6.0);
        let both = replicas(2, None);
        thread::scope(|scope| {
            for across in &both {
                scope.spawn(|| assert_eq!(process(Some(across.clone())), 21.0));
            }
        });
    }
}
