//! Commands with blanks, encoded once so that filling them in is a few copies.
//!
//! | in a command | stands for |
//! |---|---|
//! | `@` | the session's key prefix |
//! | `{new}` | the connection's next payload, entered in the ledger |
//! | `{value}` | the payload of the job's number |
//! | `{receipt}` | the receipt or ID that the job was last given |
//! | `{uuid}` | a name that looks random, and follows from the job's number |
//! | `{n}`, `{n%100+1}` | the job's number, after `%`, `/` and `+` from left to right |

use anyhow::{Context, Result, ensure};

use super::Expect;
use crate::resp::{write_bulk, write_header};

pub enum Piece {
    Encoded(Vec<u8>),
    New,
    Value,
    Word { before: String, blank: Blank, after: String },
}

/// What can stand within a word.
pub enum Blank {
    Receipt,
    Uuid,
    Number(Formula),
}

/// The text of [`Blank::Uuid`].
pub fn uuid(number: u64) -> [u8; 36] {
    let mut digits = fastrand::Rng::with_seed(number).u128(..);
    std::array::from_fn(|place| {
        if [8, 13, 18, 23].contains(&place) {
            return b'-';
        }
        digits = digits.rotate_left(4);
        b"0123456789abcdef"[digits as usize & 15]
    })
}

/// One command of a job.
pub struct Step {
    pub name: String,
    pub pieces: Vec<Piece>,
    pub expect: Expect,
}

impl Step {
    pub fn compile(command: &str, expect: Expect) -> Result<Self> {
        let words: Vec<_> = command.split_whitespace().collect();
        let name = words.first().unwrap_or(&"message").to_string();
        let (mut pieces, mut encoded) = (Vec::new(), Vec::new());
        if !words.is_empty() {
            write_header(&mut encoded, b'*', words.len());
        }
        for word in words {
            match parse_blank(word).with_context(|| format!("bad placeholder {word:?}"))? {
                None => write_bulk(&mut encoded, &[word.as_bytes()]),
                Some(blank) => pieces.extend([Piece::Encoded(std::mem::take(&mut encoded)), blank]),
            }
        }
        pieces.push(Piece::Encoded(encoded));
        pieces.retain(|piece| !matches!(piece, Piece::Encoded(bytes) if bytes.is_empty()));
        Ok(Self { name, pieces, expect })
    }
}

fn parse_blank(word: &str) -> Result<Option<Piece>> {
    let Some((before, rest)) = word.split_once('{') else {
        return Ok(None);
    };
    Ok(Some(match word {
        "{new}" => Piece::New,
        "{value}" => Piece::Value,
        _ => {
            let (name, after) = rest.split_once('}').context("no closing brace")?;
            let blank = match name {
                "receipt" => Blank::Receipt,
                "uuid" => Blank::Uuid,
                formula => Blank::Number(Formula::parse(formula)?),
            };
            Piece::Word { before: before.to_owned(), blank, after: after.to_owned() }
        }
    }))
}

/// Operators and their right operands.
pub struct Formula(Vec<(char, u64)>);

impl Formula {
    fn parse(text: &str) -> Result<Self> {
        const OPERATORS: [char; 3] = ['%', '/', '+'];
        let mut operands = text.split(OPERATORS);
        ensure!(operands.next() == Some("n"), "it does not start with n");
        let operators = text.chars().filter(|symbol| OPERATORS.contains(symbol));
        let terms = operators.zip(operands).map(|(symbol, operand)| Ok((symbol, operand.parse()?)));
        Ok(Self(terms.collect::<Result<_>>()?))
    }

    pub fn apply(&self, number: u64) -> u64 {
        self.0.iter().fold(number, |number, &(operator, operand)| match operator {
            '%' => number % operand,
            '/' => number / operand,
            _ => number + operand,
        })
    }
}
