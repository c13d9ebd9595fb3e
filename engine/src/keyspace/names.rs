//! Databases, spaces and types.

/// One of the numbered databases.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Db(u8);

impl Db {
    /// How many there are.
    pub const COUNT: usize = 16;

    /// The database with this index, if there is one.
    pub fn new(index: usize) -> Option<Self> {
        (index < Self::COUNT).then_some(Self(index as u8))
    }

    /// Its index.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// All of them, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }
}

/// A set of keys: a database, or one of those that clients do not see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Space(u8);

impl Space {
    pub const COUNT: usize = 2 * Db::COUNT + 2;
    /// Keys that no client sees: the copies that tasks work on, which are dropped if their task is
    /// gone, and a few lasting ones such as the properties.
    pub const SCRATCH: Self = Self(2 * Db::COUNT as u8);
    /// What has been deleted and still owns records.
    pub const TRASH: Self = Self(Self::SCRATCH.0 + 1);

    pub fn new(index: u8) -> Option<Self> {
        (usize::from(index) < Self::COUNT).then_some(Self(index))
    }

    /// What the queues of a database hold beside their lists, under the same names. A deadline
    /// here is a timer, not an expiry.
    pub fn queues(db: Db) -> Self {
        Self(db.0 + Db::COUNT as u8)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The database that this is, or whose queues this holds.
    pub fn db(self) -> Option<Db> {
        (self.0 < Self::SCRATCH.0).then_some(Db(self.0 % Db::COUNT as u8))
    }

    pub fn is_db(self) -> bool {
        self.index() < Db::COUNT
    }
}

impl From<Db> for Space {
    fn from(db: Db) -> Self {
        Self(db.0)
    }
}

/// The type of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Bytes.
    String = 0,
    /// Elements in the order in which they were put there.
    List = 1,
    /// Values by field.
    Hash = 2,
    /// Distinct members.
    Set = 3,
    /// Distinct members in the order of their scores.
    SortedSet = 4,
    /// Entries by ID, with consumer groups.
    Stream = 5,
    /// The policy, leases and delayed jobs of a list. No key of a database has this type.
    Queue = 6,
}

impl Kind {
    /// The name that Redis uses.
    pub fn name(self) -> &'static str {
        ["string", "list", "hash", "set", "zset", "stream", "queue"][self as usize]
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        let kinds = [
            Self::String,
            Self::List,
            Self::Hash,
            Self::Set,
            Self::SortedSet,
            Self::Stream,
            Self::Queue,
        ];
        kinds.get(usize::from(code)).copied()
    }
}
