//! What operators set: flags for the life of the process, and a ConfigMap that each step reads again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::text::one_line;

use super::size::MIB;

/// The name of the lock, and of the ConfigMap that holds the [`Steering`].
pub const NAME: &str = "nodepulse-etcd";
/// The ConfigMap that holds the conditions.
pub const STATUS: &str = "nodepulse-etcd-status";
/// An annotation of that ConfigMap. It stops every replica. We set it for the length of a turn, and after a turn
/// that went wrong only a person removes it.
pub const DEFRAG_STOPPED: &str = "nodepulse.io/defrag-stopped";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefragPace {
    Off,
    /// Off, because OpenShift's etcd operator defragments, and two at once could block a quorum.
    LeftToOpenShift,
    /// One turn in this time, unless a member is urgent.
    Every(Duration),
    /// One round, now.
    Manual {
        compact: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thresholds {
    pub percent: u32,
    pub min_size: i64,
    /// `--quota`.
    pub quota: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub refresh_interval: Duration,
    pub settle: Duration,
    pub member_grace: Duration,
    pub pace: DefragPace,
    /// The leader hands its leadership on before its turn.
    pub move_leader: bool,
    pub thresholds: Thresholds,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            refresh_interval: Duration::from_secs(30),
            settle: Duration::from_secs(10),
            member_grace: Duration::from_secs(5 * 60),
            pace: DefragPace::Every(Duration::from_secs(11 * 60)),
            move_leader: false,
            thresholds: Thresholds { percent: 45, min_size: 100 * MIB, quota: None },
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Steering {
    pub desired_voters: Option<usize>,
    pub paused: bool,
    pub release_hooks: bool,
    /// The text of [`DEFRAG_STOPPED`].
    pub defrag_stopped: Option<String>,
    /// What could not be understood, and how it is taken.
    pub complaints: Vec<String>,
}

impl Steering {
    /// A value that cannot be understood means whatever changes least.
    pub fn parse(data: &BTreeMap<String, Vec<u8>>) -> Self {
        let mut steering = Self::default();
        for (key, value) in data {
            let value = String::from_utf8_lossy(value);
            let value = value.trim_start_matches('\u{feff}').trim().trim_matches(['"', '\'']);
            let switch = match value.to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => Some(true),
                "false" | "no" | "off" | "0" | "" => Some(false),
                _ => None,
            };
            let complaint = match key.as_str() {
                "desiredVoters" => {
                    steering.desired_voters = value.parse().ok().filter(|count| *count >= 1);
                    (steering.desired_voters.is_none() && !value.is_empty())
                        .then_some("is not 1 or more, so it is unset")
                }
                "paused" => {
                    steering.paused = switch.unwrap_or(true);
                    switch.is_none().then_some("is not true or false, so it is taken as true")
                }
                "releaseHooks" => {
                    steering.release_hooks = switch.unwrap_or(false);
                    switch.is_none().then_some("is not true or false, so it is taken as false")
                }
                _ => Some("is ignored: the keys are desiredVoters, paused and releaseHooks"),
            };
            steering.complaints.extend(complaint.map(|why| format!("{key}: \"{}\" {why}", one_line(value, 40))));
        }
        steering
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Steering {
        Steering::parse(&pairs.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec())).collect())
    }

    #[test]
    fn the_stored_sample_opens_whole() {
        let map: k8s_openapi::api::core::v1::ConfigMap =
            serde_saphyr::from_str(include_str!("../../../tests/samples/etcd-steering-v1.yaml")).unwrap();
        let data = map.data.unwrap().into_iter().map(|(key, value)| (key, value.into_bytes())).collect();
        let expected = Steering { desired_voters: Some(3), paused: true, release_hooks: true, ..Steering::default() };
        assert_eq!(Steering::parse(&data), expected);
    }

    #[test]
    fn values_as_editors_save_them_mean_the_same() {
        let saved = parse(&[("desiredVoters", "\u{feff}5\r\n\r\n"), ("paused", " \"True\"\n")]);
        assert_eq!(saved, Steering { desired_voters: Some(5), paused: true, ..Steering::default() });
    }

    #[test]
    fn what_is_not_understood_changes_least_and_is_named() {
        for count in ["0", "-1", "three", "3.5", "99999999999999999999999"] {
            let steering = parse(&[("desiredVoters", count)]);
            assert!(steering.desired_voters.is_none() && steering.complaints[0].contains(count));
        }
        let steering = parse(&[("paused", "ture"), ("releaseHooks", "ture"), ("pause", "true")]);
        assert_eq!((steering.paused, steering.release_hooks, steering.complaints.len()), (true, false, 3));
    }
}
