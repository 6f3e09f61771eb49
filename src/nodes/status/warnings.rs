//! What an operator should know before anything else. Each warning says what follows from it.

use std::collections::BTreeMap;

use crate::base::text::{count, some_of};
use crate::base::time::{Wall, brief, rfc3339};
use crate::model::Effect;
use crate::nodes::config::policy::{Policy, Pool};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{FencePhase, FencingStop, Hold, NEARLY_ALL, no_schedule_causes};
use crate::nodes::report::{EVICTION_CONTROLLER, LIFECYCLE_CONTROLLER, Report, ReportedFencing, ReportedStall};
use crate::nodes::words;

use super::gather::{Reported, SurveyedCluster, SurveyedNode};
use super::{NodeStatus, PoolStatus, phrases};

/// The warning that comes first, in either view.
pub fn full_disruption() -> String {
    "full disruption: no node is Ready, so only released nodes are tainted NoExecute".to_owned()
}

/// The warnings of a view that has no report to go by.
pub fn without_report(
    reported: &Reported,
    cluster: Option<&SurveyedCluster>,
    nodes: &[NodeStatus],
    now: Wall,
) -> Vec<String> {
    if let Reported::Unwritten(why) = reported {
        return vec![format!("the leader cannot store its report, so its holds and pauses are not shown: {why}")];
    }
    let mut warnings = Vec::from_iter(nobody_acts(reported, cluster, nodes, now));
    if let Reported::Stored(stale, _) = reported {
        let since = rfc3339(stale.generated_at);
        warnings.push(format!(
            "nodepulse has not reported since {since}: check that it runs, \
             or delete configmap/nodepulse-status if it was removed"
        ));
    }
    let stored_pause = cluster.and_then(|cluster| cluster.stored_pause.as_ref());
    if stored_pause.is_some_and(|pause| pause.holds_at(now)) {
        let warning = "a pause is stored, but no running nodepulse confirms it, and kube-controller-manager ignores it";
        warnings.push(warning.to_owned());
    }
    warnings
}

fn nobody_acts(
    reported: &Reported,
    cluster: Option<&SurveyedCluster>,
    nodes: &[NodeStatus],
    now: Wall,
) -> Option<String> {
    let stock = cluster.map_or(&[][..], |cluster| &cluster.stock);
    if reported.shows_no_leader(now) && !stock.is_empty() && stock.iter().all(|flags| !flags.lifecycle) {
        return Some(format!(
            "nobody acts on dead nodes: {LIFECYCLE_CONTROLLER} is off in kube-controller-manager, and no nodepulse reports"
        ));
    }
    let overdue = nodes.iter().filter_map(|node| Some((phrases::overdue_verdict(node, now)?, &node.report.name)));
    let (late, node) = overdue.max()?;
    Some(format!(
        "nobody acts on dead nodes: {node} is {} past its deadline, and not Unknown; \
         if a controller runs with a longer grace period, give --node-monitor-grace-period",
        brief(late)
    ))
}

/// The warnings of a view that goes by this report.
pub fn with_report(
    report: &Report,
    cluster: Option<&SurveyedCluster>,
    policy: &Policy,
    pools: &[PoolStatus],
) -> Vec<String> {
    let mut warnings = about_controller(report);
    warnings.extend(about_policy(report, policy, pools));
    warnings.extend(about_fencing(report));
    if cluster.is_some_and(|it| it.has_fencing_leader) && !Settings::from(&report.settings).is_beside_stock() {
        let warning = "a second nodepulse runs beside the one in charge, and its devices are not shown: \
                       give any fencing file of it to the one in charge, and remove it";
        warnings.extend((!report.dry_run).then(|| warning.to_owned()));
    }
    warnings.extend(cluster.filter(|_| !report.dry_run).and_then(|cluster| about_stock(report, cluster)));
    warnings
}

fn about_controller(report: &Report) -> Vec<String> {
    let mut warnings = Vec::new();
    let cause = report.api_trouble.as_ref().map_or("the API server fails its probes", |trouble| &trouble.cause);
    if let Some(since) = report.blind_since.map(rfc3339) {
        warnings.push(format!("API outage since {since}, so grace periods stand still: {cause}"));
    } else if let Some(since) = report.api_trouble.as_ref().map(|trouble| rfc3339(trouble.since)) {
        warnings.push(format!("kubelets are served, but the controller is slowed since {since}: {cause}"));
    }
    if !report.caches_full {
        warnings.push("the controller's caches are not full yet, so it cannot do all its work".to_owned());
    }
    for failure in &report.failing_watches {
        warnings.push(format!("since {}, the controller {}", rfc3339(failure.since), failure.cause));
    }
    warnings.extend(report.history_error.iter().map(|why| format!("the history is not being stored: {why}")));
    warnings.extend(about_stalls(report));
    warnings.extend(about_wave(report));
    if report.mass_silence && report.dry_run {
        let warning = "mass silence: most workers lost their heartbeats together; kube-controller-manager takes each node's pods out of their Services \
                       as it turns Unknown, where nodepulse would leave them alone";
        warnings.push(warning.to_owned());
    } else if report.mass_silence && !Settings::from(&report.settings).lifecycle {
        let warning = "mass silence: most workers lost their heartbeats together, and kube-controller-manager takes their pods out of their Services; nodepulse evicts and powers off nothing";
        warnings.push(warning.to_owned());
    } else if report.mass_silence {
        let warning = "mass silence: most workers lost their heartbeats together, so the likely fault is their path to \
                       the API server; their pods probably still serve, and are left alone";
        warnings.push(warning.to_owned());
    }
    let refused: usize = report.nodes.iter().map(|node| node.refusals.len()).sum();
    if refused > 0 {
        let pods = count(refused, "pod");
        warnings.push(format!("the eviction of {pods} is being refused; `nodepulse explain` gives the cause"));
    }
    if report.nodes_omitted > 0 {
        let omitted = count(report.nodes_omitted, "troubled node");
        warnings.push(format!("the report is cut short: the times of {omitted} are estimates"));
    }
    if !report.flapping.is_empty() {
        warnings.push(format!("flapping, with three outages in 15 minutes: {}", some_of(&report.flapping, 3)));
    }
    if !report.disagreements.is_empty() {
        warnings.push("the dry run disagrees with the controller in charge".to_owned());
    }
    warnings
}

/// One line for each kind of step, with the cause on the node that has waited longest.
fn about_stalls(report: &Report) -> Vec<String> {
    let mut by_step = BTreeMap::<&str, Vec<(&ReportedStall, &str)>>::new();
    for node in &report.nodes {
        for stall in &node.stalls {
            by_step.entry(&stall.step).or_default().push((stall, &node.name));
        }
    }
    let line = |(step, stalls): (&str, Vec<(&ReportedStall, &str)>)| {
        let (oldest, node) = stalls.iter().min_by_key(|(stall, _)| stall.since)?;
        let (nodes, since) = (count(stalls.len(), "node"), rfc3339(oldest.since));
        Some(format!("{} is stalled on {nodes}; on {node} since {since}: {}", words::step(step), oldest.cause))
    };
    by_step.into_iter().filter_map(line).collect()
}

/// Why a quarter or more of the nodes are quiet, and there is no mass silence.
fn about_wave(report: &Report) -> Option<String> {
    let wave = report.wave.as_ref().filter(|_| !report.mass_silence)?;
    let is_unconfirmed = report.nodes.iter().any(|node| node.hold == Some(Hold::Unconfirmed));
    let quiet_in_all = wave.quiet as usize + wave.dead_before as usize + wave.not_counted as usize;
    let in_lost_zones: u32 = report.zones.iter().filter(|zone| zone.is_lost()).map(|zone| zone.nodes).sum();
    // Nobody takes the loss of a minority's whole zones for a mass silence.
    let is_zone_loss = (1..=in_lost_zones).contains(&wave.quiet) && wave.quiet <= wave.workers / 2;
    if is_unconfirmed || is_zone_loss || quiet_in_all * 4 < report.totals.nodes {
        return None;
    }
    let threshold = report.settings.mass_silence_threshold?;
    let percent = |share: f64| (share * 100.0).round();
    let left_out = [(wave.dead_before, "lost before them"), (wave.not_counted, "control planes or expected")];
    let left_out = left_out.iter().filter(|(nodes, _)| *nodes > 0).map(|(nodes, why)| format!("; {nodes} {why}"));
    Some(format!(
        "no mass silence: {} of {} workers lost their heartbeats together ({} of {} in zone {}{}), \
         and it takes 3, and {}% in every zone or {}% in all",
        wave.quiet,
        wave.workers,
        wave.quiet_in_least_zone,
        wave.workers_in_least_zone,
        phrases::zone(&wave.least_zone),
        left_out.collect::<String>(),
        percent(threshold),
        percent(threshold.max(NEARLY_ALL)),
    ))
}

fn about_fencing(report: &Report) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(ReportedFencing { stopped, file_error, ledger_error, latched, nodes, .. }) = &report.fencing {
        warnings.extend(stopped.clone());
        warnings.extend(file_error.clone());
        warnings.extend(ledger_error.iter().map(|why| FencingStop::LedgerUnwritten(why.clone()).to_string()));
        warnings.extend(latched.first().map(|node| {
            let nodes = phrases::subject(latched.len(), "node", ["is", "are"]);
            format!(
                "{nodes} left on after two power-offs in a day, and will get no third: `nodepulse fence reset {node}`"
            )
        }));
        if *nodes == 0 && file_error.is_none() && report.caches_full {
            warnings.push("no node is in a group of the fencing file, so none is fenced".to_owned());
        }
    }
    let troubles = [
        (FencePhase::Running, "a fence was wrong"),
        (FencePhase::Failing, "a fence device fails"),
        (FencePhase::Untrusted, "a fence device is not trusted"),
    ];
    for (phase, words) in troubles {
        let fences = report.nodes.iter().filter_map(|node| Some((&node.name, node.fence.as_ref()?)));
        let affected: Vec<_> = fences.filter(|(_, fence)| fence.is(phase)).collect();
        if let Some((node, fence)) = affected.iter().min_by_key(|(node, _)| *node) {
            warnings.push(format!("{words} on {}; on {node}: {}", count(affected.len(), "node"), fence.detail));
        }
    }
    warnings
}

fn about_policy(report: &Report, policy: &Policy, pools: &[PoolStatus]) -> Vec<String> {
    let settings = Settings::from(&report.settings);
    let mut warnings = Vec::new();
    if let Some(error) = &report.policy.error {
        warnings.push(format!("the policy is rejected, and {}: {error}", report.policy.consequence()));
    }
    for pool in pools.iter().filter(|pool| pool.nodes == 0) {
        warnings.push(format!("pool {} has no nodes", pool.name));
    }
    for pool in &policy.pools {
        warnings.extend(about_idle_settings(pool, &settings));
    }
    if report.pause.is_some() && !settings.eviction {
        warnings.push(format!("the pause does not stop evictions: {EVICTION_CONTROLLER} is off in nodepulse"));
    }
    warnings
}

/// A pool's setting does nothing while the controller that it steers is off.
fn about_idle_settings(pool: &Pool, settings: &Settings) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn_if = |is_set: bool, setting: &str, controller: &str| {
        if is_set {
            warnings.push(format!("{setting} of pool {} needs {controller}, which is off in nodepulse", pool.name));
        }
    };
    if !settings.lifecycle {
        warn_if(pool.grace_period.is_some(), "gracePeriod", LIFECYCLE_CONTROLLER);
        warn_if(!pool.mark_pods, "markPods", LIFECYCLE_CONTROLLER);
        warn_if(!pool.evict, "evict", LIFECYCLE_CONTROLLER);
    }
    if !settings.eviction {
        warn_if(!pool.evict, "evict", EVICTION_CONTROLLER);
        warn_if(pool.max_toleration.is_some(), "maxTolerationSeconds", EVICTION_CONTROLLER);
    }
    warnings
}

fn about_stock(report: &Report, cluster: &SurveyedCluster) -> Option<String> {
    let settings = Settings::from(&report.settings);
    let Settings { lifecycle, eviction, .. } = settings;
    let by_its_flags = cluster.stock.iter().find_map(|stock| stock.doubles(&settings));
    let undone = [
        (!lifecycle, LIFECYCLE_CONTROLLER, cluster.stock.iter().any(|it| it.lifecycle)),
        (!eviction, EVICTION_CONTROLLER, cluster.stock.iter().any(|it| it.eviction)),
    ];
    let by_nobody = undone.into_iter().find(|(is_stocks, _, runs)| *is_stocks && !runs && !cluster.stock.is_empty());
    by_its_flags
        .or(by_nobody.map(|(_, name, _)| {
            format!("nobody acts as {name}: it is off in kube-controller-manager and in nodepulse")
        }))
        .or_else(|| other_writer(cluster, report.leading_since.filter(|_| lifecycle)?))
}

fn other_writer(cluster: &SurveyedCluster, since: Wall) -> Option<String> {
    let writers = cluster.nodes.iter().filter_map(|surveyed| {
        let is_other = |(by, at): &&(String, Wall)| *at >= since && !by.starts_with("nodepulse");
        let of_verdict = surveyed.verdict_by.as_ref().filter(is_other).map(|(by, _)| by.as_str());
        Some((&surveyed.node.name, of_verdict.or(stock_wrote(surveyed, since).then_some("kube-controller-manager"))?))
    });
    let (example, writer) = writers.min()?;
    Some(format!(
        "{writer} also writes Ready or our taints, as on node {example}: turn its node-lifecycle-controller off"
    ))
}

/// All controllers of kube-controller-manager share one entry in `managedFields`. So a write to the taints counts
/// only if the node also has a recent taint of ours.
fn stock_wrote(surveyed: &SurveyedNode, since: Wall) -> bool {
    let ours = no_schedule_causes(&surveyed.node).map(|(key, _)| key);
    let mut taints =
        surveyed.node.taints.iter().filter(|taint| {
            matches!(taint.effect, Effect::NoSchedule | Effect::NoExecute) && ours.contains(&&*taint.key)
        });
    surveyed.stock_wrote_ready >= Some(since)
        || (surveyed.stock_wrote_taints >= Some(since)
            && taints.any(|taint| taint.added.is_none_or(|added| added >= since)))
}
