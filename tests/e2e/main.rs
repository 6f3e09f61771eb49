//! The `nodepulse` binary against real servers on loopback.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod etcd_site;
mod power;
mod proxy;

mod beside;
mod chart;
mod command_line;
mod connections;
mod credentials;
mod deploy;
mod etcd_commands;
mod etcd_controller;
mod etcd_membership;
mod eviction;
mod fence_commands;
mod fencing;
mod hard_days;
mod history;
mod listener;
mod manual;
mod on_call;
mod operating;
mod policy_files;
mod process;
mod readiness;
mod real_agents;
mod scripts;
mod sim;
mod steering;
mod verdicts;
mod witness;
mod workloads;
