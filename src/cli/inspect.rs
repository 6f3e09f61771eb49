//! `nodepulse status`, and the way of looking at a cluster that `explain` shares.

pub mod explain;

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum};
use futures::future::OptionFuture;

use crate::api::client::Api;
use crate::api::kubeconfig::Target;
use crate::base::duration;
use crate::base::text::causes;
use crate::base::time::Now;
use crate::model::selector::Selector;
use crate::model::{Name, Pod};
use crate::nodes::status::ClusterStatus;
use crate::nodes::status::gather::{self, Reported, SurveyedCluster, SurveyedPod};
use crate::nodes::status::terminal::{self, Layout};
use crate::runtime::logging::wants_colour;

use super::{NEEDS_ATTENTION, print};

const WATCH_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Output {
    /// For status: every node, with its pool, grace period and clock skew
    Wide,
    Json,
    Yaml,
}

#[derive(Args, Debug)]
struct ViewFlags {
    /// The output's form
    #[arg(short, long, value_enum, value_name = "FORM")]
    output: Option<Output>,
    /// Print again on each change, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// Read a controller's listener, such as a dry run's, in place of the leader's report
    #[arg(long, value_name = "URL", value_parser = listener_url)]
    from: Option<http::Uri>,
    /// kube-controller-manager's grace period, for when nodepulse does not report [default: as its pod shows, or 50s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    node_monitor_grace_period: Option<Duration>,
}

#[derive(Args, Debug)]
pub struct StatusFlags {
    /// Show only nodes with these labels; zones still count all
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// List every zone and node, each on its own line
    #[arg(long)]
    all: bool,
    /// Exit 3 on any warning, pause, or node that is late or not Ready
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    #[command(flatten)]
    view: ViewFlags,
}

pub fn listener_url(text: &str) -> Result<http::Uri, String> {
    let base = text.trim_end_matches('/').trim_end_matches("/status");
    let url = if base.contains("://") { base.to_owned() } else { format!("http://{base}") };
    let url = url.parse::<http::Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    url.ok_or_else(|| "expected a URL such as http://127.0.0.1:10290".to_owned())
}

/// One look at the cluster, as data and as text for a terminal.
struct Look {
    status: ClusterStatus,
    text: String,
}

/// What has been read.
struct Survey {
    reported: Reported,
    /// The leader's report, if `reported` is a listener's.
    stored: Option<Reported>,
    cluster: Result<SurveyedCluster>,
    grace: Option<Duration>,
    now: Now,
}

impl Survey {
    fn status(&self) -> ClusterStatus {
        let join = |reported| ClusterStatus::join(reported, self.cluster.as_ref().ok(), self.grace, self.now);
        let mut status = join(&self.reported);
        let is_dry_run = matches!(&self.reported, Reported::Listener(report) if report.dry_run);
        match (&self.cluster, &self.stored) {
            (Ok(_), Some(stored)) if is_dry_run => status.set_beside(join(stored)),
            (Ok(_), _) => {}
            (Err(error), Some(_)) => status.view_detail += &format!(" alone; {}", causes(error.as_ref())),
            (Err(error), None) => {
                status.omissions.push(format!("nodes that no report lists, as {}", gather::why_unread(error, "nodes")))
            }
        }
        status
    }

    /// Without the nodes, `status` needs a report to go by.
    fn with_nodes(self) -> Result<Self> {
        match (self.cluster, &self.reported) {
            (Err(error), Reported::Stored(..)) if !gather::is_forbidden(&error) => Err(error),
            (
                Err(error),
                Reported::Missing | Reported::Forbidden | Reported::Unreadable(_) | Reported::Unwritten(_),
            ) => Err(error),
            (cluster, _) => Ok(Self { cluster, ..self }),
        }
    }

    /// The estimates then know these pods, and the volumes of those that are stranded.
    async fn add_pods(&mut self, api: &Api, by_node: &BTreeMap<Name, Vec<SurveyedPod>>) {
        if let Ok(cluster) = &mut self.cluster {
            let pods = |surveyed: &Vec<SurveyedPod>| surveyed.iter().map(|it| it.pod.clone()).collect();
            cluster.pods.extend(by_node.iter().map(|(node, surveyed)| (node.clone(), pods(surveyed))));
        }
        self.add_volumes(api, by_node.values().flatten().map(|it| &it.pod)).await;
    }

    async fn add_volumes(&mut self, api: &Api, pods: impl Iterator<Item = &Pod>) {
        let Ok(cluster) = &mut self.cluster else { return };
        let hosts: BTreeSet<&Name> = pods.filter(|pod| pod.has_storage).map(|pod| &pod.node).collect();
        let dead =
            cluster.nodes.iter().map(|it| &it.node).filter(|node| node.is_unknown() && hosts.contains(&node.name));
        cluster.placements = gather::placements(api, dead.map(|node| node.name.clone()).collect()).await;
    }
}

struct Source {
    /// A listener is worth reading even when the cluster cannot be.
    api: Result<Api>,
    flags: ViewFlags,
}

impl Source {
    fn api(&self) -> Result<&Api> {
        self.api.as_ref().map_err(|error| anyhow!(causes(error.as_ref())))
    }

    async fn survey(&self) -> Result<Survey> {
        let stored = async { Some(gather::stored_report(self.api().ok()?).await) };
        let listener = OptionFuture::from(self.flags.from.as_ref().map(gather::listener_report));
        let (stored, listener, cluster) = tokio::join!(stored, listener, async { gather::cluster(self.api()?).await });
        let stored = stored.unwrap_or(Reported::Missing);
        let (reported, stored) = match listener.transpose()? {
            Some(listener) => (listener, Some(stored)),
            None => (stored, None),
        };
        let now = gather::now(self.api().ok().filter(|_| cluster.is_ok())).await;
        Ok(Survey { reported, stored, cluster, grace: self.flags.node_monitor_grace_period, now })
    }

    /// Prints one look, or with `--watch` every look that differs. `look` is told whether to use colour.
    async fn show(&self, look: impl AsyncFn(bool) -> Result<Look>) -> Result<ClusterStatus> {
        let ViewFlags { output, watch, .. } = self.flags;
        let stdout = std::io::stdout();
        let mut shown = None;
        let redraws = watch && stdout.is_terminal() && matches!(output, None | Some(Output::Wide));
        loop {
            let began = Instant::now();
            match look(wants_colour(&stdout)).await {
                Ok(Look { status, text }) => {
                    let fingerprint = Some(status.fingerprint());
                    if redraws || shown != fingerprint {
                        print(&match output {
                            Some(Output::Json) if watch => serde_json::to_string(&status)? + "\n",
                            Some(Output::Json) => serde_json::to_string_pretty(&status)? + "\n",
                            Some(Output::Yaml) => {
                                format!("{}{}", if watch { "---\n" } else { "" }, serde_saphyr::to_string(&status)?)
                            }
                            _ if redraws => format!("\x1b[H\x1b[2J{text}"),
                            _ => format!("{}{text}", if shown.is_some() { "\n" } else { "" }),
                        })?;
                    }
                    if !watch {
                        return Ok(status);
                    }
                    shown = fingerprint;
                }
                // An outage is when the watch is wanted most.
                Err(error) if shown.is_some() && !error.is::<NotFound>() => super::complain(&causes(error.as_ref())),
                Err(error) => return Err(error),
            }
            tokio::time::sleep(WATCH_EVERY.max(began.elapsed() * 3)).await;
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0} not found")]
struct NotFound(String);

pub async fn status(flags: StatusFlags, target: Target) -> Result<ExitCode> {
    let layout = match flags.view.output {
        Some(Output::Wide) => Layout::Wide,
        _ if flags.all => Layout::Full,
        _ => Layout::Brief,
    };
    let source = Source { api: Api::connect(&target).await, flags: flags.view };
    if flags.selector.is_some() {
        source.api().context("-l needs the cluster")?;
    }
    let select = |mut status: ClusterStatus| {
        status.nodes.retain(|node| flags.selector.as_ref().is_none_or(|selector| selector.matches(&node.labels)));
        status
    };
    let look = async |colour| {
        let mut survey = source.survey().await?.with_nodes()?;
        let mut status = select(survey.status());
        let troubled = status.nodes_with_impact();
        if let (Ok(api), Ok(_), [_, ..]) = (source.api(), &survey.cluster, &*troubled) {
            let found = gather::surroundings(api, &troubled).await;
            survey.add_pods(api, &found.pods).await;
            status = select(survey.status());
            status.add_impact(&found, survey.now);
        }
        let selected = status.nodes.len();
        if let Some(selector) = flags.selector.as_ref().filter(|_| selected == 0) {
            status.warnings.push(format!("no node matches {selector}"));
        }
        status.nodes.retain(|node| layout != Layout::Brief || node.is_notable());
        let text = terminal::status(&status, selected, layout, colour);
        Ok(Look { status, text })
    };
    let status = source.show(look).await?;
    Ok(if flags.check && status.needs_attention() { ExitCode::from(NEEDS_ATTENTION) } else { ExitCode::SUCCESS })
}
