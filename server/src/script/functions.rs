//! What is known of the function libraries without their code, which stays in the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;

use super::{Access, Digest};
use crate::resp::{Failure, words};
use crate::tuning::FUNCTION_BYTES;

/// What a library has registered under one name.
pub struct Function {
    /// As it was given. It is called by this in any case.
    pub name: Bytes,
    /// What the library says of it.
    pub description: Option<Bytes>,
    /// Such as `no-writes`.
    pub flags: Vec<Bytes>,
    /// What those declare about its writes.
    pub access: Access,
}

/// One library.
pub struct Library {
    /// From its first line.
    pub name: Bytes,
    /// Of its code.
    pub digest: Digest,
    /// In the order in which they were registered.
    pub functions: Vec<Function>,
}

impl Library {
    /// Whether this is its code.
    pub fn has_code(&self, code: &[u8]) -> bool {
        self.digest == Digest::of(code)
    }

    fn bytes(&self) -> usize {
        let bytes = |it: &Function| {
            FUNCTION_BYTES + 2 * it.name.len() + it.description.as_ref().map_or(0, Bytes::len)
        };
        self.name.len() + self.functions.iter().map(bytes).sum::<usize>()
    }
}

/// All libraries at one time.
#[derive(Clone, Default)]
pub struct Catalog {
    /// The store's name for this set of libraries.
    pub version: Option<Bytes>,
    libraries: BTreeMap<Bytes, Arc<Library>>,
    /// By their names in lower case, with their places in their libraries.
    functions: HashMap<Vec<u8>, (Arc<Library>, usize)>,
}

impl Catalog {
    /// In the order of their names.
    pub fn libraries(&self) -> impl Iterator<Item = &Arc<Library>> {
        self.libraries.values()
    }

    /// One library.
    pub fn library(&self, name: &[u8]) -> Option<&Arc<Library>> {
        self.libraries.get(name)
    }

    /// The function with this name in any case, with its library.
    pub fn function(&self, name: &[u8]) -> Option<(&Library, &Function)> {
        let (library, index) = self.functions.get(&name.to_ascii_lowercase())?;
        Some((library, &library.functions[*index]))
    }

    /// How many there are in all libraries.
    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.libraries().map(|library| library.bytes()).sum()
    }

    /// Adds a library in the place of any of its name, unless another has one of its functions.
    pub fn add(&mut self, library: Arc<Library>) -> Result<(), Failure> {
        let is_taken = |it: &&Function| {
            self.function(&it.name).is_some_and(|(other, _)| other.name != library.name)
        };
        if let Some(taken) = library.functions.iter().find(is_taken) {
            return Err(Failure::err(format_args!(
                "Function {} already exists",
                taken.name.escape_ascii()
            )));
        }
        self.remove(&library.name);
        for (index, function) in library.functions.iter().enumerate() {
            self.functions
                .insert(function.name.to_ascii_lowercase(), (Arc::clone(&library), index));
        }
        self.libraries.insert(library.name.clone(), library);
        Ok(())
    }

    /// Removes a library, and says whether it was there.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some(library) = self.libraries.remove(name) else { return false };
        library
            .functions
            .iter()
            .for_each(|it| _ = self.functions.remove(&it.name.to_ascii_lowercase()));
        true
    }
}

/// Splits a library into the name on its first line and its Lua. Line numbers stay as they were.
pub(super) fn split(code: &[u8]) -> Result<(&[u8], &[u8]), Failure> {
    const INVALID: Failure = Failure::line("ERR Invalid library metadata");
    let code_after_mark =
        code.strip_prefix(b"#!").ok_or(Failure::line("ERR Missing library metadata"))?;
    let (line, body) =
        code_after_mark.split_at(memchr::memchr(b'\n', code_after_mark).ok_or(INVALID)?);
    let words = words::split(&[b"#!", line].concat()).ok_or(INVALID)?;
    let (engine, options) = words.split_first().ok_or(INVALID)?;
    let is_name =
        |option: &[u8]| option.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"name="));
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let other = options.iter().find(|option| !is_name(option));
    let problem = match (other, forebay_rdb::libraries::name_in(code)) {
        (Some(other), _) => format!("Invalid metadata value given: {}", other.escape_ascii()),
        _ if options.len() > 1 => {
            "Invalid metadata value, name argument was given multiple times".into()
        }
        (_, None) => "Library name was not given".into(),
        (_, Some(name)) if name.is_empty() || !name.iter().all(is_plain) => {
            "Library names can only contain letters, numbers, or underscores(_) and must be at \
             least one character long"
                .into()
        }
        _ if !engine.eq_ignore_ascii_case(b"#!lua") => {
            format!("Engine '{}' not found", engine[2..].escape_ascii())
        }
        (_, Some(name)) => return Ok((name, body)),
    };
    Err(Failure::err(problem))
}
