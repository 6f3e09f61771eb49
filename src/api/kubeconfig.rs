//! Finds the cluster and its credentials.

mod file;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::base::text::causes;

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

    pub async fn load(&self) -> Result<Config> {
        let files = self.files();
        if files.is_empty() {
            ensure!(self.context.is_none(), "--context needs a kubeconfig, and none was found");
            if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
                bail!("no cluster is configured: give --kubeconfig, set KUBECONFIG, or run in a pod");
            }
            return Config::incluster().map_err(|error| anyhow!("{}: {}", self.describe(), causes(&error)));
        }
        let mut merged = Kubeconfig::default();
        for path in &files {
            let named = || format!("kubeconfig {}", path.display());
            merged = merged.merge(file::read(path).with_context(named)?).with_context(named)?;
        }
        if let Some(context) = &self.context {
            ensure!(
                merged.contexts.iter().any(|named| named.name == *context),
                "{} has no context {context:?}",
                self.describe()
            );
        }
        let names_proxy = merged
            .clusters
            .iter()
            .filter_map(|named| named.cluster.as_ref())
            .any(|cluster| cluster.proxy_url.is_some());
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = Config::from_custom_kubeconfig(merged, &options).await;
        let mut config = config.map_err(|error| anyhow!("{}: {}", self.describe(), causes(&error)))?;
        let has_scheme = matches!(config.cluster_url.scheme_str(), Some("http" | "https"));
        ensure!(has_scheme, "{}: the server {} does not start with https://", self.describe(), config.cluster_url);
        // As in kubectl, HTTPS_PROXY does not apply to this machine.
        if !names_proxy && config.cluster_url.host().is_some_and(is_loopback) {
            config.proxy_url = None;
        }
        Ok(config)
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}
