//! `nodepulse explain`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::Value;

use crate::api::client::{Api, Call, optional};
use crate::api::kubeconfig::Target;
use crate::api::profile::OwnedPod;
use crate::api::{paths, profile, services};
use crate::base::text::{as_people_count, count};
use crate::cli::flags;
use crate::cli::object::{self, Kind, Object};
use crate::model::{Pod, SERVICE_LABEL, Services, find_zone};
use crate::nodes::status::early::Early;
use crate::nodes::status::gather::{self};
use crate::nodes::status::{ClusterStatus, HurtService, PodStatus, Subject, terminal};

use super::{Look, NotFound, Source, Survey, ViewFlags};

const FORMS: &str = "node/NAME or pod/NAME, or the same with deployment, statefulset, service or zone";

#[derive(Args, Debug)]
pub struct Flags {
    /// node/NAME, pod/NAME, deployment/NAME, statefulset/NAME or service/NAME; or zone/NAME, for what if it died now
    #[arg(required = true, num_args = 1..=2, value_name = "OBJECT")]
    object: Vec<String>,
    /// The object's namespace [default: the context's]
    #[arg(short, long, value_parser = flags::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    view: ViewFlags,
}

pub async fn run(flags: Flags, target: Target) -> Result<ExitCode> {
    let kinds = [Kind::Node, Kind::Pod, Kind::Deployment, Kind::StatefulSet, Kind::Service, Kind::Zone];
    let Object { kind, namespace, name } = object::parse(&flags.object, &kinds, FORMS)?;
    let source = Source { api: Api::connect(&target).await, flags: flags.view };
    let api = source.api()?;
    let namespace = namespace.or(flags.namespace).unwrap_or_else(|| api.default_namespace());
    let look = async |colour| match kind {
        Kind::Node => node(&source, &name, colour).await,
        Kind::Pod => pod(&source, &namespace, &name, colour).await,
        Kind::Deployment => workload(&source, "Deployment", &namespace, &name, colour).await,
        Kind::StatefulSet => workload(&source, "StatefulSet", &namespace, &name, colour).await,
        Kind::Service => service(&source, &namespace, &name, colour).await,
        Kind::Zone => zone(&source, &name, colour).await,
    };
    source.show(look).await.map(|_| ExitCode::SUCCESS)
}

/// The status of these pods and their nodes. A reader who may not list nodes gets what the pods themselves tell.
fn of_pods(survey: Survey, pods: &[Pod]) -> Result<ClusterStatus> {
    let is_forbidden = survey.cluster.as_ref().is_err_and(gather::is_forbidden);
    let survey = if is_forbidden { survey } else { survey.with_nodes()? };
    let mut status = survey.status();
    status.nodes.retain(|node| pods.iter().any(|pod| *pod.node == *node.report.name));
    let nodes: BTreeMap<&str, _> = status.nodes.iter().map(|node| (node.report.name.as_str(), node)).collect();
    let of_pod = |pod: &Pod| match nodes.get(&*pod.node) {
        None if survey.cluster.is_err() => PodStatus::alone(pod, survey.now),
        node => PodStatus::new(pod, node.copied(), survey.now),
    };
    let mut pods: Vec<PodStatus> = pods.iter().map(of_pod).collect();
    let urgency = |pod: &PodStatus| (!pod.stuck, pod.evict_at.is_none(), pod.evict_at, pod.namespace.clone());
    pods.sort_by(|one, other| urgency(one).cmp(&urgency(other)).then_with(|| as_people_count(&one.name, &other.name)));
    status.pods = pods;
    Ok(status)
}

async fn node(source: &Source, name: &str, colour: bool) -> Result<Look> {
    let (survey, pods) = tokio::join!(source.survey(), gather::pods_on_each(source.api()?, vec![name.to_owned()]));
    let mut survey = survey?.with_nodes()?;
    let (by_node, omission) = match pods {
        Err(error) if gather::is_forbidden(&error) => {
            (BTreeMap::new(), Some(format!("its pods, as {}", gather::why_unread(&error, "pods"))))
        }
        pods => (pods?, None),
    };
    survey.add_pods(source.api()?, &by_node).await;
    let own = survey.status().nodes.into_iter().find(|node| node.report.name == name);
    let Some(own) = own else { return Err(survey.cluster.err().unwrap_or(NotFound(format!("node {name}")).into())) };
    let pods: Vec<Pod> = by_node.into_values().flatten().map(|it| it.pod).collect();
    let mut status = of_pods(survey, &pods)?;
    status.nodes = vec![own.clone()];
    status.omissions.extend(omission);
    Ok(Look { text: terminal::explain_node(&status, &own, colour), status })
}

async fn pod(source: &Source, namespace: &str, name: &str, colour: bool) -> Result<Look> {
    let api = source.api()?;
    let pod =
        async { api.find::<OwnedPod>(Call::get(paths::pod(namespace, name))).await.context("cannot get the pod") };
    let (mut survey, owned) = tokio::try_join!(source.survey(), pod)?;
    let owned = owned.ok_or_else(|| NotFound(format!("pod {namespace}/{name}")))?;
    let pod = owned.pod.clone();
    survey.add_volumes(api, [&pod].into_iter()).await;
    let early = early(api, &survey, owned).await;
    let mut status = of_pods(survey, &[pod])?;
    match early {
        Ok(early) => status.pods.iter_mut().for_each(|pod| pod.early.clone_from(&early)),
        Err(error) => {
            status.omissions.push(format!("what the witness does, as {}", gather::why_unread(&error, "Services")))
        }
    }
    let text = status.pods.iter().map(|pod| terminal::explain_pod(&status, pod, colour)).collect();
    Ok(Look { status, text })
}

async fn early(api: &Api, survey: &Survey, owned: OwnedPod) -> Result<Option<Early>> {
    let report =
        survey.reported.current(survey.now.wall).ok().filter(|it| it.witness.is_some() && survey.cluster.is_ok());
    let Some(report) = report else { return Ok(None) };
    let pod = owned.pod.clone();
    let (profiles, services) = tokio::join!(profile::of_pods(api, vec![owned]), services::all(api));
    let services = Services::new(services?, |endpoint| endpoint.uid == pod.uid);
    Ok(profiles.first().and_then(|it| survey.status().early(&pod, it, &services, &(&report.settings).into())))
}

async fn get(api: &Api, kind: &str, namespace: &str, name: &str) -> Result<Value> {
    let group = if kind == "Service" { "/api/v1" } else { "/apis/apps/v1" };
    let kind = kind.to_lowercase();
    let call = Call::get(format!("{group}/namespaces/{namespace}/{kind}s/{name}"));
    let found = optional(api.json(call).await).with_context(|| format!("cannot get the {kind}"))?;
    Ok(found.ok_or_else(|| NotFound(format!("{kind} {namespace}/{name}")))?)
}

/// A selector in the syntax of `kubectl -l`, from a map of labels and a list of expressions.
fn selector(labels: &Value, expressions: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let equalities = labels.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={}", text(value)));
    let expressions = expressions.as_array().into_iter().flatten().map(|expression| {
        let key = text(&expression["key"]);
        let values: Vec<String> = expression["values"].as_array().into_iter().flatten().map(text).collect();
        match text(&expression["operator"]).as_str() {
            "Exists" => key,
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    });
    equalities.chain(expressions).collect::<Vec<_>>().join(",")
}

async fn selected_pods(source: &Source, namespace: &str, selector: &str) -> Result<ClusterStatus> {
    let pods = async {
        match selector {
            "" => Ok(Vec::new()),
            _ => gather::pods_with::<Pod>(source.api()?, &paths::namespaced(namespace, "pods"), selector).await,
        }
    };
    let (mut survey, pods) = tokio::try_join!(source.survey(), pods)?;
    survey.add_volumes(source.api()?, pods.iter()).await;
    of_pods(survey, &pods)
}

/// Such as `2 on silent nodes`, for each trouble that some pod has.
fn troubles(status: &ClusterStatus) -> Vec<String> {
    let is_silent =
        |pod: &PodStatus| status.nodes.iter().any(|node| node.report.name == pod.node && node.report.is_silent());
    let those = |test: &dyn Fn(&PodStatus) -> bool| status.pods.iter().filter(|pod| test(pod)).count();
    let counts = [
        (those(&is_silent), "on silent nodes"),
        (those(&|pod| pod.stuck), "stuck"),
        (those(&|pod| pod.hold.is_some()), "held"),
        (those(&|pod| pod.node.is_empty()), "not scheduled"),
    ];
    counts.into_iter().filter(|(pods, _)| *pods > 0).map(|(pods, words)| format!("{pods} {words}")).collect()
}

fn about(mut status: ClusterStatus, subject: Subject, colour: bool) -> Look {
    let text = terminal::explain_subject(&status, &subject, colour);
    status.subject = Some(subject);
    Look { status, text }
}

async fn workload(source: &Source, kind: &'static str, namespace: &str, name: &str, colour: bool) -> Result<Look> {
    let spec = &get(source.api()?, kind, namespace, name).await?["spec"];
    let selector = selector(&spec["selector"]["matchLabels"], &spec["selector"]["matchExpressions"]);
    let status = selected_pods(source, namespace, &selector).await?;
    let ready = status.pods.iter().filter(|pod| pod.ready && !pod.terminating).count();
    let wanted = count(spec["replicas"].as_u64().unwrap_or(1) as usize, "pod");
    let summary = [vec![format!("{ready} of {wanted} ready")], troubles(&status)].concat().join("; ");
    Ok(about(status, Subject { kind, namespace: namespace.into(), name: name.into(), summary }, colour))
}

async fn service(source: &Source, namespace: &str, name: &str, colour: bool) -> Result<Look> {
    let api = source.api()?;
    let labels = &get(api, "Service", namespace, name).await?["spec"]["selector"];
    let mut status = selected_pods(source, namespace, &selector(labels, &Value::Null)).await?;
    let slices =
        paths::with_query(&paths::endpoint_slices(namespace), "labelSelector", &format!("{SERVICE_LABEL}={name}"));
    let summary = match gather::services(api, &slices).await {
        Ok(mut services) => {
            let key = (namespace.to_owned(), name.to_owned());
            let is_silent =
                |name: &str| status.nodes.iter().any(|node| node.report.name == name && node.report.is_silent());
            HurtService::new(&key, &services.remove(&key).unwrap_or_default(), is_silent).words()
        }
        Err(error) => {
            status.omissions.push(format!("its endpoints, as {}", gather::why_unread(&error.into(), "EndpointSlices")));
            [vec![count(status.pods.len(), "pod")], troubles(&status)].concat().join("; ")
        }
    };
    Ok(about(status, Subject { kind: "Service", namespace: namespace.into(), name: name.into(), summary }, colour))
}

async fn zone(source: &Source, name: &str, colour: bool) -> Result<Look> {
    let api = source.api()?;
    let mut survey = source.survey().await?;
    survey.cluster = Ok(survey.cluster?);
    let mut status = survey.status();
    let zone = find_zone(status.zones.iter().map(|zone| zone.name.clone()), name).map_err(anyhow::Error::msg)?;
    let members = status.nodes.iter().filter(|node| node.report.zone == zone).map(|node| node.report.name.clone());
    let (pods, services) =
        tokio::join!(gather::pods_on_each(api, members.collect()), gather::services(api, paths::ENDPOINT_SLICES));
    match pods {
        Err(error) if gather::is_forbidden(&error) => {
            status.omissions.push(format!("pods, as {}", gather::why_unread(&error, "pods")))
        }
        pods => survey.add_pods(api, &pods?).await,
    }
    let unread = |error| {
        status
            .omissions
            .push(format!("Services, as {}", gather::why_unread(&anyhow::Error::from(error), "EndpointSlices")))
    };
    let services = services.map_err(unread).ok();
    let Survey { reported, cluster, grace, now, .. } = survey;
    let loss = status.play_loss_of(&zone, &reported, &cluster?, services.as_ref(), grace, now);
    let text = terminal::explain_zone(&status, &loss, colour);
    status.nodes.clear();
    status.what_if = Some(loss);
    Ok(Look { status, text })
}
