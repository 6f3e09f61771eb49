//! `hack/binaries`, `hack/demo` and `hack/install`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::cluster::*;

/// Serves files by the last part of their path, and returns the base URL.
fn serve(files: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let name = head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            let (status, body) = std::fs::read(files.join(name)).map_or((404, Vec::new()), |body| (200, body));
            stream.write_all(&[format!("HTTP/1.0 {status} X\r\n\r\n").as_bytes(), &body].concat()).unwrap();
        }
    });
    url
}

fn shell(dir: &Path, script: &str) {
    assert!(Command::new("bash").current_dir(dir).args(["-ec", script]).status().unwrap().success());
}

#[test]
fn without_micromamba_releases_are_downloaded_and_a_wrong_checksum_installs_nothing() {
    let dir = TempDir::new().unwrap();
    shell(
        dir.path(),
        r#"mkdir tools assets
        for tool in bash uname mkdir rm mv ln chmod touch curl sha256sum cksum cut awk tar gzip; do ln -s "$(command -v $tool)" tools; done
        for program in kube-apiserver kube-controller-manager kube-scheduler kubectl; do
          echo $program >$program; sha256sum $program | cut -c -64 | tr -d '\n' >$program.sha256
        done
        for name in etcd-v3.5.16-linux-{amd64,arm64}; do
          mkdir $name; install /dev/null $name/etcd; install /dev/null $name/etcdctl; tar -czf $name.tar.gz $name
        done
        sha256sum ./*.tar.gz | sed 's,\./,,' >SHA256SUMS
        install /dev/null assets/kube-apiserver"#,
    );
    let url = serve(dir.path().to_owned());
    let binaries = |cache: &str| {
        let mut command = isolated(&repository().join("hack/binaries"));
        command.env("PATH", dir.path().join("tools")).env("NODEPULSE_CACHE", dir.path().join(cache));
        command.env("KUBERNETES_RELEASES", &url).env("ETCD_RELEASES", &url);
        command
    };
    let installed = output(&mut binaries("good"));
    let bin = Path::new(installed.out.trim());
    assert_eq!(std::fs::read_dir(bin).unwrap_or_else(|_| panic!("{installed:?}")).count(), 6);
    let mixed = PathBuf::from(output(binaries("good").env("KUBEBUILDER_ASSETS", dir.path().join("assets"))).out.trim());
    assert_eq!(
        ["kube-apiserver", "kubectl"].map(|name| mixed.join(name).read_link().unwrap()),
        [dir.path().join("assets/kube-apiserver"), bin.join("kubectl")]
    );

    for (tampered, named) in [("etcd*.gz", ".tar.gz has the checksum"), ("kubectl", "kubectl has the checksum")] {
        shell(dir.path(), &format!("echo extra | tee -a {tampered} >/dev/null"));
        let refused = output(&mut binaries("bad"));
        assert!(refused.code == 1 && refused.out.is_empty() && refused.err.contains(named), "{refused:?}");
    }
    assert_eq!(output(&mut binaries("good")).out, installed.out, "the cache needs no download");
}

#[test]
fn the_demo_tells_its_story_and_ctrl_c_leaves_nothing() {
    let (dir, logs) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    // Tests that a script starts in the background ignore SIGINT, and would hand that down.
    let mut command = Command::new("env");
    command.arg("--default-signal=INT").arg(repository().join("hack/demo")).arg("--keep");
    command.env("NODEPULSE", env!("CARGO_BIN_EXE_nodepulse")).env("TMPDIR", dir.path()).process_group(0);
    let mut demo = Process::start(&mut command, logs.path().join("demo.log"));
    within(240.0, "the story ends", || demo.log().contains("export KUBECONFIG=") || !demo.is_running());
    let group = rustix::process::Pid::from_raw(demo.id() as i32).unwrap();
    let interrupted = rustix::process::kill_process_group(group, Signal::INT);
    assert_eq!((demo.wait().code(), interrupted), (Some(130), Ok(())));
    assert!(rustix::process::test_kill_process_group(group).is_err() && dir.path().read_dir().unwrap().count() == 0);
    let story = [
        "Unknown in",
        "is Ready=Unknown",
        "unreachable:NoExecute",
        "+ 6s toleration",
        "being deleted",
        "still Ready=Unknown",
        "is Ready=True, its taints are gone",
        "db-0 is Ready on",
        "A Service has endpoints on",
    ];
    story.iter().for_each(|part| has(&demo.log(), part));
}

#[test]
fn one_command_installs_assist_and_never_touches_a_release_that_is_there() {
    let c = Cluster::with(
        kubelets(2)
            .run_all_pods(true)
            .label("kubernetes.io/arch", if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }),
    );
    let (_others, _controller, dist) = (c.workload_controllers(), c.controller(&[]), c.file("dist"));
    assert_eq!(crate::chart::helm(&["package", "deploy/chart", "--destination", dist.to_str().unwrap()]).code, 0);
    let install = |kubeconfig: &Path| {
        let mut command = Command::new(repository().join("hack/install"));
        output(command.arg("registry.example/nodepulse").env("KUBECONFIG", kubeconfig).env("DIST", &dist))
    };
    has(&install(&c.write_kubeconfig(json!({}), json!({"token": "wrong"}))).err, "cannot reach the cluster");
    let done = install(&c.kubeconfig());
    assert_eq!(done.code, 0, "{done:?}");
    let pods = c.kubectl(&["get", "pods", "-n", "kube-system", "-o", "jsonpath={..spec.containers[*].image} {..args}"]);
    ["registry.example/nodepulse:", "witness-controller"].iter().for_each(|part| has(&pods, part));
    has(&install(&c.kubeconfig()).err, "is installed already");
}
