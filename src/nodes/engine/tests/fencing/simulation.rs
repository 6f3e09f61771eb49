//! Seeded runs in which machines die, reboot and are cut off, devices misbehave and are rewired, and replicas crash
//! between any two steps.

use fastrand::Rng;

use crate::model::*;
use crate::nodes::config::pause::Pause;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{FailureKind, Power};
use crate::nodes::engine::tests::machines::{OWN_HOST, Quirk};
use crate::nodes::engine::tests::seeds::{self, Played};
use crate::nodes::engine::tests::server::ALL_KINDS;
use crate::nodes::engine::tests::steering::pools;
use crate::nodes::engine::tests::world::*;

use super::site::*;

const FAULTY_SECONDS: f64 = 400.0;
/// The longest chain: an agent that hangs, the backoff of a failing device, and that of a failing write.
const EMPTIED_WITHIN: f64 = 130.0;
/// While its cable is moved, an address leads nowhere.
const REWIRING: f64 = 8.0;

/// Nodes with a role in the run. `twin0` and `twin1` share a device, the outlets of `wrong` feed a spare machine and
/// have nobody's word, and `vm` has an agent that reads Off for a machine that is suspended.
const ODD_NODES: [&str; 7] = ["cp", OWN_HOST, "kept", "twin0", "twin1", "wrong", "vm"];
const LAYOUTS: [&[&str]; 4] = [&[BMC], &[BMC], &[BMC, FEED_A, FEED_B], &[FEED_A, FEED_B]];

struct Run {
    world: World,
    rng: Rng,
    /// The settings of the two replicas that fence. Beside stock, a third stands in for it.
    fencer: Settings,
    devices: &'static [&'static str],
}

impl Run {
    fn seeded(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = Settings {
            monitor_period: secs(2.0),
            monitor_grace: secs(12.0),
            eviction_rate: 1.0,
            ..Settings::default()
        };
        let mut world = World::new(settings.clone());
        world.renew_interval = secs(3.0);
        let devices = rng.choice(LAYOUTS).unwrap();
        world.set_fencing(&format!(
            "[{{name: twins, selector: twin, devices: [{}]}}, {{name: vms, selector: vm, devices: [{HYPERVISOR}]}}, \
              {{name: wrong, selector: wrong, devices: [{FEED_A}, {FEED_B}]}}, \
              {{name: all, selector: '', {}{}{}devices: [{}]}}]",
            BMC.replace("{name}", "twin0"),
            rng.choice(["", "", "powerOn: true, ", "powerOn: false, "]).unwrap(),
            rng.choice(["", "", "", "after: 0s, ", "after: 9s, "]).unwrap(),
            rng.choice(["", "", "maxPerHour: 1, ", "maxPerHour: 50, "]).unwrap(),
            devices.join(", "),
        ));
        world.server.set_policy(pools("[{name: kept, selector: kept, evict: false}]"));
        let workers = (0..rng.usize(2..=5)).map(|index| format!("a{index}"));
        for name in
            workers.chain(ODD_NODES.into_iter().filter(|_| rng.u8(..3) == 0).map(Into::into)).collect::<Vec<String>>()
        {
            world.add_machine(&name);
            world.add_pod(&format!("{name}-agent"), &name, &[tolerates("", None)]);
            world.run(rng.f64());
        }
        if seed.is_multiple_of(4) {
            world.wire_up();
        }
        let is_beside = rng.u8(..4) == 0;
        let fencer = Settings { lifecycle: !is_beside, eviction: !is_beside, ..settings.clone() };
        let mut run = Self { world, rng, fencer, devices };
        run.cast_odd_nodes();
        let world = &mut run.world;
        world.replicas = [true, false].map(|leading| world.replica(run.fencer.clone(), leading)).into();
        world.replicas.extend(is_beside.then(|| world.replica(Settings { fencing: false, ..settings }, true)));
        run.schedule();
        run.world.run(20.0);
        run.vouch();
        run.world.run(20.0);
        run
    }

    fn cast_odd_nodes(&mut self) {
        let world = &mut self.world;
        let has_twins = ["twin0", "twin1"].iter().all(|name| world.server.nodes.contains_key(*name));
        let labels = [
            ("cp", CONTROL_PLANE),
            ("kept", "kept"),
            ("twin0", "twin"),
            ("twin1", "twin"),
            ("wrong", "wrong"),
            ("vm", "vm"),
        ];
        for (name, label) in labels.into_iter().filter(|(_, label)| *label != "twin" || has_twins) {
            if world.server.nodes.contains_key(name) {
                world.label(name, label, "");
            }
        }
        world.machines.add("spare");
        ["a", "b"].iter().for_each(|feed| world.machines.set_quirk(feed, "wrong", Quirk::Miswired("spare".into())));
        if self.rng.u8(..4) == 0 {
            world.machines.set_quirk("bmc", "a0", Quirk::Miswired("a1".into()));
            world.machines.set_quirk("bmc", "a1", Quirk::Miswired("a0".into()));
        }
    }

    /// For every node whose outlets pass a test, and for `vm`, which passes it too.
    fn vouch(&mut self) {
        let has_outlets = self.devices.contains(&FEED_A);
        for name in self.names().iter().filter(|name| ***name == *"vm" || (has_outlets && ***name != *"wrong")) {
            self.world.vouch(name);
        }
    }

    fn names(&self) -> Vec<Name> {
        self.world.server.nodes.keys().cloned().collect()
    }

    /// Plays the scheduler, and the controller that attaches and detaches volumes. Each node has one workload.
    fn schedule(&mut self) {
        for name in self.names() {
            let (pod, world) = (format!("{name}-0"), &mut self.world);
            let node = &world.server.nodes[&name];
            if world.server.pods.contains_key(pod.as_str()) {
                continue;
            }
            if node.is_ready() && node.taints.is_empty() && world.machines.is_reachable(&name) {
                let toleration = self.rng.choice([0, 5, 20, 300]).unwrap();
                match self.rng.u8(..6) {
                    0 => world.add_pod(&pod, &name, &for_seconds(toleration)),
                    kind => {
                        world.add_database(&pod, &name, toleration);
                        world.attach(&pod, &name);
                        if kind == 1 {
                            world.tie_down(&pod);
                        }
                    }
                }
            } else if self.rng.u8(..3) == 0 {
                world.server.attachments.retain(|attachment| attachment.node != name);
            }
        }
    }

    fn set_network(&mut self, failing_share: f64) {
        let mut rng = self.rng.fork();
        self.world.network = Box::new(move |_| {
            (rng.f64() < failing_share).then(|| match rng.u8(..5) {
                0 => Mishap::Fail(FailureKind::Server),
                1 => Mishap::Fail(FailureKind::Refusal),
                2 => Mishap::LoseReply,
                _ => Mishap::Delay(secs(rng.f64() * 4.0)),
            })
        });
    }

    fn upset_a_machine(&mut self) {
        let names = self.names();
        let Self { world, rng, .. } = self;
        let name = rng.choice(&names).unwrap();
        match rng.u8(..28) {
            0..2 => world.power(name, Power::Off),
            2..5 => world.power(name, Power::On),
            5..10 => world.machines.get(name).is_cut = true,
            10..13 => self.reconnect(),
            13 => names.iter().for_each(|name| world.machines.get(name).is_cut = true),
            14 => world.server.edit_node(name, |node| node.unschedulable ^= true),
            15..17 => world.feed(name, rng.usize(..2), Power::Off),
            17 => (0..2).for_each(|feed| world.feed(name, feed, Power::On)),
            18 => (0..2).for_each(|feed| world.feed(name, feed, Power::Off)),
            19..21 => world.machines.get(name).is_suspended = true,
            21..23 if world.machines.is_reachable(name) && world.is_served() => world.reboot(name, rng.f64() * 90.0),
            23 => world.power("spare", rng.choice([Power::On, Power::Off]).unwrap()),
            24 => {
                world.machines.set_quirk("bmc", name, Quirk::Errs);
                world.run(REWIRING);
                let other = rng.choice(world.machines.all.keys()).unwrap().clone();
                world.machines.set_quirk("bmc", name, Quirk::Miswired(other));
            }
            _ if **name == *"wrong" => {}
            _ => {
                let span = secs(rng.f64() * 11.0);
                let quirks = [Quirk::Hangs, Quirk::Errs, Quirk::Lies, Quirk::Slow(span), Quirk::Waits(span / 2)];
                world.machines.set_quirk(rng.choice(["bmc", "a", "b"]).unwrap(), name, rng.choice(quirks).unwrap());
            }
        }
    }

    fn reconnect(&mut self) {
        for machine in self.world.machines.all.values_mut() {
            (machine.is_cut, machine.is_suspended) = (false, false);
        }
    }

    fn restart(&mut self, which: usize) {
        self.world.replicas[which] = self.world.replica(self.fencer.clone(), self.world.replicas[which].leading);
    }

    fn upset_the_controller(&mut self) {
        let Self { world, rng, .. } = self;
        let (which, now) = (rng.usize(..2), world.now);
        match rng.u8(..12) {
            0..3 => {
                world.replicas[which].watches[rng.usize(..ALL_KINDS.len())].stalled_until = now + secs(rng.f64() * 40.0)
            }
            3 => world.replicas[..2].iter_mut().for_each(|replica| replica.leading ^= true),
            4 => world.outage(rng.f64() * 30.0),
            5 => world.server.set_pause(Some(Pause::of_all_nodes(None))),
            6..8 => world.server.set_pause(None),
            8 => {
                let share = rng.choice([0.0, 0.0, 0.3]).unwrap();
                self.set_network(share);
            }
            9 => world.machines.quirks.retain(|(_, plug), _| plug == "wrong"),
            _ => self.restart(which),
        }
    }

    fn misbehave(&mut self) {
        let end = self.world.now + secs(FAULTY_SECONDS);
        while self.world.now < end {
            if self.rng.u8(..3) > 0 {
                self.upset_a_machine()
            } else {
                self.upset_the_controller()
            }
            self.schedule();
            if self.rng.u8(..12) == 0 {
                self.crash_after_a_write();
            }
            self.world.run(self.rng.f64() * 12.0);
        }
    }

    /// A step takes a millisecond, so a crash at a random time would hardly ever fall between two.
    fn crash_after_a_write(&mut self) {
        let (landed, end) = (self.world.landed.len() + self.rng.usize(1..6), self.world.now + secs(15.0));
        while self.world.landed.len() < landed && self.world.now < end {
            self.world.step();
        }
        self.restart(usize::from(self.world.replicas[1].leading));
    }

    fn wait(&mut self, seconds: f64) {
        for _ in 0..(seconds / 5.0) as u32 {
            self.world.run(5.0);
            self.schedule();
        }
    }

    /// Whether the node's devices are known to be its own, and can show that its machine is off.
    fn is_known_and_off(&self, name: &str) -> bool {
        let (machine, ledger) = (&self.world.machines.all[name], self.world.server.ledger());
        let is_shown = if machine.feeds == [false; 2] { FEED_A } else { BMC };
        let group = self.world.machines.file.as_ref().unwrap().groups.last().unwrap();
        // A BMC that led elsewhere may never have read On for this node, or may have been caught reading Off.
        let were_right = !ledger.distrusted.contains_key(name)
            && group
                .outlets(name.into())
                .unwrap()
                .iter()
                .all(|it| ledger.trusted.contains(&it.trust_key(&self.world.server.nodes[name].uid)));
        let was_rewired = self.world.machines.ever_miswired.contains(name);
        !["kept", "twin0", "twin1", "wrong", "vm"].contains(&name)
            && !machine.is_on
            && self.devices.contains(&is_shown)
            && (!was_rewired || (were_right && is_shown == BMC))
    }

    /// The controller and the devices are mended, and the machines are left as they are.
    fn mend_and_judge(&mut self) {
        self.set_network(0.0);
        self.world.server.set_pause(None);
        self.world.machines.quirks.retain(|(_, plug), _| plug == "wrong");
        self.wait(60.0);
        if let Some(halt) = self.world.server.ledger().halt {
            // A node that dies by chance at the moment of a power-off looks like a wrong outlet.
            assert!(halt.bystander.is_some() && self.devices.contains(&FEED_A), "a halt without a cause");
            self.world.edit_ledger(|ledger| ledger.halt = None);
            self.vouch();
        }
        let off = self.names().into_iter().filter(|name| self.is_known_and_off(name));
        let doomed: Vec<_> =
            off.filter_map(|name| self.world.server.pods.get(format!("{name}-0").as_str()).cloned()).collect();
        self.wait(EMPTIED_WITHIN);
        for pod in doomed.iter().filter(|_| self.world.server.halted_at.is_none()) {
            let is_gone = self.world.server.pods.values().all(|left| left.uid != pod.uid);
            assert!(is_gone, "{} is off, and was not emptied in time", pod.node);
        }
        let was_wrong = |name: &Name| **name == *"wrong" || self.world.machines.ever_miswired.contains(name);
        assert!(self.world.server.ledger().distrusted.keys().all(was_wrong), "a right device is distrusted");

        for _ in 0..2 {
            self.reconnect();
            for name in self.names() {
                self.world.power(&name, Power::On);
                self.world.feed(&name, 0, Power::On);
            }
            self.wait(45.0);
        }
        self.world.server.attachments.clear();
        self.world.run(40.0);
        for node in self.world.server.nodes.values() {
            assert!(node.out_of_service().is_none() && node.fence.is_none(), "{} did not come back", node.name);
        }
    }
}

fn play(seed: u64) -> Played {
    let mut run = Run::seeded(seed);
    let failure = seeds::failure_of(|| {
        run.misbehave();
        run.mend_and_judge();
    });
    (run.world, failure)
}

#[test]
fn every_seed_of_fencing_faults_keeps_the_invariants_and_converges() {
    seeds::play_all("fencing", 200, play);
}
