//! Tests of optimizers, schedules and state dicts.

mod muon;
mod optim;
mod replicas;
mod state;
