//! Kubeconfigs with a proxy, or with credentials that change.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nodepulse::sim::Fault;
use serde_json::json;

use crate::cluster::*;
use crate::proxy::Proxy;

/// An HTTP proxy that tunnels to the API server's port, whatever host is asked for. Returns its port and a count of tunnels.
fn tunnel(to: u16) -> (u16, Arc<AtomicUsize>) {
    let (listener, opened) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicUsize>::default());
    let result = (listener.local_addr().unwrap().port(), opened.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let Ok(server) = TcpStream::connect(("127.0.0.1", to)) else { return };
            assert!(head[0].starts_with("CONNECT localhost:"));
            opened.fetch_add(1, Ordering::Relaxed);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    result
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
    let (port, tunnels) = tunnel(c.port);
    // Nothing listens on the server's stated port, so only the tunnel leads there.
    let cluster = json!({"server": format!("https://localhost:{}", free_port()), "tls-server-name": "127.0.0.1", "proxy-url": format!("http://127.0.0.1:{port}")});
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
fn an_exec_credential_is_renewed_before_it_expires() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    // Each token is the second in which it expires. The client renews a minute ahead.
    let script = r#"end=$(($(date +%s) + 63)); printf '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"%s","expirationTimestamp":"%s"}}' $end "$(date -u -d @$end +%FT%TZ)""#;
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    let _controller = c
        .launch(
            &c.write_kubeconfig(json!({"server": format!("http://127.0.0.1:{}", proxy.port)}), json!({"exec": exec})),
            &[],
        )
        .ready();
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    let (first, verdict) = (&proxy.seen(|_| true)[0], &proxy.seen(|seen| seen.is_verdict())[0]);
    assert!(first.authorization.starts_with("Bearer ") && verdict.authorization > first.authorization);
}
