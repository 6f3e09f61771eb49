//! Names for the product's safeguards, so that the simulation can show that it notices the loss of each.
//!
//! Outside tests, [`Safeguard::is_on`] is the constant `true`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// V3: the Lease is read live before a verdict.
    ReadBeforeVerdict,
    /// E5: the Node and the pause are read live before a deletion.
    ReadBeforeDeletion,
    /// A write is dropped if it has not left while its read is fresh.
    SendBy,
    /// V4: blind time is added to deadlines.
    BlindTime,
    /// No pod is harmed for its node's silence while the controller is blind.
    HoldWhileBlind,
    MassSilence,
    FullDisruption,
    NodePrecondition,
    PodPreconditions,
    /// E3: a pod that is seen to be bound counts from then, and not from its stored time.
    OwnClockForBindings,
    /// E5: a slow read justifies a write just after its answer.
    SlowReads,
    /// V4: renewals that arrive while our own requests fail prove that kubelets are served.
    RenewalsVouch,
    /// V4: a refused write is trouble, like one that fails.
    RefusalsBlind,
    /// V4: the waits after blind time add up to a bound.
    BoundedWaits,
    /// E3, C6: a `not-ready` deletion waits after blind time, and after a start.
    SpareHealedNodes,
    /// E7: no pod is deleted as unreachable from a node that is heard again.
    SpareReturningNodes,
    /// P3: nodes that were dead before a wave neither cause nor join it.
    OnlyTheWave,
    /// P3: nodes whose silence is expected are not counted.
    ExpectedSilence,
    /// P3: nine tenths of all workers are a mass silence, though a zone is spared.
    NearlyAll,
    /// P3: control planes are counted where there is no worker.
    ControlPlanesAlone,
    /// P3: a kubelet that posts after each verdict, and cannot renew, stays in its wave.
    RoundAfterRound,
    /// E8: pods in a namespace whose writes hang or are refused have a lane of their own.
    ObstructedLane,
    /// C2: events take no token of `--kube-api-qps` that a write is about to need.
    EventsGoLast,
    /// E1: a new leader takes no token before its watch has shown the last leader's taints.
    DoubtTokensAtHandover,
    /// F2: a reading of Off is proof for a few seconds only.
    FreshPowerProof,
    /// F2, F3: the Node, its Lease and the pause are read live before a fence and a power-off.
    ReadBeforeFence,
    /// F3: only a reading of Off counts, whatever `off` returned.
    ReadBack,
    /// F3: nothing is powered off under a hold.
    HoldPowerOff,
    /// F3: control planes, our own host and cordoned nodes are never powered off.
    Exemptions,
    /// F3: the node has been silent for its grace period, and `after` has passed.
    SilenceBeforePowerOff,
    /// F3: the intent is on the Node before the power-off.
    IntentFirst,
    OneAtATime,
    /// F3: `maxPerHour`.
    Budget,
    /// F4: a pod is force-deleted only under an `out-of-service` taint, on a node that is not heard.
    ForceOnlyWhenOff,
    /// F5: the taint stays until there is a new boot ID.
    NewBootBeforeLift,
    /// F5: no power-on and no lift while a pod or a VolumeAttachment is left.
    EmptyBeforeReturn,
    /// F2, F7: a device must have read On, and never Off, while its node was heard.
    TrustedDevices,
    OneNodeAnOutlet,
    /// F7: a fenced node that turns out to run stops all fencing.
    Halt,
    Latch,
}

#[cfg(not(test))]
impl Safeguard {
    pub const fn is_on(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local! {
    static OFF: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
impl Safeguard {
    pub fn is_on(self) -> bool {
        OFF.get() != Some(self)
    }

    /// For the rest of the calling thread, which is one test's.
    pub fn switch_off(self) {
        OFF.set(Some(self));
    }
}
