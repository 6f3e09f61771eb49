//! The limit on open files, which is often 1,024 where a cluster needs one for each node.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const WANTED: u64 = 65_536;

/// Returns the limit that is in force.
pub fn raise() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let [current, wanted] = [current, maximum].map(|limit| limit.unwrap_or(u64::MAX).min(WANTED));
    let is_raised = wanted > current && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    if is_raised { wanted } else { current }
}
