//! Strings: SET and GET.

use crate::command::prelude::*;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "string", title: "Strings", commands: &[
    Command::read("get", 2, Keys::FIRST, get).fast()
        .doc("key", "Returns the value."),
    Command::grow("set", -3, Keys::FIRST, set)
        .doc("key value [NX|XX|IFEQ value|IFNE value|IFDEQ digest|IFDNE digest] [GET] [EX s|PX ms|EXAT s|PXAT ms|KEEPTTL]",
             "Sets the value, whatever the key held."),
]};

fn get(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.string_get(cx.db, &args[1])?.into())
}

/// What IFDEQ and IFDNE compare with.
pub fn digest(value: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(value))
}

/// A test of a string's current value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    /// IFEQ.
    Equal,
    /// IFNE.
    NotEqual,
    /// IFDEQ.
    DigestEqual,
    /// IFDNE.
    DigestNotEqual,
}

impl Comparison {
    /// The test that a lower-case option names.
    pub fn from_option(word: &[u8]) -> Option<Comparison> {
        match word {
            b"ifeq" => Some(Comparison::Equal),
            b"ifne" => Some(Comparison::NotEqual),
            b"ifdeq" => Some(Comparison::DigestEqual),
            b"ifdne" => Some(Comparison::DigestNotEqual),
            _ => None,
        }
    }

    /// Whether the test passes. A missing key equals nothing.
    pub fn holds(self, current: Option<&[u8]>, operand: &[u8]) -> Result<bool, Failure> {
        let is_equal = match (self, current) {
            (_, None) => false,
            (Comparison::Equal | Comparison::NotEqual, Some(current)) => current == operand,
            _ if operand.len() != 16 => {
                return Err(Failure::line(
                    "ERR must be exactly 16 hexadecimal characters",
                ));
            }
            (_, Some(current)) => digest(current).as_bytes().eq_ignore_ascii_case(operand),
        };
        Ok(is_equal == matches!(self, Comparison::Equal | Comparison::DigestEqual))
    }
}

#[derive(Default)]
struct SetOptions {
    /// NX or XX.
    must_exist: Option<bool>,
    /// The test and the index of its operand.
    comparison: Option<(Comparison, usize)>,
    /// The unit and the index of the amount.
    expiry: Option<(TimeUnit, usize)>,
    keeps_ttl: bool,
    returns_old: bool,
}

impl SetOptions {
    /// An option may be repeated, but not combined with one of its alternatives.
    fn parse(args: Args) -> Result<SetOptions, Failure> {
        let mut set = SetOptions::default();
        let mut options = args.options(3);
        while let Some(word) = options.keyword() {
            let conflicts = if let Some(unit) = TimeUnit::from_option(&word) {
                set.expiry
                    .replace((unit, options.value()?))
                    .is_some_and(|(earlier, _)| earlier != unit)
            } else if let Some(test) = Comparison::from_option(&word) {
                let earlier = set.comparison.replace((test, options.value()?));
                set.must_exist.is_some() || earlier.is_some_and(|(earlier, _)| earlier != test)
            } else {
                match &*word {
                    b"nx" => set.must_exist.replace(false) == Some(true),
                    b"xx" => set.must_exist.replace(true) == Some(false),
                    b"get" => {
                        set.returns_old = true;
                        false
                    }
                    b"keepttl" => {
                        set.keeps_ttl = true;
                        false
                    }
                    _ => true,
                }
            };
            if conflicts || (set.keeps_ttl && set.expiry.is_some()) {
                return Err(Failure::SYNTAX);
            }
        }
        Ok(set)
    }
}

fn set(cx: &mut Context, args: Args) -> Outcome {
    let (key, options, now_ms) = (&args[1], SetOptions::parse(args)?, cx.txn.now_ms());
    let mut deadline = options
        .expiry
        .map(|(unit, at)| args.deadline(at, unit, now_ms))
        .transpose()?;
    let mut old = if options.returns_old {
        cx.txn.string_get(cx.db, key)?
    } else {
        None
    };
    let mut proceeds = match options.must_exist {
        Some(must_exist) => cx.txn.kind(cx.db, key)?.is_some() == must_exist,
        None => true,
    };
    if let Some((test, at)) = options.comparison.filter(|_| proceeds) {
        old = cx.txn.string_get(cx.db, key)?;
        proceeds = test.holds(old.as_deref(), &args[at])?;
    }
    if proceeds {
        if options.keeps_ttl {
            deadline = cx.txn.deadline(cx.db, key)?.flatten();
        }
        if options.expiry.is_some() && deadline <= Some(now_ms) {
            cx.txn.delete(cx.db, key)?;
        } else {
            cx.txn.string_set(cx.db, key, args.value(2), deadline)?;
        }
    }
    Ok(match (options.returns_old, proceeds) {
        (true, _) => old.into(),
        (false, true) => Reply::OK,
        (false, false) => Reply::Nil,
    })
}
