//! The release on real kubelets. `hack/test-cluster` runs this.
#![allow(clippy::unwrap_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../support/process.rs"]
mod process;

mod client;
mod etcd;
mod failover;
mod fencing;
mod lifecycle;
mod readiness;
mod site;
mod upgrade;
mod witness;

use self::site::Site;

/// Each gets a cluster of its own, with so many control planes and workers.
type Story = (&'static str, u8, u8, fn(&Site));

const STORIES: [Story; 8] = [
    ("lifecycle", 3, 3, lifecycle::story),
    ("upgrade", 2, 3, upgrade::story),
    ("fencing", 1, 3, fencing::story),
    ("etcd", 3, 0, etcd::story),
    ("witness", 1, 3, witness::story),
    ("readiness", 1, 3, readiness::story),
    ("soak", 1, 3, witness::soak),
    ("failover", 1, 3, failover::story),
];

/// These run only when they are named.
const LONG: [&str; 2] = ["soak", "failover"];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names = STORIES.map(|(name, ..)| name);
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the stories are {names:?}");
    for (name, control_planes, workers, story) in STORIES {
        if (wanted.is_empty() && !LONG.contains(&name)) || wanted.iter().any(|it| it == name) {
            let site = Site::up(control_planes, workers);
            story(&site);
            site.step(&format!("{name} has passed"));
        }
    }
}
