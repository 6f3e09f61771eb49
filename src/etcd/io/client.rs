//! etcd's gRPC API: one channel for each member, no balancing, and a deadline on every call.

pub mod error;
pub mod messages;
pub mod quota;
pub mod tls;

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use http::uri::PathAndQuery;
use parking_lot::Mutex;
use prost::Message;
use tonic::transport::{Channel, Endpoint};

use crate::base::text::causes;
use crate::base::time::brief;
use crate::etcd::plan::action::{Action, Failure};
use crate::etcd::plan::members::{Id, Snapshot};

use self::error::{CallError, describe, shows_it_is_done};
use self::messages::{AlarmRequest, Alarms, CompactRequest, MemberListRequest, MemberRequest, RangeRequest};
use self::tls::{Credentials, TlsFiles};

const LARGEST_REPLY: usize = 1 << 20;
const ALARM: &str = "/etcdserverpb.Maintenance/Alarm";
/// etcd commits a batch of writes every 100 ms.
const COMMIT_TIME: Duration = Duration::from_millis(150);
/// Freed pages count as free only some commits later.
const NUDGES: usize = 3;

#[derive(Clone, Debug)]
pub struct Connection {
    /// The URLs to try before any member is known.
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

    pub async fn status(&self, url: &str) -> Result<messages::StatusResponse, CallError> {
        self.query(url, "/etcdserverpb.Maintenance/Status", ()).await
    }

    /// `None` if its metrics cannot be read, or do not have it.
    pub async fn quota(&self, url: &str) -> Option<i64> {
        tokio::time::timeout(self.connection.call_timeout, quota::fetch(url, &self.credentials)).await.ok()?.ok()?
    }

    pub async fn read(&self, url: &str, serializable: bool) -> Result<(), CallError> {
        let request = RangeRequest { key: b"health".into(), serializable, count_only: true };
        self.query(url, "/etcdserverpb.KV/Range", request).await
    }

    pub async fn members(&self, url: &str, linearizable: bool) -> Result<messages::MemberList, CallError> {
        let request = MemberListRequest { linearizable };
        self.query(url, "/etcdserverpb.Cluster/MemberList", request).await
    }

    pub async fn alarms(&self, url: &str) -> Result<Vec<messages::Alarm>, CallError> {
        let request = AlarmRequest { action: messages::ALARM_GET, member: 0, kind: 0 };
        let reply: Alarms = self.query(url, ALARM, request).await?;
        Ok(reply.alarms)
    }

    /// Makes every member count its size in use again. A lease without keys is a write that changes no revision.
    pub async fn nudge(&self, url: &str) -> Result<(), CallError> {
        for _ in 0..NUDGES {
            let request = messages::GrantRequest { seconds: 60 };
            let messages::Granted { lease } = self.query(url, "/etcdserverpb.Lease/LeaseGrant", request).await?;
            tokio::time::sleep(COMMIT_TIME).await;
            self.query::<_, ()>(url, "/etcdserverpb.Lease/LeaseRevoke", messages::RevokeRequest { lease }).await?;
            tokio::time::sleep(COMMIT_TIME).await;
        }
        Ok(())
    }

    /// Members are reached where they answered for `snapshot`. An action that was done already counts as a success.
    pub async fn perform(&self, action: &Action, snapshot: &Snapshot) -> Result<(), Failure> {
        match self.send(action, snapshot).await {
            Err(CallError::Refused(refusal, _)) if shows_it_is_done(refusal, action) => Ok(()),
            Err(CallError::Disk(text)) => Err(Failure::Disk(text)),
            Err(CallError::Failed(text)) if matches!(action, Action::Defragment(_)) => Err(Failure::Unfinished(text)),
            result => result.map_err(|error| Failure::Other(error.to_string())),
        }
    }

    async fn send(&self, action: &Action, snapshot: &Snapshot) -> Result<(), CallError> {
        let Connection { call_timeout, defrag_timeout, .. } = self.connection;
        let url = |id: Id| {
            let status = snapshot.members.get(&id).and_then(|member| member.status.as_ref());
            let url = status.map(|status| status.url.as_str());
            url.ok_or_else(|| CallError::Failed(format!("{} did not answer", snapshot.name_of(id))))
        };
        let about = |member: Id, to: Id, path: &'static str| async move {
            self.call(url(to)?, path, MemberRequest { id: member.0 }, call_timeout).await
        };
        match *action {
            Action::Remove { member, via } => about(member, via, "/etcdserverpb.Cluster/MemberRemove").await,
            Action::Promote { member, via } => about(member, via, "/etcdserverpb.Cluster/MemberPromote").await,
            Action::MoveLeader { from, to, .. } => about(to, from, "/etcdserverpb.Maintenance/MoveLeader").await,
            Action::Defragment(member) => {
                self.call(url(member)?, "/etcdserverpb.Maintenance/Defragment", (), defrag_timeout).await
            }
            Action::Disarm { member, via } => {
                let request =
                    AlarmRequest { action: messages::ALARM_DISARM, member: member.0, kind: messages::NO_SPACE };
                self.call::<_, Alarms>(url(via)?, ALARM, request, call_timeout).await.map(drop)
            }
            Action::Compact { revision, via } => {
                let request = CompactRequest { revision, physical: true };
                self.call(url(via)?, "/etcdserverpb.KV/Compact", request, defrag_timeout).await
            }
            Action::FailTurn(_) => Err(CallError::Failed("it still leads after the transfer".to_owned())),
            Action::Hook(_) | Action::Release(_) => Err(CallError::Failed("etcd holds no hooks".to_owned())),
        }
    }

    async fn query<Q, A>(&self, url: &str, path: &'static str, request: Q) -> Result<A, CallError>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.call(url, path, request, self.connection.call_timeout).await
    }

    async fn call<Q, A>(&self, url: &str, path: &'static str, request: Q, limit: Duration) -> Result<A, CallError>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let exchange = async {
            let channel = self.channel(url).await.map_err(CallError::Failed)?;
            let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(LARGEST_REPLY);
            grpc.ready().await.map_err(|error| CallError::Failed(describe(&error, url)))?;
            let codec = tonic_prost::ProstCodec::<Q, A>::default();
            let reply = grpc.unary(tonic::Request::new(request), PathAndQuery::from_static(path), codec).await;
            reply.map(tonic::Response::into_inner).map_err(|status| match status.source() {
                None => CallError::from_etcd(status.message()),
                Some(_) => CallError::Failed(describe(&status, url)),
            })
        };
        let result = tokio::time::timeout(limit, exchange).await;
        let result = result.unwrap_or_else(|_| Err(CallError::Failed(format!("no answer within {}", brief(limit)))));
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
