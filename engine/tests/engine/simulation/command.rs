//! Transactions as data, so that the engine and the model can run the same ones.

use std::fmt;

use bytes::Bytes;
use forebay_engine::{Db, End, Error, Result, Txn};

use super::model::Model;
use super::reply::Reply;

/// An operation, on the engine and on the model.
pub struct Verb {
    pub name: &'static str,
    pub weight: u32,
    /// Must change nothing if it fails. One that is made of several calls nests them for that.
    pub engine: fn(&mut Txn, &Args) -> Result<Reply>,
    /// Says what the engine should have answered. It is also given what the engine did answer, and
    /// where the engine was free to choose, it follows that choice if it is legal.
    pub model: fn(&mut Model, &Args, &Reply) -> Result<Reply>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub db: Db,
    pub name: Bytes,
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.db.index(), self.name.escape_ascii())
    }
}

/// Random arguments, of which each verb takes what it needs.
#[derive(Clone)]
pub struct Args {
    pub key: Key,
    pub other: Key,
    pub end: End,
    pub other_end: End,
    /// Mostly near an end, and negative to count from the tail.
    pub index: i64,
    pub other_index: i64,
    pub count: u64,
    pub flag: bool,
    /// Probably stored already.
    pub needle: Bytes,
    /// One or more.
    pub values: Vec<Bytes>,
    pub deadline: Option<u64>,
}

impl Args {
    pub fn for_key(key: &Key) -> Self {
        Self {
            key: key.clone(),
            other: key.clone(),
            end: End::Left,
            other_end: End::Left,
            index: 0,
            other_index: -1,
            count: 0,
            flag: false,
            needle: Bytes::new(),
            values: vec![Bytes::new()],
            deadline: None,
        }
    }

    pub fn for_db(db: Db) -> Self {
        Self::for_key(&Key { db, name: Bytes::new() })
    }

    pub fn value(&self) -> &Bytes {
        &self.values[0]
    }

    /// The other key's name in the first key's database.
    pub fn neighbour(&self) -> Key {
        Key { db: self.key.db, name: self.other.name.clone() }
    }

    /// One of `options`, by the second index.
    pub fn pick<T: Copy>(&self, options: &[T]) -> T {
        options[self.other_index.unsigned_abs() as usize % options.len()]
    }
}

#[derive(Clone)]
pub enum Step {
    Call(&'static Verb, Box<Args>),
    /// A call that nothing undoes if it fails, and after which the transaction goes on.
    Careless(&'static Verb, Box<Args>),
    /// Several steps, whose changes are `undone` after they have answered.
    Group {
        steps: Vec<Step>,
        undone: bool,
    },
}

impl Step {
    pub fn call(verb: &'static Verb, args: Args) -> Self {
        Self::Call(verb, Box::new(args))
    }

    /// The same step, leaving no trace: not even the removal of expired keys.
    pub fn undone(self) -> Self {
        Self::Group { steps: vec![self], undone: true }
    }

    /// An error that follows from the data is a reply. Any other ends the transaction, or goes to
    /// `ignored` if the step is careless.
    pub fn run(&self, txn: &mut Txn, ignored: &mut Vec<Error>) -> Result<Reply> {
        match self {
            Self::Call(verb, args) => txn.nested(|txn| (verb.engine)(txn, args)).or_else(refusal),
            Self::Careless(verb, args) => {
                (verb.engine)(txn, args).or_else(refusal).or_else(|error| {
                    ignored.push(error);
                    Ok(Reply::Ignored)
                })
            }
            Self::Group { steps, undone } => {
                let outcome = txn.nested(|txn| {
                    let replies = steps.iter().map(|step| step.run(txn, ignored));
                    match replies.collect::<Result<_>>().map(Reply::Array) {
                        Ok(reply) if !undone => Ok(reply),
                        outcome => Err(outcome),
                    }
                });
                outcome.or_else(|outcome| outcome)
            }
        }
    }

    /// What the engine should have answered, given that it answered `seen`.
    pub fn run_on_model(&self, model: &mut Model, seen: &Reply) -> Reply {
        match self {
            Self::Careless(..) if *seen == Reply::Ignored => Reply::Ignored,
            Self::Call(verb, args) | Self::Careless(verb, args) => {
                (verb.model)(model, args, seen).or_else(refusal).unwrap()
            }
            Self::Group { steps, undone } => {
                let mut copy = undone.then(|| model.clone());
                let model = copy.as_mut().unwrap_or(model);
                let steps = steps.iter().zip(seen.items());
                Reply::Array(steps.map(|(step, seen)| step.run_on_model(model, seen)).collect())
            }
        }
    }
}

/// Turns an error that follows from the data into a reply.
pub fn refusal(error: Error) -> Result<Reply> {
    match error {
        Error::Retry | Error::DiskFull(_) | Error::Damaged(_) | Error::Io(_) | Error::Closed => {
            Err(error)
        }
        refusal => Ok(Reply::debug(refusal)),
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(verb, a) => {
                let (ends, indexes) = ((a.end, a.other_end), (a.index, a.other_index));
                let values = Reply::from((a.needle.clone(), a.values.clone()));
                write!(f, "{} {:?} {:?} {ends:?} {indexes:?} ", verb.name, a.key, a.other)?;
                write!(f, "{} {} {values:?} {:?}", a.count, a.flag, a.deadline)
            }
            Self::Careless(verb, a) => write!(f, "careless {:?}", Self::Call(verb, a.clone())),
            Self::Group { steps, undone: true } => write!(f, "undone {steps:?}"),
            Self::Group { steps, .. } => write!(f, "{steps:?}"),
        }
    }
}
