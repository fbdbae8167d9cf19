//! All that can refuse a fit, before any of its files is written.

use flashover_nn::optim::Optimizer;
use serde_json::json;

use super::Limit;
use super::fit::Fit;
use super::run::Draws;
use crate::error::require;
use crate::run_folder::RunFolder;
use crate::{Event, Result, Stage};

impl Fit<'_> {
    pub fn prepare(&mut self) -> Result<()> {
        let settings = self.settings;
        self.check_optimization()?;
        self.open_folder()?;
        if let Some(file) = settings.resume.checkpoint(settings.out.as_deref())? {
            self.restore(&file)?;
        }
        self.position.unsettled |= settings.validate_first && !self.run.shared.resumed;
        self.check_ranks()?;
        (self.run.step.epoch, self.run.step.global_step) =
            (self.position.epoch, self.position.step);
        self.run.shared.batches = self.plan.batches;
        self.run.reseed(Draws::Setup);
        self.run.announce(Event::FitStart)?;
        if !self.run.shared.averaging {
            self.run.shared.average = None;
        }
        self.run.step.ranks.share_weights(&mut *self.run.task)?;
        let (ranks, nccl) = (
            self.run.ranks(),
            settings.card.as_ref().zip(settings.nccl_timeout),
        );
        self.replica = ranks.replica(&settings.strategy, nccl, settings.sync_batchnorm)?;
        let is_checked = self.run.shared.resumed || settings.validate_first;
        if !is_checked && settings.sanity_batches > 0 && !self.val_loaders.is_empty() {
            let limit = Limit::Count(settings.sanity_batches);
            self.run.evaluate(Stage::Sanity, self.val_loaders, limit)?;
        }
        Ok(())
    }

    /// Rank 0 picks and locks the folder, and tells the others.
    fn open_folder(&mut self) -> Result<()> {
        let settings = self.settings;
        if settings.save && self.run.ranks().rank() == 0 {
            self.folder = Some(RunFolder::open(
                &settings.root,
                settings.out.as_deref(),
                &settings.resume,
            )?);
        }
        let own = self.folder.as_ref();
        let told = own.map(|it| (it.path.to_string_lossy().into_owned(), it.continues));
        let (path, continues) = self.run.ranks().follow(told)?.unzip();
        self.run.shared.run_dir = own.map(|it| it.path.clone()).or(path.map(Into::into));
        self.continues = continues == Some(true);
        Ok(())
    }

    /// Ranks that differ in any of this would wait for each other at different points.
    fn check_ranks(&self) -> Result<()> {
        let (samples, batch_size) = self.plan.sizes();
        let validation: Vec<_> = self.val_loaders.iter().map(|it| it.sizes()).collect();
        let describe = |it: &Optimizer| format!("{} at {}", it.name(), it.lr());
        self.run.ranks().require_same(json!({
            "the number of training samples": samples,
            "batch_size": batch_size,
            "the number of batches": self.plan.batches,
            "the validation's samples and batch size": validation,
            "the optimizer": Vec::from_iter(self.run.optimizers.iter().map(describe)),
            "the checkpoint's step": self.run.shared.resumed.then_some(self.position.step),
            "seed": self.run.seed,
        }))
    }

    fn check_optimization(&self) -> Result<()> {
        let optimizers = &self.run.optimizers;
        require!(!optimizers.is_empty(), "the task configures no optimizer");
        optimizers
            .iter()
            .try_for_each(|optimizer| optimizer.check(&*self.run.task))?;
        if self.settings.accumulate > 1 || self.settings.clip.is_some() {
            require!(
                self.run.task.is_automatic(),
                "the trainer cannot accumulate or clip gradients under manual optimization\n  help: do it in the task's manual step"
            );
            require!(
                !optimizers.iter().any(Optimizer::needs_closure),
                "L-BFGS cannot be combined with accumulating or clipping gradients"
            );
        }
        Ok(())
    }
}
