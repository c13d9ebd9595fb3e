//! The first block of every file.

use crate::codec::Decoder;
use crate::error::{Error, Result};
use crate::io::{AlignedBuf, BLOCK_BYTES};
use crate::segment::NamedFile;

/// The version of the stored format that this release writes.
pub const FORMAT_VERSION: u32 = 2;
/// Where a file's first record starts.
pub(crate) const FIRST_OFFSET: u32 = BLOCK_BYTES as u32;

const MAGIC: &[u8] = b"forebay\0";
const CHECKED_BYTES: usize = 40;

/// What a file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Commits and values, each at the offset that its address names.
    Journal = 1,
    /// Data records, found through an index by slot.
    Packed = 2,
    Checkpoint = 3,
    Manifest = 4,
    Identity = 5,
    Plan = 6,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct FileHeader {
    pub role: Role,
    /// The segment id or checkpoint number, so that a file cannot stand in for another.
    pub id: u64,
    /// New for each use of a file, so that old records in it fail their checksums.
    pub salt: u64,
    /// Where the index record of a finished packed segment is.
    pub index_offset: u64,
    /// Tells apart the files that were made by extending one cold segment, which all keep its salt.
    /// It follows the checksum, since a wrong one only has the file copied once more.
    pub edition: u64,
}

impl FileHeader {
    pub fn new(role: Role, id: u64, salt: u64) -> Self {
        Self { role, id, salt, index_offset: 0, edition: 0 }
    }

    pub fn write(&self, file: &NamedFile) -> Result<()> {
        let mut fields = MAGIC.to_vec();
        fields.extend(FORMAT_VERSION.to_le_bytes());
        fields.extend((self.role as u32).to_le_bytes());
        fields.extend([self.id, self.salt, self.index_offset].map(u64::to_le_bytes).as_flattened());
        fields.extend(crc32c::crc32c(&fields).to_le_bytes());
        fields.extend(self.edition.to_le_bytes());
        let mut block = AlignedBuf::new(BLOCK_BYTES);
        block[..fields.len()].copy_from_slice(&fields);
        file.write(0, &block)
    }

    /// Reads the header of a file that must have this id and one of these roles.
    pub fn read(file: &NamedFile, roles: &[Role], id: u64) -> Result<Self> {
        let fields = file.read(0, CHECKED_BYTES + 12, |bytes| {
            let mut input = Decoder(bytes.strip_prefix(MAGIC)?);
            let (version, role) = (input.u32()?, input.u32()?);
            let words = [input.u64()?, input.u64()?, input.u64()?];
            let intact = input.u32()? == crc32c::crc32c(&bytes[..CHECKED_BYTES]);
            intact.then_some((version, role, words, input.u64()?))
        })?;
        let Some((version, role, [found_id, salt, index_offset], edition)) = fields else {
            return Err(file.at(0).damaged("this is not a whole forebay file header"));
        };
        // Each version has only added to the one before, so an older file is valid as it is.
        if !(1..=FORMAT_VERSION).contains(&version) {
            return Err(Error::invalid(format!(
                "{} has format version {version}, and this release reads up to \
                 {FORMAT_VERSION}; use a newer forebay",
                file.at(0).path.display()
            )));
        }
        match roles.iter().find(|expected| **expected as u32 == role) {
            Some(&role) if found_id == id => Ok(Self { role, id, salt, index_offset, edition }),
            _ => Err(file.at(0).damaged("the header belongs to a file of another name")),
        }
    }
}
