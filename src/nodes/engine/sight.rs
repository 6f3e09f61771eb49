//! When the API server was serving. Grace periods count that time alone.

use std::ops::Range;
use std::time::Duration;

use crate::base::time::Mono;
use crate::nodes::config::settings::Settings;

/// Past this many blind spans the two oldest are joined, which can only lengthen a grace period.
const MOST_SPANS: usize = 256;

/// A failed write explains the silence that follows it for this long.
const WRITE_FAILURE_REACH: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Sight {
    period: Duration,
    probe_timeout: Duration,
    grace: Duration,
    /// Finished blind spans: in order, and apart from each other.
    spans: Vec<Range<Mono>>,
    blind_since: Option<Mono>,
    probe_due: Mono,
    unanswered_probe: Option<Mono>,
    answered_once: bool,
    last_good_write: Mono,
    last_failed_write: Option<Mono>,
    recovered_at: Mono,
    changed: bool,
}

impl Sight {
    pub fn new(settings: &Settings, now: Mono) -> Self {
        Self {
            period: settings.monitor_period,
            probe_timeout: settings.probe_timeout(),
            grace: settings.monitor_grace,
            spans: Vec::new(),
            blind_since: None,
            probe_due: now,
            unanswered_probe: None,
            answered_once: false,
            last_good_write: now,
            last_failed_write: None,
            recovered_at: Mono::LONG_AGO,
            changed: false,
        }
    }

    /// The moment at which `span` of serving time has passed since `from`. It is `NEVER` while that is unknown.
    pub fn deadline(&self, from: Mono, span: Duration) -> Mono {
        let mut deadline = from + span;
        for blind in &self.spans[self.spans.partition_point(|blind| blind.end <= from)..] {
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
        let later = &self.spans[self.spans.partition_point(|blind| blind.end <= from)..];
        let blind: Duration = later.iter().map(|blind| blind.end.min(to).since(blind.start.max(from))).sum();
        to.since(from).saturating_sub(blind)
    }

    pub fn blind_since(&self) -> Option<Mono> {
        self.blind_since
    }

    pub fn probes_succeed(&self) -> bool {
        self.answered_once && self.blind_since.is_none()
    }

    /// After blind time, kubelets get as long again, at most half the grace, before an `unreachable` deletion.
    pub fn recovered_at(&self) -> Mono {
        self.recovered_at
    }

    /// A probe that is older than a read may yet show that the read's moment was blind.
    pub fn casts_doubt_on(&self, read_sent: Mono) -> bool {
        self.blind_since.is_none() && self.unanswered_probe.is_some_and(|sent| sent <= read_sent)
    }

    /// Whether any deadline may have moved since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// A probe that is overdue is bad, whether the server sits on it or this process was frozen and never sent it.
    pub fn advance(&mut self, now: Mono) {
        let waiting_since = self.unanswered_probe.unwrap_or(self.probe_due);
        if now > waiting_since + self.probe_timeout {
            self.go_blind(waiting_since);
        }
    }

    pub fn next_wake(&self) -> Mono {
        match self.unanswered_probe {
            None => self.probe_due,
            Some(sent) if self.blind_since.is_none() => sent + self.probe_timeout + Duration::from_micros(1),
            Some(_) => Mono::NEVER,
        }
    }

    pub fn start_probe(&mut self, now: Mono) -> bool {
        let due = self.unanswered_probe.is_none() && now >= self.probe_due;
        if due {
            self.unanswered_probe = Some(now);
        }
        due
    }

    pub fn finish_probe(&mut self, sent: Mono, answered: bool, now: Mono) {
        self.unanswered_probe = None;
        self.probe_due = (sent + self.period).max(now);
        if !answered || now > sent + self.probe_timeout {
            return self.go_blind(sent);
        }
        self.answered_once = true;
        if let Some(since) = self.blind_since.take() {
            self.add_span(since..now);
        }
    }

    /// A renewal was seen, or a write of ours went through.
    pub fn writes_work(&mut self, now: Mono) {
        if let Some(failed) = self.last_failed_write.take().filter(|failed| now <= *failed + WRITE_FAILURE_REACH) {
            self.add_span(failed..now);
        }
        self.last_good_write = now;
    }

    /// A server that only serves reads passes its probes, while no kubelet can renew. That may have begun
    /// just after the last write that is known to have worked.
    pub fn write_failed(&mut self, sent: Mono, now: Mono) {
        if self.last_good_write <= sent {
            self.add_span(self.last_good_write.max(sent - self.grace)..now);
            self.last_failed_write = Some(now);
        }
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
        self.spans.push(span);
        if self.spans.len() > MOST_SPANS {
            let oldest = self.spans.remove(0);
            self.spans[0].start = oldest.start;
        }
        self.changed = true;
    }
}
