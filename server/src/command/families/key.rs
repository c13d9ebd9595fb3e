//! Keys of any type, and databases.

use forebay_engine::glob;

use crate::command::prelude::*;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "generic", title: "Keys", commands: &[
    Command::write("del", -2, Keys::ALL, del)
        .doc("key [key ...]", "Removes keys. Their space is freed in the background."),
    Command::write("unlink", -2, Keys::ALL, del).fast()
        .doc("key [key ...]", "The same as DEL."),
    Command::read("exists", -2, Keys::ALL, exists).with(Flags::NO_TOUCH).fast()
        .doc("key [key ...]", "Counts the keys that exist."),
    Command::read("touch", -2, Keys::ALL, exists).fast()
        .doc("key [key ...]", "EXISTS that counts as a use of the keys."),
    Command::read("type", 2, Keys::FIRST, type_of).with(Flags::NO_TOUCH).fast()
        .doc("key", "Returns the type."),
    Command::write("rename", 3, Keys::FIRST_TWO, |cx, args| rename(cx, args, true).map(|_| Reply::OK))
        .doc("key newkey", "Renames a key, replacing any other of that name."),
    Command::write("renamenx", 3, Keys::FIRST_TWO, |cx, args| rename(cx, args, false).map(Reply::from)).fast()
        .doc("key newkey", "Renames a key if the name is free."),
    Command::grow("copy", -3, Keys::FIRST_TWO, copy)
        .doc("source destination [DB index] [REPLACE]", "Copies a key."),
    Command::write("move", 3, Keys::FIRST, move_to).fast()
        .doc("key index", "Moves a key to another database."),
    Command::read("keys", 2, Keys::None, keys)
        .doc("pattern", "Returns every matching key."),
    Command::read("scan", -2, Keys::None, scan)
        .doc("cursor [MATCH pattern] [COUNT count] [TYPE type]", "Walks the keys a few at a time."),
    Command::read("randomkey", 1, Keys::None, |cx, _| Ok(cx.txn.random_key(cx.db)?.into()))
        .doc("", "Returns a random key."),
    Command::read("memory|usage", -3, Keys::SECOND, memory_usage).with(Flags::NO_TOUCH)
        .doc("key [SAMPLES count]", "Returns the bytes that a key holds, in RAM and on disk, before compression."),
    Command::read("object|encoding", 3, Keys::SECOND, |cx, args| object(cx, args, |kind| Ok(encoding(kind).into()))).with(Flags::NO_TOUCH)
        .doc("key", "Returns Redis's name for the general encoding of the key's type."),
    Command::read("object|refcount", 3, Keys::SECOND, |cx, args| object(cx, args, |_| Ok(Reply::Integer(1)))).with(Flags::NO_TOUCH)
        .doc("key", "Returns 1, since keys share no values."),
    Command::read("object|idletime", 3, Keys::SECOND, |cx, args| Ok(cx.txn.idle_seconds(cx.db, &args[2])?.into())).with(Flags::NO_TOUCH)
        .doc("key", "Returns the seconds since the key was used, or fewer if it has been on disk or the server has started since."),
    Command::read("object|freq", 3, Keys::SECOND, |cx, args| object(cx, args, |_| Err(NOT_TRACKED))).with(Flags::NO_TOUCH)
        .doc("key", "Fails for a key that exists, since no access counts are kept."),
    Command::read("dbsize", 1, Keys::None, |cx, _| Ok(cx.txn.key_count(cx.db)?.into())).fast()
        .doc("", "Counts the keys of the selected database."),
    Command::engine("select", 2, Keys::None, select).fast()
        .doc("index", "Selects one of the 16 databases."),
    Command::write("swapdb", 3, Keys::None, swapdb).fast()
        .doc("index index", "Exchanges two databases."),
    Command::write("flushdb", -1, Keys::None, |cx, args| flush(cx, args, [cx.db]))
        .doc("[ASYNC|SYNC]", "Removes every key of the selected database."),
    Command::write("flushall", -1, Keys::None, |cx, args| flush(cx, args, Db::all()))
        .doc("[ASYNC|SYNC]", "Removes every key."),
]};

const SAME_OBJECT: Failure = Failure::line("ERR source and destination objects are the same");
const NOT_TRACKED: Failure = Failure::line(
    "ERR An LFU maxmemory policy is not selected, access frequency not tracked, since nothing is evicted",
);

fn count_keys(args: Args, mut counts: impl FnMut(&[u8]) -> Result<bool, Error>) -> Outcome {
    Ok(args.skip(1).iter().map(|key| counts(key).map(u64::from)).sum::<Result<u64, _>>()?.into())
}

fn del(cx: &mut Context, args: Args) -> Outcome {
    count_keys(args, |key| cx.txn.delete(cx.db, key))
}

fn exists(cx: &mut Context, args: Args) -> Outcome {
    count_keys(args, |key| Ok(cx.txn.kind(cx.db, key)?.is_some()))
}

fn type_of(cx: &mut Context, args: Args) -> Outcome {
    Ok(Reply::status(cx.txn.kind(cx.db, &args[1])?.map_or("none", |kind| kind.name())))
}

fn rename(cx: &mut Context, args: Args, replace: bool) -> Result<bool, Failure> {
    Ok(relocate(cx, &args[1], (cx.db, &args[2]), replace, ["rename_from", "rename_to"])?)
}

fn relocate(
    cx: &mut Context,
    key: &[u8],
    (to_db, to_key): (Db, &[u8]),
    replace: bool,
    [from, to]: [&'static str; 2],
) -> Result<bool, Error> {
    let mark = Mark::new(cx.txn);
    let is_moved = cx.txn.rename(cx.db, key, to_db, to_key, replace)?;
    let arrival = |event| (to_db, to_key, event);
    let departure = (cx.db, key, Event::moving(from));
    mark.name(cx.txn, &[arrival(Event::NEW), departure, arrival(Event::arriving(to))]);
    Ok(is_moved)
}

fn copy(cx: &mut Context, args: Args) -> Outcome {
    let (mut to_db, mut replace) = (cx.db, false);
    let mut options = args.options(3);
    while let Some(word) = options.keyword() {
        match &*word {
            b"replace" => replace = true,
            b"db" => to_db = args.db(options.value()?)?,
            _ => return Err(Failure::SYNTAX),
        }
    }
    if to_db == cx.db && args[1] == args[2] {
        return Err(SAME_OBJECT);
    }
    Ok(cx.txn.copy(cx.db, &args[1], to_db, &args[2], replace)?.into())
}

fn move_to(cx: &mut Context, args: Args) -> Outcome {
    let to_db = args.db(2)?;
    if to_db == cx.db {
        return Err(SAME_OBJECT);
    }
    match relocate(cx, &args[1], (to_db, &args[1]), false, ["move_from", "move_to"]) {
        Err(Error::NoSuchKey) => Ok(false.into()),
        moved => Ok(moved?.into()),
    }
}

fn keys(cx: &mut Context, args: Args) -> Outcome {
    if !cx.in_script {
        return Ok(Reply::Keys(Box::new(cx.txn.keys(cx.db, &args[1])?)));
    }
    // A script needs them all at once.
    let (mut found, mut cursor, allowance) = (Vec::new(), 0, cx.txn.allowance());
    let mut bytes = 0;
    loop {
        cursor = cx.txn.scan(cx.db, cursor, 1 << 16, |key, _| {
            if glob::matches(&args[1], key) {
                bytes += key.len() + size_of::<Reply>();
                found.push(Reply::copied(key));
            }
        })?;
        allowance.check(bytes as u64)?;
        if cursor == 0 {
            return Ok(Reply::Array(found));
        }
    }
}

/// The options that SCAN and its relatives share.
pub(super) struct ScanOptions<'a> {
    pattern: Option<&'a [u8]>,
    /// About how many to visit.
    pub count: usize,
}

impl<'a> ScanOptions<'a> {
    /// Reads MATCH and COUNT from `start` on, and passes any other option to `other`.
    pub fn parse(
        args: Args<'a>,
        start: usize,
        mut other: impl FnMut(&[u8], &mut Options) -> Result<(), Failure>,
    ) -> Result<ScanOptions<'a>, Failure> {
        let mut scan = ScanOptions { pattern: None, count: 10 };
        let mut options = args.options(start);
        while let Some(word) = options.keyword() {
            match &*word {
                b"match" => scan.pattern = Some(args.at(options.value()?)),
                b"count" => match args.integer(options.value()?)? {
                    count @ 1.. => scan.count = count as usize,
                    _ => return Err(Failure::SYNTAX),
                },
                word => other(word, &mut options)?,
            }
        }
        Ok(scan)
    }

    /// Whether a name passes MATCH.
    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }
}

fn scan(cx: &mut Context, args: Args) -> Outcome {
    let (cursor, mut kind_at) = (args.cursor(1)?, None);
    let scan = ScanOptions::parse(args, 2, |word, options| match word {
        b"type" => options.value().map(|at| kind_at = Some(at)),
        _ => Err(Failure::SYNTAX),
    })?;
    let mut found = Vec::new();
    let visit = |key: &[u8], kind: Kind| {
        if kind_at.is_none_or(|at| args.is(at, kind.name())) && scan.matches(key) {
            found.push(Reply::copied(key));
        }
    };
    // The keys of these types are listed apart on disk, so the others need not be read.
    let queues = [Kind::List, Kind::Stream, Kind::SortedSet];
    let cursor = match kind_at.is_some_and(|at| queues.iter().any(|kind| args.is(at, kind.name())))
    {
        true => cx.txn.scan_queues(cx.db, cursor, scan.count, visit)?,
        false => cx.txn.scan(cx.db, cursor, scan.count, visit)?,
    };
    Ok(Reply::array([cursor.to_string().into(), Reply::Array(found)]))
}

fn memory_usage(cx: &mut Context, args: Args) -> Outcome {
    let mut options = args.options(3);
    while let Some(word) = options.keyword() {
        // The size is computed without sampling, so SAMPLES is only checked for its syntax.
        if &*word != b"samples" || args.integer(options.value()?)? < 0 {
            return Err(Failure::SYNTAX);
        }
    }
    Ok(cx.txn.memory_usage(cx.db, &args[2])?.into())
}

fn object(cx: &mut Context, args: Args, describe: fn(Kind) -> Outcome) -> Outcome {
    cx.txn.kind(cx.db, &args[2])?.map_or(Ok(Reply::Nil), describe)
}

/// Tools know only Redis's names, so a type has the one that Redis gives its largest values.
fn encoding(kind: Kind) -> &'static str {
    match kind {
        Kind::String => "raw",
        Kind::List | Kind::Queue => "quicklist",
        Kind::Hash | Kind::Set => "hashtable",
        Kind::SortedSet => "skiplist",
        Kind::Stream => "stream",
    }
}

fn select(cx: &mut Context, args: Args) -> Outcome {
    cx.db = args.db(1)?;
    Ok(Reply::OK)
}

fn swapdb(cx: &mut Context, args: Args) -> Outcome {
    for (index, invalid) in [(1, "ERR invalid first DB index"), (2, "ERR invalid second DB index")]
    {
        args.integer_in(index, i32::MIN.into()..=i32::MAX.into())
            .or(Err(Failure::line(invalid)))?;
    }
    cx.txn.swap(args.db(1)?, args.db(2)?)?;
    Ok(Reply::OK)
}

fn flush(cx: &mut Context, args: Args, databases: impl IntoIterator<Item = Db>) -> Outcome {
    if args.len() > 1 && !(args.len() == 2 && (args.is(1, "async") || args.is(1, "sync"))) {
        return Err(Failure::SYNTAX);
    }
    databases.into_iter().try_for_each(|db| cx.txn.flush(db))?;
    Ok(Reply::OK)
}
