//! What a person should know of the members before they are defragmented.

use crate::base::text::one_line;

use super::members::{Member, Snapshot, names};
use super::settings::Thresholds;

/// Faults of etcd, each with the first release of every series that is free of it.
const FAULTS: [(&str, &[&str]); 2] = [
    ("a defragmentation that races a snapshot from the leader can corrupt the member", &["3.4.38", "3.5.23", "3.6.5"]),
    ("a defragmentation that fills the disk makes the member crash at its next write", &["3.4.35", "3.5.17"]),
];

pub fn warnings(snapshot: &Snapshot, thresholds: &Thresholds) -> Vec<String> {
    let versions = || snapshot.all().filter_map(|member| Some(member.status.as_ref()?.version.as_str()));
    let faults = FAULTS.iter().filter_map(|(fault, fixes)| {
        let (version, fix) = versions().find_map(|version| Some((version, missing_fix(version, fixes)?)))?;
        Some(format!("in etcd {}, {fault}; {fix} mends that", one_line(version, 40)))
    });
    let is_unknown = |it: &&Member| it.status.as_ref().is_some_and(|status| thresholds.quota_of(status).is_none());
    let unknown = Some(names(snapshot.all().filter(is_unknown))).filter(|names| !names.is_empty());
    let quota = unknown.map(|it| {
        format!("no quota can be read from the metrics of {it}, so only NOSPACE makes a turn urgent; set --quota")
    });
    faults.chain(quota).collect()
}

fn missing_fix(version: &str, fixes: &[&'static str]) -> Option<&'static str> {
    let (series, patch) = split(version)?;
    fixes.iter().copied().find(|fix| split(fix).is_some_and(|(fixed, first)| fixed == series && patch < first))
}

/// A version's series, and its patch number.
fn split(version: &str) -> Option<(&str, u32)> {
    let (series, rest) = version.split_at_checked("3.x.".len())?;
    Some((series, rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_before_the_fix_of_their_series_are_known() {
        let race = |version: &str| missing_fix(version, FAULTS[0].1);
        assert_eq!(["3.4.16", "3.5.22", "3.6.0-rc.1"].map(race), ["3.4.38", "3.5.23", "3.6.5"].map(Some));
        assert_eq!(["3.4.38", "3.5.100", "3.6.5", "3.7.0", "", "3.4é"].map(race), [None; 6]);
        let disk = |version: &str| missing_fix(version, FAULTS[1].1);
        assert_eq!(["3.4.34", "3.5.16"].map(disk), ["3.4.35", "3.5.17"].map(Some));
        assert_eq!(["3.4.35", "3.5.17", "3.6.0"].map(disk), [None; 3]);
    }
}
