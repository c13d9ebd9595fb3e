//! What a job carries beside its bytes. It is in the job's tag, so list commands never show it.

use crate::codec::{Decoder, Encode};
use crate::error::{Error, Result};

/// The longest name of a group. Its length is one byte of a tag, which is part of the format.
pub const GROUP_BYTES_MAX: usize = u8::MAX as usize;
/// Longer texts are cut, so that a full disk can still admit a claim or a failure as a move.
const HOLDER_BYTES_MAX: usize = 64;
const REASON_BYTES_MAX: usize = 512;

/// One fact about a job. The numbers are part of the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Note {
    /// The group whose order it keeps.
    Group = 1,
    /// Who has its lease, cut to 64 bytes.
    Holder = 2,
    /// Why its last attempt failed, cut to 512 bytes.
    Reason = 3,
    /// The queue that dead-lettered it.
    Origin = 4,
    /// The group that it had there.
    OriginGroup = 5,
}

impl Note {
    const ALL: [Self; 5] =
        [Self::Group, Self::Holder, Self::Reason, Self::Origin, Self::OriginGroup];

    /// Its name in replies.
    pub fn name(self) -> &'static str {
        match self {
            Self::Group => "group",
            Self::Holder => "holder",
            Self::Reason => "reason",
            Self::Origin => "origin",
            Self::OriginGroup => "origin-group",
        }
    }

    /// Its text in encoded notes.
    #[inline]
    pub(in crate::types) fn find_in(self, encoding: &[u8]) -> Option<&[u8]> {
        let mut input = Decoder(encoding);
        let mut notes = std::iter::from_fn(|| Some((input.byte()?, input.counted()?)));
        notes.find(|&(number, _)| number == self as u8).map(|(_, text)| text)
    }

    fn cut(self, text: &[u8]) -> &[u8] {
        let bytes_max = match self {
            Self::Holder => HOLDER_BYTES_MAX,
            Self::Reason => REASON_BYTES_MAX,
            _ => return text,
        };
        // Text that was UTF-8 stays so, for clients that decode their replies.
        let end = str::from_utf8(text).map_or(bytes_max, |it| it.floor_char_boundary(bytes_max));
        &text[..end.min(text.len())]
    }
}

/// The notes of one job. Most jobs have none, which costs nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Notes(pub(super) Vec<u8>);

impl Notes {
    /// None at all.
    pub const NONE: Self = Self(Vec::new());

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The text of one.
    #[inline]
    pub fn get(&self, note: Note) -> Option<&[u8]> {
        note.find_in(&self.0)
    }

    /// Each with its text.
    pub fn iter(&self) -> impl Iterator<Item = (Note, &[u8])> {
        Note::ALL.into_iter().filter_map(|note| Some((note, self.get(note)?)))
    }

    /// Sets or removes one.
    #[inline]
    pub fn set(&mut self, note: Note, text: Option<&[u8]>) {
        if self.get(note) != text {
            self.rewrite(note, text.map(|text| note.cut(text)));
        }
    }

    /// The notes are always written in one order, so that equal ones have equal bytes.
    fn rewrite(&mut self, changed: Note, text: Option<&[u8]>) {
        let mut encoding = Vec::new();
        for note in Note::ALL {
            if let Some(text) = if note == changed { text } else { self.get(note) } {
                encoding.push(note as u8);
                encoding.counted(text);
            }
        }
        self.0 = encoding;
    }

    /// Refuses the names of groups that could not be stored.
    pub(super) fn check(&self) -> Result<()> {
        let mut groups = [Note::Group, Note::OriginGroup].into_iter().filter_map(|it| self.get(it));
        groups.try_for_each(check_group)
    }
}

pub(super) fn check_group(group: &[u8]) -> Result<()> {
    match group.len() {
        1..=GROUP_BYTES_MAX => Ok(()),
        _ => Err(Error::invalid(format!("GROUP must have from 1 to {GROUP_BYTES_MAX} bytes"))),
    }
}
