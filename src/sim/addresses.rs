//! Addresses for nodes and pods, from ranges that the Internet does not route. Nothing listens on them,
//! unless the user gives the nodes others.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};

/// 198.18.0.0/15, which is set aside for benchmarks.
const NODES: (Ipv4Addr, u32) = (Ipv4Addr::new(198, 18, 0, 0), 1 << 17);
/// 100.64.0.0/10, the shared address space.
const PODS: (Ipv4Addr, u32) = (Ipv4Addr::new(100, 64, 0, 0), 1 << 22);

pub struct Addresses {
    /// It follows from the run's name, so that runs in one cluster are unlikely to overlap.
    offset: u32,
    pods_started: AtomicU32,
    first_node: Option<Ipv4Addr>,
}

impl Addresses {
    pub fn of_run(name: &str, first_node: Option<Ipv4Addr>) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self { offset: hasher.finish() as u32, pods_started: AtomicU32::new(0), first_node }
    }

    pub fn node(&self, index: u32) -> Ipv4Addr {
        let given = self.first_node.map(|first| Ipv4Addr::from_bits(first.to_bits().saturating_add(index)));
        given.unwrap_or_else(|| self.within(NODES, index))
    }

    pub fn next_pod(&self) -> Ipv4Addr {
        self.within(PODS, self.pods_started.fetch_add(1, Ordering::Relaxed))
    }

    fn within(&self, (first, size): (Ipv4Addr, u32), number: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(first.to_bits() + self.offset.wrapping_add(number) % size)
    }
}
