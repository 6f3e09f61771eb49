//! A server that is slow, or fails some requests, delays each step and stops none.

use crate::nodes::engine::protocol::Action;

use super::scenarios::cluster;
use super::world::*;

#[test]
fn e5_a_slow_read_justifies_a_deletion_just_after_its_answer_but_not_past_ten_seconds() {
    for (delay, deleted) in [(2.5, vec![10.0]), (9.0, vec![36.0]), (10.5, vec![])] {
        let mut w = cluster(&[3]);
        w.add_pod("web", "a0", &[]);
        w.network = Box::new(move |action| (!matches!(action, Action::Probe)).then_some(Mishap::Delay(secs(delay))));
        w.stall(&["a0"]);
        w.taint("a0", "x");
        let tainted = w.now;
        w.run(45.0);
        assert_eq!(w.times(tainted, is_delete), deleted);
    }
}
