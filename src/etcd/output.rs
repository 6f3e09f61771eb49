//! The members and a dry run's plan, as JSON and as text. The JSON is a promise, and fields are only ever added.

use std::time::Duration;

use serde::Serialize;

use crate::base::screen::{Screen, Tone};
use crate::base::text::count;
use crate::base::time::brief;

use super::plan::forecast::{Forecast, FutureStep};
use super::plan::members::{AlarmKind, Member, Snapshot};
use super::plan::settings::Thresholds;
use super::plan::size::{percent, show};
use super::plan::warnings::warnings;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Form {
    #[default]
    Table,
    Json,
}

pub trait Shown: Serialize {
    fn draw(&self, screen: &mut Screen);

    fn render(&self, form: Form, colour: bool) -> String {
        let mut screen = Screen::new(colour);
        match form {
            Form::Json => return serde_json::to_string_pretty(self).unwrap_or_default() + "\n",
            Form::Table => self.draw(&mut screen),
        }
        screen.finish()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterView {
    cluster_id: String,
    quorum: bool,
    members: Vec<MemberView>,
    alarms: Vec<AlarmView>,
    warnings: Vec<String>,
    #[serde(skip)]
    summary: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MemberView {
    id: String,
    name: String,
    role: &'static str,
    leader: bool,
    healthy: bool,
    problem: Option<String>,
    version: Option<String>,
    db_size_bytes: Option<i64>,
    db_in_use_bytes: Option<i64>,
    quota_bytes: Option<i64>,
    fragmentation_percent: Option<u32>,
    defrag: Option<&'static str>,
    alarms: Vec<&'static str>,
    peer_urls: Vec<String>,
    client_urls: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AlarmView {
    member_id: String,
    #[serde(rename = "type")]
    kind: &'static str,
}

impl ClusterView {
    pub fn new(snapshot: &Snapshot, thresholds: &Thresholds) -> Self {
        let mut members: Vec<MemberView> = snapshot.all().map(|it| MemberView::new(it, snapshot, thresholds)).collect();
        members.sort_by(|one, other| one.name.cmp(&other.name));
        let state = match snapshot.quorum {
            _ if snapshot.has(AlarmKind::Corrupt) => "CORRUPT",
            true => "has quorum",
            false => "no quorum",
        };
        let healthy = snapshot.healthy_voters().count();
        let voters = count(snapshot.voters().count(), "voter");
        let learners = count(snapshot.learners().count(), "learner");
        let alarms =
            snapshot.alarms.iter().map(|it| AlarmView { member_id: it.member.to_string(), kind: it.kind.name() });
        Self {
            cluster_id: snapshot.cluster.to_string(),
            quorum: snapshot.quorum,
            members,
            alarms: alarms.collect(),
            warnings: warnings(snapshot, thresholds),
            summary: format!("Cluster {}: {state}, {healthy} of {voters} healthy, {learners}", snapshot.cluster),
        }
    }

    pub fn is_well(&self) -> bool {
        self.quorum && self.alarms.is_empty() && self.members.iter().all(|member| member.healthy)
    }
}

impl MemberView {
    fn new(member: &Member, snapshot: &Snapshot, thresholds: &Thresholds) -> Self {
        let status = member.status.as_ref();
        Self {
            id: member.id.to_string(),
            name: member.name.clone(),
            role: member.role(),
            leader: snapshot.leader() == Some(member.id),
            healthy: member.is_healthy(),
            problem: member.problem.clone(),
            version: status.map(|status| status.version.clone()),
            db_size_bytes: status.map(|status| status.size),
            db_in_use_bytes: status.map(|status| status.in_use),
            quota_bytes: status.and_then(|status| thresholds.quota_of(status)),
            fragmentation_percent: status.map(|status| snapshot.fragmentation(status)),
            defrag: thresholds.need(member, snapshot).map(Into::into),
            alarms: snapshot.alarms.iter().filter(|it| it.member == member.id).map(|it| it.kind.name()).collect(),
            peer_urls: member.peer_urls.clone(),
            client_urls: member.client_urls.clone(),
        }
    }

    fn row(&self) -> (Tone, Vec<String>) {
        let cells = [
            Some(self.name.clone()),
            Some(self.id.clone()),
            Some(if self.leader { "leader" } else { self.role }.to_owned()),
            Some(if self.healthy { "healthy" } else { "unhealthy" }.to_owned()),
            self.version.clone(),
            self.db_size_bytes.map(show),
            self.db_in_use_bytes.map(show),
            self.fragmentation_percent.map(|percent| format!("{percent}%")),
            self.db_size_bytes.zip(self.quota_bytes).map(|(size, quota)| format!("{}%", percent(size, quota))),
            self.defrag.map(str::to_owned),
            Some(self.alarms.join(",")),
        ];
        let tone = if self.healthy && self.alarms.is_empty() { Tone::Plain } else { Tone::Alarm };
        (tone, cells.map(|cell| cell.filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())).into())
    }
}

impl Shown for ClusterView {
    fn draw(&self, screen: &mut Screen) {
        screen.line(if self.is_well() { Tone::Plain } else { Tone::Alarm }, &self.summary);
        let headings =
            ["NAME", "ID", "ROLE", "HEALTH", "VERSION", "SIZE", "IN USE", "FRAGMENTED", "OF QUOTA", "DEFRAG", "ALARMS"];
        screen.table(&headings, self.members.iter().map(MemberView::row));
        for MemberView { name, id, problem, .. } in &self.members {
            let name = if name.is_empty() { id } else { name };
            if let Some(problem) = problem {
                screen.line(Tone::Alarm, &format!("{name}: {problem}"));
            }
        }
        for alarm in self.alarms.iter().filter(|alarm| self.members.iter().all(|member| member.id != alarm.member_id)) {
            screen.line(Tone::Alarm, &format!("{} was raised for {}, which is no member", alarm.kind, alarm.member_id));
        }
        for warning in &self.warnings {
            screen.line(Tone::Caution, &format!("Warning: {warning}"));
        }
    }
}

#[derive(Serialize)]
pub struct PlanView {
    steps: Vec<PlannedStep>,
    waits: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PlannedStep {
    in_seconds: u64,
    action: &'static str,
    object: String,
    reason: String,
}

impl From<Forecast> for PlanView {
    fn from(forecast: Forecast) -> Self {
        let steps = forecast.steps.into_iter().map(|FutureStep { after, step }| PlannedStep {
            in_seconds: after.as_secs_f64().round() as u64,
            action: step.action.name(),
            object: step.object,
            reason: step.reason,
        });
        Self { steps: steps.collect(), waits: forecast.waits.into_iter().map(|wait| wait.text).collect() }
    }
}

impl PlanView {
    /// What tells one plan from another. Times and sizes are left out, as they drift while a plan stays the same.
    pub fn fingerprint(&self) -> Vec<String> {
        self.steps.iter().map(|step| format!("{} {}", step.action, step.object)).chain(self.waits.clone()).collect()
    }
}

impl Shown for PlanView {
    fn draw(&self, screen: &mut Screen) {
        screen.line(Tone::Plain, &format!("Dry run: the plan has {}.", count(self.steps.len(), "step")));
        let rows = self.steps.iter().map(|step| {
            let after = brief(Duration::from_secs(step.in_seconds));
            (Tone::Plain, vec![after, step.action.to_owned(), step.object.clone(), step.reason.clone()])
        });
        screen.table(&["IN", "ACTION", "OBJECT", "REASON"], rows);
        for wait in &self.waits {
            screen.line(Tone::Caution, &format!("Waiting: {wait}"));
        }
    }
}
