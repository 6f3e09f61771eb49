//! Reads every workload in a few lists, however many there are.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bytes::Bytes;

use crate::api::client::{Api, Call};
use crate::api::placement::{ClaimingPod, Storage};
use crate::api::profile::{OwnedPod, Workload};
use crate::api::wire::Resource;
use crate::api::{informer, paths, services};
use crate::model::{ConfigMap, Owner, Pod, Profile, Services, Uid};
use crate::nodes::config::ledger::{Ledger, StoredLedger};
use crate::nodes::status::gather::SurveyedPod;

use super::{Inventory, Member};

struct WholePod {
    owned: OwnedPod,
    claiming: ClaimingPod,
    workload: (String, String),
}

impl Resource for WholePod {
    const PLURAL: &'static str = Pod::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let workload = SurveyedPod::decode(raw.clone())?.workload;
        Ok(Self { owned: OwnedPod::decode(raw.clone())?, claiming: ClaimingPod::decode(raw)?, workload })
    }
}

async fn list<T: Resource>(api: &Api, group: &str, namespace: Option<&str>, plural: &str) -> Result<Vec<T>> {
    let path = paths::from_cache(&paths::collection(group, namespace, plural));
    informer::list(api, &path).await.with_context(|| format!("cannot list {plural}"))
}

/// Of one namespace, or of all.
pub async fn inventory(api: &Api, namespace: Option<&str>) -> Result<Inventory> {
    let apps = |plural| list::<Workload>(api, paths::APPS, namespace, plural);
    let (pods, replica_sets, stateful_sets, deployments, services) = tokio::try_join!(
        list::<WholePod>(api, paths::CORE, namespace, "pods"),
        apps("replicasets"),
        apps("statefulsets"),
        apps("deployments"),
        async { services::of(api, namespace).await.context("cannot list Services and their endpoints") },
    )?;
    let storage = if pods.iter().any(|it| it.owned.pod.has_storage) {
        let claims = paths::collection(paths::CORE, namespace, "persistentvolumeclaims");
        Storage::list(api, &claims).await.context("cannot list claims and volumes")?
    } else {
        Storage::default()
    };
    let owners = owners(&pods, replica_sets.iter().chain(&stateful_sets), &deployments);
    let member = |WholePod { owned: OwnedPod { pod, controller, profile }, claiming, workload }| {
        let owner = controller.and_then(|it| owners.get(&it.uid)).cloned().unwrap_or_default();
        Member { pod, workload, profile: Profile { owner: Ok(owner), ..profile }, placement: storage.place(claiming) }
    };
    Ok(Inventory {
        members: pods.into_iter().map(member).collect(),
        services: Services::new(services, |_| true),
        ledger: None,
    })
}

fn owners<'a>(
    pods: &[WholePod],
    sets: impl Iterator<Item = &'a Workload>,
    deployments: &[Workload],
) -> BTreeMap<Uid, Owner> {
    let deployments: BTreeMap<&Uid, &Workload> = deployments.iter().map(|it| (&it.uid, it)).collect();
    let mut by_controller = BTreeMap::<&Uid, Vec<&Pod>>::new();
    for OwnedPod { pod, controller, .. } in pods.iter().map(|it| &it.owned) {
        controller.iter().for_each(|it| by_controller.entry(&it.uid).or_default().push(pod));
    }
    let owner = |set: &Workload| {
        let deployment = set.controller.as_ref().and_then(|it| deployments.get(&it.uid)).copied();
        Some((set.uid.clone(), set.as_owner(deployment, by_controller.get(&set.uid)?.iter().copied())))
    };
    sets.filter_map(owner).collect()
}

pub async fn ledger(api: &Api) -> Result<Option<Ledger>> {
    let call = Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::LEDGER));
    let found = api.find::<ConfigMap>(call).await.context("cannot get the fencing ledger")?;
    Ok(found.and_then(|map| StoredLedger::from(&map).ledger.ok()?))
}
