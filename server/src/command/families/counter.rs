//! Strings that hold numbers.

use crate::command::prelude::*;
use crate::resp::extended::Extended;
use crate::resp::number::parse_integer;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "string", title: "Strings", commands: &[
    Command::grow("incr", 2, Keys::FIRST, |cx, args| increment(cx, args, 1)).fast()
        .doc("key", "Adds 1 to an integer, which is 0 if the key is missing."),
    Command::grow("decr", 2, Keys::FIRST, |cx, args| increment(cx, args, -1)).fast()
        .doc("key", "Subtracts 1 from an integer."),
    Command::grow("incrby", 3, Keys::FIRST, |cx, args| increment(cx, args, args.integer(2)?)).fast()
        .doc("key increment", "Adds to an integer."),
    Command::grow("decrby", 3, Keys::FIRST, decrby).fast()
        .doc("key decrement", "Subtracts from an integer."),
    Command::grow("incrbyfloat", 3, Keys::FIRST, incrbyfloat).fast()
        .doc("key increment", "Adds to a decimal number."),
    Command::grow("increx", -2, Keys::FIRST, increx).fast()
        .doc("key [BYINT n|BYFLOAT n] [LBOUND min] [UBOUND max] [SATURATE] [EX s|PX ms|EXAT s|PXAT ms|PERSIST] [ENX]",
             "Adds within bounds, and returns the value and what was added."),
]};

/// The sum of a stored integer and an increment. `malformed` is for a value that is no integer.
pub(super) fn add_integer(
    stored: Option<&[u8]>,
    increment: i64,
    malformed: Failure,
) -> Result<i64, Failure> {
    let old = stored.map_or(Some(0), parse_integer).ok_or(malformed)?;
    old.checked_add(increment).ok_or(Failure::line("ERR increment or decrement would overflow"))
}

/// Like [`add_integer`], for a float.
pub(super) fn add_float(
    stored: Option<&[u8]>,
    increment: Extended,
    malformed: Failure,
) -> Result<String, Failure> {
    let old = stored.map_or(Some(Extended::ZERO), Extended::parse).ok_or(malformed)?;
    let sum = old.checked_add(increment).map(|sum| sum.to_string());
    sum.ok_or(Failure::line("ERR increment would produce NaN or Infinity"))
}

fn increment(cx: &mut Context, args: Args, increment: i64) -> Outcome {
    let (mut sum, mut digits) = (0, itoa::Buffer::new());
    cx.txn.string_update(cx.db, &args[1], |stored| {
        sum = add_integer(stored, increment, Failure::NOT_INTEGER)?;
        Ok::<_, Failure>(digits.format(sum))
    })?;
    Ok(sum.into())
}

fn decrby(cx: &mut Context, args: Args) -> Outcome {
    let negated = args.integer(2)?.checked_neg();
    increment(cx, args, negated.ok_or(Failure::line("ERR decrement would overflow"))?)
}

fn incrbyfloat(cx: &mut Context, args: Args) -> Outcome {
    let sum = cx.txn.string_update(cx.db, &args[1], |stored| {
        let increment = Extended::parse(&args[2]).ok_or(Failure::NOT_FLOAT)?;
        add_float(stored, increment, Failure::NOT_FLOAT)
    })?;
    Ok(sum.into())
}

/// What INCREX counts in.
trait Quantity: Copy + PartialOrd + ToString {
    const ZERO: Self;
    /// How an error ends that is about an argument or value of another form.
    const MALFORMED: &str;
    const OVERFLOW: &str;

    fn parse(text: &[u8]) -> Option<Self>;
    fn limits() -> [Self; 2];
    fn is_finite(self) -> bool;
    fn plus(self, other: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Option<Self>;
    fn reply(self, protocol: Protocol) -> Reply;
}

impl Quantity for i64 {
    const ZERO: i64 = 0;
    const MALFORMED: &str = "is not an integer or out of range";
    const OVERFLOW: &str = "applied increment would overflow";

    fn parse(text: &[u8]) -> Option<i64> {
        parse_integer(text)
    }

    fn limits() -> [i64; 2] {
        [i64::MIN, i64::MAX]
    }

    fn is_finite(self) -> bool {
        true
    }

    fn plus(self, other: i64) -> Option<i64> {
        self.checked_add(other)
    }

    fn minus(self, other: i64) -> Option<i64> {
        self.checked_sub(other)
    }

    fn reply(self, _: Protocol) -> Reply {
        self.into()
    }
}

impl Quantity for Extended {
    const ZERO: Extended = Extended::ZERO;
    const MALFORMED: &str = "is not a valid float";
    const OVERFLOW: &str = "applied increment would be Infinity";

    fn parse(text: &[u8]) -> Option<Extended> {
        Extended::parse(text)
    }

    fn limits() -> [Extended; 2] {
        [-Extended::largest(), Extended::largest()]
    }

    fn is_finite(self) -> bool {
        Extended::is_finite(self)
    }

    fn plus(self, other: Extended) -> Option<Extended> {
        self.checked_add(other)
    }

    fn minus(self, other: Extended) -> Option<Extended> {
        self.checked_add(-other)
    }

    fn reply(self, protocol: Protocol) -> Reply {
        let digits = self.to_string();
        match protocol {
            Protocol::Resp2 => digits.into(),
            Protocol::Resp3 => digits.parse::<f64>().ok().into(),
        }
    }
}

/// The options of INCREX. Numbers are given by their indexes.
#[derive(Default)]
struct Bounded {
    increment: Option<usize>,
    is_float: bool,
    lower: Option<usize>,
    upper: Option<usize>,
    saturates: bool,
    expiry: Option<(TimeUnit, usize)>,
    persists: bool,
    /// ENX.
    keeps_deadline: bool,
}

fn increx(cx: &mut Context, args: Args) -> Outcome {
    let (mut bounded, mut options) = (Bounded::default(), args.options(2));
    while let Some(word) = options.keyword() {
        let set = |flag| std::mem::replace(flag, true);
        bounded.is_float |= &*word == b"byfloat";
        let repeats = match (&*word, TimeUnit::from_option(&word)) {
            (b"byint" | b"byfloat", _) => bounded.increment.replace(options.value()?).is_some(),
            (b"lbound", _) => bounded.lower.replace(options.value()?).is_some(),
            (b"ubound", _) => bounded.upper.replace(options.value()?).is_some(),
            (b"saturate", _) => set(&mut bounded.saturates),
            (b"persist", _) => set(&mut bounded.persists),
            (b"enx", _) => set(&mut bounded.keeps_deadline),
            (_, Some(unit)) => bounded.expiry.replace((unit, options.value()?)).is_some(),
            (_, None) => true,
        };
        if repeats || bounded.persists && (bounded.expiry.is_some() || bounded.keeps_deadline) {
            return Err(Failure::SYNTAX);
        }
    }
    match bounded.is_float {
        true => add_bounded::<Extended>(cx, args, &bounded),
        false => add_bounded::<i64>(cx, args, &bounded),
    }
}

fn add_bounded<Q: Quantity>(cx: &mut Context, args: Args, options: &Bounded) -> Outcome {
    let read = |name: &str, text: &[u8]| {
        Q::parse(text).ok_or_else(|| Failure::err(format_args!("{name} {}", Q::MALFORMED)))
    };
    let (key, [least, most], now_ms) = (&args[1], Q::limits(), cx.txn.now_ms());
    let increment = read("Increment", options.increment.map_or(b"1", |at| args.at(at)))?;
    if !increment.is_finite() {
        return Err(Failure::err("BYFLOAT increment cannot be Infinity"));
    }
    let deadline = options.expiry.map(|(unit, at)| args.deadline(at, unit, now_ms)).transpose()?;
    let lower = options.lower.map_or(Ok(least), |at| read("LBOUND", &args[at]))?;
    let upper = options.upper.map_or(Ok(most), |at| read("UBOUND", &args[at]))?;
    if lower > upper {
        return Err(Failure::err("LBOUND can't be greater than UBOUND"));
    } else if options.keeps_deadline && deadline.is_none() {
        return Err(Failure::err("ENX flag requires an expiration"));
    }
    let stored = cx.txn.string_get(cx.db, key)?;
    let old = stored.map_or(Ok(Q::ZERO), |text| read("value", &text))?;
    if !old.is_finite() {
        return Err(Failure::err("value cannot be Infinity"));
    }
    let new = match old.plus(increment) {
        Some(sum) if (lower..=upper).contains(&sum) => sum,
        _ if !options.saturates => {
            return Ok(Reply::array([old.reply(cx.protocol), Q::ZERO.reply(cx.protocol)]));
        }
        sum if sum.map_or(increment > Q::ZERO, |sum| sum > upper) => upper,
        _ => lower,
    };
    let applied = new.minus(old).ok_or_else(|| Failure::err(Q::OVERFLOW))?;
    let mark = Mark::new(cx.txn);
    cx.txn.string_update(cx.db, key, |_| Ok::<_, Error>(new.to_string()))?;
    let keeps = options.keeps_deadline && cx.txn.deadline(cx.db, key)?.flatten().is_some();
    if (options.persists || deadline.is_some()) && !keeps {
        cx.txn.set_deadline(cx.db, key, deadline)?;
    }
    let event = if options.is_float { "incrbyfloat" } else { "incrby" };
    mark.name_rest(cx.txn, Some(Event::new(EventClasses::STRING, event)));
    Ok(Reply::array([new.reply(cx.protocol), applied.reply(cx.protocol)]))
}
