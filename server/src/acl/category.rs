//! The commands as rules name them.

use forebay_engine::glob;

bitflags::bitflags! {
    /// The groups that a rule such as `+@read` names.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    #[allow(missing_docs, reason = "the names are Redis's")]
    pub struct Categories: u32 {
        const KEYSPACE = 1;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const BITMAP = 1 << 8;
        const HYPERLOGLOG = 1 << 9;
        const STREAM = 1 << 10;
        const PUBSUB = 1 << 11;
        const ADMIN = 1 << 12;
        const FAST = 1 << 13;
        const SLOW = 1 << 14;
        const BLOCKING = 1 << 15;
        const DANGEROUS = 1 << 16;
        const CONNECTION = 1 << 17;
        const TRANSACTION = 1 << 18;
        const SCRIPTING = 1 << 19;
        const QUEUE = 1 << 20;
    }
}

/// The categories and commands of Redis, Valkey and their modules that forebay lacks. Rules that were
/// written for those may name them, while a misspelt `-flushal` must be an error.
const ABSENT_CATEGORIES: &str = "array bloom cms cuckoo geo json search tdigest timeseries topk";
const ABSENT_COMMANDS: &str = "*.* arcount ardel ardelrange arget argetrange argrep arinfo arinsert \
    arlastitems arlen armget armset arnext arop arring arscan arseek arset asking client|import-source \
    cluster cluster|* commandlog commandlog|* config|rewrite debug debug|* delifeq failover geoadd \
    geodist geohash geopos georadius* geosearch* hexpire* hgetex hotkeys hotkeys|* hpersist hpexpire* \
    hpttl httl lolwut memory|malloc-stats memory|purge migrate module module|* pfselftest \
    psync readonly readwrite script|debug script|show trimslots vadd vcard vdim vemb vgetattr vinfo \
    vismember vlinks vrandmember vrange vrem vsetattr vsim xidmprecord";

impl Categories {
    /// The one with this name in any case. One that has no commands here is empty.
    pub fn named(name: &[u8]) -> Option<Categories> {
        let name = str::from_utf8(name).ok()?;
        let is_absent = || ABSENT_CATEGORIES.split(' ').any(|it| it.eq_ignore_ascii_case(name));
        Categories::from_name(&name.to_ascii_uppercase()).or(is_absent().then(Categories::empty))
    }

    /// Their names in lower case.
    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase())
    }
}

/// A command or subcommand. A user's rules refer to it by its place among all rows.
pub struct Row {
    /// In lower case, such as `get` or `config|get`.
    pub name: &'static str,
    /// Its categories.
    pub categories: Categories,
}

impl Row {
    /// Whether it is the command with this lower-case name, or a subcommand of that.
    pub(super) fn is_under(&self, name: &[u8]) -> bool {
        matches!(self.name.as_bytes().strip_prefix(name), Some([] | [b'|', ..]))
    }
}

pub(super) fn is_absent_command(name: &[u8]) -> bool {
    ABSENT_COMMANDS.split(' ').any(|pattern| glob::matches(pattern.as_bytes(), name))
}
