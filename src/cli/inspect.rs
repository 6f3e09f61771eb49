//! `nodepulse status` and `nodepulse explain`.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum};

use crate::api::client::{Api, Call};
use crate::api::kubeconfig::Target;
use crate::api::paths;
use crate::base::duration;
use crate::base::text::causes;
use crate::base::time::Now;
use crate::model::Pod;
use crate::model::selector::Selector;
use crate::nodes::status::{ClusterStatus, PodStatus, gather, terminal};
use crate::runtime::logging::wants_colour;

use super::{BadUsage, NEEDS_ATTENTION, flags, print};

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
    /// The stock controller's grace period, for when nodepulse does not report [default: 50s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    node_monitor_grace_period: Option<Duration>,
}

#[derive(Args, Debug)]
pub struct StatusFlags {
    /// Show only nodes with these labels; zones still count all
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// List healthy nodes too
    #[arg(long)]
    all: bool,
    /// Exit 3 on any warning, pause, or node that is quiet or not Ready
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    #[command(flatten)]
    view: ViewFlags,
}

#[derive(Args, Debug)]
pub struct ExplainFlags {
    /// node/NAME or pod/NAME
    #[arg(required = true, num_args = 1..=2, value_name = "OBJECT")]
    object: Vec<String>,
    /// The pod's namespace [default: the context's]
    #[arg(short, long, value_parser = flags::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    view: ViewFlags,
}

fn listener_url(text: &str) -> Result<http::Uri, String> {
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

struct Source {
    /// A listener is worth reading even when the cluster cannot be.
    api: Result<Api>,
    flags: ViewFlags,
}

impl Source {
    fn api(&self) -> Result<&Api> {
        self.api.as_ref().map_err(|error| anyhow!(causes(error.as_ref())))
    }

    async fn survey(&self) -> Result<(ClusterStatus, Now)> {
        let reported = async {
            match &self.flags.from {
                Some(url) => gather::listener_report(url).await,
                None => Ok(gather::stored_report(self.api()?).await),
            }
        };
        let (reported, cluster) = tokio::join!(reported, async { gather::cluster(self.api()?).await });
        let reported = reported?;
        let grace = self.flags.node_monitor_grace_period;
        let now = gather::now(self.api().ok().filter(|_| cluster.is_ok())).await;
        let status = match cluster {
            Ok(cluster) => ClusterStatus::join(&reported, Some(&cluster), grace, now),
            Err(error) if self.flags.from.is_some() => {
                let mut status = ClusterStatus::join(&reported, None, grace, now);
                status.view_detail += &format!(" alone; {}", causes(error.as_ref()));
                status
            }
            Err(error) => return Err(error),
        };
        Ok((status, now))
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
    let wide = flags.view.output == Some(Output::Wide);
    let source = Source { api: Api::connect(&target).await, flags: flags.view };
    if flags.selector.is_some() {
        source.api().context("-l needs the cluster")?;
    }
    let look = async |colour| {
        let (mut status, _) = source.survey().await?;
        status.nodes.retain(|node| flags.selector.as_ref().is_none_or(|selector| selector.matches(&node.labels)));
        let selected = status.nodes.len();
        if let Some(selector) = flags.selector.as_ref().filter(|_| selected == 0) {
            status.warnings.push(format!("no node matches {selector}"));
        }
        status.nodes.retain(|node| wide || flags.all || node.is_notable());
        let text = terminal::status(&status, selected, wide, colour);
        Ok(Look { status, text })
    };
    let status = source.show(look).await?;
    Ok(if flags.check && status.needs_attention() { ExitCode::from(NEEDS_ATTENTION) } else { ExitCode::SUCCESS })
}

enum Object {
    Node(String),
    /// The namespace is known if the name came with one, as it does in our logs.
    Pod {
        namespace: Option<String>,
        name: String,
    },
}

fn object(words: &[String]) -> Result<Object, String> {
    if words.len() > 1 && words[0].contains('/') {
        return Err("explain takes one node or pod at a time".to_owned());
    }
    let text = words.join("/");
    match text.split('/').collect::<Vec<_>>().as_slice() {
        ["node" | "nodes" | "no", name] => flags::object_name(name).map(Object::Node),
        ["pod" | "pods" | "po", name] => flags::object_name(name).map(|name| Object::Pod { namespace: None, name }),
        ["pod" | "pods" | "po", namespace, name] => {
            Ok(Object::Pod { namespace: Some(flags::namespace(namespace)?), name: flags::object_name(name)? })
        }
        _ => Err("expected node/NAME or pod/NAME".to_owned()),
    }
    .map_err(|why| format!("cannot explain {text:?}: {why}"))
}

pub async fn explain(flags: ExplainFlags, target: Target) -> Result<ExitCode> {
    let object = object(&flags.object).map_err(BadUsage)?;
    let source = Source { api: Api::connect(&target).await, flags: flags.view };
    let api = source.api()?;
    let look = async |colour| match &object {
        Object::Node(name) => {
            let ((mut status, now), pods) = tokio::try_join!(source.survey(), gather::pods_on(api, name))?;
            status.nodes.retain(|node| node.report.name == *name);
            let node = status.nodes.first().ok_or_else(|| NotFound(format!("node {name}")))?;
            status.pods = pods.iter().map(|pod| PodStatus::new(pod, Some(node), now)).collect();
            status.pods.sort_by_cached_key(|pod| {
                (pod.evict_at.is_none(), pod.evict_at, pod.namespace.clone(), pod.name.clone())
            });
            let text = terminal::explain_node(&status, node, colour);
            Ok(Look { status, text })
        }
        Object::Pod { namespace, name } => {
            let namespace = namespace.clone().or(flags.namespace.clone()).unwrap_or_else(|| api.default_namespace());
            let pod =
                async { api.find::<Pod>(Call::get(paths::pod(&namespace, name))).await.context("cannot get the pod") };
            let ((mut status, now), pod) = tokio::try_join!(source.survey(), pod)?;
            let pod = pod.ok_or_else(|| NotFound(format!("pod {namespace}/{name}")))?;
            status.nodes.retain(|node| *node.report.name == *pod.node);
            let pod = PodStatus::new(&pod, status.nodes.first(), now);
            let text = terminal::explain_pod(&status, &pod, colour);
            status.pods = vec![pod];
            Ok(Look { status, text })
        }
    };
    source.show(look).await.map(|_| ExitCode::SUCCESS)
}
