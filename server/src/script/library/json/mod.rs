//! `cjson`, with the defaults, options and error messages of Lua CJSON 2.1.

mod decode;
mod encode;

use std::cell::RefCell;
use std::rc::Rc;

use mlua::{IntoLua, Lua, MultiValue, Table, Value};

use super::{Call, Library, decoding};
use crate::script::DEPTH_MAX;
use crate::script::fault::Fault;

/// The field of a metatable that makes its table an array even when it is empty.
const ARRAY_MARK: &str = "__is_cjson_array";

const OFF: usize = 0;
const ON: usize = 1;

/// The options of one instance of the library. A choice is an index into its words.
#[derive(Clone, Copy)]
struct Settings {
    sparse_as_object: usize,
    sparse_ratio: usize,
    sparse_safe_len: usize,
    encode_depth_max: usize,
    decode_depth_max: usize,
    precision: usize,
    keep_buffer: usize,
    encode_invalid_numbers: usize,
    decode_invalid_numbers: usize,
    mark_arrays: usize,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            sparse_as_object: OFF,
            sparse_ratio: 2,
            sparse_safe_len: 10,
            encode_depth_max: 1000,
            decode_depth_max: 1000,
            precision: 14,
            keep_buffer: ON,
            encode_invalid_numbers: OFF,
            decode_invalid_numbers: ON,
            mark_arrays: OFF,
        }
    }
}

/// The settings that the functions of one instance share.
#[derive(Clone, Default)]
pub(in crate::script) struct Shared(Rc<RefCell<Settings>>);

impl Shared {
    pub fn reset(&self) {
        self.0.take();
    }

    fn get(&self) -> Settings {
        let settings = *self.0.borrow();
        Settings {
            encode_depth_max: settings.encode_depth_max.min(DEPTH_MAX),
            decode_depth_max: settings.decode_depth_max.min(DEPTH_MAX),
            ..settings
        }
    }
}

/// The values that an option takes.
#[derive(Clone, Copy)]
enum Domain {
    Between(usize, usize),
    /// One of these words. A boolean stands for one of the first two.
    Choice(&'static [&'static str]),
}

type Parameter = (fn(&mut Settings) -> &mut usize, Domain);

const SWITCH: Domain = Domain::Choice(&["off", "on"]);
const COUNT: Domain = Domain::Between(0, i32::MAX as usize);
const DEPTH: Domain = Domain::Between(1, i32::MAX as usize);

/// The functions that set the options which they are given, and return all of them.
#[rustfmt::skip]
const OPTIONS: [(&str, &[Parameter]); 8] = [
    ("encode_sparse_array", &[
        (|s| &mut s.sparse_as_object, SWITCH),
        (|s| &mut s.sparse_ratio, COUNT),
        (|s| &mut s.sparse_safe_len, COUNT),
    ]),
    ("encode_max_depth", &[(|s| &mut s.encode_depth_max, DEPTH)]),
    ("decode_max_depth", &[(|s| &mut s.decode_depth_max, DEPTH)]),
    ("encode_number_precision", &[(|s| &mut s.precision, Domain::Between(1, 14))]),
    ("encode_keep_buffer", &[(|s| &mut s.keep_buffer, SWITCH)]),
    ("encode_invalid_numbers", &[(|s| &mut s.encode_invalid_numbers, Domain::Choice(&["off", "on", "null"]))]),
    ("decode_invalid_numbers", &[(|s| &mut s.decode_invalid_numbers, SWITCH)]),
    ("decode_array_with_array_mt", &[(|s| &mut s.mark_arrays, SWITCH)]),
];

pub(super) fn open(lua: &Lua, shared: &Shared) -> mlua::Result<Table> {
    let library = Library::new(lua)?;
    let settings = shared.clone();
    library.function("encode", move |call| {
        encode::encode(call.lua, sole(&call)?, settings.get())?.finish(call.lua)
    })?;
    let settings = shared.clone();
    library.function("decode", move |call| {
        let (lua, text) = (call.lua, sole(&call).and_then(|_| call.string(1))?.as_bytes());
        decoding(lua, &text, || decode::decode(lua, &text, settings.get()))
    })?;
    for (name, parameters) in OPTIONS {
        let settings = shared.clone();
        library.function(name, move |call| configure(&call, parameters, &settings))?;
    }
    library.function("new", |call| Ok(open(call.lua, &Shared::default())?))?;
    library.table.raw_set("null", Value::NULL)?;
    library.table.raw_set("_NAME", "cjson")?;
    library.table.raw_set("_VERSION", "2.1.0")?;
    Ok(library.table)
}

fn sole<'c>(call: &'c Call) -> Result<&'c Value, Fault> {
    match call.count() {
        1 => Ok(call.value(1)),
        _ => Err(Fault::Argument(1, "expected 1 argument".into())),
    }
}

fn configure(call: &Call, parameters: &[Parameter], shared: &Shared) -> Result<MultiValue, Fault> {
    if call.count() > parameters.len() {
        let position = parameters.len() + 1;
        return Err(Fault::Argument(position, "found too many arguments".into()));
    }
    let mut settings = shared.0.borrow_mut();
    let set = |(position, (field, domain)): (usize, &Parameter)| {
        let field = field(&mut settings);
        if !call.value(position).is_nil() {
            *field = domain.read(call, position)?;
        }
        Ok(match *domain {
            Domain::Between(..) => Value::Integer(*field as i64),
            Domain::Choice(_) if *field <= ON => Value::Boolean(*field == ON),
            Domain::Choice(words) => words[*field].into_lua(call.lua)?,
        })
    };
    (1..).zip(parameters).map(set).collect()
}

impl Domain {
    fn read(self, call: &Call, position: usize) -> Result<usize, Fault> {
        let refusal = match (self, call.value(position)) {
            (Domain::Choice(_), Value::Boolean(on)) => return Ok(usize::from(*on)),
            (Domain::Choice(words), _) => {
                let given = call.string(position)?;
                match words.iter().position(|word| given == *word) {
                    Some(index) => return Ok(index),
                    None => format!("invalid option '{}'", given.display()),
                }
            }
            (Domain::Between(least, greatest), _) => match call.integer(position)? as usize {
                given if (least..=greatest).contains(&given) => return Ok(given),
                _ => format!("expected integer between {least} and {greatest}"),
            },
        };
        Err(Fault::Argument(position, refusal))
    }
}
