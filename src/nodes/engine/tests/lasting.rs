//! Seeded runs of one incident, under a fault that never passes.
//!
//! The truth is known here, so two things are judged that chaos cannot: no live node is harmed, and a dead one is
//! failed over within a bound, unless the truth calls for a hold and the report names it.

mod judge;
mod site;
mod weather;

use chrono::TimeDelta;
use fastrand::Rng;

use crate::base::time::Mono;
use crate::model::Name;
use crate::nodes::engine::protocol::FailureKind;

use super::seeds::{self, Played};
use super::world::*;

use self::judge::Loss;
use self::site::{GRACE, Kind, RENEWAL, Site, TOLERATION};
use self::weather::Weather;

struct Run {
    world: World,
    rng: Rng,
    site: Site,
    weather: Weather,
    /// When the present spell of a server that fails on and off ends.
    spell_ends: Mono,
    is_good_spell: bool,
}

fn play(seed: u64) -> Played {
    let mut rng = Rng::with_seed(seed);
    let (mut world, site) = Site::build(&mut rng);
    world.checks_plans = seed.is_multiple_of(16);
    world.start();
    world.run(GRACE * 1.5);
    let mut run = Run { spell_ends: world.now, is_good_spell: true, world, rng, site, weather: Weather::Clear };
    let failure = seeds::failure_of(|| match run.rng.u8(..10) {
        0 => run.renewals_fail(),
        1 => run.writes_freeze(),
        2 => run.heal_during_an_outage(),
        3 => run.return_slowly(),
        _ => run.lose_nodes(),
    });
    let weather = run.weather;
    (run.world, failure.map(|failure| format!("{failure}, under {weather:?}")))
}

impl Run {
    fn pass(&mut self, seconds: f64) {
        let end = self.world.now + secs(seconds);
        while self.world.now < end {
            if self.world.now >= self.spell_ends {
                self.is_good_spell ^= true;
                let spell = self.weather.begin_spell(self.is_good_spell, &mut self.world, &mut self.rng);
                self.spell_ends = spell.map_or(Mono::NEVER, |spell| self.world.now + spell);
            }
            self.world.run(self.spell_ends.min(end).since(self.world.now).as_secs_f64().max(0.001));
        }
    }

    /// Each kubelet stops wherever it is in its rhythm.
    fn silence(&mut self, names: &[Name]) {
        for name in names {
            (self.world.kubelet(name).renews, self.world.kubelet(name).posts) = (false, false);
        }
    }

    fn park(&mut self) {
        for name in self.site.named(|kind| kind == Kind::Parked) {
            self.world.park(&name, "node.cloudprovider.kubernetes.io/shutdown");
        }
    }

    fn any_worker(&mut self) -> Name {
        self.rng.choice(self.site.voters()).unwrap()
    }

    /// One node, a zone, some, nearly all or all. Nodes whose silence is expected go at the same moment.
    fn choose_lost(&mut self) -> Vec<Name> {
        let first = self.any_worker();
        let (shape, share) = (self.rng.u8(..6), self.rng.f64());
        let mut lost = self.site.voters();
        lost.retain(|name| match shape {
            _ if *name == first => true,
            0 | 1 => false,
            2 => name[..1] == first[..1],
            3 => self.rng.f64() < share,
            4 => self.site.kinds[name] != Kind::Zoneless,
            _ => true,
        });
        lost.extend(self.site.named(|kind| matches!(kind, Kind::Parked | Kind::Edge)));
        lost
    }

    fn lose_nodes(&mut self) {
        let lost = self.choose_lost();
        let has_witness = self.site.named(Kind::is_alive).iter().any(|name| !lost.contains(name));
        self.weather = Weather::choose(has_witness, &mut self.rng);
        self.weather.begin(&mut self.world, &lost[0], &mut self.rng);
        self.spell_ends = self.world.now;
        let calm = self.rng.f64() * GRACE;
        self.pass(calm);
        self.park();
        self.lose(&lost);

        // A death that comes long after a wave is no part of it.
        let survivors: Vec<Name> = self.site.voters();
        if let Some(late) = self.rng.choice(survivors).filter(|_| self.site.named(Kind::is_alive).len() > 1) {
            self.lose(&[late]);
        }
    }

    fn lose(&mut self, lost: &[Name]) {
        let loss = Loss::begin(&mut self.site, &self.world, lost);
        self.silence(lost);
        let restarts = self.weather == Weather::Clear && self.rng.u8(..4) == 0;
        let mut bounds = self.weather.bounds(&self.world);
        if restarts {
            let lifetime = self.rng.f64() * GRACE * 3.0;
            self.pass(lifetime);
            self.world.start();
            bounds.verdict += GRACE;
            bounds.step += GRACE;
        }
        // Most runs are through long before their bound.
        let bound = self.world.now + secs(loss.bound(bounds));
        self.pass(GRACE * 3.0);
        while self.world.now < bound && !loss.is_through(&self.world) {
            self.pass(GRACE);
        }
        loss.judge(&mut self.world, bounds);
        judge::spares_the_living(&self.world, &self.site);
        self.bind_with_a_slow_clock(lost);
    }

    /// The oracle objects if the pod goes before its toleration has really run out.
    fn bind_with_a_slow_clock(&mut self, lost: &[Name]) {
        let name = format!("late-{}", self.world.server.version);
        self.world.add_pod(&name, &lost[0], &for_seconds(TOLERATION));
        let stamped = self.world.stamp().map(|now| now - TimeDelta::hours(1));
        let log = self.world.server.log[super::server::Kind::Pods as usize].pop();
        assert!(log.is_some(), "the watch must not show the pod with a right time first");
        self.world.server.edit_pod(&name, |pod| pod.bound = stamped);
        self.pass(TOLERATION as f64 + 1.0);
    }

    /// No worker can write its Lease, but each posts Ready when it finds itself Unknown.
    fn renewals_fail(&mut self) {
        let workers = self.site.voters();
        if !self.site.is_mass_silence(&workers) {
            return self.lose_nodes();
        }
        self.park();
        for name in &workers {
            // Each looks at its Node in its own rhythm, so their rounds drift apart.
            let interval = secs(RENEWAL * (0.5 + self.rng.f64() * 2.0));
            (self.world.kubelet(name).renews, self.world.kubelet(name).interval) = (false, interval);
        }
        self.pass(GRACE * 10.0);
        workers.iter().for_each(|name| judge::keeps_its_pods(&self.world, name, "a kubelet that only posts"));
    }

    /// Every write is denied for longer than the grace. One node dies meanwhile.
    fn writes_freeze(&mut self) {
        let dead = [self.any_worker()];
        let loss = Loss::begin(&mut self.site, &self.world, &dead);
        self.silence(&dead);
        self.world.writes_frozen = true;
        self.world.network = Box::new(|action| action.is_write().then_some(Mishap::Fail(FailureKind::Refusal)));
        let frozen = GRACE * (1.5 + self.rng.f64() * 2.0);
        self.pass(frozen);
        self.world.writes_frozen = false;
        self.world.network = Box::new(|_| None);
        let mut bounds = Weather::Clear.bounds(&self.world);
        bounds.verdict += frozen + GRACE;
        bounds.step += GRACE / 2.0;
        self.pass(loss.bound(bounds) - frozen);
        loss.judge(&mut self.world, bounds);
        judge::spares_the_living(&self.world, &self.site);
    }

    /// A node is not Ready when the server goes, and is well again before its pod falls due.
    fn heal_during_an_outage(&mut self) {
        let name = self.any_worker();
        self.replace_pods(&name, 10);
        self.world.resume(&name, false);
        self.pass(2.0);
        // Its kubelet posts at its own pace, and not at once.
        self.world.kubelet_retry = None;
        let outage = 12.0 + self.rng.f64() * GRACE;
        self.world.outage(outage);
        self.world.kubelet(&name).ready = true;
        if self.rng.bool() {
            self.world.start();
        }
        self.pass(outage + GRACE);
        judge::keeps_its_pods(&self.world, &name, "a node that had healed");
    }

    /// A kubelet renews again before its pod falls due, and posts Ready only up to 1.2 G later, or never.
    fn return_slowly(&mut self) {
        let name = self.any_worker();
        let toleration = self.rng.i64(15..30);
        self.replace_pods(&name, toleration);
        self.world.stall(&[&name]);
        self.pass(GRACE + 3.0);
        let was_tainted = self.world.server.nodes[&name].lifecycle_no_execute().is_some();
        self.world.kubelet(&name).renews = true;
        let mute = RENEWAL + self.rng.f64() * GRACE;
        self.pass(mute);
        self.world.kubelet(&name).posts = self.rng.bool();
        self.pass(GRACE * 2.0 + 5.0);
        let evicted = self.world.evicted(&format!("{name}-own"));
        if self.world.kubelet(&name).posts {
            assert!(!evicted, "it emptied a node that was coming back: {name}");
        } else {
            assert!(evicted || !was_tainted, "it waits for ever for the post of {name}");
        }
    }

    fn replace_pods(&mut self, node: &str, toleration: i64) {
        judge::pods_on(&self.world, node).iter().for_each(|pod| self.world.server.remove_pod(&pod.name));
        self.world.add_pod(&format!("{node}-own"), node, &for_seconds(toleration));
    }
}

#[test]
fn every_seed_of_lasting_faults_fails_the_dead_over_and_spares_the_living() {
    seeds::play_all("lasting", 1000, play);
}
