//! Seeded runs with links that fail one way, both ways and for a moment. The oracle judges each early write.

use fastrand::Rng;

use crate::nodes::engine::protocol::FailureKind;
use crate::nodes::engine::tests::seeds::{Played, failure_of, play_all};
use crate::nodes::engine::tests::server::Kind;

use super::*;

fn build(rng: &mut Rng) -> World {
    let sizes: Vec<usize> = (0..rng.usize(1..=2)).map(|_| rng.usize(2..=4)).collect();
    let mut w = unstarted(if rng.u8(..4) == 0 { assist() } else { Settings::default() }, &sizes);
    let all: Vec<Name> = w.wires.keys().cloned().collect();
    for app in ["cart", "local", "data"] {
        let nodes: Vec<&str> = all.iter().filter(|_| rng.bool()).map(|name| &**name).collect();
        w.add_deployment(app, &nodes);
    }
    w.server.local_services.insert("local".into());
    w.server
        .profiles
        .iter_mut()
        .filter(|(pod, _)| pod.starts_with("data"))
        .for_each(|(_, it)| it.data_volume = Some("v".into()));
    for name in &all {
        w.add_pod(&format!("job-{name}"), name, &for_seconds(30));
        w.kubelet(name).next_tick = w.now + secs(rng.f64() * 10.0);
    }
    w.replicas = [true, false].map(|leading| w.replica(w.settings.clone(), leading)).into();
    w
}

fn upset(w: &mut World, all: &[&str], rng: &mut Rng) {
    let name = all[rng.usize(..all.len())];
    let some: Vec<&str> = all.iter().copied().filter(|_| rng.u8(..4) > 0).collect();
    match rng.u8(..14) {
        0..=2 => _ = w.unplug(&[name]),
        3 => _ = w.unplug(&some),
        4 => w.wire(name).drops = true,
        5 => (w.kubelet(name).renews, w.kubelet(name).posts, w.wire(name).refuses) = (false, false, rng.bool()),
        6 => w.wire(name).restarts += 1,
        7 => {
            w.unplug(&some);
            w.run(rng.f64() * 6.0);
            w.plug_in(&some);
        }
        8 => mend(w, &some),
        9 => w.outage(rng.f64() * 30.0),
        10 => w.replicas[0].frozen_until = w.now + secs(rng.f64() * 20.0),
        11 => {
            w.watch(if rng.bool() { Kind::Leases } else { Kind::Nodes }).stalled_until = w.now + secs(rng.f64() * 20.0)
        }
        12 => w.server.set_pause(rng.bool().then(|| Pause::of_all_nodes(None))),
        _ => {
            w.replicas = vec![w.replicas.pop().unwrap(), w.replica(w.settings.clone(), false)];
            w.replicas[0].leading = true;
        }
    }
}

fn mend(w: &mut World, names: &[&str]) {
    w.plug_in(names);
    names.iter().for_each(|name| w.wire(name).refuses = false);
}

fn play(seed: u64) -> Played {
    let mut rng = Rng::with_seed(seed);
    let mut w = build(&mut rng);
    let failure = failure_of(|| {
        let names: Vec<Name> = w.wires.keys().cloned().collect();
        let all: Vec<&str> = names.iter().map(|name| &**name).collect();
        w.run(60.0);
        let mut luck = rng.fork();
        let mishaps = [Mishap::Fail(FailureKind::Server), Mishap::LoseReply, Mishap::Delay(secs(0.7))];
        w.network = Box::new(move |_| mishaps.get(luck.usize(..60)).copied());
        for _ in 0..8 {
            upset(&mut w, &all, &mut rng);
            w.run(rng.f64() * 35.0);
        }
        w.network = Box::new(|_| None);
        w.server.set_pause(None);
        mend(&mut w, &all);
        w.run(120.0);
        assert!(all.iter().all(|name| w.taints(name).is_empty()), "a taint is left");
        assert!(w.server.pods.values().all(|pod| pod.ready), "a pod is left not ready");
        assert_eq!(w.covered(), all.len(), "a path is left untrusted");

        // Whatever went before, a lone death is found.
        w.add_deployment("new", &all);
        w.run(1.0);
        w.unplug(&all[..1]);
        w.run(25.0);
        assert!(
            w.is_suspect(all[0]) && !w.pod_ready(&format!("new-{}", all[0])),
            "a dead machine is still in its Service"
        );
        w.run(60.0);
    });
    (w, failure)
}

#[test]
fn every_seed_of_witness_harms_no_machine_that_answers_and_finds_a_dead_one() {
    play_all("witness", 150, play);
}
