//! Keeps the generated parts of the manual equal to the command table and the settings.
//!
//! `UPDATE_DOCS=1 cargo test -p forebay --lib reference` rewrites them.

use std::fmt::Write;

use super::families::FAMILIES;
use crate::config::{Config, SETTINGS};

const MARKER: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test -p forebay --lib reference -->\n";

fn check(page: &str, generated: &str) {
    let path = format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let current = std::fs::read_to_string(&path).unwrap();
    let (written, old) = current.split_once(MARKER).expect("the page has the marker");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, [written, MARKER, generated].concat()).unwrap();
    } else {
        assert!(old == generated, "docs/{page} is out of date. {MARKER}");
    }
}

fn cell(text: &str) -> String {
    text.replace('|', "\\|")
}

#[test]
fn the_command_reference_is_current() {
    let mut text = String::new();
    let mut titles: Vec<&str> = Vec::new();
    for title in FAMILIES.iter().map(|family| family.title) {
        if titles.contains(&title) {
            continue;
        }
        titles.push(title);
        write!(text, "\n### {title}\n\n| Command | What it does |\n|---|---|\n").unwrap();
        for command in FAMILIES
            .iter()
            .filter(|family| family.title == title)
            .flat_map(|family| family.commands)
        {
            writeln!(text, "| `{}` | {} |", cell(&command.usage()), cell(command.summary)).unwrap();
        }
    }
    check("commands.md", &text);
}

#[test]
fn the_settings_reference_is_current() {
    let mut text = String::from("\n| Setting | Default | Live | Meaning |\n|---|---|---|---|\n");
    for setting in SETTINGS {
        let default = setting.describe(&Config::default());
        let default = if default.is_empty() { "none".into() } else { format!("`{default}`") };
        let live = if setting.live { "yes" } else { "" };
        writeln!(text, "| `{}` | {default} | {live} | {} |", setting.name, cell(setting.help))
            .unwrap();
    }
    check("configuration.md", &text);
}
