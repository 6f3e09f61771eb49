//! Seeded runs in which machines die and are cut off, devices misbehave, and replicas crash between any two steps.

use fastrand::Rng;

use crate::model::*;
use crate::nodes::config::ledger::Ledger;
use crate::nodes::config::pause::Pause;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{FailureKind, Power};
use crate::nodes::engine::tests::machines::{OWN_HOST, Quirk};
use crate::nodes::engine::tests::oracle::MISWIRED_LABEL;
use crate::nodes::engine::tests::seeds::{self, Played};
use crate::nodes::engine::tests::server::ALL_KINDS;
use crate::nodes::engine::tests::steering::pools;
use crate::nodes::engine::tests::world::*;

use super::{BMC, PDU};

const FAULTY_SECONDS: f64 = 400.0;
/// The longest chain: an agent that hangs, the backoff of a failing device, and that of a failing write.
const EMPTIED_WITHIN: f64 = 130.0;

/// Nodes with a role in the run. `twin0` and `twin1` share a plug, and `wrong` has a spare machine's device.
const ODD_NODES: [&str; 6] = ["cp", OWN_HOST, "kept", "twin0", "twin1", "wrong"];

struct Run {
    world: World,
    rng: Rng,
    /// The settings of the two replicas that fence. Beside stock, a third stands in for it.
    fencer: Settings,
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
        world.set_fencing(&format!(
            "[{{name: twins, selector: twin, devices: [{{agent: bmc, params: {{plug: twin0}}}}]}}, \
              {{name: all, selector: '', powerOn: {}, after: {}s, maxPerHour: {}, devices: [{BMC}, {}]}}]",
            rng.u8(..4) > 0,
            rng.choice([0, 0, 9]).unwrap(),
            rng.choice([1, 3, 50, 50]).unwrap(),
            if rng.bool() { PDU } else { "" },
        ));
        world.server.set_policy(pools("[{name: kept, selector: kept, evict: false}]"));
        let workers = (0..rng.usize(3..=5)).map(|index| format!("a{index}"));
        for name in
            workers.chain(ODD_NODES.into_iter().filter(|_| rng.u8(..3) == 0).map(Into::into)).collect::<Vec<String>>()
        {
            world.add_machine(&name);
            world.add_pod(&format!("{name}-agent"), &name, &[tolerates("", None)]);
            world.run(rng.f64());
        }
        let is_beside = rng.u8(..4) == 0;
        let fencer = Settings { lifecycle: !is_beside, eviction: !is_beside, ..settings.clone() };
        let mut run = Self { world, rng, fencer };
        run.cast_odd_nodes();
        let world = &mut run.world;
        world.replicas = [true, false].map(|leading| world.replica(run.fencer.clone(), leading)).into();
        world.replicas.extend(is_beside.then(|| world.replica(Settings { fencing: false, ..settings }, true)));
        run.schedule();
        run.world.run(100.0);
        run
    }

    fn cast_odd_nodes(&mut self) {
        let world = &mut self.world;
        let has_twins = ["twin0", "twin1"].iter().all(|name| world.server.nodes.contains_key(*name));
        let labels =
            [("cp", "node-role.kubernetes.io/control-plane"), ("kept", "kept"), ("twin0", "twin"), ("twin1", "twin")];
        for (name, label) in labels.into_iter().filter(|(_, label)| *label != "twin" || has_twins) {
            if world.server.nodes.contains_key(name) {
                world.label(name, label, "");
            }
        }
        world.machines.add("spare");
        ["bmc", "pdu"]
            .iter()
            .for_each(|agent| world.machines.set_quirk(agent, "wrong", Quirk::Miswired("spare".into())));
        if self.rng.bool() {
            world.power("spare", Power::Off);
        } else if world.server.nodes.contains_key("wrong") {
            world.label("wrong", MISWIRED_LABEL, "");
        }
    }

    fn names(&self) -> Vec<Name> {
        self.world.server.nodes.keys().cloned().collect()
    }

    /// Plays the scheduler, and the controller that attaches and detaches volumes.
    fn schedule(&mut self) {
        for name in self.names() {
            let (db, world) = (format!("{name}-db"), &mut self.world);
            let node = &world.server.nodes[&name];
            if world.server.pods.contains_key(db.as_str()) {
                continue;
            }
            if node.is_ready() && node.taints.is_empty() && world.machines.is_reachable(&name) {
                world.add_pod(&db, &name, &for_seconds(300));
                world.server.attachments.push(VolumeAttachment { node: name });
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
        match rng.u8(..20) {
            0..3 => world.power(name, Power::Off),
            3..6 => world.power(name, Power::On),
            6..11 => world.machines.get(name).is_cut = true,
            11..15 => names.iter().for_each(|name| world.machines.get(name).is_cut = false),
            15 => names.iter().for_each(|name| world.machines.get(name).is_cut = true),
            16 => world.server.edit_node(name, |node| node.unschedulable ^= true),
            _ if **name == *"wrong" => {}
            _ => {
                let slow = Quirk::Slow(secs(rng.f64() * 11.0));
                let quirk = rng.choice([Quirk::Hangs, Quirk::Errs, Quirk::Lies, slow]).unwrap();
                world.machines.set_quirk(rng.choice(["bmc", "pdu"]).unwrap(), name, quirk);
            }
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

    /// The controller and the devices are mended, and the machines are left as they are.
    fn mend_and_judge(&mut self) {
        self.set_network(0.0);
        self.world.server.set_pause(None);
        self.world.machines.quirks.retain(|(_, plug), _| plug == "wrong");
        self.wait(40.0);
        if self.world.server.halted_at.is_some() {
            assert!(self.world.server.nodes["wrong"].labels.get(MISWIRED_LABEL).is_some(), "a halt without a cause");
            self.world.server.set_ledger(Ledger { halt: None, ..self.world.server.ledger() });
        }
        let is_fit = |name: &Name| !["kept", "twin0", "twin1", "wrong"].contains(&&**name);
        let off = self.names().into_iter().filter(|name| is_fit(name) && !self.world.machines.all[name].is_on);
        let doomed: Vec<_> =
            off.filter_map(|name| self.world.server.pods.get(format!("{name}-db").as_str()).cloned()).collect();
        self.wait(EMPTIED_WITHIN);
        for pod in doomed.iter().filter(|_| self.world.server.halted_at.is_none()) {
            let is_gone = self.world.server.pods.values().all(|left| left.uid != pod.uid);
            assert!(is_gone, "{} is off, and was not emptied in time", pod.node);
        }
        assert!(
            self.world.server.ledger().distrusted.keys().all(|name| **name == *"wrong"),
            "a right device is distrusted"
        );

        for _ in 0..2 {
            for name in self.names() {
                self.world.machines.get(&name).is_cut = false;
                self.world.power(&name, Power::On);
            }
            self.wait(40.0);
        }
        self.world.server.attachments.clear();
        self.world.run(40.0);
        for node in self.world.server.nodes.values().filter(|node| *node.name != *"wrong") {
            assert!(node.out_of_service().is_none() && node.fence.is_none(), "{} did not come back", node.name);
        }
    }
}

pub fn play(seed: u64) -> Played {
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
