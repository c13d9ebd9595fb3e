//! Function libraries. Their code is in the store, so they are durable and replicated like keys.

use std::sync::Arc;

use forebay_engine::glob;
use forebay_rdb::{Event as Piece, Payload as Dumped, Target, Writer, libraries};

use super::dump::BAD_FOOTER;
use super::scripting::eval;
use crate::command::arguments::excerpt;
use crate::command::prelude::*;
use crate::command::script_host;
use crate::script::{Catalog, Function, Library, Source};
use crate::tuning::SCRIPT_CACHE_DIVISOR;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "scripting", title: "Scripts", commands: &[
    Command::engine("fcall", -3, Keys::Counted(2), |cx, args| fcall(cx, args, true)).with(Flags::NOSCRIPT)
        .doc("function numkeys [key ...] [arg ...]", "Runs a library's function as one unit."),
    Command::read("fcall_ro", -3, Keys::Counted(2), |cx, args| fcall(cx, args, false)).with(Flags::NOSCRIPT)
        .doc("function numkeys [key ...] [arg ...]", "Runs a function that has the flag `no-writes`."),
    Command::grow("function|load", -3, Keys::None, load).with(Flags::NOSCRIPT)
        .doc("[REPLACE] code", "Stores a library and returns its name."),
    Command::write("function|delete", 3, Keys::None, delete).with(Flags::NOSCRIPT)
        .doc("library", "Removes a library."),
    Command::write("function|flush", -2, Keys::None, flush).with(Flags::NOSCRIPT)
        .doc("[ASYNC|SYNC]", "Removes every library."),
    Command::engine("function|list", -2, Keys::None, list).with(Flags::NOSCRIPT)
        .doc("[LIBRARYNAME pattern] [WITHCODE]", "Describes the libraries and their functions."),
    Command::engine("function|dump", 2, Keys::None, dump).with(Flags::NOSCRIPT)
        .doc("", "Returns all libraries in Redis's serialised form."),
    Command::grow("function|restore", -3, Keys::None, restore).with(Flags::NOSCRIPT)
        .doc("payload [FLUSH|APPEND|REPLACE]", "Stores what FUNCTION DUMP gave, all or none."),
    Command::query("function|stats", 2, stats).with(Flags::NOSCRIPT).with(Flags::ALLOW_BUSY)
        .doc("", "Shows the function that has run for long, if any, and counts those that have been compiled."),
    Command::local("function|kill", 2, |caller, _| caller.server.busy.kill(true).map(|()| Reply::OK)).with(Flags::NOSCRIPT).with(Flags::ALLOW_BUSY)
        .doc("", "Ends the running function, unless it has written."),
]};

/// The catalog of the libraries that the store has now. A start, a source, an import, another leader
/// or a rollback may have changed them.
fn catalog(cx: &mut Context, request: Args) -> Result<Arc<Catalog>, Failure> {
    let known = cx.caller.server.scripts.catalog();
    if libraries::version(cx.txn)? == known.version {
        return Ok(known);
    }
    let (mut catalog, all) = (Catalog::default(), libraries::all(cx.txn)?);
    for code in cx.txn.collect(all)?.into_iter().map(|item| item.value) {
        let name = libraries::name_in(&code).unwrap_or_default();
        let same = known.library(name).filter(|library| library.has_code(&code)).cloned();
        match same.map_or_else(|| compile(cx, request, &code), Ok).and_then(|it| catalog.add(it)) {
            // An import cannot check a library. One that is broken must not take the others along.
            Err(Failure::Line(line)) if !line.starts_with(b"ERR Script") => {
                let (library, cause) = (excerpt(name), excerpt(&line));
                tracing::warn!(%library, %cause, "a function library does not load")
            }
            outcome => outcome?,
        }
    }
    publish(cx, catalog)
}

/// A catalog names its version, so one whose transaction is then undone is simply not used.
fn publish(cx: &mut Context, mut catalog: Catalog) -> Result<Arc<Catalog>, Failure> {
    catalog.version = libraries::version(cx.txn)?;
    Ok(Arc::new(catalog))
        .inspect(|catalog| cx.caller.server.scripts.set_catalog(Arc::clone(catalog)))
}

fn compile(cx: &mut Context, request: Args, code: &[u8]) -> Result<Arc<Library>, Failure> {
    let memory_bytes = cx.caller.config.script_memory_bytes();
    script_host::run(cx, request, false, |scripts, host| {
        scripts.load_library(code, memory_bytes, host)
    })
    .map(Arc::new)
}

fn fcall(cx: &mut Context, args: Args, may_write: bool) -> Outcome {
    let catalog = catalog(cx, args)?;
    let (library, function) =
        catalog.function(&args[1]).ok_or(Failure::line("ERR Function not found"))?;
    args.integer_or(2, "ERR Bad number of keys provided")?;
    eval(cx, args, Source::Function(library, function), may_write)
}

/// Stores libraries, and returns the name of the last.
fn add(cx: &mut Context, request: Args, codes: &[impl AsRef<[u8]>], replaces: bool) -> Outcome {
    let (mut catalog, mut last) = (Arc::unwrap_or_clone(catalog(cx, request)?), Reply::Nil);
    for code in codes.iter().map(AsRef::as_ref) {
        let library = compile(cx, request, code)?;
        let name = libraries::name_in(code).unwrap_or_default();
        if !replaces && catalog.library(name).is_some() {
            let quote = if request.is(1, "load") { "'" } else { "" };
            return Err(Failure::err(format_args!(
                "Library {quote}{}{quote} already exists",
                excerpt(name)
            )));
        }
        catalog.add(library)?;
        libraries::store(cx.txn, name, code)?;
        last = Reply::copied(name);
    }
    // A change of leader or a start reads all of them at once.
    let (all, limit) =
        (libraries::all(cx.txn)?, cx.caller.config.script_memory_bytes() / SCRIPT_CACHE_DIVISOR);
    let code_bytes: usize = cx.txn.collect(all)?.iter().map(|item| item.value.len()).sum();
    if code_bytes + catalog.bytes() > limit {
        return Err(Failure::err(format_args!(
            "function libraries may take at most {limit} bytes; raise max-script-memory and maxmemory"
        )));
    }
    publish(cx, catalog).map(|_| last)
}

fn load(cx: &mut Context, args: Args) -> Outcome {
    let options = args.slice(2..args.len() - 1);
    if let Some(unknown) = options.iter().find(|option| !option.eq_ignore_ascii_case(b"replace")) {
        return Err(Failure::err(format_args!("Unknown option given: {}", excerpt(unknown))));
    }
    add(cx, args, &[args.at(args.len() - 1)], !options.is_empty())
}

fn delete(cx: &mut Context, args: Args) -> Outcome {
    let mut catalog = Arc::unwrap_or_clone(catalog(cx, args)?);
    if !catalog.remove(&args[2]) && libraries::code(cx.txn, &args[2])?.is_none() {
        return Err(Failure::line("ERR Library not found"));
    }
    libraries::remove(cx.txn, &args[2])?;
    publish(cx, catalog).map(|_| Reply::OK)
}

fn flush(cx: &mut Context, args: Args) -> Outcome {
    if args.len() > 3 {
        return Err(args.subcommand_syntax());
    } else if args.len() == 3 && !args.is(2, "sync") && !args.is(2, "async") {
        return Err(Failure::line("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    libraries::clear(cx.txn)?;
    publish(cx, Catalog::default()).map(|_| Reply::OK)
}

fn list(cx: &mut Context, args: Args) -> Outcome {
    let (mut options, mut pattern, mut with_code) = (args.options(2), None, false);
    while let Some(word) = options.keyword() {
        match &*word {
            b"withcode" if !with_code => with_code = true,
            b"libraryname" if pattern.is_none() => {
                let at = options
                    .value()
                    .or(Err(Failure::line("ERR library name argument was not given")))?;
                pattern = Some(args[at].to_ascii_lowercase());
            }
            _ => return Err(Failure::err(format_args!("Unknown argument {}", options.last()))),
        }
    }
    let describe = |function: &Function| {
        Reply::map([
            ("name", Reply::from(function.name.clone())),
            ("description", function.description.clone().into()),
            ("flags", Reply::Set(function.flags.iter().cloned().map(Reply::Status).collect())),
        ])
    };
    let (catalog, mut described) = (catalog(cx, args)?, Vec::new());
    for Library { name, functions, .. } in catalog.libraries().map(|library| &**library) {
        if pattern.as_ref().is_none_or(|pattern| glob::matches(pattern, &name.to_ascii_lowercase()))
        {
            let code = with_code.then(|| libraries::code(cx.txn, name)).transpose()?;
            let fields = [
                ("library_name", Reply::from(name.clone())),
                ("engine", "LUA".into()),
                ("functions", Reply::array(functions.iter().map(describe))),
            ];
            described.push(Reply::map(
                fields.into_iter().chain(code.map(|it| ("library_code", it.into()))),
            ));
        }
    }
    Ok(Reply::Array(described))
}

fn dump(cx: &mut Context, _: Args) -> Outcome {
    let (all, mut writer) =
        (libraries::all(cx.txn)?, Writer::payload(Vec::new(), Target::Redis7_2));
    for library in cx.txn.collect(all)? {
        writer.write(Piece::Library(&library.value)).map_err(Failure::err)?;
    }
    Ok(writer.finish().map_err(Failure::err)?.into())
}

fn restore(cx: &mut Context, args: Args) -> Outcome {
    if args.len() > 4 {
        return Err(args.subcommand_syntax());
    } else if args.len() == 4 && !["append", "replace", "flush"].iter().any(|it| args.is(3, it)) {
        return Err(Failure::line(
            "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
        ));
    }
    let payload = Dumped::new(&args[2]).or(Err(BAD_FOOTER))?;
    let codes = payload
        .libraries(cx.caller.config.script_memory_bytes() as u64 / SCRIPT_CACHE_DIVISOR as u64);
    let codes = codes.map_err(|error| match error.cause {
        forebay_rdb::Cause::UnknownType(_) => Failure::line("ERR given type is not a function"),
        _ => error.into(),
    })?;
    if args.is(3, "flush") {
        libraries::clear(cx.txn)?;
    }
    add(cx, args, &codes, args.is(3, "replace")).map(|_| Reply::OK)
}

fn stats(caller: &mut Caller, _: Args) -> Outcome {
    let running = caller.server.busy.running_function().map(|(request, elapsed)| {
        Reply::map([
            ("name", Reply::from(request.get(1).cloned())),
            ("command", Reply::array(request)),
            ("duration_ms", (elapsed.as_millis() as u64).into()),
        ])
    });
    let catalog = caller.server.scripts.catalog();
    let counts = [
        ("libraries_count", catalog.libraries().count()),
        ("functions_count", catalog.function_count()),
    ];
    Ok(Reply::map([
        ("running_script", running.into()),
        ("engines", Reply::map([("LUA", Reply::map(counts))])),
    ]))
}
