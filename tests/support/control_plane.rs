//! A real etcd and kube-apiserver on loopback, with a blocking client.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use http_body_util::BodyExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::process::{Process, free_port, program, repository, within};

pub const MERGE: &str = "application/merge-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// A starting API server takes a whole core. Two at once would starve the kubelets of other tests.
static STARTING: Mutex<()> = Mutex::new(());

pub struct ControlPlane {
    pub runtime: Runtime,
    pub client: kube::Client,
    pub api_server: Process,
    pub etcd: Process,
    pub port: u16,
    flags: Vec<String>,
    dir: TempDir,
}

fn server(name: &str, dir: &Path) -> Command {
    let mut command = Command::new(repository().join("hack/server"));
    command.arg(name).arg(dir);
    command
}

pub fn connect(runtime: &Runtime, kubeconfig: &Path) -> Option<kube::Client> {
    runtime.block_on(async {
        let config = kube::Config::from_custom_kubeconfig(
            Kubeconfig::read_from(kubeconfig).ok()?,
            &KubeConfigOptions::default(),
        )
        .await;
        let mut config =
            config.ok().filter(|config| config.root_cert.as_ref().is_none_or(|certs| !certs.is_empty()))?;
        (config.default_retry, config.proxy_url) = (false, None);
        kube::Client::try_from(config).ok()
    })
}

impl ControlPlane {
    /// The flags are the API server's.
    pub fn start(flags: &[&str]) -> Self {
        let _alone = STARTING.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (dir, ports) = (TempDir::with_prefix("nodepulse-").unwrap(), [free_port(), free_port(), free_port()]);
        assert!(server("init", dir.path()).args(ports.map(|port| port.to_string())).status().unwrap().success());
        let etcd = Process::start(&mut server("etcd", dir.path()), dir.path().join("etcd.log"));
        let api_server =
            Process::start(server("kube-apiserver", dir.path()).args(flags), dir.path().join("kube-apiserver.log"));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        within(300.0, "the API server has made its certificate", || dir.path().join("certs/apiserver.key").exists());
        let client = connect(&runtime, &dir.path().join("kubeconfig")).unwrap();
        let flags = flags.iter().map(ToString::to_string).collect();
        let plane = Self { runtime, client, api_server, etcd, port: ports[0], flags, dir };
        plane.await_ready();
        plane
    }

    fn await_ready(&self) {
        let paths = ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-node-lease"];
        within(120.0, "the API server is ready", || {
            paths.iter().all(|path| self.call("GET", path, "", &Value::Null).0 == 200)
        });
    }

    /// After `etcd.kill()`.
    pub fn start_etcd(&mut self) {
        self.etcd = Process::start(&mut server("etcd", self.dir.path()), self.file("etcd.log"));
    }

    /// After `api_server.kill()`.
    pub fn start_api_server(&mut self) {
        self.api_server = Process::start(
            server("kube-apiserver", self.dir.path()).args(&self.flags),
            self.file("kube-apiserver.log"),
        );
        self.await_ready();
    }

    /// kube-controller-manager, with the two controllers that nodepulse replaces.
    pub fn stock(&self, flags: &[&str]) -> Process {
        Process::start(server("stock", self.dir.path()).args(flags), self.file("stock.log"))
    }

    /// The scheduler, and kube-controller-manager with all its other controllers.
    pub fn workload_controllers(&self) -> [Process; 2] {
        let _alone = STARTING.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let start = |name: &str| Process::start(&mut server(name, self.dir.path()), self.file(&format!("{name}.log")));
        let processes = [start("others"), start("kube-scheduler")];
        within(120.0, "the controllers run", || {
            self.find("/api/v1/namespaces/default/serviceaccounts/default").is_some()
        });
        processes
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.file("kubeconfig")
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let mut kubectl = Command::new(program("kubectl"));
        kubectl
            .current_dir(repository())
            .arg("--kubeconfig")
            .arg(self.kubeconfig())
            .arg("--cache-dir")
            .arg(self.file("cache"));
        let output = kubectl.args(arguments).output().unwrap();
        assert!(output.status.success(), "kubectl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The status is 0 if there was no answer. A body that is not JSON comes as a string.
    pub fn call(&self, method: &str, path: &str, content_type: &str, body: &Value) -> (u16, Value) {
        let bytes = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .header("user-agent", "test");
        let exchange = async {
            let reply = self.client.send(request.body(bytes.into()).unwrap()).await.ok()?;
            let (status, body) = (reply.status().as_u16(), reply.into_body().collect().await.ok()?.to_bytes());
            Some((status, serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into())))
        };
        let answer = self.runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), exchange).await });
        answer.ok().flatten().unwrap_or((0, Value::Null))
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Value {
        let (status, reply) = self.call(method, path, content_type, body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {reply}");
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, "", &Value::Null)
    }

    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        let (status, reply) = self.call("GET", path, "", &Value::Null);
        assert!([200, 404].contains(&status), "GET {path}: {status} {reply}");
        (status == 200).then_some(reply)
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: Value) -> Value {
        self.send("POST", collection, "application/json", &object)
    }

    #[track_caller]
    pub fn patch(&self, path: &str, content_type: &str, patch: Value) -> Value {
        self.send("PATCH", path, content_type, &patch)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.send("DELETE", &format!("{path}?gracePeriodSeconds=0"), "", &Value::Null);
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn condition(object: &Value, kind: &str) -> Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
        .cloned()
        .unwrap_or_default()
}
