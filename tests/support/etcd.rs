//! A real etcd cluster on loopback. Member N is `etcd-N` at 127.0.0.N, so each can have a host of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::control_plane::items;
use super::etcd_client::{Kv, Writer};
use super::process::{Process, free_port, program, until};

/// Losing a disk is no part of any test, and a busy machine must not cause an election.
pub const FOR_TESTS: [&str; 2] = ["--unsafe-no-fsync", "--election-timeout=3000"];

pub struct Member {
    pub url: String,
    peer_url: String,
    pub process: Option<Process>,
}

pub struct Etcd {
    pub members: BTreeMap<u8, Member>,
    pub runtime: Runtime,
    tls: bool,
    flags: Vec<String>,
    /// Each member has a disk of its own.
    small_disks: bool,
    programs: PathBuf,
    dir: TempDir,
}

/// An authority, and certificates with the names and uses that kubeadm gives them.
pub fn write_certificates(dir: &Path) {
    let named = |name: &str, hosts: Vec<String>| {
        let mut params = CertificateParams::new(hosts).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let (mut authority, key) = (named("etcd-ca", vec![]), KeyPair::generate().unwrap());
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    std::fs::write(dir.join("ca.crt"), authority.self_signed(&key).unwrap().pem()).unwrap();
    let issuer = Issuer::new(authority, key);
    for name in ["server", "peer", "healthcheck-client"] {
        let serves = name != "healthcheck-client";
        let mut params = named(name, (1..10).filter(|_| serves).map(|number| format!("127.0.0.{number}")).collect());
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        params.extended_key_usages.extend(serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        let key = KeyPair::generate().unwrap();
        std::fs::write(dir.join(format!("{name}.crt")), params.signed_by(&key, &issuer).unwrap().pem()).unwrap();
        std::fs::write(dir.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}

impl Etcd {
    pub fn of(voters: u8) -> Self {
        Self::start(voters, false, &FOR_TESTS)
    }

    /// Member 1 leads.
    pub fn start(voters: u8, tls: bool, flags: &[&str]) -> Self {
        Self::start_on(voters, tls, flags, false)
    }

    /// Each member's disk has 3 MiB free, and 8 MiB of live data beside more that could be freed.
    pub fn on_full_disks() -> Self {
        let etcd = Self::start_on(3, false, &FOR_TESTS, true);
        (0..8).for_each(|number| etcd.put(&format!("kept/{number}"), 1 << 20).unwrap());
        etcd.fragment(24);
        for number in 1..=3 {
            let mut ballast = std::fs::File::create(etcd.ballast(number)).unwrap();
            assert!(std::io::copy(&mut std::io::repeat(0), &mut ballast).is_err());
            ballast.set_len(ballast.metadata().unwrap().len() - (3 << 20)).unwrap();
        }
        etcd
    }

    /// The file that fills a member's disk, which only its own mount namespace shows.
    pub fn ballast(&self, number: u8) -> PathBuf {
        let process = self.members[&number].process.as_ref().unwrap().id();
        format!("/proc/{process}/cwd/disk/ballast").into()
    }

    fn start_on(voters: u8, tls: bool, flags: &[&str], small_disks: bool) -> Self {
        let mut etcd = Self {
            members: BTreeMap::new(),
            runtime: tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap(),
            tls,
            small_disks,
            flags: flags.iter().map(ToString::to_string).collect(),
            programs: program("etcd").parent().unwrap().to_owned(),
            dir: TempDir::with_prefix("nodepulse-etcd-").unwrap(),
        };
        write_certificates(etcd.dir.path());
        (1..=voters).for_each(|number| etcd.reserve(number));
        (1..=voters).for_each(|number| etcd.launch(number, "new"));
        (1..=voters).for_each(|number| etcd.await_serving(number));
        etcd.lead_from(1);
        etcd
    }

    fn reserve(&mut self, number: u8) {
        let url = || format!("http{}://127.0.0.{number}:{}", if self.tls { "s" } else { "" }, free_port());
        self.members.insert(number, Member { url: url(), peer_url: url(), process: None });
    }

    fn launch(&mut self, number: u8, state: &str) {
        let (Member { url, peer_url, .. }, name) = (&self.members[&number], format!("etcd-{number}"));
        let peers: Vec<String> =
            self.members.iter().map(|(number, it)| format!("etcd-{number}={}", it.peer_url)).collect();
        let mut command = Command::new(self.programs.join("etcd"));
        if self.small_disks {
            let script =
                r#"mkdir -p disk && mount -t tmpfs -o size=200m none disk && exec "$0" --data-dir=disk/data "$@""#;
            command = Command::new("unshare");
            command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(self.programs.join("etcd"));
        }
        command.env_clear().env("ETCD_UNSUPPORTED_ARCH", "arm64").current_dir(self.dir.path()).args(&self.flags);
        command.args(["--name", &name, "--initial-cluster", &peers.join(","), "--initial-cluster-state", state]);
        command.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
        command.args(["--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url]);
        for (side, file) in [("", "server"), ("peer-", "peer")].into_iter().filter(|_| self.tls) {
            let flags =
                [format!("cert-file={file}.crt"), format!("key-file={file}.key"), "trusted-ca-file=ca.crt".into()];
            command.args(flags.map(|flag| format!("--{side}{flag}"))).arg(format!("--{side}client-cert-auth"));
        }
        let process = Process::start(&mut command, self.file(&format!("{name}.log")));
        self.members.get_mut(&number).unwrap().process = Some(process);
    }

    fn await_serving(&self, number: u8) {
        until("the member serves", || self.try_ctl(number, &["get", "--consistency=s", "key"]).is_ok());
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// What nodepulse and etcdctl need to reach one member.
    pub fn flags_for(&self, number: u8) -> Vec<String> {
        let files = [("cacert", "ca.crt"), ("cert", "healthcheck-client.crt"), ("key", "healthcheck-client.key")];
        let tls = files
            .into_iter()
            .filter(|_| self.tls)
            .map(|(flag, file)| format!("--{flag}={}", self.file(file).display()));
        tls.chain([format!("--endpoints={}", self.members[&number].url)]).collect()
    }

    pub fn etcdctl(&self, number: u8) -> Command {
        let mut command = Command::new(self.programs.join("etcdctl"));
        command.env_clear().args(self.flags_for(number));
        command
    }

    pub fn try_ctl(&self, number: u8, arguments: &[&str]) -> Result<String, String> {
        let output = self.etcdctl(number).args(arguments).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if output.status.success() { Ok(out) } else { Err(err) }
    }

    #[track_caller]
    pub fn ctl_json(&self, number: u8, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.try_ctl(number, &[arguments, &["-w", "json"]].concat()).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn status(&self, number: u8) -> Value {
        self.ctl_json(number, &["endpoint", "status"])[0]["Status"].take()
    }

    pub fn id(&self, number: u8) -> u64 {
        self.status(number)["header"]["member_id"].as_u64().unwrap()
    }

    pub fn size(&self, number: u8) -> u64 {
        self.status(number)["dbSize"].as_u64().unwrap()
    }

    pub fn leads(&self, number: u8) -> bool {
        let status = self.status(number);
        status["leader"] == status["header"]["member_id"]
    }

    pub fn lead_from(&self, number: u8) {
        until("the member leads", || {
            let leader = self.members.keys().find(|other| **other != number && self.leads(**other));
            leader.map(|leader| self.try_ctl(*leader, &["move-leader", &format!("{:x}", self.id(number))]));
            self.leads(number)
        });
    }

    /// Sorted names, with a `?` after each learner's.
    pub fn roster(&self, through: u8) -> Vec<String> {
        let name = |it: &Value| {
            format!("{}{}", it["name"].as_str().unwrap_or(""), if it["isLearner"] == true { "?" } else { "" })
        };
        let mut names: Vec<String> =
            items(&self.ctl_json(through, &["member", "list"])["members"]).iter().map(name).collect();
        names.sort();
        names
    }

    /// Through member 1. etcd refuses this for its first seconds.
    pub fn add_unstarted_learner(&mut self, number: u8) {
        self.reserve(number);
        let peer = format!("--peer-urls={}", self.members[&number].peer_url);
        until("etcd takes a learner", || self.try_ctl(1, &["member", "add", "new", "--learner", &peer]).is_ok());
    }

    /// Also starts a member again that was killed.
    pub fn start_member(&mut self, number: u8) {
        self.launch(number, "existing");
        self.await_serving(number);
    }

    pub fn kill(&mut self, number: u8) {
        self.members.get_mut(&number).unwrap().process = None;
    }

    pub fn kv(&self, number: u8) -> Kv {
        let (read, _inside) = (|name: &str| std::fs::read(self.file(name)).unwrap(), self.runtime.enter());
        let mut endpoint = Endpoint::from_shared(self.members[&number].url.clone()).unwrap();
        if self.tls {
            let identity = Identity::from_pem(read("healthcheck-client.crt"), read("healthcheck-client.key"));
            let config =
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read("ca.crt"))).identity(identity);
            endpoint = endpoint.tls_config(config).unwrap();
        }
        Kv(endpoint.connect_lazy())
    }

    pub fn put(&self, key: &str, bytes: usize) -> Result<(), String> {
        self.runtime.block_on(self.kv(1).put(key, bytes))
    }

    /// Until NOSPACE, with values so small that defragmentation alone frees little.
    /// Up to a fifth of the full file is free pages. Give nodepulse a lower `--quota` if it must find them too few.
    pub fn fill(&self) {
        let kv = self.kv(1);
        let refusal =
            (0..10_000).find_map(|number| self.runtime.block_on(kv.put(&format!("filler/{number}"), 40 << 10)).err());
        assert!(refusal.unwrap().contains("space exceeded"));
    }

    pub fn delete_under(&self, prefix: &str) {
        self.runtime.block_on(self.kv(1).delete_under(prefix));
    }

    pub fn compact(&self) {
        let revision = self.status(1)["header"]["revision"].to_string();
        self.try_ctl(1, &["compact", "--physical", "--command-timeout=2m", &revision]).unwrap();
    }

    /// Leaves that much free space in every member's file.
    pub fn fragment(&self, mib: u64) {
        (0..mib).for_each(|number| self.put(&format!("filler/{number}"), 1 << 20).unwrap());
        self.delete_under("filler");
        self.compact();
        // The size in use follows only after further writes.
        until("the free space shows", || {
            self.put("nudge", 1).unwrap();
            let free = |it: Value| it["dbSize"].as_u64().unwrap() - it["dbSizeInUse"].as_u64().unwrap();
            self.members.keys().all(|number| free(self.status(*number)) >= (mib << 20) * 9 / 10)
        });
    }

    /// One for each member.
    pub fn writers(&self) -> Vec<Writer> {
        let start = |number: &u8| Writer::start(&self.runtime, self.kv(*number), format!("written/{number}"));
        self.members.keys().map(start).collect()
    }

    #[track_caller]
    pub fn assert_nothing_lost(&self, writers: &[Writer], members: &[u8]) {
        let mut acknowledged = Vec::new();
        for writer in writers {
            writer.stop();
            acknowledged
                .extend(writer.writes.lock().unwrap().iter().filter(|it| it.acknowledged).map(|it| it.key.clone()));
        }
        assert!(acknowledged.len() > 20, "only {} writes were acknowledged", acknowledged.len());
        for number in members {
            let stored = self.runtime.block_on(self.kv(*number).keys_under("written"));
            assert_eq!(acknowledged.iter().find(|key| !stored.contains(*key)), None, "lost on member {number}");
        }
    }
}
