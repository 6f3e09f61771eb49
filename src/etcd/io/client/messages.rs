//! The few fields of etcd's gRPC messages that nodepulse uses. A request without fields is `()`.

use prost::Message;

pub const ALARM_GET: i32 = 0;
pub const ALARM_DISARM: i32 = 2;
pub const NO_SPACE: i32 = 1;
pub const CORRUPT: i32 = 2;

#[derive(Clone, Copy, Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster: u64,
    #[prost(uint64, tag = "2")]
    pub member: u64,
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Message)]
pub struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bool, tag = "7")]
    pub serializable: bool,
    /// A value under that key is of no interest, and could be large.
    #[prost(bool, tag = "9")]
    pub count_only: bool,
}

#[derive(Message)]
pub struct CompactRequest {
    #[prost(int64, tag = "1")]
    pub revision: i64,
    #[prost(bool, tag = "2")]
    pub physical: bool,
}

#[derive(Message)]
pub struct GrantRequest {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

#[derive(Message)]
pub struct Granted {
    #[prost(int64, tag = "2")]
    pub lease: i64,
}

#[derive(Message)]
pub struct RevokeRequest {
    #[prost(int64, tag = "1")]
    pub lease: i64,
}

#[derive(Message)]
pub struct MemberListRequest {
    /// etcd 3.4 ignores it.
    #[prost(bool, tag = "1")]
    pub linearizable: bool,
}

#[derive(Clone, Message)]
pub struct MemberList {
    #[prost(message, optional, tag = "1")]
    pub header: Option<Header>,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<Member>,
}

#[derive(Clone, Message)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub learner: bool,
}

/// For MemberRemove, MemberPromote and MoveLeader.
#[derive(Message)]
pub struct MemberRequest {
    #[prost(uint64, tag = "1")]
    pub id: u64,
}

#[derive(Clone, Message)]
pub struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    pub header: Option<Header>,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(int64, tag = "3")]
    pub size: i64,
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    #[prost(uint64, tag = "5")]
    pub raft_index: u64,
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
    #[prost(int64, tag = "9")]
    pub in_use: i64,
    #[prost(bool, tag = "10")]
    pub learner: bool,
    /// From etcd 3.6. 0 is unknown, and a negative one is none.
    #[prost(int64, tag = "12")]
    pub quota: i64,
}

#[derive(Message)]
pub struct AlarmRequest {
    #[prost(int32, tag = "1")]
    pub action: i32,
    #[prost(uint64, tag = "2")]
    pub member: u64,
    #[prost(int32, tag = "3")]
    pub kind: i32,
}

#[derive(Message)]
pub struct Alarms {
    #[prost(message, repeated, tag = "2")]
    pub alarms: Vec<Alarm>,
}

#[derive(Clone, Copy, Message)]
pub struct Alarm {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(int32, tag = "2")]
    pub kind: i32,
}
