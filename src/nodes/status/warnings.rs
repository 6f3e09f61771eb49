//! What an operator should know before anything else. Each warning says what follows from it.

use crate::base::text::count;
use crate::base::time::{Wall, rfc3339};
use crate::model::Effect;
use crate::nodes::config::policy::Policy;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::no_schedule_causes;
use crate::nodes::report::Report;

use super::PoolStatus;
use super::gather::{Cluster, Reported, SurveyedNode};

pub struct Grounds<'a> {
    pub reported: &'a Reported,
    /// The report that the view goes by.
    pub report: Option<&'a Report>,
    pub cluster: Option<&'a Cluster>,
    pub policy: &'a Policy,
    pub pools: &'a [PoolStatus],
    pub full_disruption: bool,
    pub now: Wall,
}

impl Grounds<'_> {
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.full_disruption {
            warnings.push("full disruption: no node is Ready, so only released nodes are tainted NoExecute".to_owned());
        }
        let Some(report) = self.report else {
            if let Reported::Stored(stale, _) = self.reported {
                let since = rfc3339(stale.generated_at);
                warnings.push(format!("nodepulse has not reported since {since}: check that it runs, or delete configmap/nodepulse-status if it was removed"));
            }
            if self.cluster.and_then(|cluster| cluster.stored_pause).is_some_and(|pause| pause.holds_at(self.now)) {
                warnings.push(
                    "a pause is stored, but no running nodepulse confirms it, and the stock controller ignores it"
                        .to_owned(),
                );
            }
            return warnings;
        };
        warnings.extend(about_controller(report));
        warnings.extend(self.about_policy(report));
        warnings.extend(self.about_stock(report));
        warnings
    }

    fn about_policy(&self, report: &Report) -> Vec<String> {
        let Settings { lifecycle, eviction, .. } = (&report.settings).into();
        let stays = if report.policy.text.is_some() { "the last good one stays" } else { "the flags apply" };
        let mut warnings: Vec<String> =
            report.policy.error.iter().map(|error| format!("the policy is rejected, and {stays}: {error}")).collect();
        warnings.extend(
            self.pools.iter().filter(|pool| pool.nodes == 0).map(|pool| format!("pool {} has no nodes", pool.name)),
        );
        for pool in &self.policy.pools {
            let idle = [
                (pool.grace_period.is_some() && !lifecycle, "gracePeriod", "node-lifecycle-controller"),
                (!pool.mark_pods && !lifecycle, "markPods", "node-lifecycle-controller"),
                (!pool.evict && !lifecycle, "evict", "node-lifecycle-controller"),
                (!pool.evict && !eviction, "evict", "taint-eviction-controller"),
                (pool.max_toleration.is_some() && !eviction, "maxTolerationSeconds", "taint-eviction-controller"),
            ];
            for (_, setting, controller) in idle.into_iter().filter(|(applies, ..)| *applies) {
                warnings.push(format!("{setting} of pool {} needs {controller}, which is off in nodepulse", pool.name));
            }
        }
        if report.pause.is_some() && !eviction {
            warnings
                .push("the pause does not stop evictions: taint-eviction-controller is off in nodepulse".to_owned());
        }
        warnings
    }

    fn about_stock(&self, report: &Report) -> Option<String> {
        let since = report.leading_since.filter(|_| !report.dry_run && Settings::from(&report.settings).lifecycle)?;
        let written = self.cluster?.nodes.iter().filter(|node| stock_wrote(node, since));
        let example = written.map(|surveyed| &surveyed.node.name).min()?;
        Some(format!(
            "kube-controller-manager also writes Ready or our taints, as on node {example}: turn its node-lifecycle-controller off"
        ))
    }
}

/// Its other controllers share the same entry in `managedFields`, so a recent taint of ours must be there too.
fn stock_wrote(surveyed: &SurveyedNode, since: Wall) -> bool {
    let ours = no_schedule_causes(&surveyed.node).map(|(key, _)| key);
    let mut taints =
        surveyed.node.taints.iter().filter(|taint| taint.effect != Effect::Other && ours.contains(&&*taint.key));
    surveyed.stock_wrote_ready >= Some(since)
        || (surveyed.stock_wrote_taints >= Some(since)
            && taints.any(|taint| taint.added.is_none_or(|added| added >= since)))
}

fn about_controller(report: &Report) -> impl Iterator<Item = String> {
    let refused: usize = report.nodes.iter().map(|node| node.refusals.len()).sum();
    let omitted = count(report.nodes_omitted, "troubled node");
    [
        report.blind_since.map(|since| format!("blind since {}: the API server fails its probes, so grace periods stand still", rfc3339(since))),
        (!report.caches_full).then(|| "the controller's caches are not full yet; its log says what it waits for".to_owned()),
        report.mass_silence.then(|| {
            "mass silence: most workers in every zone are quiet, so their pods are left alone; `nodepulse release NODE` fails over one that is really dead".to_owned()
        }),
        (refused > 0).then(|| format!("the eviction of {} is being refused; `nodepulse explain` gives the cause", count(refused, "pod"))),
        (report.nodes_omitted > 0).then(|| format!("the report is cut short: the times of {omitted} are estimates")),
        (!report.disagreements.is_empty()).then(|| "the dry run disagrees with the controller in charge".to_owned()),
    ]
    .into_iter()
    .flatten()
}
