//! When the API server was serving. Grace periods count that time alone (V4).
//!
//! The rest is blind time: the controller cannot tell a dead node from one that could not reach the server.

use std::ops::Range;
use std::time::Duration;

use crate::base::time::Mono;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::Notice;
use crate::nodes::safeguard::Safeguard;

use super::outbox::Outbox;
use super::replan::Replan;

/// Past this many blind spans the two oldest are joined, which can only lengthen a grace period.
const MOST_SPANS: usize = 256;

/// A failed write explains the silence that follows it for this long.
const WRITE_FAILURE_REACH: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct ApiUptime {
    probe_period: Duration,
    probe_timeout: Duration,
    grace: Duration,
    /// Finished blind spans: in order, and apart from each other.
    spans: Vec<Range<Mono>>,
    blind_since: Option<Mono>,
    probe: Probe,
    answered_once: bool,
    last_good_write: Mono,
    last_failed_write: Option<Mono>,
    recovered_at: Mono,
    /// Deadlines have moved since the last tick.
    changed: bool,
    /// `blind_since` at the last tick.
    announced_blind: Option<Mono>,
}

#[derive(Clone, Copy, Debug)]
enum Probe {
    Due(Mono),
    Sent(Mono),
}

impl ApiUptime {
    pub fn new(settings: &Settings, now: Mono) -> Self {
        Self {
            probe_period: settings.monitor_period,
            probe_timeout: settings.probe_timeout(),
            grace: settings.monitor_grace,
            spans: Vec::new(),
            blind_since: None,
            probe: Probe::Due(now),
            answered_once: false,
            last_good_write: now,
            last_failed_write: None,
            recovered_at: Mono::LONG_AGO,
            changed: false,
            announced_blind: None,
        }
    }

    /// The moment at which `span` of serving time has passed since `from`. It is `NEVER` while that is unknown.
    pub fn deadline(&self, from: Mono, span: Duration) -> Mono {
        let mut deadline = from + span;
        for blind in self.spans_after(from) {
            if blind.start >= deadline {
                break;
            }
            deadline = deadline + blind.end.since(blind.start.max(from));
        }
        if self.blind_since.is_some_and(|since| since < deadline) { Mono::NEVER } else { deadline }
    }

    /// The serving time between two moments.
    pub fn served(&self, from: Mono, to: Mono) -> Duration {
        let to = self.blind_since.map_or(to, |since| to.min(since));
        let overlap = |blind: &Range<Mono>| blind.end.min(to).since(blind.start.max(from));
        to.since(from).saturating_sub(self.spans_after(from).iter().map(overlap).sum())
    }

    pub fn blind_since(&self) -> Option<Mono> {
        self.blind_since
    }

    pub fn probes_succeed(&self) -> bool {
        self.answered_once && self.blind_since.is_none()
    }

    /// Until when kubelets may still be reconnecting: blind time's length again, at most half the grace (E3).
    pub fn recovered_at(&self) -> Mono {
        self.recovered_at
    }

    /// A probe that was sent before a read may yet fail, and so show that the read's moment was blind.
    pub fn has_older_probe_pending(&self, read_sent: Mono) -> bool {
        self.blind_since.is_none() && matches!(self.probe, Probe::Sent(sent) if sent <= read_sent)
    }

    pub fn is_probe_due(&self, now: Mono) -> bool {
        matches!(self.probe, Probe::Due(due) if now >= due)
    }

    pub fn next_wake(&self) -> Mono {
        match self.probe {
            Probe::Due(due) => due,
            Probe::Sent(sent) if self.blind_since.is_none() => sent + self.probe_timeout + Duration::from_micros(1),
            Probe::Sent(_) => Mono::NEVER,
        }
    }

    /// A probe that is overdue is bad, whether the server sits on it or this process was frozen and never sent it.
    pub fn advance(&mut self, now: Mono) {
        let (Probe::Due(waiting_since) | Probe::Sent(waiting_since)) = self.probe;
        if now > waiting_since + self.probe_timeout {
            self.go_blind(waiting_since);
        }
    }

    /// Answers for every change since the last tick, as blind time moves all deadlines at once.
    pub fn tick(&mut self, now: Mono, outbox: &mut Outbox) -> Replan {
        self.advance(now);
        match (self.announced_blind, self.blind_since) {
            (None, Some(_)) => outbox.push(Notice::Blind),
            (Some(since), None) => outbox.push(Notice::ServedAgain { after: now.since(since) }),
            (None, None) | (Some(_), Some(_)) => {}
        }
        self.announced_blind = self.blind_since;
        Replan::all_if(std::mem::take(&mut self.changed))
    }

    pub fn start_probe(&mut self, now: Mono) {
        self.probe = Probe::Sent(now);
    }

    pub fn finish_probe(&mut self, sent: Mono, answered: bool, now: Mono) {
        self.probe = Probe::Due((sent + self.probe_period).max(now));
        if !answered || now > sent + self.probe_timeout {
            self.go_blind(sent);
            return;
        }
        self.answered_once = true;
        if let Some(since) = self.blind_since.take() {
            self.add_span(since..now);
        }
    }

    /// A write of ours, sent at `sent`, went through or failed on the server's side.
    pub fn saw_write(&mut self, sent: Mono, worked: bool, now: Mono) {
        if worked { self.writes_work(now) } else { self.write_failed(sent, now) }
    }

    /// A renewal was seen, or a write of ours went through.
    pub fn writes_work(&mut self, now: Mono) {
        let failed = self.last_failed_write.take();
        if let Some(failed) = failed.filter(|failed| now <= *failed + WRITE_FAILURE_REACH) {
            self.add_span(failed..now);
        }
        self.last_good_write = now;
    }

    /// A server that only serves reads passes its probes, while no kubelet can renew. That may have begun
    /// just after the last write that is known to have worked.
    fn write_failed(&mut self, sent: Mono, now: Mono) {
        if self.last_good_write <= sent {
            self.add_span(self.last_good_write.max(sent - self.grace)..now);
            self.last_failed_write = Some(now);
        }
    }

    fn spans_after(&self, from: Mono) -> &[Range<Mono>] {
        &self.spans[self.spans.partition_point(|blind| blind.end <= from)..]
    }

    fn go_blind(&mut self, since: Mono) {
        if self.blind_since.is_none() {
            self.blind_since = Some(since);
            self.changed = true;
        }
    }

    /// `span` ends now, so it can only overlap the newest spans.
    fn add_span(&mut self, mut span: Range<Mono>) {
        while let Some(last) = self.spans.pop_if(|last| last.end >= span.start) {
            span.start = span.start.min(last.start);
        }
        self.recovered_at = self.recovered_at.max(span.end + span.end.since(span.start).min(self.grace / 2));
        if Safeguard::BlindTime.is_on() {
            self.spans.push(span);
        }
        if self.spans.len() > MOST_SPANS {
            let oldest = self.spans.remove(0);
            self.spans[0].start = oldest.start;
        }
        self.changed = true;
    }
}
