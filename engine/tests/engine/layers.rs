//! The engine's modules depend on each other in one direction only.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may use only those after it.
const LAYERS: &[&str] = &[
    "offline",
    "api",
    "runtime",
    "types",
    "txn",
    "budget",
    "checkpoint",
    "keyspace",
    "sequence",
    "journal",
    "segment",
    "options",
    "io",
    "health",
    "blocking",
    "yielding",
    "signal",
    "clock",
    "glob",
    "codec",
    "error",
    "tuning",
];

/// Types go through `txn` for these, although they are below it.
const HIDDEN_FROM_TYPES: &[&str] = &["budget", "checkpoint", "journal", "segment", "io"];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// What the code of a file names at the top of the crate. `depth` is how many modules down it is.
fn names_from_the_top(source: &str, depth: usize) -> Vec<String> {
    let code = source.split("#[cfg(test)]").next().unwrap().lines();
    let code = code.filter(|line| !line.trim_start().starts_with("//"));
    let paths =
        code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)));
    let top = "super::".repeat(depth);
    let below_top =
        paths.filter_map(|path| path.strip_prefix("crate::").or(path.strip_prefix(&top)));
    below_top.map(|path| path.split("::").next().unwrap().to_owned()).collect()
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut faults, mut uses) = (Vec::new(), 0);
    for file in sources(&root).into_iter().filter(|file| *file != root.join("lib.rs")) {
        let module = file.strip_prefix(&root).unwrap().with_extension("");
        let module = Vec::from_iter(module.iter().filter(|name| *name != "mod"));
        let layer = module[0].to_str().unwrap();
        let rank = LAYERS.iter().position(|known| *known == layer);
        let allowed = &LAYERS[rank.unwrap_or_else(|| panic!("`{layer}` has no place in LAYERS"))..];
        for used in names_from_the_top(&fs::read_to_string(&file).unwrap(), module.len()) {
            uses += 1;
            if !allowed.contains(&&*used) || layer == "types" && HIDDEN_FROM_TYPES.contains(&&*used)
            {
                faults.push(format!("{} uses crate::{used}", file.display()));
            }
        }
    }
    assert!(uses > 100, "the imports were not found");
    assert!(faults.is_empty(), "{faults:#?}");
}
