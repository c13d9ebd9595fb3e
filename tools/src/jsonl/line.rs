//! The shape of one line, for reading and writing alike.

use forebay_engine::{End, Kind};
use serde::{Deserialize, Serialize};

use super::queue::{Controls, Notes, State};
use super::scalar::{Data, Id, ReceiptText, Score, whole};

/// Every line names its key, so that `jq` and `grep` can pick keys out. Its parts apply in the
/// order of the fields here.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'a"), expecting = "an object")]
pub struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forebay: Option<Mark>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "whole")]
    pub version: Option<u32>,

    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "whole")]
    pub db: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Data<'a>>,
    /// The code of a function library, on a line of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<Data<'a>>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<KindName>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "whole")]
    pub expires_at_ms: Option<u64>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Data<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub elements: Vec<Data<'a>>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "whole")]
    pub attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notes: Option<Notes<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Data<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<(Data<'a>, Data<'a>)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scores: Vec<(Data<'a>, Score)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<Entry<'a>>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Stream>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Group<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<Pending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer: Option<Consumer<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owned: Vec<Id>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub released: Vec<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotence: Option<Idempotence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub producer: Option<Data<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub produced: Vec<(Data<'a>, Id)>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controls: Option<Controls>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Job<'a>>,
}

/// The version that [`Mark::Begin`] carries.
pub const VERSION: u32 = 1;

/// The first and last line of an export, by which a truncated one is recognised.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Begin,
    End,
}

/// A type, as `TYPE` names it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct KindName(#[serde(with = "KindNames")] pub Kind);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Kind", rename_all = "lowercase")]
enum KindNames {
    String,
    List,
    Set,
    Hash,
    #[serde(rename = "zset")]
    SortedSet,
    Stream,
    Queue,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Entry<'a> {
    pub id: Id,
    pub fields: Vec<(Data<'a>, Data<'a>)>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    pub last_id: Id,
    pub max_deleted_id: Id,
    #[serde(deserialize_with = "whole")]
    pub entries_added: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Group<'a> {
    pub name: Data<'a>,
    pub last_id: Id,
    #[serde(default, deserialize_with = "whole")]
    pub entries_read: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pending {
    pub id: Id,
    #[serde(deserialize_with = "whole")]
    pub delivered_ms: u64,
    #[serde(deserialize_with = "whole")]
    pub deliveries: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Consumer<'a> {
    pub name: Data<'a>,
    #[serde(deserialize_with = "whole")]
    pub seen_ms: u64,
    #[serde(default, deserialize_with = "whole")]
    pub active_ms: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Idempotence {
    #[serde(deserialize_with = "whole")]
    pub duration_s: u64,
    #[serde(deserialize_with = "whole")]
    pub adds_max: u64,
    #[serde(deserialize_with = "whole")]
    pub added: u64,
    #[serde(deserialize_with = "whole")]
    pub duplicates: u64,
}

/// The names are those of `QINFO`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Policy<'a> {
    #[serde(deserialize_with = "whole")]
    pub maxlen: u64,
    #[serde(deserialize_with = "whole")]
    pub maxbytes: u64,
    #[serde(deserialize_with = "whole")]
    pub attempts: u64,
    #[serde(deserialize_with = "whole")]
    pub backoff: u64,
    pub deadletter: Option<Data<'a>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Job<'a> {
    pub state: State,
    pub receipt: ReceiptText,
    #[serde(deserialize_with = "whole")]
    pub due_ms: u64,
    #[serde(with = "EndNames")]
    pub end: End,
    #[serde(deserialize_with = "whole")]
    pub pushed_ms: u64,
    #[serde(deserialize_with = "whole")]
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notes: Option<Notes<'a>>,
    pub element: Data<'a>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "End", rename_all = "lowercase")]
enum EndNames {
    Left,
    Right,
}
