//! Reads every Service, with its ready endpoints.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::future::try_join;

use crate::model::{EndpointSlice, Name, Service};

use super::client::Api;
use super::error::ApiError;
use super::informer::list;
use super::paths;
use super::wire::workloads::ServiceSpec;
use super::wire::{self, Resource};

/// With its namespace and name, and no endpoints yet.
struct Listed((Name, Name), Service);

impl Resource for Listed {
    const PLURAL: &'static str = "services";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = wire::parts(raw)?;
        let spec: ServiceSpec = wire::message(object.spec)?;
        let is_local = spec.external_traffic_policy == "Local" || spec.internal_traffic_policy == "Local";
        Ok(Self((wire::name(&meta.namespace), wire::name(&meta.name)), Service { is_local, endpoints: Vec::new() }))
    }
}

pub async fn all(api: &Api) -> Result<Vec<Service>, ApiError> {
    of(api, None).await
}

pub async fn of(api: &Api, namespace: Option<&str>) -> Result<Vec<Service>, ApiError> {
    let path = |group, resource| paths::from_cache(&paths::collection(group, namespace, resource));
    let (services, slices) = (path(paths::CORE, "services"), path(paths::DISCOVERY, "endpointslices"));
    let (services, slices) = try_join(list::<Listed>(api, &services), list::<EndpointSlice>(api, &slices)).await?;
    let mut by_name: BTreeMap<_, _> = services.into_iter().map(|Listed(name, service)| (name, service)).collect();
    for slice in slices {
        by_name.entry(slice.service).and_modify(|service| service.endpoints.extend(slice.ready));
    }
    Ok(by_name.into_values().collect())
}
