//! Experiments, through the binary.

#[path = "../common/mod.rs"]
mod common;

mod caching;
mod commands;
mod cuda;
mod every_key;
mod faults;
mod files;
mod hub;
mod leaks;
mod manual;
mod outputs;
mod pixels;
mod projection;
mod released;
mod runs;
mod searches;
mod slow;
mod slurm;
mod sweeps;
mod tasks;
mod teacher;
mod uncertainty;
mod unread;
