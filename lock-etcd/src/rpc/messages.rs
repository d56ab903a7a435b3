//! The messages, with only the fields that locks use. They are derived, so no build needs protoc.

use bytes::Bytes;
use prost::Message;

/// A request that has one response.
pub trait Unary: Message + Clone + 'static {
    const PATH: &'static str;
    type Response: Message + Default + 'static;
}

macro_rules! unary {
    ($($request:ty => $response:ty, $path:literal;)*) => {$(
        impl Unary for $request {
            const PATH: &'static str = concat!("/etcdserverpb.", $path);
            type Response = $response;
        }
    )*};
}

unary! {
    Range => RangeResponse, "KV/Range";
    Txn => TxnResponse, "KV/Txn";
    LeaseGrant => LeaseGrantResponse, "Lease/LeaseGrant";
    LeaseTimeToLive => LeaseTimeToLiveResponse, "Lease/LeaseTimeToLive";
    Authenticate => AuthenticateResponse, "Auth/Authenticate";
    Status => StatusResponse, "Maintenance/Status";
}

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Range {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub range_end: Bytes,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(int32, tag = "5")]
    pub sort_order: i32,
    #[prost(int32, tag = "6")]
    pub sort_target: i32,
    #[prost(bool, tag = "8")]
    pub keys_only: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct RangeResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Put {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Delete {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
}

/// A test for equality. With a `range_end`, it must hold for every key of the range.
#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    #[prost(int32, tag = "2")]
    pub target: i32,
    #[prost(bytes = "bytes", tag = "3")]
    pub key: Bytes,
    #[prost(int64, optional, tag = "5")]
    pub create_revision: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub value: Option<Bytes>,
    #[prost(bytes = "bytes", tag = "64")]
    pub range_end: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Op {
    #[prost(oneof = "Operation", tags = "1, 2, 3, 4")]
    pub operation: Option<Operation>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Operation {
    #[prost(message, tag = "1")]
    Range(Range),
    #[prost(message, tag = "2")]
    Put(Put),
    #[prost(message, tag = "3")]
    Delete(Delete),
    #[prost(message, tag = "4")]
    Txn(Txn),
}

#[derive(Clone, PartialEq, Message)]
pub struct OpResponse {
    #[prost(message, optional, tag = "1")]
    pub range: Option<RangeResponse>,
    #[prost(message, optional, tag = "4")]
    pub txn: Option<TxnResponse>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub success: Vec<Op>,
    #[prost(message, repeated, tag = "3")]
    pub failure: Vec<Op>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TxnResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    pub responses: Vec<OpResponse>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchRequest {
    #[prost(message, optional, tag = "1")]
    pub create: Option<WatchCreate>,
    #[prost(message, optional, tag = "2")]
    pub cancel: Option<WatchCancel>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchCreate {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub range_end: Bytes,
    /// Kinds of event to leave out. 0 is a put.
    #[prost(int32, repeated, tag = "5")]
    pub filters: Vec<i32>,
    #[prost(int64, tag = "7")]
    pub watch_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchCancel {
    #[prost(int64, tag = "1")]
    pub watch_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchResponse {
    #[prost(int64, tag = "2")]
    pub watch_id: i64,
    #[prost(bool, tag = "3")]
    pub created: bool,
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}

/// The type is an enum of two, which travels as a bool does.
#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    #[prost(message, required, tag = "2")]
    pub kv: KeyValue,
}

#[derive(Clone, PartialEq, Message)]
pub struct LeaseGrant {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int64, tag = "2")]
    pub id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct LeaseGrantResponse {
    #[prost(int64, tag = "2")]
    pub id: i64,
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct LeaseTimeToLive {
    #[prost(int64, tag = "1")]
    pub id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct LeaseTimeToLiveResponse {
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Authenticate {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub password: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct AuthenticateResponse {
    #[prost(string, tag = "2")]
    pub token: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Status {}

#[derive(Clone, PartialEq, Message)]
pub struct StatusResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(int64, tag = "3")]
    pub db_size: i64,
    #[prost(uint64, tag = "7")]
    pub applied_index: u64,
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
}

impl Range {
    pub fn of_key(key: Bytes) -> Self {
        Self { key, ..Self::default() }
    }

    /// Every key that starts with `prefix`, which is UTF-8 text.
    pub fn of_prefix(prefix: Bytes) -> Self {
        // No such text has the byte 0xFF. To etcd, a lone zero is the first key and the last.
        match prefix.split_last() {
            Some((last, rest)) => {
                let range_end = [rest, &[last + 1]].concat().into();
                Self { key: prefix, range_end, ..Self::default() }
            }
            None => Self { range_end: vec![0].into(), ..Self::of_key(vec![0].into()) },
        }
    }
}

impl Compare {
    const CREATE: i32 = 1;
    const VALUE: i32 = 3;

    pub fn is_empty(Range { key, range_end, .. }: Range) -> Self {
        Self { target: Self::CREATE, key, range_end, create_revision: Some(0), value: None }
    }

    /// It fails if the key is missing.
    pub fn has_value(key: Bytes, value: Bytes) -> Self {
        Self { target: Self::VALUE, key, value: Some(value), ..Self::default() }
    }
}

impl Txn {
    pub fn when(test: Compare, success: Vec<Op>) -> Self {
        Self { compare: vec![test], success, failure: Vec::new() }
    }
}

macro_rules! operations {
    ($($kind:ident)*) => {$(
        impl From<$kind> for Op {
            fn from(request: $kind) -> Self {
                Self { operation: Some(Operation::$kind(request)) }
            }
        }
    )*};
}

operations!(Range Put Delete Txn);
