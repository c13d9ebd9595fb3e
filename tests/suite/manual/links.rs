//! Every link between pages, and every page that the code names, exists with its anchor.

use std::fs;
use std::path::Path;

use forebay_tests::repository;

use super::page::{self, Piece};

fn prose(path: &Path) -> impl Iterator<Item = (usize, String)> {
    page::read(path).into_iter().filter_map(|piece| match piece {
        Piece::Prose(number, line) => Some((number, line)),
        Piece::Block { .. } => None,
    })
}

/// The anchor that GitHub gives to the line, if that is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    let kept = title.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    Some(kept.map(|c| if c == ' ' { '-' } else { c }).collect())
}

/// `target` is `FILE`, `FILE#ANCHOR` or `#ANCHOR`, as the file `from` would write it.
fn resolves(from: &Path, target: &str) -> bool {
    let (file, wanted) = target.split_once('#').unwrap_or((target, ""));
    let path = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    let has_anchor = || prose(&path).any(|(_, line)| anchor(&line).is_some_and(|it| it == wanted));
    path.exists() && (wanted.is_empty() || has_anchor())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for path in page::files(repository()).iter().filter(|path| page::is_page(path)) {
        for (number, line) in prose(path) {
            let targets = line.split("](").skip(1).filter_map(|rest| rest.split(')').next());
            for target in targets.filter(|it| !it.contains("://") && !resolves(path, it)) {
                broken.push(format!("{}:{number}: {target}", page::name(path)));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_that_a_comment_or_an_alert_names_exists() {
    let (readme, mut broken) = (repository().join("README.md"), Vec::new());
    for path in page::files(repository()).iter().filter(|path| !page::is_page(path)) {
        let text = fs::read_to_string(path).unwrap_or_default();
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && !"/.#-_".contains(c)) {
            let word = word.trim_end_matches('.');
            let folder = word.split_once('/').map_or("", |(folder, _)| folder);
            let is_ours = folder.starts_with(char::is_alphabetic) && resolves(&readme, folder);
            if is_ours && word.contains(".md") && !resolves(&readme, word) {
                broken.push(format!("{}: {word}", page::name(path)));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page_of_the_manual() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    for path in page::files(&repository().join("docs")).iter().filter(|path| page::is_page(path)) {
        assert!(readme.contains(&format!("]({})", page::name(path))), "{}", page::name(path));
    }
}
