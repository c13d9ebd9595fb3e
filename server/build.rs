//! Compiles the Lua 5.1 of the `lua-src` crate, with the changes in [`PATCHES`].

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// The argument with which this program runs [`build_stock`], and the file that that leaves.
const BUILD_STOCK: &str = "build-stock";
const SOURCE_LIST: &str = "sources";

/// Each is a file, text that occurs in it once, and what replaces that.
const PATCHES: [(&str, &str, &str); 8] = [
    // Stock Lua hashes at most 32 bytes of a string, so jobs that differ only in an ID collide, and
    // a script over them takes quadratic time. Short strings are hashed whole by Lua's own loop, as
    // in Redis, which gives tables the same order. Longer ones take eight bytes at a time.
    ("lstring.c", "(l>>5)+1;", "l < LONG_STRING ? 1 : l+1;"),
    ("lstring.c", "cast(unsigned int, l);", "l < LONG_STRING ? l : hash_long(str, l);"),
    ("lstring.c", "#include \"lstring.h\"", HASH_LONG),
    // A script can pass a command all that `unpack` gives, and mlua needs a few slots beside them.
    ("luaconf.h", "LUAI_MAXCSTACK\t8000", "LUAI_MAXCSTACK\t8192"),
    // A pattern can backtrack for hours within one instruction, where nothing could stop the script.
    ("lstrlib.c", "#include \"lualib.h\"", COUNT_STEP),
    (
        "lstrlib.c",
        "  switch (*p) {\n    case '('",
        "  count_step(ms->L);\n  switch (*p) {\n    case '('",
    ),
    // A plain search would take quadratic time, also out of reach.
    ("lstrlib.c", "#include <ctype.h>", "#define _GNU_SOURCE\n#include <ctype.h>"),
    ("lstrlib.c", "= lmemfind(", "= memmem("),
];

const COUNT_STEP: &str = r#"#include "lualib.h"
#include "ldo.h"

/* Each step of a match counts as an instruction towards the next call of the hook. */
static void count_step(lua_State *L) {
  if ((L->hookmask & LUA_MASKCOUNT) && --L->hookcount == 0) {
    L->hookcount = L->basehookcount;
    luaD_callhook(L, LUA_HOOKCOUNT, -1);
  }
}
"#;

const HASH_LONG: &str = r#"#include "lstring.h"
#include <stdint.h>

#define LONG_STRING 256

static uint64_t mix(uint64_t hash, const char *bytes) {
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
  return hash ^ hash >> 32;
}

/* The last word may overlap the one before it. */
static unsigned int hash_long(const char *bytes, size_t len) {
  uint64_t hash = len;
  size_t at;
  for (at = 0; at + 8 < len; at += 8) hash = mix(hash, bytes + at);
  return (unsigned int)mix(mix(hash, bytes + len - 8), bytes);
}
"#;

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    if env::args().any(|argument| argument == BUILD_STOCK) {
        return build_stock(&out.join("stock"));
    }
    println!("cargo::rerun-if-changed=build.rs");
    let (stock, patched) = (find_sources(&out.join("stock"))?, out.join("patched"));
    fs::create_dir_all(&patched)?;
    let mut build = cc::Build::new();
    for entry in fs::read_dir(&stock)? {
        let name = entry?.file_name().into_string().map_err(|_| "a name is not UTF-8")?;
        if !name.ends_with(".c") && !name.ends_with(".h") {
            continue;
        }
        let mut text = fs::read_to_string(stock.join(&name))?;
        for (_, old, new) in PATCHES.iter().filter(|(file, ..)| *file == name) {
            assert_eq!(text.matches(old).count(), 1, "the patch of `{old}` does not fit {name}");
            text = text.replace(old, new);
        }
        fs::write(patched.join(&name), text)?;
        build.files(name.ends_with(".c").then(|| patched.join(&name)));
    }
    if env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some() {
        build.define("LUA_USE_APICHECK", None);
    }
    // mlua comes after this crate on the linker's command line, so nothing is asked for yet.
    build.link_lib_modifier("+whole-archive");
    Ok(build.define("LUA_USE_POSIX", None).warnings(false).try_compile("lua")?)
}

/// The folder of Lua's sources. `lua-src` does not tell it, so its build is run once with the
/// compiler asked to list what it reads.
fn find_sources(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let flags = format!("{} -MMD", env::var("CFLAGS").unwrap_or_default());
    // The flags can be given only in the environment, so that is a process of its own.
    let mut child = Command::new(env::current_exe()?);
    if !child.arg(BUILD_STOCK).env("CFLAGS", flags).stdout(Stdio::null()).status()?.success() {
        return Err("Lua does not compile".into());
    }
    let list = fs::read_to_string(out.join(SOURCE_LIST))?;
    // It is a rule for `make`, in which a backslash keeps a space within a path.
    let list = list.replace("\\ ", "\0");
    let source = list.split_whitespace().find_map(|path| path.strip_suffix("lstring.c"));
    Ok(source.ok_or("the list of Lua's sources lacks lstring.c")?.replace('\0', " ").into())
}

fn build_stock(out: &Path) -> Result<(), Box<dyn Error>> {
    let built = lua_src::Build::new().out_dir(out).opt_level("0").try_build(lua_src::Lua51)?;
    let mut files = fs::read_dir(built.lib_dir())?.flatten().map(|entry| entry.path());
    let list = files.find(|path| path.to_string_lossy().ends_with("lstring.d"));
    fs::copy(list.ok_or("the compiler did not list Lua's sources")?, out.join(SOURCE_LIST))?;
    Ok(())
}
