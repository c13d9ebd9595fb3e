//! Distinct payloads that cost a copy to make and a comparison to verify.
//!
//! A payload is its ID in hexadecimal, then a slice of a pool that the ID selects.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

/// The length of the ID, and so of the smallest payload.
pub const STAMP_BYTES: usize = 10;

/// A prime, so that slices start at new places on every lap, and larger than any block that a
/// server compresses, so that the pool's reuse does not make payloads shrink.
const LAP_BYTES: usize = 4_194_301;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Content {
    /// JSON-like text, which compresses
    Json,
    /// Random bytes, which do not
    Random,
}

#[derive(Clone)]
pub struct Payloads(Arc<Source>);

enum Source {
    Pool { pool: Vec<u8>, body_bytes: usize },
    Samples(Vec<Vec<u8>>),
}

impl Payloads {
    /// Payloads of `size` bytes, or of [`STAMP_BYTES`] if that is more.
    pub fn generate(content: Content, size: usize) -> Self {
        let body_bytes = size.saturating_sub(STAMP_BYTES);
        let mut random = fastrand::Rng::with_seed(1);
        let mut pool = Vec::new();
        match content {
            Content::Json => {
                while pool.len() < LAP_BYTES + body_bytes {
                    append_json_field(&mut pool, &mut random);
                }
            }
            Content::Random => {
                pool.resize(LAP_BYTES + body_bytes, 0);
                random.fill(&mut pool);
            }
        }
        Self(Arc::new(Source::Pool { pool, body_bytes }))
    }

    /// Payloads that cycle through the lines of a file, the ID replacing the start of each.
    pub fn from_lines(file: &[u8]) -> Result<Self> {
        let bodies: Vec<_> = (file.strip_prefix(b"\xef\xbb\xbf").unwrap_or(file))
            .split(|&byte| byte == b'\n')
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .filter(|line| !line.trim_ascii().is_empty())
            .map(|line| line.get(STAMP_BYTES..).unwrap_or_default().to_vec())
            .collect();
        ensure!(!bodies.is_empty(), "it holds no payloads (one per line)");
        Ok(Self(Arc::new(Source::Samples(bodies))))
    }

    pub fn mean_bytes(&self) -> usize {
        STAMP_BYTES
            + match &*self.0 {
                Source::Pool { body_bytes, .. } => *body_bytes,
                Source::Samples(bodies) => {
                    bodies.iter().map(Vec::len).sum::<usize>() / bodies.len()
                }
            }
    }

    /// The payload with this ID, as its stamp and its body.
    pub fn parts(&self, id: u64) -> ([u8; STAMP_BYTES], &[u8]) {
        let stamp = std::array::from_fn(|place| {
            b"0123456789abcdef"[(id >> (4 * (STAMP_BYTES - 1 - place))) as usize & 15]
        });
        (stamp, self.body(id))
    }

    pub fn to_vec(&self, id: u64) -> Vec<u8> {
        let (stamp, body) = self.parts(id);
        [&stamp, body].concat()
    }

    /// The ID of `payload`, if every byte of it is right.
    pub fn verify(&self, payload: &[u8]) -> Result<u64> {
        let (stamp, body) = payload.split_first_chunk().context("corrupt payload: too short")?;
        let id = parse_stamp(stamp).context("corrupt payload: it has no ID")?;
        ensure!(body == self.body(id), "corrupt payload: job {id} has the wrong bytes");
        Ok(id)
    }

    fn body(&self, id: u64) -> &[u8] {
        match &*self.0 {
            Source::Pool { pool, body_bytes } => {
                &pool[(id as usize).wrapping_mul(*body_bytes) % LAP_BYTES..][..*body_bytes]
            }
            Source::Samples(bodies) => &bodies[id as usize % bodies.len()],
        }
    }
}

fn parse_stamp(stamp: &[u8; STAMP_BYTES]) -> Option<u64> {
    // A table, because branching on whether each digit is a letter mispredicts.
    const VALUES: [u8; 256] = {
        let mut values = [u8::MAX; 256];
        let mut value = 0;
        while value < 16 {
            values[b"0123456789abcdef"[value] as usize] = value as u8;
            value += 1;
        }
        values
    };
    stamp.iter().try_fold(0, |id, &digit| {
        let value = VALUES[usize::from(digit)];
        (value < 16).then_some(id << 4 | u64::from(value))
    })
}

fn append_json_field(pool: &mut Vec<u8>, random: &mut fastrand::Rng) {
    const WORDS: [&str; 24] = [
        "account",
        "amount",
        "attempt",
        "class",
        "created_at",
        "currency",
        "customer",
        "email",
        "enqueued_at",
        "invoice",
        "items",
        "locale",
        "message",
        "order",
        "priority",
        "queue",
        "region",
        "retry",
        "shipping",
        "status",
        "subject",
        "template",
        "trace",
        "user",
    ];
    let [name, first, second] = [(); 3].map(|()| WORDS[random.usize(..WORDS.len())]);
    // Writing to a vector cannot fail.
    let _ = match random.u8(..6) {
        0 => write!(pool, r#""{name}_id":"{:016x}","#, random.u64(..)),
        1 => write!(pool, r#""{name}":{},"#, random.u32(..1_000_000)),
        2 => write!(pool, r#""{name}":{},"#, random.bool()),
        3 => write!(pool, r#""{name}":{{"{first}":"{second}"}},"#),
        4 => write!(pool, r#""{name}":["{first}",{}],"#, random.u8(..)),
        _ => write!(pool, r#""{name}":"the {first} of your {second}","#),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_missing_or_added_byte_is_caught() {
        let payloads = Payloads::generate(Content::Random, 100);
        let payload = payloads.to_vec(0xabc123);
        assert_eq!((payload.len(), payloads.verify(&payload).unwrap()), (100, 0xabc123));
        for position in 0..payload.len() {
            for bit in 0..8 {
                let mut damaged = payload.clone();
                damaged[position] ^= 1 << bit;
                assert!(payloads.verify(&damaged).is_err(), "byte {position}, bit {bit}");
            }
            assert!(payloads.verify(&payload[..position]).is_err());
        }
        assert!(payloads.verify(&[&payload[..], b"x"].concat()).is_err());
    }

    #[test]
    fn sample_files_read_alike_however_they_were_saved() {
        let file = b"\xef\xbb\xbf----------first\r\n\r\n----------second\r\n";
        let payloads = Payloads::from_lines(file).unwrap();
        assert_eq!(payloads.to_vec(0), b"0000000000first");
        assert_eq!(payloads.to_vec(1), b"0000000001second");
        assert_eq!(payloads.to_vec(2), b"0000000002first");
        assert!(Payloads::from_lines(b"\n \n").is_err());
    }
}
