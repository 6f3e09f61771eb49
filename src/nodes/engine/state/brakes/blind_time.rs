//! The record of blind time, in which a dead node cannot be told from one that could not reach the server (V4).

use std::ops::Range;
use std::time::Duration;

use crate::base::time::Mono;

/// Past this many spans the two oldest are joined, which can only lengthen a grace period.
const MOST_SPANS: usize = 4096;

#[derive(Debug)]
pub struct BlindTime {
    /// The longest that kubelets are given to report after blind time.
    longest_wait: Duration,
    /// Finished spans: in order, and apart from each other.
    spans: Vec<Range<Mono>>,
    /// The start of the span that is still running.
    since: Option<Mono>,
    /// The latest run of spans and waits without a long break, from its first span to the end of its last wait.
    unsettled: Range<Mono>,
    total: Duration,
}

impl BlindTime {
    pub fn new(longest_wait: Duration) -> Self {
        let unsettled = Mono::LONG_AGO..Mono::LONG_AGO;
        Self { longest_wait, spans: Vec::new(), since: None, unsettled, total: Duration::ZERO }
    }

    pub fn set_longest_wait(&mut self, longest_wait: Duration) {
        self.longest_wait = longest_wait;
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
        if self.since.is_some_and(|since| since < deadline) { Mono::NEVER } else { deadline }
    }

    /// The serving time between two moments.
    pub fn served(&self, from: Mono, to: Mono) -> Duration {
        let to = self.since.map_or(to, |since| to.min(since));
        let overlap = |blind: &Range<Mono>| blind.end.min(to).since(blind.start.max(from));
        to.since(from).saturating_sub(self.spans_after(from).iter().map(overlap).sum())
    }

    pub fn since(&self) -> Option<Mono> {
        self.since
    }

    /// The length of all finished spans.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// Until when kubelets may still be reconnecting: the last span's length again, up to the longest wait (E3).
    pub fn recovered_at(&self) -> Mono {
        self.unsettled.end
    }

    /// The same for a step that is `due`. Its waits add up to the longest, however often the server fails (V4).
    pub fn recovered_for(&self, due: Mono) -> Mono {
        let waited_enough = self.deadline(due.max(self.unsettled.start), self.longest_wait);
        self.unsettled.end.min(waited_enough)
    }

    /// Starts, moves or finishes the running span. Returns whether deadlines have moved.
    pub fn set_since(&mut self, since: Option<Mono>, now: Mono) -> bool {
        if since == self.since {
            return false;
        }
        // What was blind stays so, though its cause has passed and a later one remains.
        if let Some(old) = self.since.filter(|old| since.is_none_or(|new| new > *old)) {
            self.add(old..now);
        }
        self.since = since;
        true
    }

    /// `span` ends now, so it can only overlap the newest spans.
    pub fn add(&mut self, mut span: Range<Mono>) {
        while let Some(last) = self.spans.pop_if(|last| last.end >= span.start) {
            span.start = span.start.min(last.start);
            self.total = self.total.saturating_sub(last.end.since(last.start));
        }
        let length = span.end.since(span.start);
        self.total += length;
        // A break that is shorter than a wait may not have let any step through.
        let is_fresh = span.start > self.unsettled.end + self.longest_wait;
        let start = if is_fresh { span.start } else { self.unsettled.start.min(span.start) };
        self.unsettled = start..self.unsettled.end.max(span.end + length.min(self.longest_wait));
        self.spans.push(span);
        if self.spans.len() > MOST_SPANS {
            let oldest = self.spans.remove(0);
            self.spans[0].start = oldest.start;
        }
    }

    fn spans_after(&self, from: Mono) -> &[Range<Mono>] {
        &self.spans[self.spans.partition_point(|blind| blind.end <= from)..]
    }
}
