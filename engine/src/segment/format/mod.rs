//! The layout that all files share: one block of header, then checksummed records.
//! `engine/FORMAT.md` describes it.

mod header;
mod packed;
mod packed_writer;
mod record;
mod scanner;
mod small;
mod writer;

pub use header::FORMAT_VERSION;
pub(crate) use header::{FIRST_OFFSET, FileHeader, Role};
pub(crate) use packed::{Compressor, Segment, compress_to};
pub(crate) use packed_writer::PackedWriter;
pub(crate) use record::{Record, RecordHeader, RecordKind, SLOTS_MAX, salted_crc, span};
pub(crate) use scanner::Scanner;
pub(crate) use small::{read_small, write_small};
pub(crate) use writer::RecordWriter;
