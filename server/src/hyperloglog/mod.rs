//! HyperLogLogs as Redis stores them in strings. The bytes are the same after the same commands, so
//! a value can be moved between the two or compared.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..4 | `HYLL` |
//! | 4 | 0 for the [`dense`] encoding, 1 for the [`sparse`] one |
//! | 5..8 | Unused |
//! | 8..16 | The last estimate, little-endian. Its top bit says that it is out of date. |
//! | 16.. | The registers |

pub mod dense;
mod estimate;
mod hash;
pub mod sparse;

pub use estimate::estimate;
pub use hash::Observation;

/// So many bits of an element's hash choose its register.
const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;

const MAGIC: &[u8] = b"HYLL";
const ENCODING_AT: usize = MAGIC.len();
pub const CACHE_AT: usize = 8;
pub const HEADER_BYTES: usize = CACHE_AT + size_of::<i64>();
const DENSE: u8 = 0;
const SPARSE: u8 = 1;

/// The runs of a sparse value do not add up to the number of registers.
#[derive(Debug)]
pub struct Corrupt;

/// Every register in a byte of its own.
pub type Registers = [u8; REGISTERS];

/// The registers of an empty set.
pub const EMPTY: Registers = [0; REGISTERS];

/// What the start of a value says.
#[derive(Clone, Copy)]
pub struct Header {
    pub is_dense: bool,
    cache: i64,
}

impl Header {
    /// `None` if a string of `len` bytes that starts so is no HyperLogLog.
    pub fn parse(start: &[u8], len: u64) -> Option<Header> {
        let cache = i64::from_le_bytes(*start.get(CACHE_AT..)?.first_chunk()?);
        let is_dense = match start[ENCODING_AT] {
            DENSE if len == (HEADER_BYTES + dense::BYTES) as u64 => true,
            SPARSE => false,
            _ => return None,
        };
        start.starts_with(MAGIC).then_some(Header { is_dense, cache })
    }

    /// The estimate, if no register has changed since it was made.
    pub fn cached(self) -> Option<i64> {
        (self.cache >= 0).then_some(self.cache)
    }

    /// The bytes at [`CACHE_AT`] once a register has changed.
    pub fn outdated_cache(self) -> [u8; 8] {
        (self.cache | i64::MIN).to_le_bytes()
    }
}

/// A whole value.
#[derive(Clone)]
pub struct HyperLogLog {
    header: [u8; HEADER_BYTES],
    body: Vec<u8>,
}

impl HyperLogLog {
    /// One that has counted nothing.
    pub fn new() -> HyperLogLog {
        let mut header = [0; HEADER_BYTES];
        header[..ENCODING_AT].copy_from_slice(MAGIC);
        header[ENCODING_AT] = SPARSE;
        HyperLogLog { header, body: sparse::empty() }
    }

    /// `None` if the string is no HyperLogLog. Sparse runs are checked only when they are used.
    pub fn parse(bytes: &[u8]) -> Option<HyperLogLog> {
        Header::parse(bytes, bytes.len() as u64)?;
        let (&header, body) = bytes.split_first_chunk()?;
        Some(HyperLogLog { header, body: body.to_vec() })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.header[..], &self.body].concat()
    }

    pub fn is_dense(&self) -> bool {
        self.header[ENCODING_AT] == DENSE
    }

    /// Its runs, if it is sparse.
    pub fn runs(&self) -> Option<impl Iterator<Item = sparse::Run>> {
        (!self.is_dense()).then(|| sparse::runs(&self.body))
    }

    /// Raises each of `registers` to its own.
    pub fn merge_into(&self, registers: &mut Registers) -> Result<(), Corrupt> {
        if !self.is_dense() {
            return sparse::merge_into(&self.body, registers);
        }
        dense::merge_into(&self.body, registers);
        Ok(())
    }

    pub fn make_dense(&mut self) -> Result<(), Corrupt> {
        if !self.is_dense() {
            let mut registers = EMPTY;
            self.merge_into(&mut registers)?;
            (self.header[ENCODING_AT], self.body) = (DENSE, dense::pack(&registers));
        }
        Ok(())
    }

    /// Raises a register, and says whether it was lower. A sparse value becomes dense rather than
    /// grow past `sparse_bytes_max`.
    pub fn raise(&mut self, seen: Observation, sparse_bytes_max: usize) -> Result<bool, Corrupt> {
        if !self.is_dense() {
            let body_bytes_max = sparse_bytes_max.saturating_sub(HEADER_BYTES);
            match sparse::raise(&mut self.body, seen, body_bytes_max)? {
                Some(is_raised) => return Ok(is_raised),
                None => self.make_dense()?,
            }
        }
        let group = &mut self.body[dense::group_of(seen.index)];
        Ok(dense::raise(group, seen))
    }

    /// Raises each of its registers to that of `registers`.
    pub fn raise_all(
        &mut self,
        registers: &Registers,
        sparse_bytes_max: usize,
    ) -> Result<(), Corrupt> {
        let mut own = EMPTY;
        self.merge_into(&mut own)?;
        let higher = registers.iter().enumerate().filter(|&(index, &rank)| rank > own[index]);
        for (index, &rank) in higher {
            self.raise(Observation { index, rank }, sparse_bytes_max)?;
        }
        Ok(())
    }

    /// Marks its estimate as out of date.
    pub fn outdate_cache(&mut self) {
        self.header[HEADER_BYTES - 1] |= 0x80;
    }
}
