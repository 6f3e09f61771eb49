//! Kubeconfigs, proxies and credentials that kubectl accepts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use nodepulse::sim::{Fault, Sim};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SigningKey};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::*;
use crate::proxy::Proxy;

/// A proxy that tunnels to the API server's port, whatever host is asked for. Returns its port and a count of tunnels.
fn tunnel(to: u16, handshake: fn(&mut TcpStream)) -> (u16, Arc<AtomicUsize>) {
    let (listener, opened) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicUsize>::default());
    let result = (listener.local_addr().unwrap().port(), opened.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", to)) else { return };
            handshake(&mut client);
            opened.fetch_add(1, Ordering::Relaxed);
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    result
}

/// The login that `http_connect` and `socks5` expect.
const PROXY_LOGIN: &str = "me:p%40ss";

fn http_connect(client: &mut TcpStream) {
    let head: Vec<String> =
        BufReader::new(&*client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let login = format!("Proxy-Authorization: Basic {}", BASE64_STANDARD.encode("me:p@ss"));
    assert!(head.is_empty() || head[0].starts_with("CONNECT ") && head.contains(&login), "{head:?}");
    let _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
}

fn socks5(client: &mut TcpStream) {
    let steps: [(&[u8], &[u8]); 3] = [
        (b"\x05\x01\x02", b"\x05\x02"),
        (b"\x01\x02me\x04p@ss", b"\x01\x00"),
        (b"\x05\x01\x00\x03\x09localhost\x00\x01", b"\x05\x00\x00\x01\0\0\0\0\0\0"),
    ];
    for (expected, reply) in steps {
        let mut request = vec![0; expected.len()];
        client.read_exact(&mut request).unwrap();
        assert_eq!(request, expected);
        client.write_all(reply).unwrap();
    }
}

fn status(kubeconfig: &Path) -> Command {
    let mut command = binary();
    command.arg("status").env("KUBECONFIG", kubeconfig);
    command
}

/// Runs every case before it fails, so that one cluster shows them all.
#[track_caller]
fn all_work<const N: usize>(cases: [(&str, &mut Command); N]) {
    let results = cases.map(|(name, command)| (name, output(command)));
    let failed: Vec<_> = results.iter().filter(|(_, result)| !result.out.contains("3 nodes")).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

fn edited(kubeconfig: PathBuf, edit: impl FnOnce(&mut Value)) -> PathBuf {
    let mut config = serde_json::from_slice(&std::fs::read(&kubeconfig).unwrap()).unwrap();
    edit(&mut config);
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    kubeconfig
}

/// A plugin whose script may call `answer` with the JSON of a status.
fn plugin(script: &str) -> Value {
    let version = "client.authentication.k8s.io/v1beta1";
    let answer = format!(r#"printf '{{"apiVersion":"{version}","kind":"ExecCredential","status":%s}}' "$1""#);
    json!({"apiVersion": version, "command": "sh", "args": ["-c", format!("answer() {{ {answer}; }}; {script}")]})
}

/// A plugin that runs `first` once and `later` from then on. `runs` gets a line for each run.
fn changing_plugin(runs: &Path, first: &str, later: &str) -> Value {
    let runs = runs.display();
    plugin(&format!("echo >>{runs}; if [ $(wc -l <{runs}) = 1 ]; then {first}; else {later}; fi"))
}

fn answer(status: Value) -> String {
    format!("answer '{status}'")
}

/// A script that waits for a child, whose process id goes to `file`.
fn hang(file: &Path) -> String {
    format!("sleep 200 & echo $! >{}; wait", file.display())
}

fn lines(file: &Path) -> Vec<String> {
    std::fs::read_to_string(file).unwrap_or_default().lines().map(str::to_owned).collect()
}

#[track_caller]
fn await_killed(pid_file: &Path) {
    let stat = format!("/proc/{}/stat", lines(pid_file)[0]);
    until("the plugin's child has gone", || !std::fs::read_to_string(&stat).is_ok_and(|stat| stat.contains(") S ")));
}

/// A cluster of three nodes that takes client certificates.
struct Certifying {
    c: Cluster,
    authority: CertifiedIssuer<'static, KeyPair>,
    _dir: TempDir,
}

struct Identity {
    certificate: String,
    key: String,
}

impl Certifying {
    fn start() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let authority = CertifiedIssuer::self_signed(params, key).unwrap();
        let dir = TempDir::new().unwrap();
        std::fs::write(dir.path().join("ca.crt"), authority.pem()).unwrap();
        let plane = ControlPlane::start(&[&format!("--client-ca-file={}/ca.crt", dir.path().display())]);
        let sim = plane.runtime.block_on(Sim::start(plane.client.clone(), kubelets(3))).unwrap();
        Self { c: Cluster { sim, plane }, authority, _dir: dir }
    }

    fn sign(&self, group: &str, key: &KeyPair) -> Vec<u8> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "somebody");
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.signed_by(key, &self.authority).unwrap().der().to_vec()
    }

    fn issue(&self, group: &str) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: pem(&self.sign(group, &key)), key: key.serialize_pem() }
    }

    /// rcgen makes only version 3, so the version field is cut out and the rest is signed again.
    fn issue_v1_to_an_admin(&self) -> Identity {
        const VERSION_3: &[u8] = b"\xa0\x03\x02\x01\x02";
        const ECDSA_WITH_SHA256: &[u8] = b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02";
        let sequence = |content: &[u8]| match u8::try_from(content.len()) {
            Ok(length) => [&[0x30, 0x81, length], content].concat(),
            Err(_) => [&[0x30, 0x82], &(content.len() as u16).to_be_bytes(), content].concat(),
        };
        let key = KeyPair::generate().unwrap();
        let v3 = self.sign("system:masters", &key);
        let start = v3.windows(VERSION_3.len()).position(|bytes| bytes == VERSION_3).unwrap() + VERSION_3.len();
        let end = v3.windows(ECDSA_WITH_SHA256.len()).rposition(|bytes| bytes == ECDSA_WITH_SHA256).unwrap();
        let signed = sequence(&v3[start..end]);
        let signature = self.authority.key().sign(&signed).unwrap();
        let bit_string = [&[0x03, signature.len() as u8 + 1, 0], signature.as_slice()].concat();
        let v1 = sequence(&[&signed, ECDSA_WITH_SHA256, &bit_string].concat());
        Identity { certificate: pem(&v1), key: key.serialize_pem() }
    }
}

fn pem(der: &[u8]) -> String {
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der))
}

impl Identity {
    fn user(&self) -> Value {
        let [certificate, key] = [&self.certificate, &self.key].map(|pem| BASE64_STANDARD.encode(pem));
        json!({"client-certificate-data": certificate, "client-key-data": key})
    }

    fn status(&self) -> Value {
        json!({"clientCertificateData": self.certificate, "clientKeyData": self.key})
    }
}

fn admin_token(c: &Cluster, service_account: &str) -> String {
    c.kubectl(&["create", "serviceaccount", service_account, "-n", "kube-system"]);
    c.kubectl(&[
        "create",
        "clusterrolebinding",
        service_account,
        "--clusterrole=cluster-admin",
        &format!("--serviceaccount=kube-system:{service_account}"),
    ]);
    c.token_of(service_account)
}

#[test]
fn a_proxy_url_is_used() {
    let c = Cluster::of(3);
    let (port, tunnels) = tunnel(c.port, http_connect);
    // Nothing listens on the server's stated port, so only the tunnel leads there.
    let cluster = json!({"server": format!("https://localhost:{}", free_port()), "tls-server-name": "127.0.0.1", "proxy-url": format!("http://{PROXY_LOGIN}@127.0.0.1:{port}")});
    let _controller =
        c.launch(&c.write_kubeconfig(cluster, json!({"token": admin_token(&c, "tunnelled")})), &[]).ready();
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    assert!(tunnels.load(Ordering::Relaxed) > 0);
}

#[test]
fn a_rotated_token_file_is_read_again() {
    let c = Cluster::of(3);
    let file = c.file("token");
    std::fs::write(&file, admin_token(&c, "old") + "\n").unwrap();
    let _controller = c.launch(&c.write_kubeconfig(json!({}), json!({"tokenFile": file})), &QUICK_ELECTION).ready();
    std::fs::write(&file, admin_token(&c, "new") + "\r\n").unwrap();
    c.kubectl(&["delete", "clusterrolebinding", "old"]);
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
}

#[test]
fn the_proxy_is_chosen_as_kubectl_chooses_it() {
    let c = Cluster::of(3);
    let user = json!({"token": admin_token(&c, "tunnelled")});
    let http = format!("{PROXY_LOGIN}@127.0.0.1:{}", tunnel(c.port, http_connect).0);
    let socks = format!("socks5://{PROXY_LOGIN}@127.0.0.1:{}", tunnel(c.port, socks5).0);
    let dead = format!("http://127.0.0.1:{}", free_port());
    let hidden = |server: &str, proxy: &str| {
        let cluster = json!({"server": server, "tls-server-name": "127.0.0.1", "proxy-url": proxy});
        status(&c.write_kubeconfig(cluster, user.clone()))
    };
    let (remote, local) = ("https://api.nodepulse.invalid", format!("https://localhost:{}", free_port()));
    let beside_another = edited(c.write_kubeconfig(json!({}), user.clone()), |config| {
        let other = json!({"name": "other", "cluster": {"server": local, "proxy-url": dead}});
        config["clusters"].as_array_mut().unwrap().push(other);
    });
    let url = format!("http://{http}");
    all_work([
        ("odd entries", hidden(remote, "").env("HTTPS_PROXY", &url).env("NO_PROXY", ",a.example, ,b c,")),
        ("lower case", hidden(remote, "").env("HTTPS_PROXY", "").env("https_proxy", &url).env("no_proxy", " ")),
        ("no scheme", hidden(remote, "").env("HTTPS_PROXY", &http)),
        ("NO_PROXY beside proxy-url", hidden(&local, &url).env("NO_PROXY", "*").env("HTTPS_PROXY", &dead)),
        ("another cluster's proxy-url", status(&beside_another).env("HTTPS_PROXY", &dead)),
        ("SOCKS", &mut hidden("https://localhost:1", &socks)),
    ]);
}

#[test]
fn an_empty_field_or_file_is_as_good_as_none() {
    let c = Cluster::of(3);
    let token = admin_token(&c, "reader");
    let mut exec = plugin(&format!(r#"[ "${{EMPTY-unset}}" = "" ] && {}"#, answer(json!({"token": token}))));
    exec["env"] = json!([{"name": "EMPTY", "value": ""}]);
    let beside_exec = c.write_kubeconfig(json!({}), json!({"token": "", "exec": exec}));
    exec["interactiveMode"] = "".into();
    let mut user = json!({"exec": exec, "auth-provider": null});
    for field in ["tokenFile", "username", "password", "as", "client-certificate", "client-key", "client-key-data"] {
        user[field] = "".into();
    }
    let cluster = json!({"certificate-authority-data": "", "tls-server-name": "", "proxy-url": ""});
    let all_empty = edited(c.write_kubeconfig(cluster, user), |config| {
        config["contexts"].as_array_mut().unwrap().push(json!({"name": "unused", "context": {"user": "test"}}));
    });
    let authority = BASE64_STANDARD.encode(std::fs::read(c.file("certs/apiserver.crt")).unwrap());
    let wrapped = format!("{}\n{}\n", &authority[..64], &authority[64..]);
    let wrapped = json!({"certificate-authority": "", "certificate-authority-data": wrapped});
    let wrapped = c.write_kubeconfig(wrapped, json!({"token": token, "tokenFile": "absent"}));
    for (name, content) in [("blank", ""), ("comment", "# nothing\n"), ("first", "kind: ''\ncurrent-context: ''\n")] {
        std::fs::write(c.file(name), content).unwrap();
    }
    let merged = ["absent", "blank", "comment", "first", "kubeconfig"].map(|name| c.file(name));
    all_work([
        ("an empty token", &mut status(&beside_exec)),
        ("every field", &mut status(&all_empty)),
        ("wrapped base64", &mut status(&wrapped)),
        ("merged files", &mut status(std::env::join_paths(merged).unwrap().as_ref())),
        ("an empty flag", status(&c.kubeconfig()).arg("--context=")),
    ]);
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let dir = TempDir::new().unwrap();
    let identity = rcgen::generate_simple_self_signed([]).unwrap();
    let mismatched = Identity { certificate: identity.cert.pem(), key: KeyPair::generate().unwrap().serialize_pem() };
    let absent = json!({"command": "nodepulse-absent", "installHint": "Ask your admin."});
    for (proxy, user, words) in [
        ("", json!({"token": "secret\nsecret"}), "the token has a line break"),
        ("", json!({"auth-provider": {"name": "gcp"}}), "use the exec plugin gke-gcloud-auth-plugin"),
        ("", json!({"auth-provider": {"name": "oidc"}}), "run any kubectl command first"),
        ("", json!({"exec": absent}), "plugin nodepulse-absent was not found: Ask your admin."),
        ("", json!({"exec": plugin("answer {}")}), "it needs a token, or both a certificate and its key"),
        ("", mismatched.user(), "the client key does not belong to the client certificate"),
        ("ftp://me:secret@127.0.0.1:1", json!({}), "write it as http://, https:// or socks5://HOST:PORT"),
    ] {
        let result = output(&mut status(&serverless_kubeconfig(dir.path(), proxy, user)));
        assert!(result.code == 1 && result.err.contains(words) && !result.err.contains("secret"), "{result:?}");
    }
}

fn serverless_kubeconfig(dir: &Path, proxy: &str, user: Value) -> PathBuf {
    let server = format!("https://127.0.0.1:{}", free_port());
    let config = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server, "insecure-skip-tls-verify": true, "proxy-url": proxy}}],
        "users": [{"name": "test", "user": user}],
    });
    std::fs::write(dir.join("config"), config.to_string()).unwrap();
    dir.join("config")
}

#[test]
fn an_x509_v1_client_certificate_works() {
    let certifying = Certifying::start();
    let (c, identity) = (&certifying.c, certifying.issue_v1_to_an_admin());
    let proxy = format!("http://{PROXY_LOGIN}@127.0.0.1:{}", tunnel(c.port, http_connect).0);
    let with = |cluster, user| status(&c.write_kubeconfig(cluster, user));
    let mut beside_a_plugin = identity.user();
    beside_a_plugin["exec"] = plugin("exit 1");
    all_work([
        ("in the kubeconfig", &mut with(json!({}), identity.user())),
        ("through a proxy", &mut with(json!({"proxy-url": proxy}), identity.user())),
        ("from a plugin", &mut with(json!({}), json!({"exec": plugin(&answer(identity.status()))}))),
        ("beside a plugin", &mut with(json!({}), beside_a_plugin)),
    ]);
}

#[test]
fn a_plugin_runs_again_only_when_its_token_has_expired() {
    let c = Cluster::of(3);
    c.kubectl(&["create", "serviceaccount", "powerless", "-n", "kube-system"]);
    let (runs, powerless, admin) = (c.file("runs"), c.token_of("powerless"), admin_token(&c, "third"));
    // The first two tokens get 403 and never 401, so only their stated ends bring the next.
    let script = format!(
        r#"now=$(date +%s); end=$((now + 4)); echo $now $end >>{runs}; sleep 0.2
           if [ $(wc -l <{runs}) -lt 3 ]; then token={powerless}; else token={admin}; fi
           answer "{{\"token\":\"$token\",\"expirationTimestamp\":\"$(date -u -d @$end +%FT%TZ)\"}}""#,
        runs = runs.display()
    );
    let _controller = c.launch(&c.write_kubeconfig(json!({}), json!({"exec": plugin(&script)})), &[]).ready();
    let runs = lines(&runs);
    let spans: Vec<(&str, &str)> = runs.iter().map(|line| line.split_once(' ').unwrap()).collect();
    assert!(spans.len() >= 3 && spans.windows(2).all(|pair| pair[1].0 >= pair[0].1), "{runs:?}");
}

#[test]
fn a_plugin_that_the_users_kuberc_does_not_list_is_not_run() {
    let c = Cluster::of(1);
    let runs = c.file("runs");
    let script = format!("echo >>{}; {}", runs.display(), answer(json!({"token": admin_token(&c, "listed")})));
    let kubeconfig = c.write_kubeconfig(json!({}), json!({"exec": plugin(&script)}));
    let with = |listed: &str| {
        let text = format!("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [{{name: {listed}}}]");
        std::fs::write(c.file("kuberc"), text).unwrap();
        output(status(&kubeconfig).env("KUBERC", c.file("kuberc")))
    };
    has(&with("aws").err, "credentialPluginAllowlist does not name it");
    assert!(!runs.exists());
    assert_eq!(with("sh").code, 0);
}

#[test]
fn no_credential_is_sent_without_tls() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    let with = |scheme: &str, user| {
        let cluster = json!({"server": format!("{scheme}127.0.0.1:{}", proxy.port), "certificate-authority": ""});
        status(&c.write_kubeconfig(cluster, user))
    };
    all_work([
        ("a token", &mut with("http://", json!({"token": "precious"}))),
        ("no scheme", &mut with("", json!({"token": "precious"}))),
        ("a password", &mut with("http://", json!({"username": "me", "password": "precious"}))),
        ("a plugin", &mut with("http://", json!({"exec": plugin(&answer(json!({"token": "precious"})))}))),
    ]);
    assert_eq!(proxy.count(|seen| !seen.authorization.is_empty()), 0);
}

#[test]
fn a_plugin_runs_again_after_a_401_and_when_its_certificate_has_expired() {
    let certifying = Certifying::start();
    let (c, runs) = (&certifying.c, certifying.c.file("runs"));
    let admin = answer(certifying.issue("system:masters").status());
    let changing = |first: Value, later: &str| {
        std::fs::write(&runs, "").unwrap();
        c.write_kubeconfig(json!({}), json!({"exec": changing_plugin(&runs, &answer(first), later)}))
    };
    all_work([("a refused token", &mut status(&changing(json!({"token": "revoked"}), &admin)))]);
    assert_eq!(lines(&runs).len(), 2);
    let result = output(&mut status(&changing(json!({"token": "revoked"}), "exit 7")));
    has(&result.err, "its credential plugin sh failed: exit status: 7 (HTTP 401)");

    // This certificate gets 403 and never 401, so only its stated end brings the next.
    let mut powerless = certifying.issue("nobody").status();
    powerless["expirationTimestamp"] = json!(chrono::Utc::now() + chrono::TimeDelta::seconds(2));
    let _controller = c.launch(&changing(powerless, &admin), &[]).ready();
    assert_eq!(lines(&runs).len(), 2);
}

#[test]
fn a_plugin_that_hangs_stops_nothing_while_the_server_takes_the_old_token() {
    let c = Cluster::of(3);
    let (runs, child) = (c.file("runs"), c.file("child"));
    let expired = json!({"token": admin_token(&c, "patient"), "expirationTimestamp": chrono::Utc::now()});
    let user = json!({"exec": changing_plugin(&runs, &answer(expired), &hang(&child))});
    let mut controller = c.launch(&c.write_kubeconfig(json!({}), user), &QUICK_ELECTION).ready();
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    assert_eq!(lines(&runs).len(), 2);
    assert_eq!(controller.terminate(), Some(0));
    await_killed(&child);
}

#[test]
fn a_signal_ends_a_daemon_whose_plugin_hangs_at_start() {
    for daemon in [&["run"][..], &["etcd", "run", "--endpoints=127.0.0.1:1"]] {
        for signal in [Signal::TERM, Signal::INT] {
            let dir = TempDir::new().unwrap();
            let child = dir.path().join("child");
            let kubeconfig = serverless_kubeconfig(dir.path(), "", json!({"exec": plugin(&hang(&child))}));
            let mut command = binary();
            command.args(daemon).arg(format!("--listen=127.0.0.1:{}", free_port())).env("KUBECONFIG", kubeconfig);
            let mut process = Process::start(&mut command, dir.path().join("log"));
            until("the plugin runs", || !lines(&child).is_empty());
            process.signal(signal);
            within(20.0, "the daemon ends", || !process.is_running());
            assert_eq!(process.wait().code(), Some(0), "{daemon:?}");
            await_killed(&child);
        }
    }
}

#[test]
fn a_server_without_a_scheme_gets_tls_from_its_authority() {
    let c = Cluster::of(1);
    let kubeconfig = std::fs::read_to_string(c.kubeconfig()).unwrap().replace("https://", "");
    std::fs::write(c.file("no-scheme"), kubeconfig).unwrap();
    has(&output(c.command(&["status"]).env("KUBECONFIG", c.file("no-scheme"))).out, "1 node Ready");
}
