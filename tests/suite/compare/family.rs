//! Random commands, made from templates.
//!
//! | In a template | Becomes |
//! |---|---|
//! | `<key>` | A draw from the slot of that name: the family's own, or one of [`COMMON_SLOTS`]. |
//! | `LEFT\|RIGHT` | One of the alternatives, each a word or a slot. |
//! | `[ COUNT <count> ]` | The words between the brackets, or nothing. |
//! | `{ <field> <value> }` | The words between the braces, once or several times. |

use fastrand::Rng;
use forebay_tests::Reply;

/// Makes one argument.
pub type Slot = fn(&mut Rng) -> Vec<u8>;

/// Whether Redis's reply and forebay's, in that order, agree. Errors must always be equal.
pub type Agreement = fn(&Reply, &Reply) -> bool;

/// The commands of one data type.
pub struct Family {
    /// Keys named `PREFIX0`, `PREFIX1` and so on mostly hold this family's type.
    pub key_prefix: &'static str,
    pub slots: &'static [(&'static str, Slot)],
    pub rules: &'static [Rule],
    /// Commands that together show all of a key, which is written `<key>`.
    pub read_back: &'static [Rule],
}

/// One shape of command.
#[derive(Clone, Copy)]
pub struct Rule {
    pub weight: u32,
    pub template: &'static str,
    pub agreement: Agreement,
    pub mangled: bool,
}

/// A command whose replies must be equal. It is drawn in proportion to `weight`.
pub const fn rule(weight: u32, template: &'static str) -> Rule {
    Rule { weight, template, agreement: equal, mangled: true }
}

impl Rule {
    /// For a reply that may rightly differ between two servers.
    pub const fn agreeing(self, agreement: Agreement) -> Self {
        Self { agreement, ..self }
    }

    /// For a command that a bad argument could make block for ever or depend on the clock.
    pub const fn never_mangled(self) -> Self {
        Self { mangled: false, ..self }
    }
}

pub fn equal(expected: &Reply, actual: &Reply) -> bool {
    expected == actual
}

/// The same elements, or entries of a map, in any order.
pub fn in_any_order(expected: &Reply, actual: &Reply) -> bool {
    let sorted = |reply: &Reply| {
        let mut reply = reply.clone();
        match &mut reply {
            Reply::Array(items) | Reply::Set(items) => items.sort(),
            Reply::Map(pairs) => pairs.sort(),
            _ => {}
        }
        reply
    };
    sorted(expected) == sorted(actual)
}

/// The same wire type, for a reply that is random or measures the server itself.
pub fn same_type(expected: &Reply, actual: &Reply) -> bool {
    std::mem::discriminant(expected) == std::mem::discriminant(actual)
}

/// A scan that ends in one step, with the same elements.
pub fn same_scan(expected: &Reply, actual: &Reply) -> bool {
    let (expected, actual) = (expected.items(), actual.items());
    expected[0] == actual[0] && in_any_order(&expected[1], &actual[1])
}

/// As many elements, for a reply whose elements are random.
pub fn same_len(expected: &Reply, actual: &Reply) -> bool {
    match (expected, actual) {
        (Reply::Array(expected), Reply::Array(actual)) => {
            expected.len() == actual.len()
                && expected.iter().zip(actual).all(|(a, b)| same_len(a, b))
        }
        _ => same_type(expected, actual),
    }
}

/// Picks one of the words of `choices`.
pub fn one_of(rng: &mut Rng, choices: &str) -> Vec<u8> {
    let choices: Vec<_> = choices.split(' ').collect();
    choices[rng.usize(..choices.len())].into()
}

/// A number in decimal.
pub fn decimal(number: impl ToString) -> Vec<u8> {
    number.to_string().into_bytes()
}

/// An integer that is mostly small, and sometimes at a limit.
pub fn integer(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..10) {
        0 => one_of(rng, "9223372036854775807 -9223372036854775808 4294967296"),
        _ => decimal(rng.i32(-9..10)),
    }
}

/// A decimal number, which binary floats mostly have to round.
pub fn float(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..10) {
        0 => one_of(rng, "inf -0 .5 +2. 1E3 0x1p-2 1e25 -1e25 1e-20"),
        _ => format!("{}e-{}", rng.i16(..), rng.u8(..8)).into(),
    }
}

/// A field or member. They repeat, and are enough for a collection to outgrow its small form.
pub fn member(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..100) {
        0 => value(rng),
        1..15 => decimal(rng.i32(-9..10)),
        15..40 => format!("m{}", rng.u8(..6)).into(),
        _ => format!("m{}", rng.u16(..400)).into(),
    }
}

/// Few enough that commands keep meeting each other's keys.
const KEYS_PER_FAMILY: u8 = 4;

/// Besides these, `<key>` is mostly a key of the family, and `<any-key>` that of any family.
const COMMON_SLOTS: &[(&str, Slot)] = &[
    ("value", value),
    ("index", |rng| match rng.u8(..20) {
        0 => one_of(rng, "9223372036854775807 -9223372036854775807 4294967296"),
        1..=6 => decimal(rng.i32(-150..150)),
        _ => decimal(rng.i32(-6..6)),
    }),
    ("count", |rng| match rng.u8(..20) {
        0 => decimal(rng.u32(..60)),
        _ => decimal(rng.u32(..4)),
    }),
    // Far enough ahead that nothing expires during a test.
    ("seconds", |rng| decimal(rng.u64(1 << 20..1 << 30))),
    ("millis", |rng| decimal(rng.u64(1 << 30..1 << 40))),
    ("unix-seconds", |rng| decimal(rng.u64(1 << 33..1 << 34))),
    ("unix-millis", |rng| decimal(rng.u64(1 << 43..1 << 44))),
];

/// Values repeat, so that searches find them, and lie on both sides of the thresholds for offloading.
fn value(rng: &mut Rng) -> Vec<u8> {
    let len = match rng.u8(..100) {
        0..40 => return one_of(rng, "a b c 0 7 -12 007 \r\n \0"),
        40..42 => 0,
        42..70 => 24,
        70..85 => rng.usize(63..=65),
        85..95 => 700,
        95..99 => 9_000,
        _ => 70_000,
    };
    let mut bytes = vec![b'x'; len];
    Rng::with_seed(rng.u64(..3)).fill(&mut bytes[len / 3..]);
    bytes
}

/// None of these is a valid timeout or a near deadline.
const BAD_ARGUMENTS: &str = " junk -1 1x nan 9223372036854775808 -9223372036854775808 1e9999 0x";

/// A command ready to send.
pub struct Call {
    pub args: Vec<Vec<u8>>,
    pub agreement: Agreement,
}

/// Draws commands of some families.
pub struct Generator {
    pub rng: Rng,
    pub families: &'static [&'static Family],
}

impl Generator {
    /// A random command. One in twelve has an argument missing, added or replaced by a bad one.
    pub fn call(&mut self) -> Call {
        let rules = || {
            let families = self.families.iter();
            families.flat_map(|family| family.rules.iter().map(move |rule| (*family, rule)))
        };
        let mut lot = self.rng.u32(..rules().map(|(_, rule)| rule.weight).sum::<u32>());
        let drawn = rules().find(|(_, rule)| {
            let hit = lot < rule.weight;
            lot = lot.saturating_sub(rule.weight);
            hit
        });
        let (family, rule) = drawn.expect("the lot is below the sum of the weights");
        let mut call = self.instance(family, rule);
        if rule.mangled && self.rng.u8(..12) == 0 {
            self.mangle(&mut call.args);
        }
        call
    }

    /// An instance of the rule cut short at each place, and with each bad argument at each place.
    pub fn bad_calls(&mut self, family: &Family, rule: &Rule) -> Vec<Call> {
        const PLACES_MAX: usize = 12;
        let Call { args, agreement } = self.instance(family, rule);
        let mut variants = Vec::new();
        for at in 1..=args.len().min(PLACES_MAX) {
            variants.push(args[..at].to_vec());
            let after = args.get(at + 1..).unwrap_or_default();
            let replaced = |bad: &str| [&args[..at], &[bad.into()], after].concat();
            variants.extend(BAD_ARGUMENTS.split(' ').map(replaced));
        }
        let calls = variants.into_iter().map(|args| Call { args, agreement });
        calls.collect()
    }

    fn instance(&mut self, family: &Family, rule: &Rule) -> Call {
        let mut args = Vec::new();
        let words: Vec<_> = rule.template.split(' ').collect();
        self.expand(family, &words, &mut args);
        let agreement = rule.agreement;
        Call { args, agreement }
    }

    /// Every family's reading of every key, since a key may have come to hold any type.
    pub fn read_back(&self) -> Vec<Call> {
        let rules = self.families.iter().flat_map(|family| family.read_back);
        let keys = self.keys();
        let call = |rule: &Rule, key: &String| Call {
            args: forebay_tests::words(&rule.template.replace("<key>", key)),
            agreement: rule.agreement,
        };
        let calls = rules.flat_map(|rule| keys.iter().map(move |key| call(rule, key)));
        calls.collect()
    }

    fn keys(&self) -> Vec<String> {
        let prefixes = self.families.iter().map(|family| family.key_prefix);
        let numbered = |prefix| (0..KEYS_PER_FAMILY).map(move |n| format!("{prefix}{n}"));
        prefixes.flat_map(numbered).collect()
    }

    fn expand(&mut self, family: &Family, mut words: &[&str], args: &mut Vec<Vec<u8>>) {
        while let [word, rest @ ..] = words {
            let times = match *word {
                "[" => self.rng.u8(..=1),
                "{" if self.rng.u8(..10) == 0 => self.rng.u8(1..40),
                "{" => self.rng.u8(1..=3),
                _ => {
                    args.push(self.argument(family, word));
                    words = rest;
                    continue;
                }
            };
            let end = group_len(rest);
            for _ in 0..times {
                self.expand(family, &rest[..end], args);
            }
            words = &rest[end + 1..];
        }
    }

    fn argument(&mut self, family: &Family, word: &str) -> Vec<u8> {
        let choices: Vec<_> = word.split('|').collect();
        let choice = choices[self.rng.usize(..choices.len())];
        match choice.strip_prefix('<').and_then(|c| c.strip_suffix('>')) {
            None => choice.into(),
            Some("key") if self.rng.u8(..15) > 0 => {
                format!("{}{}", family.key_prefix, self.rng.u8(..KEYS_PER_FAMILY)).into()
            }
            Some("key" | "any-key") => {
                let keys = self.keys().join(" ");
                one_of(&mut self.rng, &keys)
            }
            Some(name) => {
                let mut slots = family.slots.iter().chain(COMMON_SLOTS);
                let slot = slots.find(|(known, _)| *known == name);
                slot.unwrap_or_else(|| panic!("no slot is named {name}")).1(&mut self.rng)
            }
        }
    }

    fn mangle(&mut self, args: &mut Vec<Vec<u8>>) {
        let bad = one_of(&mut self.rng, BAD_ARGUMENTS);
        let at = self.rng.usize(1..=args.len());
        match self.rng.u8(..4) {
            _ if at == args.len() => args.push(bad),
            0 => args.truncate(at),
            1 => args.iter_mut().for_each(|arg| arg.make_ascii_lowercase()),
            _ => args[at] = bad,
        }
    }
}

/// How many words come before the bracket that closes the group they are in.
fn group_len(words: &[&str]) -> usize {
    let mut depth = 1;
    let end = words.iter().position(|word| {
        depth += i32::from(matches!(*word, "[" | "{")) - i32::from(matches!(*word, "]" | "}"));
        depth == 0
    });
    end.expect("the template closes its groups")
}
