//! Child processes that end with their test.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use rustix::process::Signal;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A program of the pinned control plane.
pub fn program(name: &str) -> PathBuf {
    let found = Command::new(repository().join("hack/binaries")).stderr(Stdio::inherit()).output().unwrap();
    assert!(found.status.success(), "hack/binaries failed");
    Path::new(String::from_utf8(found.stdout).unwrap().trim()).join(name)
}

/// A program that `hack/tool` provides.
pub fn tool(name: &str) -> PathBuf {
    let found = Command::new(repository().join("hack/tool")).arg(name).stderr(Stdio::inherit()).output().unwrap();
    assert!(found.status.success(), "hack/tool {name} failed");
    String::from_utf8(found.stdout).unwrap().trim().into()
}

/// Below the range that the kernel hands to outgoing connections, and never the same one twice.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates =
        std::iter::repeat_with(|| 10_500 + (std::process::id() * 997 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000);
    candidates.map(|port| port as u16).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// The limit only ends a test that has failed. It is no measure of speed.
#[track_caller]
pub fn until(what: &str, holds: impl FnMut() -> bool) {
    within(60.0, what, holds);
}

#[track_caller]
pub fn within(seconds: f64, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs_f64() < seconds, "gave up waiting until {what}");
        sleep(0.05);
    }
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Both of its outputs go to `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn wait(&mut self) -> ExitStatus {
        within(120.0, "the process ends", || !self.is_running());
        self.child.wait().unwrap()
    }

    pub fn terminate(&mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.wait().code()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        until(&format!("the log has {text:?}"), || self.log().contains(text));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let is_server = ["etcd", "kube-apiserver"]
                .iter()
                .any(|server| self.log.file_name().unwrap().to_string_lossy().starts_with(server));
            let last: Vec<&str> = log.lines().rev().take(if is_server { 2 } else { 40 }).collect();
            eprintln!("--- {}\n{}", self.log.display(), last.into_iter().rev().collect::<Vec<_>>().join("\n"));
        }
    }
}
