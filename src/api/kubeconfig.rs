//! Finds the cluster and its credentials.

mod file;

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::Config;
use kube::config::{AuthInfo, InClusterError, Kubeconfig};

use crate::base::text::causes;

use super::credential::{certificates, data_or_file};
use super::proxy;

/// `--kubeconfig` and `--context`.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Target {
    /// The flag, else `KUBECONFIG`, else `~/.kube/config`. None of them means the pod's service account.
    pub fn files(&self) -> Vec<PathBuf> {
        if let Some(file) = &self.kubeconfig {
            return vec![file.clone()];
        }
        let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let listed: Vec<PathBuf> = std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
        if listed.is_empty() {
            return std::env::home_dir()
                .map(|home| home.join(".kube/config"))
                .into_iter()
                .filter(|file| file.exists())
                .collect();
        }
        // As in kubectl, the list may name absent files. But it never falls through to another cluster.
        let present: Vec<PathBuf> = listed.iter().filter(|file| file.exists()).cloned().collect();
        if present.is_empty() { listed } else { present }
    }

    pub fn describe(&self) -> String {
        match self.files().as_slice() {
            [] => "the pod's service account".to_owned(),
            files => format!(
                "kubeconfig {}",
                files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(", ")
            ),
        }
    }

    fn context(&self) -> Option<&str> {
        self.context.as_deref().filter(|context| !context.is_empty())
    }

    pub async fn load(&self) -> Result<Config> {
        let files = self.files();
        if files.is_empty() {
            ensure!(self.context().is_none(), "--context needs a kubeconfig, and none was found");
            if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
                bail!("no cluster is configured: give --kubeconfig, set KUBECONFIG, or run in a pod");
            }
            return in_cluster().map_err(|error| anyhow!("{}: {}", self.describe(), causes(&error)));
        }
        let mut merged = Kubeconfig::default();
        for path in &files {
            let named = || format!("kubeconfig {}", path.display());
            merged = merged.merge(file::read(path).with_context(named)?).with_context(named)?;
        }
        if let Some(context) = self.context() {
            let exists = merged.contexts.iter().any(|named| named.name == context);
            ensure!(exists, "{} has no context {context:?}", self.describe());
            merged.current_context = Some(context.to_owned());
        }
        let config = current_config(merged).await;
        config.map_err(|error| anyhow!("{}: {}", self.describe(), causes(error.as_ref())))
    }
}

/// Every API server's certificate has the Service's name, but need not have the address that a pod is told.
/// A host name is verified as it is, since a proxy may route by it.
fn in_cluster() -> Result<Config, InClusterError> {
    let mut config = Config::incluster()?;
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    if host.parse::<IpAddr>().is_ok() {
        config.tls_server_name = Some("kubernetes.default.svc".to_owned());
    }
    Ok(config)
}

/// kube's own loader fails on a `NO_PROXY` that Go accepts, and has no way to leave the environment out.
async fn current_config(kubeconfig: Kubeconfig) -> Result<Config> {
    let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
    let name = current_context.context("failed to determine current context: give --context")?;
    let context = contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
    let context = context.with_context(|| format!("failed to load current context: {name}"))?;
    let cluster = clusters.into_iter().find(|named| named.name == context.cluster).and_then(|named| named.cluster);
    let cluster = cluster.with_context(|| format!("failed to load the cluster of context: {}", context.cluster))?;
    let user = auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());

    let server = cluster.server.as_deref().context("cluster url is missing on selected cluster")?;
    let user = user.and_then(|named| named.auth_info).unwrap_or_default();
    // As in client-go, a server without a scheme gets TLS if anything about TLS is given.
    let certificates_given = [
        &cluster.certificate_authority,
        &cluster.certificate_authority_data,
        &user.client_certificate,
        &user.client_certificate_data,
    ];
    let uses_tls = certificates_given.iter().any(|it| it.is_some()) || cluster.insecure_skip_tls_verify == Some(true);
    let scheme = if uses_tls { "https" } else { "http" };
    let server = if server.contains("://") { server.to_owned() } else { format!("{scheme}://{server}") };
    let mut config = Config::new(server.parse().context("failed to parse cluster url")?);
    let is_http = matches!(config.cluster_url.scheme_str(), Some("http" | "https"));
    ensure!(is_http, "the server {server} does not start with https://");

    let authority = cluster.certificate_authority_data.as_deref();
    if let Some(pem) = data_or_file("certificate-authority", authority, &cluster.certificate_authority).await? {
        let roots = certificates(&pem).context("the certificate authority is not PEM")?;
        config.root_cert = Some(roots.iter().map(|root| root.to_vec()).collect());
    }
    config.auth_info = if config.cluster_url.scheme_str() == Some("https") { user } else { without_credentials(user) };
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some((&cluster).try_into()?);
    }
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name;
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url)?;
    Ok(config)
}

/// As in kubectl, no credential goes without TLS. Impersonation stays, as a proxy would otherwise lend all its rights.
fn without_credentials(user: AuthInfo) -> AuthInfo {
    let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
    AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, ..AuthInfo::default() }
}
