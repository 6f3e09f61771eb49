//! Makes a report from the engine's views, and cuts it to size.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::SubsecRound;

use crate::base::duration;
use crate::base::text::{as_people_count, one_line};
use crate::base::time::{Mono, Now, Wall};
use crate::model::names::API_VERSION;
use crate::model::{ConditionStatus, Name, zone_name};
use crate::nodes::config::pause::{Pause, Scope};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{
    Contact, FencingStop, GatedTaint, Held, Hold, HoldCause, KnownBy, NodeDetail, NodeView, Overview, RefusedEviction,
    Stall, WaveCount, ZoneState, taint_times,
};

use super::format::{
    EVICTION_CONTROLLER, FENCING_CONTROLLER, KnownNodes, LIFECYCLE_CONTROLLER, NodeReport, Refusal, Report,
    ReportedFailure, ReportedFence, ReportedFencing, ReportedMachine, ReportedPause, ReportedScope, ReportedSettings,
    ReportedStall, ReportedWave, ReportedWitness, ReportedZoneState, TaintReport, Totals, WITNESS_CONTROLLER,
    ZoneReport,
};

const MOST_NODES: usize = 500;
const MOST_ZONES: usize = 500;
const MOST_LATCHED: usize = 100;
const MOST_KNOWN: usize = 250;
const MOST_STRANDED_A_NODE: usize = 20;
const MOST_REFUSALS_A_NODE: usize = 20;

/// A ConfigMap holds 1 MiB.
const LARGEST_JSON: usize = 900 << 10;

fn wall(now: Now, mono: Mono) -> Option<Wall> {
    now.wall_at(mono).map(|wall| wall.round_subsecs(3))
}

fn awaits_taint(view: &NodeView) -> bool {
    matches!(view.ready, Some(ConditionStatus::False | ConditionStatus::Unknown))
        && view.detail.as_ref().is_some_and(|detail| detail.taint_from.is_some())
}

impl Report {
    /// `nodes` must include every node that has a `NodeDetail`. The report lists them soonest deadline first.
    pub fn build(settings: &Settings, overview: &Overview, nodes: &[(Name, NodeView)], now: Now) -> Self {
        let deadlines = || nodes.iter().filter_map(|(_, view)| view.detail.as_ref()).flat_map(|detail| &detail.pods);
        let details = || nodes.iter().filter_map(|(_, view)| view.detail.as_deref());
        let pause = overview.pause.as_ref().filter(|pause| pause.holds_at(now.wall)).map(|pause| {
            let is_paused = |detail: &&NodeDetail| detail.paused_until > now.mono;
            let due_by_end =
                |detail: &NodeDetail| detail.pods.iter().filter(|pod| pod.due <= detail.paused_until).count();
            let paused = nodes.iter().filter(|(_, view)| view.detail.as_deref().filter(is_paused).is_some());
            ReportedPause {
                until: pause.until(),
                nodes_awaiting_taint: paused.filter(|(_, view)| awaits_taint(view)).count(),
                pods_due_by_end: details().filter(is_paused).map(due_by_end).sum(),
                scopes: pause.scopes().iter().filter(|scope| scope.holds_at(now.wall)).map(Into::into).collect(),
            }
        });
        let zones = overview.zones.iter().map(|zone| ZoneReport {
            name: zone_name(&zone.key),
            state: zone.state.into(),
            nodes: zone.tally.counted,
            ready: zone.tally.counted - zone.tally.unhealthy,
            quiet: zone.tally.quiet,
            rate: zone.rate,
        });
        let taint_times = taint_times(overview, nodes, now.mono);
        let report = |(name, view): &(Name, NodeView)| {
            node_report(name, view, taint_times.get(name).copied(), settings, overview, now)
        };
        let mut reports: Vec<NodeReport> = nodes.iter().map(report).collect();
        reports.sort_by(NodeReport::by_urgency);
        Self {
            api_version: API_VERSION.to_owned(),
            kind: "Report".to_owned(),
            generated_at: now.wall.trunc_subsecs(3),
            dry_run: settings.dry_run,
            settings: settings.into(),
            caches_full: overview.caches_full,
            blind_since: overview.blind_since.and_then(|since| wall(now, since)),
            api_trouble: overview.trouble.as_ref().map(|trouble| ReportedFailure {
                since: wall(now, trouble.since).unwrap_or_default(),
                cause: one_line(&trouble.to_string(), 300),
            }),
            mass_silence: overview.mass_silence,
            wave: overview.wave.as_ref().map(ReportedWave::from),
            full_disruption: overview.full_disruption,
            pause,
            fencing: overview.fencing.as_ref().map(|fencing| ReportedFencing {
                groups: fencing.groups,
                nodes: fencing.nodes,
                halted: matches!(fencing.stopped, Some(FencingStop::Halted(_))),
                stopped: fencing.stopped.as_ref().map(|why| one_line(&why.to_string(), 500)),
                file_error: None,
                ledger_error: fencing.ledger_error.as_ref().map(|why| one_line(why, 300)),
                latched: fencing.latched.iter().take(MOST_LATCHED).map(ToString::to_string).collect(),
                ..ReportedFencing::default()
            }),
            totals: Totals {
                nodes: overview.zones.iter().map(|zone| zone.tally.members as usize).sum(),
                due_pods: deadlines().filter(|pod| pod.due <= now.mono).count(),
                released_nodes: details().filter(|detail| detail.released).count(),
                overdue_pods: deadlines().filter(|pod| pod.allowed <= now.mono).count(),
            },
            zones: zones.collect(),
            nodes: reports,
            ..Self::default()
        }
    }

    /// Cuts the report until it fits a ConfigMap, and returns its JSON.
    pub fn cut_to_size(&mut self) -> String {
        // Released nodes go first, because `release` waits to see its node in the report.
        self.nodes.sort_by_key(|node| !node.released);
        if self.zones.len() > MOST_ZONES {
            self.zones.sort_by_key(|zone| (zone.state == ReportedZoneState::Normal, zone.quiet == 0));
        }
        self.zones_omitted += self.zones.drain(MOST_ZONES.min(self.zones.len())..).count();
        let mut kept = MOST_NODES.min(self.nodes.len());
        loop {
            self.nodes_omitted += self.nodes.drain(kept..).count();
            let json = serde_json::to_string(self).unwrap_or_default();
            if json.len() <= LARGEST_JSON || kept == 0 {
                return json;
            }
            kept = kept * 3 / 4;
        }
    }
}

/// Sorts the most urgent node first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Deadline { at: Wall, is_well: bool },
    Troubled,
    Well,
}

impl NodeReport {
    /// Soonest deadline first, then the other troubled nodes, then the rest.
    pub fn by_urgency(&self, other: &Self) -> std::cmp::Ordering {
        self.urgency().cmp(&other.urgency()).then_with(|| as_people_count(&self.name, &other.name))
    }

    fn urgency(&self) -> Urgency {
        match self.next_deadline() {
            Some(at) => Urgency::Deadline { at, is_well: !self.is_troubled() },
            None if self.is_troubled() => Urgency::Troubled,
            None => Urgency::Well,
        }
    }
}

fn node_report(
    name: &str,
    view: &NodeView,
    taint_at: Option<Mono>,
    settings: &Settings,
    overview: &Overview,
    now: Now,
) -> NodeReport {
    let calm = NodeReport {
        name: name.to_owned(),
        zone: zone_name(&view.zone),
        pool: view.pool.and_then(|at| overview.policy.pools.get(at)).map(|pool| pool.name.clone()),
        ready: view.ready,
        quiet: view.quiet,
        grace_seconds: view.grace.as_secs_f64(),
        heard_at: view.heard.and_then(|heard| wall(now, heard)),
        probe_timestamp: wall(now, view.probe_timestamp),
        lease_renew_time: view.lease_renew_time.filter(|time| now.wall_at(now.mono_at(*time)).is_some()),
        ready_transition_time: wall(now, view.ready_transition_time),
        unknown_at: wall(now, view.unknown_at),
        ..NodeReport::default()
    };
    let Some(NodeDetail {
        hold,
        holds_past_release,
        released,
        stuck_pods,
        stranded,
        taints,
        pods,
        refusals,
        stalls,
        fence,
        suspect,
        ..
    }) = view.detail.as_deref()
    else {
        return calm;
    };
    let taints = taints.iter().map(|GatedTaint { taint, gate }| TaintReport {
        key: taint.key.to_string(),
        value: taint.value.to_string(),
        start: wall(now, taint.start).unwrap_or_default(),
        hold: gate.hold,
        not_before: wall(now, gate.opens).filter(|_| gate.opens > now.mono),
    });
    let refusals = |early: bool| -> Vec<Refusal> {
        let refusal = |RefusedEviction { namespace, pod, cause, .. }: &RefusedEviction| Refusal {
            namespace: namespace.to_string(),
            pod: pod.to_string(),
            cause: one_line(cause, 300),
        };
        refusals.iter().filter(|it| it.is_early == early).take(MOST_REFUSALS_A_NODE).map(refusal).collect()
    };
    let replace_at = suspect.as_ref().map(|it| &it.replace_at);
    let machine = match view.contact {
        None | Some(Contact::Unknown(_)) => None,
        Some(Contact::Answers) => Some(ReportedMachine { answers: true, ..ReportedMachine::default() }),
        Some(Contact::Lost { last_answer }) => Some(ReportedMachine {
            answers: false,
            last_answer: wall(now, last_answer),
            suspect: suspect.is_some(),
            replace_at: replace_at.and_then(|at| wall(now, *at.as_ref().ok()?)),
            no_replacement: replace_at.and_then(|at| Some(one_line(&at.as_ref().err()?.to_string(), 300))),
            refusals: refusals(true),
        }),
    };
    let stalls = stalls.iter().map(|Stall { stage, since, error }| ReportedStall {
        step: stage.to_string(),
        since: wall(now, *since).unwrap_or_default(),
        cause: one_line(error.as_deref().unwrap_or("it waits for its turn, or for the server's answer"), 300),
    });
    NodeReport {
        taint_at: taint_at.and_then(|at| wall(now, at)),
        hold: hold.as_ref().map(|shown| shown.hold),
        // The brake's detail is made anew, because a zone's tally changes while the node's view does not.
        hold_detail: hold.as_ref().map(|Held { hold, cause }| {
            match overview.zones.binary_search_by(|zone| zone.key.cmp(&view.zone)) {
                Ok(at) if *hold == Hold::ZoneBrake => {
                    HoldCause::of_brake(overview.zones[at].tally, settings).to_string()
                }
                _ => one_line(&cause.to_string(), 300),
            }
        }),
        holds_past_release: holds_past_release.iter().map(|held| one_line(&held.to_string(), 320)).collect(),
        released: *released,
        taints: taints.collect(),
        timed_pods: pods.len(),
        stuck_pods: *stuck_pods,
        stranded: stranded.iter().take(MOST_STRANDED_A_NODE).cloned().collect(),
        due_pods: pods.iter().filter(|pod| pod.due <= now.mono).count(),
        next_eviction_at: pods.iter().map(|pod| pod.allowed).min().and_then(|at| wall(now, at)),
        refusals: refusals(false),
        machine,
        stalls: stalls.collect(),
        fence: fence
            .as_ref()
            .map(|it| ReportedFence { state: it.phase.to_string(), detail: one_line(&it.to_string(), 800) }),
        ..calm
    }
}

impl From<&Scope> for ReportedScope {
    fn from(scope: &Scope) -> Self {
        Self { selector: scope.selector.to_string(), until: scope.until, note: scope.note.clone() }
    }
}

impl From<&ReportedPause> for Pause {
    fn from(pause: &ReportedPause) -> Self {
        let scope = |ReportedScope { selector, until, note }| Scope {
            selector: selector.parse().unwrap_or_default(),
            until,
            since: None,
            note,
        };
        pause.scopes.iter().cloned().map(scope).collect()
    }
}

impl From<&WaveCount> for ReportedWave {
    fn from(wave: &WaveCount) -> Self {
        Self {
            quiet: wave.overall.quiet,
            workers: wave.overall.of,
            least_zone: zone_name(&wave.least_zone),
            quiet_in_least_zone: wave.in_least_zone.quiet,
            workers_in_least_zone: wave.in_least_zone.of,
            dead_before: wave.dead_before,
            not_counted: wave.not_counted,
        }
    }
}

impl From<ZoneState> for ReportedZoneState {
    fn from(state: ZoneState) -> Self {
        match state {
            ZoneState::Initial => Self::Initial,
            ZoneState::Normal => Self::Normal,
            ZoneState::PartialDisruption => Self::PartialDisruption,
            ZoneState::FullDisruption => Self::FullDisruption,
        }
    }
}

impl From<&Settings> for ReportedSettings {
    fn from(settings: &Settings) -> Self {
        let controllers = [
            (LIFECYCLE_CONTROLLER, settings.lifecycle),
            (EVICTION_CONTROLLER, settings.eviction),
            (FENCING_CONTROLLER, settings.fencing),
            (WITNESS_CONTROLLER, settings.witness),
        ];
        Self {
            controllers: controllers.iter().filter(|(_, on)| *on).map(|(name, _)| (*name).to_owned()).collect(),
            node_monitor_period: duration::exact(settings.monitor_period),
            node_monitor_grace_period: duration::exact(settings.monitor_grace),
            node_startup_grace_period: duration::exact(settings.startup_grace),
            node_eviction_rate: settings.eviction_rate,
            secondary_node_eviction_rate: settings.secondary_eviction_rate,
            large_cluster_size_threshold: settings.large_cluster_size,
            unhealthy_zone_threshold: settings.unhealthy_zone_threshold,
            mass_silence_threshold: settings.mass_silence_threshold,
            inherited: settings.inherited.clone(),
        }
    }
}

impl From<&ReportedSettings> for Settings {
    fn from(reported: &ReportedSettings) -> Self {
        let defaults = Self::default();
        let span = |text: &str, default: Duration| duration::parse_positive(text).unwrap_or(default);
        Self {
            monitor_period: span(&reported.node_monitor_period, defaults.monitor_period),
            monitor_grace: span(&reported.node_monitor_grace_period, defaults.monitor_grace),
            startup_grace: span(&reported.node_startup_grace_period, defaults.startup_grace),
            eviction_rate: reported.node_eviction_rate,
            secondary_eviction_rate: reported.secondary_node_eviction_rate,
            large_cluster_size: reported.large_cluster_size_threshold,
            unhealthy_zone_threshold: reported.unhealthy_zone_threshold,
            mass_silence_threshold: reported.mass_silence_threshold,
            lifecycle: reported.controllers.iter().any(|name| name == LIFECYCLE_CONTROLLER),
            eviction: reported.controllers.iter().any(|name| name == EVICTION_CONTROLLER),
            fencing: reported.controllers.iter().any(|name| name == FENCING_CONTROLLER),
            witness: reported.controllers.iter().any(|name| name == WITNESS_CONTROLLER),
            inherited: reported.inherited.clone(),
            ..defaults
        }
    }
}

impl ReportedFencing {
    /// Takes in how each node's devices are known. Healthy nodes have no entry of their own in a stored report.
    pub fn set_known(&mut self, known: Vec<(Name, KnownBy)>) {
        let of =
            |way| KnownNodes::of(known.iter().filter(|(_, by)| *by == way).map(|(name, _)| name.clone()).collect());
        self.addressed_by_identity = of(KnownBy::Identity);
        (self.known_by_uuid, self.vouched_for) = (of(KnownBy::Uuid), of(KnownBy::Vouch));
    }
}

impl KnownNodes {
    pub fn of(mut names: Vec<Name>) -> Self {
        names.sort_by(|one, other| as_people_count(one, other));
        Self { count: names.len(), names: names.iter().take(MOST_KNOWN).map(ToString::to_string).collect() }
    }
}

impl ReportedWitness {
    pub fn of(contacts: impl Iterator<Item = (Name, Contact)>) -> Self {
        let (mut covered, mut uncovered) = (0, BTreeMap::<_, Vec<Name>>::new());
        for (node, contact) in contacts {
            match contact {
                Contact::Answers | Contact::Lost { .. } => covered += 1,
                Contact::Unknown(_) => uncovered.entry(contact.name()).or_default().push(node),
            }
        }
        Self { covered, uncovered: uncovered.into_iter().map(|(why, it)| (why.into(), KnownNodes::of(it))).collect() }
    }
}
