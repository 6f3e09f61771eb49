//! Finds the waves, the workers that went quiet together, and says which are large enough to be a mass silence (P3).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{Name, Node};
use crate::nodes::engine::protocol::{QuietShare, WaveCount};
use crate::nodes::engine::state::{Lapse, SMALLEST_OUTAGE, share};

/// A wave of this share of all workers is a mass silence, though some zone is spared.
pub const NEARLY_ALL: f64 = 0.9;

/// So few are a mass silence only if no node is left that takes pods.
pub const SMALLEST_WAVE: u32 = 2;

/// What a node's silence says about the kubelets' path to the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Worker,
    /// It may have its own way to the API server, so it is counted only where no worker is alive.
    ControlPlane,
    /// It is not counted, but is held if it goes quiet with a wave.
    Bystander,
    /// Its machine is known to be off, or never ran. It is neither counted nor held.
    Absent,
}

/// A node's place in the totals. Only `MassSilence` changes one, so seats and totals always agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaveSeat {
    pub(super) role: Role,
    pub(super) takes_pods: bool,
    pub(super) simulated: bool,
    pub(super) lapse: Option<Lapse>,
}

impl WaveSeat {
    pub const EMPTY: Self = Self { role: Role::Absent, takes_pods: false, simulated: false, lapse: None };

    pub fn of(node: &Node, role: Role, lapse: Option<Lapse>) -> Self {
        let takes_pods = !node.unschedulable && node.repelling_taints().next().is_none();
        Self { role, takes_pods, simulated: node.is_simulated(), lapse }
    }
}

/// One node, as waves see it.
#[derive(Clone, Copy)]
pub struct WaveNode<'a> {
    pub zone: &'a Name,
    pub role: Role,
    /// It has no cordon or taint that keeps ordinary pods away.
    pub takes_pods: bool,
    /// When it was last well, if it has gone quiet since.
    pub lapse: Option<Mono>,
}

#[derive(Clone, Copy)]
pub struct WaveRule {
    pub threshold: f64,
    pub grace: Duration,
}

#[derive(Default)]
pub struct Waves {
    /// When each wave that is a mass silence began, in order.
    starts: Vec<Mono>,
    pub count: Option<WaveCount>,
}

impl WaveRule {
    fn window(self, start: Mono) -> RangeInclusive<Mono> {
        start..=start + self.grace.saturating_mul(2)
    }

    /// No wave can be a mass silence unless so many of all workers are quiet, however long they have been.
    pub fn may_apply(self, workers: QuietShare) -> bool {
        workers.of == 0 || is_at_least(workers, self.threshold)
    }

    pub fn find(self, all: &[WaveNode]) -> Waves {
        let mut waves = Waves::default();
        self.sweep(all, Role::Worker, Mono::LONG_AGO, &mut waves);
        let workers = all.iter().filter(|node| node.role == Role::Worker);
        let last_worker = workers.map(|worker| worker.lapse.unwrap_or(Mono::NEVER)).max();
        // A control plane that went with the last workers is part of their wave, and no wave of its own.
        let alone_from = last_worker.map_or(Mono::LONG_AGO, |lapse| lapse + self.grace / 2);
        self.sweep(all, Role::ControlPlane, alone_from, &mut waves);
        waves
    }

    pub fn covers(self, waves: &Waves, node: WaveNode) -> bool {
        // Renewals are spread out, so a node that is not counted can have gone a little before the first that is.
        let lead = if node.role == Role::Worker { Duration::ZERO } else { self.grace / 2 };
        let Some(lapse) = node.lapse.filter(|_| node.role != Role::Absent) else { return false };
        let begun = &waves.starts[..waves.starts.partition_point(|start| *start <= lapse + lead)];
        begun.last().is_some_and(|start| lapse <= *self.window(*start).end())
    }

    /// Tries each lapse from `earliest` on as the start of a wave of the nodes that have this role.
    fn sweep(self, all: &[WaveNode], role: Role, earliest: Mono, waves: &mut Waves) {
        let counted = || all.iter().filter(|node| node.role == role);
        let mut lapses: Vec<(Mono, &Name)> = counted().filter_map(|it| Some((it.lapse?, it.zone))).collect();
        lapses.sort_unstable();
        let mut census = Census::default();
        counted().for_each(|node| census.edit(node.zone, |share| share.of += 1));
        let quiet_in_all = all.iter().filter(|node| node.lapse.is_some()).count();
        let has_refuge = all.iter().any(|it| it.takes_pods && it.lapse.is_none() && it.role != Role::Absent);
        let smallest = if has_refuge { SMALLEST_OUTAGE } else { SMALLEST_WAVE };
        let mut end = 0;
        let mut is_described = !waves.starts.is_empty();
        for (position, &(start, zone)) in lapses.iter().enumerate() {
            while let Some((_, zone)) = lapses.get(end).filter(|(lapse, _)| self.window(start).contains(lapse)) {
                census.edit(zone, |share| share.quiet += 1);
                end += 1;
            }
            let begins_here = start >= earliest && (position == 0 || lapses[position - 1].0 < start);
            let is_mass_silence = begins_here && census.overall.quiet >= smallest && self.has_the_shares(&census);
            let is_first = is_mass_silence && waves.starts.is_empty();
            let is_newest = begins_here && !is_described && end == lapses.len();
            if is_first || is_newest {
                waves.count = census.describe(position, quiet_in_all - lapses.len());
                is_described = true;
            }
            if is_mass_silence {
                waves.starts.push(start);
            }
            // For every later wave, this node was dead before.
            census.edit(zone, |share| *share = QuietShare { quiet: share.quiet - 1, of: share.of - 1 });
        }
    }

    fn has_the_shares(self, census: &Census) -> bool {
        let in_every_zone = || census.zones().all(|(_, share)| is_at_least(share, self.threshold));
        is_at_least(census.overall, self.threshold) && (is_at_least(census.overall, NEARLY_ALL) || in_every_zone())
    }
}

fn is_at_least(workers: QuietShare, threshold: f64) -> bool {
    share(workers.quiet, workers.of) >= threshold
}

/// The shares of one wave.
#[derive(Default)]
struct Census<'a> {
    overall: QuietShare,
    by_zone: BTreeMap<&'a Name, QuietShare>,
}

impl<'a> Census<'a> {
    fn edit(&mut self, zone: &'a Name, edit: fn(&mut QuietShare)) {
        edit(&mut self.overall);
        edit(self.by_zone.entry(zone).or_default());
    }

    /// The zones that had a live worker.
    fn zones(&self) -> impl Iterator<Item = (&'a Name, QuietShare)> {
        self.by_zone.iter().map(|(zone, share)| (*zone, *share)).filter(|(_, share)| share.of > 0)
    }

    fn describe(&self, dead_before: usize, not_counted: usize) -> Option<WaveCount> {
        let size = |workers: &QuietShare| share(workers.quiet, workers.of);
        let (zone, in_least_zone) = self.zones().min_by(|(_, a), (_, b)| size(a).total_cmp(&size(b)))?;
        Some(WaveCount {
            overall: self.overall,
            least_zone: zone.clone(),
            in_least_zone,
            dead_before: u32::try_from(dead_before).ok()?,
            not_counted: u32::try_from(not_counted).ok()?,
        })
    }
}
