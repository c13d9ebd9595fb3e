//! What a line says of jobs and of the controls of their queue.

use forebay_engine::{self as engine, Holding, Note, Rate};
use serde::{Deserialize, Serialize};

use super::scalar::{Data, whole};

/// Why a job is not in its list.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Leased,
    Delayed,
    Parked,
    Stranded,
    Waiting,
}

impl State {
    pub fn of(holding: Option<Holding>) -> Self {
        match holding {
            Some(Holding::Leased) => Self::Leased,
            Some(Holding::Delayed) => Self::Delayed,
            Some(Holding::Parked) => Self::Parked,
            Some(Holding::Stranded) => Self::Stranded,
            None => Self::Waiting,
        }
    }

    pub fn holding(self) -> Option<Holding> {
        match self {
            Self::Leased => Some(Holding::Leased),
            Self::Delayed => Some(Holding::Delayed),
            Self::Parked => Some(Holding::Parked),
            Self::Stranded => Some(Holding::Stranded),
            Self::Waiting => None,
        }
    }
}

/// The names are those of `QJOBS`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Notes<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<Data<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holder: Option<Data<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Data<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Data<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin_group: Option<Data<'a>>,
}

impl Notes<'_> {
    /// `None` if there are none.
    pub fn of(notes: &engine::Notes) -> Option<Self> {
        let text = |note| notes.get(note).map(Data::copy);
        (!notes.is_empty()).then(|| Self {
            group: text(Note::Group),
            holder: text(Note::Holder),
            reason: text(Note::Reason),
            origin: text(Note::Origin),
            origin_group: text(Note::OriginGroup),
        })
    }

    pub fn to_engine(&self) -> engine::Notes {
        let mut notes = engine::Notes::NONE;
        for (note, text) in [
            (Note::Group, &self.group),
            (Note::Holder, &self.holder),
            (Note::Reason, &self.reason),
            (Note::Origin, &self.origin),
            (Note::OriginGroup, &self.origin_group),
        ] {
            notes.set(note, text.as_ref().map(|Data(text)| &text[..]));
        }
        notes
    }
}

/// The names are those of `QINFO`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Controls {
    paused: bool,
    #[serde(deserialize_with = "whole")]
    maxbackoff: u64,
    #[serde(deserialize_with = "whole")]
    concurrency: u64,
    #[serde(deserialize_with = "whole")]
    rate: u64,
    #[serde(deserialize_with = "whole")]
    rate_ms: u64,
    #[serde(deserialize_with = "whole")]
    dedupe: u64,
    #[serde(deserialize_with = "whole")]
    maxheld: u64,
}

impl Controls {
    pub fn of(controls: &engine::Controls) -> Self {
        Self {
            paused: controls.is_paused,
            maxbackoff: controls.backoff_max_ms,
            concurrency: controls.leases_max,
            rate: controls.rate.map_or(0, |rate| rate.claims),
            rate_ms: controls.rate.map_or(0, |rate| rate.period_ms),
            dedupe: controls.dedupe_ms,
            maxheld: controls.held_max,
        }
    }

    pub fn to_engine(&self) -> engine::Controls {
        let mut controls = engine::Controls::default();
        controls.is_paused = self.paused;
        controls.backoff_max_ms = self.maxbackoff;
        controls.leases_max = self.concurrency;
        controls.rate = Rate::new(self.rate, self.rate_ms);
        controls.dedupe_ms = self.dedupe;
        controls.held_max = self.maxheld;
        controls
    }
}
