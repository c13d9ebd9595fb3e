//! Strings, each operation beside what it does to plain bytes.

use bytes::Bytes;
use forebay_engine::Kind;

use super::{Family, reply};
use crate::simulation::command::Verb;
use crate::simulation::model::Contents;

impl Contents for Bytes {
    const KIND: Kind = Kind::String;
}

pub const GET: Verb = Verb {
    name: "get",
    weight: 4,
    engine: |txn, a| reply(txn.string_get(a.key.db, &a.key.name)),
    model: |model, a, _| Ok(model.find::<Bytes>(&a.key)?.as_deref().cloned().into()),
};

const SET: Verb = Verb {
    name: "set",
    weight: 12,
    engine: |txn, a| reply(txn.string_set(a.key.db, &a.key.name, a.value().into(), a.deadline)),
    model: |model, a, _| {
        model.replace(&a.key, a.value().clone(), None);
        model.set_deadline(&a.key, a.deadline);
        Ok(().into())
    },
};

pub const FAMILY: Family = Family { prefix: "string", summary: None, verbs: &[SET, GET] };
