//! Redis's RDB files and `DUMP` payloads, read and written as a series of [`Event`]s.
//!
//! Memory use follows the largest element, not the largest key, and no length in the input is
//! trusted further than the bytes that follow it. A [`Loader`] puts events into a store, and
//! [`unload`] takes them out of one.
//!
//! ```
//! use forebay_engine::Kind;
//! use forebay_rdb::{Error, Event, Key, Target, Writer};
//!
//! let mut writer = Writer::file(Vec::new(), Target::Redis7_2);
//! let key = Key { db: 0, name: b"jobs", kind: Kind::List, deadline_ms: None, len: 1, bytes: 4 };
//! for event in [Event::Begin(key), Event::Element(b"ping"), Event::End] {
//!     writer.write(event)?;
//! }
//! let file = writer.finish()?;
//!
//! let mut elements = Vec::new();
//! forebay_rdb::read_file(&mut &file[..], None, |event| {
//!     if let Event::Element(element) = event {
//!         elements.push(element.to_vec());
//!     }
//!     Ok::<_, Error>(())
//! })?;
//! assert_eq!(elements, [b"ping"]);
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod dump;
mod error;
mod event;
mod export;
mod format;
pub mod libraries;
mod load;
mod parts;
mod read;
mod unload;
mod write;

pub use dump::{Dump, DumpStep};
pub use error::{Cause, Error};
pub use event::{Event, HeldItem, Key};
pub use export::{Names, Source, held_jobs};
pub use load::{Destination, Loader, Tally};
pub use read::{Payload, read_file, read_file_within};
pub use unload::{unload, unload_queue};
pub use write::{Concessions, Target, Writer};
