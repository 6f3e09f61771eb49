//! How a zone stands, and the token bucket of size one that paces its NoExecute taints.

use crate::base::time::{Mono, token_interval};

/// The stock controller's zone states, under its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum ZoneState {
    #[default]
    Initial,
    Normal,
    PartialDisruption,
    FullDisruption,
}

/// The numbers of a zone's nodes. Every field but `members` leaves out those labelled `exclude-disruption`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub members: u32,
    pub counted: u32,
    pub unhealthy: u32,
    pub quiet: u32,
    pub unhealthy_or_quiet: u32,
}

/// Views carry a copy, from which forecasts spend.
#[derive(Clone, Copy, Debug)]
pub struct TokenBucket {
    /// The rate that the zone's state gives, as the stock controller counts it.
    stock_rate: f64,
    /// The rate that the zone would have if its quiet nodes were unhealthy.
    cautious_rate: f64,
    /// From when the stock controller's bucket would hold a token.
    full_at: Mono,
    last_spent: Mono,
    /// The spending before the last, which a refund restores.
    spent_before: Mono,
    /// The last leader may have spent a token as late as this, unseen so far.
    maybe_spent: Mono,
}

impl Default for TokenBucket {
    fn default() -> Self {
        Self {
            stock_rate: 0.0,
            cautious_rate: 0.0,
            full_at: Mono::LONG_AGO,
            last_spent: Mono::LONG_AGO,
            spent_before: Mono::LONG_AGO,
            maybe_spent: Mono::LONG_AGO,
        }
    }
}

impl TokenBucket {
    /// The lower of the two rates, so that no taint slips out just before a brake applies (E1).
    pub fn rate(&self) -> f64 {
        self.stock_rate.min(self.cautious_rate)
    }

    pub fn token_at(&self) -> Mono {
        self.full_at.max(self.last_spent.max(self.maybe_spent) + token_interval(self.rate()))
    }

    pub fn spend(&mut self, now: Mono) {
        self.spent_before = self.last_spent;
        self.last_spent = now;
        self.full_at = now + token_interval(self.stock_rate);
    }

    /// Takes back the token of a write that certainly did not land, unless another was spent since.
    pub fn refund(&mut self, spent: Mono) {
        if self.last_spent == spent && self.stock_rate > 0.0 {
            self.last_spent = self.spent_before;
            self.full_at = spent;
        }
    }

    pub fn spent_elsewhere(&mut self, at: Mono) {
        self.last_spent = self.last_spent.max(at);
    }

    pub fn set_maybe_spent(&mut self, at: Mono) {
        self.maybe_spent = at;
    }

    /// As in stock, a new rate keeps a full bucket full, and starts any other from empty.
    pub fn set_rates(&mut self, stock_rate: f64, cautious_rate: f64, now: Mono) {
        let keeps_its_bucket = stock_rate > 0.0 && (stock_rate == self.stock_rate || self.full_at <= now);
        if !keeps_its_bucket {
            self.full_at = now + token_interval(stock_rate);
        }
        self.stock_rate = stock_rate;
        self.cautious_rate = cautious_rate;
    }
}
