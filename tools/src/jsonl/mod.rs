//! The JSON Lines format, which `tools/README.md` describes.

mod line;
mod queue;
mod reader;
mod scalar;
mod writer;

pub use reader::read;
pub use scalar::{Data, Score};
pub use writer::Writer;
