//! Reads a file in the syntax of `redis.conf`, with the files that it includes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Loaded;
use crate::config::Setting;
use crate::resp::words;

/// Stops a file that includes itself.
const INCLUDE_DEPTH_MAX: usize = 16;

/// Reads a file, without the byte-order mark that some editors add.
pub fn read_unmarked(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

/// The files that an `include` names. As in Redis, a pattern may match none.
fn included(pattern: &str) -> Result<Vec<PathBuf>> {
    if !pattern.contains(['*', '?', '[']) {
        return Ok(vec![pattern.into()]);
    }
    // glob's own option for hidden files panics at a name that is not UTF-8.
    let is_hidden = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let mut paths = glob::glob(pattern)?.collect::<Result<Vec<_>, _>>()?;
    paths.retain(|path| !is_hidden(path) || is_hidden(Path::new(pattern)));
    Ok(paths)
}

impl Loaded {
    pub(super) fn read_file(&mut self, path: &Path, depth: usize) -> Result<()> {
        ensure!(
            depth < INCLUDE_DEPTH_MAX,
            "includes are nested more than {INCLUDE_DEPTH_MAX} deep"
        );
        for (index, line) in read_unmarked(path)?.split(|&byte| byte == b'\n').enumerate() {
            self.read_line(line.trim_ascii(), depth)
                .with_context(|| format!("{} line {}", path.display(), index + 1))?;
        }
        Ok(())
    }

    /// Errors never quote the line, which may hold a password.
    fn read_line(&mut self, line: &[u8], depth: usize) -> Result<()> {
        if line.starts_with(b"#") {
            return Ok(());
        }
        let words = words::split(line).context("unbalanced quotes")?;
        let words: Result<Vec<_>, _> = words.into_iter().map(String::from_utf8).collect();
        let words = words.context("not UTF-8 text")?;
        let Some((name, values)) = words.split_first() else {
            return Ok(());
        };
        let name = name.to_lowercase();
        // Later errors quote the name. A lone word or `name=value` may hold a password, so those
        // are refused here without being quoted.
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        ensure!(
            Setting::find(&name).is_some() || (is_name && !values.is_empty()),
            "expected a directive, a space and a value"
        );
        ensure!(!values.is_empty(), "{name} needs a value");
        let takes_one = Setting::find(&name).is_some_and(|setting| !setting.is_list());
        ensure!(
            !takes_one || values.len() == 1,
            "{name} takes one value; quote it if it has spaces"
        );
        match name.as_str() {
            "include" => included(&values.join(" "))?
                .iter()
                .try_for_each(|path| self.read_file(path, depth + 1)),
            "user" => {
                self.config.user_lines.push(values.to_vec());
                Ok(())
            }
            _ => self.apply(&name, &values.join(" ")),
        }
    }
}
