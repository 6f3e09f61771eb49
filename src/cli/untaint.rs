//! `nodepulse untaint`: lifts the suspects' taints that a replica which was killed has left.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::api::client::Api;
use crate::api::kubeconfig::Target;
use crate::api::{informer, paths};
use crate::base::text::count;
use crate::model::Node;
use crate::nodes::daemon::requests::patch_node;
use crate::nodes::engine::NodePatch;

use super::{TRIES, done, give_way};

pub async fn run(target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    let (mut lifted, mut conflicts) = (0, 0);
    loop {
        let nodes: Vec<Node> = informer::list(&api, paths::NODES).await.context("cannot list nodes")?;
        let conflicts_before = conflicts;
        for (node, patch) in nodes.iter().filter_map(|node| Some((node, NodePatch::lift_suspect(node)?))) {
            match api.call(patch_node(&node.into(), &patch).into()).await {
                Ok(()) => lifted += 1,
                Err(error) if error.is_not_found() => {}
                Err(error) if error.may_be_stale() && conflicts_before < TRIES => conflicts = conflicts_before + 1,
                Err(error) => return Err(error).with_context(|| format!("cannot patch node {}", node.name)),
            }
        }
        if conflicts == conflicts_before {
            return done(&format!("Removed the suspect taint from {}.", count(lifted, "node")));
        }
        give_way(conflicts).await;
    }
}
