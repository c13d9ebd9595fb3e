//! Reads as much of Markdown as the manual uses.

use std::fs;
use std::path::{Path, PathBuf};

use forebay_tests::repository;

/// A piece of a page, with the number of its first line.
pub enum Piece {
    /// One line outside the fences.
    Prose(usize, String),
    Block {
        line: usize,
        language: String,
        text: String,
    },
}

pub fn read(path: &Path) -> Vec<Piece> {
    let text = fs::read_to_string(path).unwrap();
    let (mut lines, mut pieces) = ((1..).zip(text.lines()), Vec::new());
    while let Some((number, line)) = lines.next() {
        let Some((indent, language)) = line.split_once("```") else {
            pieces.push(Piece::Prose(number, line.trim().to_owned()));
            continue;
        };
        let inside = lines.by_ref().map(|(_, line)| line.strip_prefix(indent).unwrap_or(line));
        let text = inside.take_while(|line| *line != "```").flat_map(|line| [line, "\n"]).collect();
        pieces.push(Piece::Block { line: number, language: language.to_owned(), text });
    }
    pieces
}

/// The files of the checkout under `folder`, without what is built or installed there.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || ["target", "node_modules", "fixtures"].contains(&&*name) {
            continue;
        }
        match entry.file_type().unwrap().is_dir() {
            true => found.extend(files(&entry.path())),
            false => found.push(entry.path()),
        }
    }
    found.sort();
    found
}

pub fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// A file's name in messages.
pub fn name(path: &Path) -> String {
    path.strip_prefix(repository()).unwrap_or(path).display().to_string()
}
