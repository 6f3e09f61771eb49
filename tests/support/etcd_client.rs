//! An etcd client that shares no code with nodepulse's, and a writer that keeps count of what was acknowledged.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prost::Message;
use tokio::task::JoinHandle;
use tonic::transport::Channel;

/// It serves as a Put, a Range and a DeleteRange: in the last two, the second field is the range's end.
#[derive(Clone, Message)]
struct Pair {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    second: Vec<u8>,
}

#[derive(Message)]
struct Key {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message)]
struct Keys {
    #[prost(message, repeated, tag = "2")]
    keys: Vec<Key>,
}

#[derive(Message)]
struct RaiseAlarm {
    #[prost(int32, tag = "1")]
    action: i32,
    #[prost(uint64, tag = "2")]
    member: u64,
    #[prost(int32, tag = "3")]
    kind: i32,
}

#[derive(Clone)]
pub struct Kv(pub Channel);

fn under(prefix: &str) -> Pair {
    Pair { key: format!("{prefix}/").into(), second: format!("{prefix}0").into() }
}

impl Kv {
    async fn call<A: Message + Default + 'static>(
        &self,
        path: &str,
        request: impl Message + 'static,
    ) -> Result<A, String> {
        let mut grpc = tonic::client::Grpc::new(self.0.clone());
        grpc.ready().await.map_err(|error| error.to_string())?;
        let path = format!("/etcdserverpb.{path}").parse().unwrap();
        let reply = grpc.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default()).await;
        reply.map(tonic::Response::into_inner).map_err(|status| status.message().to_owned())
    }

    pub async fn put(&self, key: &str, bytes: usize) -> Result<(), String> {
        self.call("KV/Put", Pair { key: key.into(), second: vec![b'x'; bytes] }).await
    }

    pub async fn delete_under(&self, prefix: &str) {
        self.call::<()>("KV/DeleteRange", under(prefix)).await.unwrap();
    }

    pub async fn keys_under(&self, prefix: &str) -> BTreeSet<String> {
        self.call::<Keys>("KV/Range", under(prefix)).await.unwrap().keys.into_iter().map(|it| it.key).collect()
    }

    pub async fn raise_corrupt(&self, member: u64) {
        self.call::<()>("Maintenance/Alarm", RaiseAlarm { action: 1, member, kind: 2 }).await.unwrap();
    }
}

pub struct Write {
    pub key: String,
    pub sent: Instant,
    pub ended: Instant,
    pub acknowledged: bool,
}

/// Sends a write every 10 ms, whatever became of the last, as an API server does.
pub struct Writer {
    pub writes: Arc<Mutex<Vec<Write>>>,
    task: JoinHandle<()>,
}

impl Writer {
    pub fn start(runtime: &tokio::runtime::Runtime, kv: Kv, prefix: String) -> Self {
        let writes = Arc::<Mutex<Vec<Write>>>::default();
        let shared = writes.clone();
        let task = runtime.spawn(async move {
            for number in 0u64.. {
                let (kv, writes, key) = (kv.clone(), shared.clone(), format!("{prefix}/{number}"));
                tokio::spawn(async move {
                    let (sent, acknowledged) = (Instant::now(), kv.put(&key, 16).await.is_ok());
                    writes.lock().unwrap().push(Write { key, sent, ended: Instant::now(), acknowledged });
                });
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        });
        Self { writes, task }
    }

    pub fn stop(&self) {
        self.task.abort();
    }
}
