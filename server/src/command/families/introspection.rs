//! COMMAND, answered from the table.

use forebay_engine::glob;

use crate::acl::{Access, Need};
use crate::command::permissions;
use crate::command::prelude::*;
use crate::command::table::{self, Entry, Mismatch};

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "server", title: "Server", commands: &[
    Command::query("command", -1, info)
        .doc("", "Describes every command."),
    Command::query("command|count", 2, |_, _| Ok(table::commands().len().into()))
        .doc("", "Counts the commands."),
    Command::query("command|info", -2, info)
        .doc("[name ...]", "Returns commands' arity, flags and key positions."),
    Command::query("command|docs", -2, docs)
        .doc("[name ...]", "Returns commands' summaries and syntax."),
    Command::query("command|list", -2, list)
        .doc("[FILTERBY MODULE name|ACLCAT category|PATTERN pattern]", "Lists the commands' names."),
    Command::query("command|getkeys", -3, getkeys)
        .doc("command [argument ...]", "Returns the keys of a request."),
    Command::query("command|getkeysandflags", -3, getkeys)
        .doc("command [argument ...]", "The same, each with the permission that it needs."),
]};

/// The commands named after the subcommand, or all if none is.
fn named(args: Args) -> Vec<Option<&'static Entry>> {
    match args.len() {
        ..=2 => table::commands().iter().map(Some).collect(),
        _ => args.skip(2).iter().map(table::find_row).collect(),
    }
}

fn describe(entry: &Entry) -> Reply {
    let (first, last, step) = match entry.keys {
        Keys::Range(first, last, step) => (first, last, step),
        _ => (0, 0, 0),
    };
    let movable =
        matches!(entry.keys, Keys::Counted(_) | Keys::Found(_)).then(|| "movablekeys".into());
    let flags =
        entry.flags.difference(Flags::INTERNAL).iter_names().map(|(name, _)| name.to_lowercase());
    let status = |word: String| Reply::Status(word.into());
    Reply::array([
        entry.name.into(),
        Reply::Integer(entry.arity.into()),
        Reply::Set(flags.chain(movable).map(status).collect()),
        first.into(),
        Reply::Integer(last as i64),
        step.into(),
        Reply::Set(entry.categories.names().map(|name| status(format!("@{name}"))).collect()),
        // Tips and key specifications guide cluster clients only.
        Reply::Set(Vec::new()),
        Reply::Set(Vec::new()),
        Reply::Set(entry.subcommands.iter().map(describe).collect()),
    ])
}

fn info(_: &mut Caller, args: Args) -> Outcome {
    Ok(Reply::array(named(args).into_iter().map(|entry| entry.map(describe))))
}

/// The outermost parts of a command's syntax, which is enough for a shell to show it.
fn arguments(syntax: &'static str) -> Reply {
    let mut depth = 0;
    let parts = syntax.split(|letter| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        letter == ' ' && depth == 0
    });
    Reply::array(parts.map(|part| {
        let optional = part.strip_prefix('[').and_then(|part| part.strip_suffix(']'));
        let fields = [("name", optional.unwrap_or(part).into()), ("type", "string".into())];
        let flags = optional.map(|_| ("flags", Reply::Set(vec![Reply::status("optional")])));
        Reply::map(fields.into_iter().chain(flags))
    }))
}

fn document(entry: &Entry) -> (&'static str, Reply) {
    let mut fields =
        vec![("summary", Reply::from(entry.summary)), ("group", entry.family.group.into())];
    if !entry.syntax.is_empty() {
        fields.push(("arguments", arguments(entry.syntax)));
    }
    if !entry.subcommands.is_empty() {
        fields.push(("subcommands", Reply::map(entry.subcommands.iter().map(document))));
    }
    (entry.name, Reply::map(fields))
}

fn docs(_: &mut Caller, args: Args) -> Outcome {
    Ok(Reply::map(named(args).into_iter().flatten().map(document)))
}

fn list(_: &mut Caller, args: Args) -> Outcome {
    let mut entries: Vec<_> = table::rows().collect();
    if args.len() > 2 {
        if args.len() != 5 || !args.is(2, "filterby") {
            return Err(Failure::SYNTAX);
        }
        let pattern = args[4].to_ascii_lowercase();
        match &*args.keyword(3) {
            b"module" => entries.clear(),
            b"aclcat" => entries
                .retain(|entry| entry.categories.names().any(|category| args.is(4, &category))),
            b"pattern" => entries.retain(|entry| glob::matches(&pattern, entry.name.as_bytes())),
            _ => return Err(Failure::SYNTAX),
        }
    }
    Ok(Reply::array(entries.into_iter().map(|entry| entry.name)))
}

fn getkeys(_: &mut Caller, args: Args) -> Outcome {
    let request = args.skip(2);
    let entry = match table::resolve(request) {
        Ok(entry) | Err(Mismatch::Arity(entry)) => entry,
        Err(_) => return Err(Failure::line("ERR Invalid command specified")),
    };
    if matches!(entry.keys, Keys::None) {
        return Err(Failure::line("ERR The command has no key arguments"));
    }
    if !entry.accepts(request.len()) {
        return Err(Failure::line("ERR Invalid number of arguments specified for command"));
    }
    let indexes = entry
        .keys
        .indexes(request)
        .filter(|indexes| !indexes.is_empty() || !matches!(entry.keys, Keys::Found(_)))
        .ok_or(Failure::line("ERR Invalid arguments specified for command"))?;
    if args.is(1, "getkeys") {
        return Ok(Reply::array(indexes.into_iter().map(|index| request.bytes(index))));
    }
    Ok(Reply::array(permissions::needs(entry, request).into_iter().filter_map(|need| {
        let Need::Key(key, access) = need else { return None };
        let flags: &[_] = match access {
            Access::READ => &["RO", "access"],
            Access::WRITE => &["RW", "update"],
            _ if access.is_empty() => &["RO"],
            _ => &["RW", "access", "update"],
        };
        Some(Reply::array([
            Reply::copied(key),
            Reply::Set(flags.iter().map(|it| Reply::status(it)).collect()),
        ]))
    })))
}
