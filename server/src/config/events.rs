//! The classes of keyspace notifications, as `notify-keyspace-events` names them.

use super::syntax::Syntax;

bitflags::bitflags! {
    /// Which events are published, and on which channels.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    #[allow(missing_docs, reason = "`LETTERS` names them")]
    pub struct EventClasses: u16 {
        const GENERIC = 1;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const SORTED_SET = 1 << 5;
        const EXPIRED = 1 << 6;
        const STREAM = 1 << 7;
        /// These three never happen here.
        const EVICTED = 1 << 8;
        const MODULE = 1 << 9;
        const ARRAY = 1 << 10;
        /// All of the above.
        const USUAL = (1 << 11) - 1;
        const NEW = 1 << 11;
        const MISSED = 1 << 12;
        const OVERWRITTEN = 1 << 13;
        const TYPE_CHANGED = 1 << 14;
    }
}

/// The value of `notify-keyspace-events`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Notifications {
    classes: EventClasses,
    /// Whether each event is published on a channel that is named after its key.
    pub by_key: bool,
    /// The same for a channel that is named after the event.
    pub by_event: bool,
}

impl Notifications {
    /// The classes that are published on any channel.
    #[inline]
    pub fn published(self) -> EventClasses {
        if self.by_key || self.by_event { self.classes } else { EventClasses::empty() }
    }
}

/// In the order in which Redis shows them.
const LETTERS: [(char, EventClasses); 16] = [
    ('A', EventClasses::USUAL),
    ('g', EventClasses::GENERIC),
    ('$', EventClasses::STRING),
    ('l', EventClasses::LIST),
    ('s', EventClasses::SET),
    ('h', EventClasses::HASH),
    ('z', EventClasses::SORTED_SET),
    ('x', EventClasses::EXPIRED),
    ('e', EventClasses::EVICTED),
    ('t', EventClasses::STREAM),
    ('d', EventClasses::MODULE),
    ('a', EventClasses::ARRAY),
    ('n', EventClasses::NEW),
    ('o', EventClasses::OVERWRITTEN),
    ('c', EventClasses::TYPE_CHANGED),
    ('m', EventClasses::MISSED),
];

pub(super) struct Letters;

impl Syntax<Notifications> for Letters {
    const PLACEHOLDER: &'static str = "LETTERS";

    fn parse(&self, text: &str) -> Result<Notifications, String> {
        let class_of =
            |letter| LETTERS.iter().find(|(known, _)| *known == letter).map(|(_, class)| *class);
        let classes: Option<_> =
            text.chars().filter(|letter| !"KE".contains(*letter)).map(class_of).collect();
        let classes = classes.ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdnoca'.")?;
        Ok(Notifications { classes, by_key: text.contains('K'), by_event: text.contains('E') })
    }

    fn show(&self, value: &Notifications) -> String {
        let (mut left, mut text) = (value.classes, String::new());
        for (letter, class) in LETTERS {
            if class == EventClasses::MISSED {
                text.extend(
                    [value.by_key.then_some('K'), value.by_event.then_some('E')]
                        .into_iter()
                        .flatten(),
                );
            }
            if left.contains(class) {
                text.push(letter);
                left -= class;
            }
        }
        text
    }
}
