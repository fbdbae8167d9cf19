//! Tests of optimizers, schedules and state dicts.

mod optim;
mod replicas;
mod state;
