//! etcd's gRPC API: one channel for each member, no balancing, and a deadline on every call.

pub mod messages;
pub mod tls;

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use http::uri::PathAndQuery;
use parking_lot::Mutex;
use prost::Message;
use tonic::transport::{Channel, Endpoint};

use crate::base::text::{causes, one_line};
use crate::base::time::brief;
use crate::etcd::plan::action::Action;
use crate::etcd::plan::members::{Id, Snapshot};

use self::messages::{AlarmRequest, Alarms, CompactRequest, MemberListRequest, MemberRequest, RangeRequest};
use self::tls::{Credentials, TlsFiles};

const LARGEST_REPLY: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Connection {
    /// For first contact.
    pub endpoints: Vec<String>,
    pub tls: TlsFiles,
    pub call_timeout: Duration,
    pub defrag_timeout: Duration,
}

pub struct Client {
    pub connection: Connection,
    credentials: Credentials,
    channels: Mutex<BTreeMap<String, Channel>>,
}

impl Client {
    /// Sends nothing.
    pub fn new(connection: Connection) -> anyhow::Result<Self> {
        Ok(Self { credentials: connection.tls.read()?, connection, channels: Mutex::default() })
    }

    /// Closes the channels to all but these URLs, and all channels if a certificate has changed.
    pub fn renew(&mut self, urls: &[String]) -> Result<(), String> {
        let credentials = self.connection.tls.read().map_err(|error| causes(error.as_ref()))?;
        self.channels.get_mut().retain(|url, _| credentials == self.credentials && urls.contains(url));
        self.credentials = credentials;
        Ok(())
    }

    pub async fn status(&self, url: &str) -> Result<messages::StatusResponse, String> {
        self.call(url, "/etcdserverpb.Maintenance/Status", (), self.connection.call_timeout).await
    }

    pub async fn read(&self, url: &str, serializable: bool) -> Result<(), String> {
        let request = RangeRequest { key: b"health".into(), serializable, count_only: true };
        self.call(url, "/etcdserverpb.KV/Range", request, self.connection.call_timeout).await
    }

    pub async fn members(&self, url: &str, linearizable: bool) -> Result<messages::MemberList, String> {
        let request = MemberListRequest { linearizable };
        self.call(url, "/etcdserverpb.Cluster/MemberList", request, self.connection.call_timeout).await
    }

    pub async fn alarms(&self, url: &str) -> Result<Vec<messages::Alarm>, String> {
        Ok(self.alarm(url, AlarmRequest { action: messages::ALARM_GET, member: 0, kind: 0 }).await?.alarms)
    }

    async fn alarm(&self, url: &str, request: AlarmRequest) -> Result<Alarms, String> {
        self.call(url, "/etcdserverpb.Maintenance/Alarm", request, self.connection.call_timeout).await
    }

    /// Members are reached where they answered for `snapshot`.
    pub async fn perform(&self, action: &Action, snapshot: &Snapshot) -> Result<(), String> {
        let Connection { call_timeout, defrag_timeout, .. } = self.connection;
        let url = |id: Id| {
            let status = snapshot.members.get(&id).and_then(|member| member.status.as_ref());
            status.map(|status| status.url.as_str()).ok_or_else(|| format!("{} did not answer", snapshot.name_of(id)))
        };
        let about = |member: Id, to: Id, path: &'static str| async move {
            self.call(url(to)?, path, MemberRequest { id: member.0 }, call_timeout).await
        };
        match *action {
            Action::Remove { member, via } => {
                done_if(about(member, via, "/etcdserverpb.Cluster/MemberRemove").await, "member not found")
            }
            Action::Promote { member, via } => {
                let promoted = about(member, via, "/etcdserverpb.Cluster/MemberPromote").await;
                // kubeadm promotes its own learner, and may have been first.
                promoted.or_else(
                    |error| if error.ends_with("can only promote a learner member") { Ok(()) } else { Err(error) },
                )
            }
            Action::MoveLeader { from, to, .. } => about(to, from, "/etcdserverpb.Maintenance/MoveLeader").await,
            Action::Defragment(member) => {
                self.call(url(member)?, "/etcdserverpb.Maintenance/Defragment", (), defrag_timeout).await
            }
            Action::Disarm { member, via } => {
                let request =
                    AlarmRequest { action: messages::ALARM_DISARM, member: member.0, kind: messages::NO_SPACE };
                self.alarm(url(via)?, request).await.map(drop)
            }
            Action::Compact { revision, via } => {
                let request = CompactRequest { revision, physical: true };
                done_if(
                    self.call(url(via)?, "/etcdserverpb.KV/Compact", request, defrag_timeout).await,
                    "been compacted",
                )
            }
            Action::FailTurn(_) => Err("it still leads after the transfer".to_owned()),
            Action::Hook(_) | Action::Release(_) => Err("etcd holds no hooks".to_owned()),
        }
    }

    async fn call<Q, A>(&self, url: &str, path: &'static str, request: Q, limit: Duration) -> Result<A, String>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let exchange = async {
            let mut grpc = tonic::client::Grpc::new(self.channel(url).await?).max_decoding_message_size(LARGEST_REPLY);
            grpc.ready().await.map_err(|error| describe(&error, url))?;
            let (path, codec) = (PathAndQuery::from_static(path), tonic_prost::ProstCodec::<Q, A>::default());
            let reply = grpc.unary(tonic::Request::new(request), path, codec).await;
            reply.map(tonic::Response::into_inner).map_err(|status| match status.source() {
                None => one_line(status.message(), 300),
                Some(_) => describe(&status, url),
            })
        };
        let result = tokio::time::timeout(limit, exchange).await;
        let result = result.unwrap_or_else(|_| Err(format!("no answer within {}", brief(limit))));
        if result.is_err() {
            // The connection may be the cause, and a dead one can look open for minutes.
            self.channels.lock().remove(url);
        }
        result
    }

    async fn channel(&self, url: &str) -> Result<Channel, String> {
        if let Some(channel) = self.channels.lock().get(url) {
            return Ok(channel.clone());
        }
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| "it is not a URL".to_owned())?;
        let endpoint = match endpoint.uri().scheme_str().filter(|_| url.starts_with("http")) {
            Some("http") => endpoint,
            Some("https") => self.credentials.secure(endpoint).map_err(|error| causes(error.as_ref()))?,
            _ => return Err("only http and https are spoken".to_owned()),
        };
        let channel = endpoint.connect().await.map_err(|error| describe(&error, url))?;
        self.channels.lock().insert(url.to_owned(), channel.clone());
        Ok(channel)
    }
}

/// etcd's codes vary by version, and its texts do not.
fn done_if(result: Result<(), String>, text: &str) -> Result<(), String> {
    result.or_else(|error| if error.contains(text) { Ok(()) } else { Err(error) })
}

/// The innermost cause, as the layers above it say only "transport error", and what to check.
fn describe(error: &(dyn Error + 'static), url: &str) -> String {
    let innermost = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    let cause = innermost.to_string();
    let mentions = |words: &[&str]| words.iter().any(|word| cause.to_lowercase().contains(word));
    let hint = match url.starts_with("https") {
        _ if mentions(&["refused", "unreachable", "no route", "lookup"]) => "",
        true if mentions(&["invalid peer certificate"]) => "; check --cacert, and the names in etcd's certificate",
        true if mentions(&["corrupt message", "handshake eof"]) => "; does it speak plain http?",
        // Both faults end in a reset when etcd closes before it has read what we sent.
        true if mentions(&["reset", "broken pipe"]) => {
            "; does it speak plain http? If not, does etcd accept --cert and --key?"
        }
        true => "; does etcd accept --cert and --key?",
        false => "; is it etcd's client port, without TLS?",
    };
    format!("{}{hint}", one_line(&cause, 300))
}

#[cfg(test)]
mod tests {
    use super::describe;

    #[test]
    fn a_reset_names_both_of_its_causes() {
        let line = describe(&std::io::Error::from(std::io::ErrorKind::ConnectionReset), "https://127.0.0.1:2379");
        assert!(line.contains("plain http?") && line.contains("--cert and --key?"), "{line}");
    }
}
