//! Whether kubelets are being served. Grace periods count that time alone (V4).
//!
//! Our own failing requests are trouble, which suggests that they are not. Renewals that arrive during the trouble
//! prove that they are. Trouble without such proof is blind time.

use std::ops::Range;
use std::time::Duration;

use strum::EnumCount;

use crate::base::time::Mono;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{ApiTrouble, Canary, Event, NodeRef, Setback};
use crate::nodes::engine::state::{BlindTime, Outbox, Replan};

/// Failing writes are trouble for this long after the last, as a standby may never send another.
const WRITE_FAILURE_REACH: Duration = Duration::from_secs(15);
const PROBE_WRITE_EVERY: Duration = Duration::from_secs(2);

/// After a bad probe the next comes after this share of the period, so that no rhythm of failures hits them all.
const OFF_BEAT: f64 = 0.618;

/// A run of failures of one kind of request.
#[derive(Debug)]
struct Trouble {
    canary: Canary,
    /// The earliest moment at which it can have begun.
    from: Mono,
    /// When the first request that failed was sent.
    sent: Mono,
    /// When it is taken to be over, unless another request fails.
    lapses: Mono,
    error: Setback,
}

#[derive(Clone, Copy, Debug)]
enum Probe {
    Due(Mono),
    Sent(Mono),
}

/// While verdicts fail and no renewal is seen, a write that stores nothing finds out when that is over.
#[derive(Debug)]
struct ProbeWrite {
    node: NodeRef,
    probe: Probe,
}

#[derive(Debug)]
pub struct ApiUptime {
    probe_period: Duration,
    probe_timeout: Duration,
    grace: Duration,
    blind: BlindTime,
    probe: Probe,
    probe_write: Option<ProbeWrite>,
    answered_once: bool,
    /// By canary.
    troubles: [Option<Trouble>; Canary::COUNT],
    last_success: [Mono; Canary::COUNT],
    /// From the sending of the first of the latest failed verdicts, until another would no longer belong with them.
    failing_verdicts: Range<Mono>,
    last_renewal: Mono,
    /// How often the quickest kubelets renew.
    renewal_interval: Option<Duration>,
    /// Deadlines have moved since the last tick.
    changed: bool,
    /// Since when the controller was blind at the last tick.
    announced_blind: Option<Mono>,
}

impl ApiUptime {
    pub fn new(settings: &Settings, now: Mono) -> Self {
        Self {
            probe_period: settings.monitor_period,
            probe_timeout: settings.probe_timeout(),
            grace: settings.monitor_grace,
            blind: BlindTime::new(settings.monitor_grace / 2),
            probe: Probe::Due(now),
            probe_write: None,
            answered_once: false,
            troubles: Default::default(),
            last_success: [now; Canary::COUNT],
            failing_verdicts: Mono::LONG_AGO..Mono::LONG_AGO,
            last_renewal: Mono::LONG_AGO,
            renewal_interval: None,
            changed: false,
            announced_blind: None,
        }
    }

    pub fn follow(&mut self, settings: &Settings) {
        (self.probe_period, self.probe_timeout) = (settings.monitor_period, settings.probe_timeout());
        self.grace = settings.monitor_grace;
        self.blind.set_longest_wait(settings.monitor_grace / 2);
    }

    pub fn blind(&self) -> &BlindTime {
        &self.blind
    }

    /// The moment at which `span` of serving time has passed since `from`. It is `NEVER` while that is unknown.
    pub fn deadline(&self, from: Mono, span: Duration) -> Mono {
        self.blind.deadline(from, span)
    }

    pub fn probes_succeed(&self) -> bool {
        self.answered_once && self.troubles[Canary::Probe as usize].is_none()
    }

    /// The oldest trouble, whether or not it makes the controller blind.
    pub fn trouble(&self) -> Option<ApiTrouble> {
        let oldest = self.troubles().min_by_key(|trouble| trouble.from)?;
        Some(ApiTrouble { since: oldest.sent, canary: oldest.canary, error: oldest.error.clone() })
    }

    /// A probe that was sent before a read may yet fail, and so show that the read's moment was blind.
    pub fn has_older_probe_pending(&self, read_sent: Mono) -> bool {
        self.troubles[Canary::Probe as usize].is_none() && matches!(self.probe, Probe::Sent(sent) if sent <= read_sent)
    }

    pub fn is_probe_due(&self, now: Mono) -> bool {
        matches!(self.probe, Probe::Due(due) if now >= due)
    }

    /// The node to try a write on, if one is due.
    pub fn probe_write_due(&self, now: Mono) -> Option<&NodeRef> {
        self.probe_write.as_ref().filter(|_| now >= self.probe_write_at()).map(|write| &write.node)
    }

    pub fn wakes(&self) -> impl Iterator<Item = Mono> {
        let probe = match self.probe {
            Probe::Due(due) => due,
            Probe::Sent(sent) => sent + self.probe_timeout + Duration::from_micros(1),
        };
        let troubles = self.troubles().flat_map(|trouble| [trouble.lapses, self.vouched_until()]);
        [probe, self.probe_write_at()].into_iter().chain(troubles)
    }

    /// Takes in the passing of time. It must come before any other change at `now`.
    pub fn advance(&mut self, now: Mono) {
        // A probe that is overdue is bad, whether the server sits on it or this process was frozen and never sent it.
        let (Probe::Due(waiting_since) | Probe::Sent(waiting_since)) = self.probe;
        if now > waiting_since + self.probe_timeout && self.troubles[Canary::Probe as usize].is_none() {
            self.failed(Canary::Probe, waiting_since, Setback::NoAnswerWithin(self.probe_timeout), now);
        }
        self.judge(now);
        for canary in [Canary::Lock, Canary::Verdict] {
            if self.troubles[canary as usize].as_ref().is_some_and(|trouble| now >= trouble.lapses) {
                self.end_trouble(canary, now);
            }
        }
    }

    /// Answers for every change since the last tick, as blind time moves all deadlines at once.
    pub fn tick(&mut self, now: Mono, outbox: &mut Outbox) -> Replan {
        self.advance(now);
        match (self.announced_blind, self.blind.since()) {
            (None, Some(_)) => outbox.push(Event::Blind(self.trouble())),
            (Some(since), None) => outbox.push(Event::ServedAgain { after: now.since(since) }),
            (None, None) | (Some(_), Some(_)) => {}
        }
        self.announced_blind = self.blind.since();
        Replan::all_if(std::mem::take(&mut self.changed))
    }

    pub fn start_probe(&mut self, now: Mono) {
        self.probe = Probe::Sent(now);
    }

    pub fn finish_probe(&mut self, sent: Mono, error: Option<String>, now: Mono) {
        let is_late = now > sent + self.probe_timeout;
        let error = error.map(Setback::Error).or(is_late.then_some(Setback::NoAnswerWithin(self.probe_timeout)));
        let period = if error.is_some() { self.probe_period.mul_f64(OFF_BEAT) } else { self.probe_period };
        self.probe = Probe::Due((sent + period).max(now));
        self.answered_once |= error.is_none();
        self.saw(Canary::Probe, sent, error, now);
    }

    pub fn start_probe_write(&mut self, now: Mono) {
        if let (Some(write), Some(trouble)) = (&mut self.probe_write, &mut self.troubles[Canary::Verdict as usize]) {
            write.probe = Probe::Sent(now);
            trouble.lapses = Mono::NEVER;
        }
    }

    /// A write of a Node's status went through or failed: a verdict, or the probe that stands in for one.
    pub fn saw_status_write(&mut self, node: &NodeRef, sent: Mono, error: Option<String>, now: Mono) {
        if error.is_some() {
            let due = if self.probe_write.is_some() { now + PROBE_WRITE_EVERY } else { now };
            self.probe_write = Some(ProbeWrite { node: node.clone(), probe: Probe::Due(due) });
        } else {
            // A lock in an exempt namespace proves nothing about Nodes, but the converse holds.
            self.saw(Canary::Lock, sent, None, now);
        }
        self.saw(Canary::Verdict, sent, error.map(Setback::Error), now);
        if self.troubles[Canary::Verdict as usize].is_none() {
            self.probe_write = None;
        }
    }

    /// The probe never left, so it told nothing.
    pub fn drop_probe_write(&mut self, now: Mono) {
        if let (Some(write), Some(trouble)) = (&mut self.probe_write, &mut self.troubles[Canary::Verdict as usize]) {
            write.probe = Probe::Due(now + PROBE_WRITE_EVERY);
            trouble.lapses = now + WRITE_FAILURE_REACH;
        }
    }

    /// A request that was sent at `sent` went through, or failed with `error`.
    pub fn saw(&mut self, canary: Canary, sent: Mono, error: Option<Setback>, now: Mono) {
        match error {
            None => {
                self.last_success[canary as usize] = now;
                self.end_trouble(canary, now);
            }
            // A later request of the kind has gone through.
            Some(_) if self.last_success[canary as usize] > sent => {}
            Some(error) => self.failed(canary, sent, error, now),
        }
    }

    /// The watch showed a renewal of a node whose usual gap is this. A read may show a renewal that is old.
    pub fn saw_renewal(&mut self, gap: Option<Duration>, now: Mono) {
        self.last_renewal = now;
        if let Some(gap) = gap {
            // It rises slowly, so that one slow kubelet does not set it.
            let limit = self.renewal_interval.map_or(gap, |interval| interval.mul_f64(1.25).max(self.grace / 8));
            self.renewal_interval = Some(gap.min(limit));
        }
        self.judge(now);
    }

    fn troubles(&self) -> impl Iterator<Item = &Trouble> {
        self.troubles.iter().flatten()
    }

    fn probe_write_at(&self) -> Mono {
        match self.probe_write {
            Some(ProbeWrite { probe: Probe::Due(due), .. }) if self.blind.since().is_some() => due,
            Some(_) | None => Mono::NEVER,
        }
    }

    /// By then another renewal should have come. It is less than a grace period, so no node expires on this credit.
    fn vouched_until(&self) -> Mono {
        let expected = self.renewal_interval.unwrap_or_default().mul_f64(1.5);
        self.last_renewal + expected.clamp(self.grace / 4, self.grace.mul_f64(0.75))
    }

    fn failed(&mut self, canary: Canary, sent: Mono, error: Setback, now: Mono) {
        let (from, lapses) = match canary {
            Canary::Probe => (sent, Mono::NEVER),
            // A server that only reads passes its probes. That may have begun just after the last good write.
            Canary::Lock | Canary::Verdict => {
                (self.last_success[canary as usize].max(sent - self.grace), now + WRITE_FAILURE_REACH)
            }
        };
        // A probe's write can pass where one node's verdict never does. Renewals between the tries still count.
        let is_verdict = canary == Canary::Verdict;
        let sent = if is_verdict && now < self.failing_verdicts.end { self.failing_verdicts.start } else { sent };
        if is_verdict {
            self.failing_verdicts = sent..lapses;
        }
        let slot = &mut self.troubles[canary as usize];
        let (from, sent) = slot.as_ref().map_or((from, sent), |earlier| (earlier.from, earlier.sent));
        *slot = Some(Trouble { canary, from, sent, lapses, error });
        self.judge(now);
    }

    fn end_trouble(&mut self, canary: Canary, now: Mono) {
        let Some(trouble) = self.troubles[canary as usize].take() else { return };
        if canary == Canary::Verdict {
            self.probe_write = None;
        }
        // The last renewal may have been on its way when an outage began. Then no kubelet kept its rhythm after it.
        let unproven = trouble.from.max(self.last_renewal);
        if now.since(unproven) > self.renewal_interval.unwrap_or_default() {
            self.blind.add(unproven..now);
            self.changed = true;
        }
        self.judge(now);
    }

    fn judge(&mut self, now: Mono) {
        let is_vouched_for = |trouble: &&Trouble| self.last_renewal >= trouble.sent && now < self.vouched_until();
        let unproven = self.troubles().filter(|trouble| !is_vouched_for(trouble));
        let since = unproven.map(|trouble| trouble.from.max(self.last_renewal)).min();
        self.changed |= self.blind.set_since(since, now);
    }
}
