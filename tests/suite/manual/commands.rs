//! Runs the fenced blocks of each page, in order and in one shell, as its reader would.
//!
//! Only the addresses and the system's folders are changed, so that all stays on loopback and in a
//! temporary folder. `stage.sh` has the situations that pages start from, and `bin/` the stand-ins
//! for `systemctl` and `sudo`.

use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use forebay_tests::{Port, Process, binary, peer, repository, stdout_of, wait_for};
use tempfile::TempDir;

use super::page::{self, Piece};

/// The ports that the manual uses.
const PORTS: [&str; 5] = ["6379", "6380", "7379", "9121", "26379"];

/// What stands for the reader's machine.
struct Machine {
    root: TempDir,
    ports: [Port; PORTS.len()],
}

impl Machine {
    fn new() -> Self {
        let machine = Self { root: TempDir::new().unwrap(), ports: PORTS.map(|_| Port::reserve()) };
        for folder in ["bin", "home", "run", "shown", "etc/forebay", "var/lib/forebay"] {
            fs::create_dir_all(machine.root.path().join(folder)).unwrap();
        }
        let mut files = page::files(&repository().join("tests/suite/manual/bin"));
        let others =
            ["tests/suite/manual/stage.sh", "packaging/forebay.conf", "packaging/forebay.service"];
        files.extend(others.map(|path| repository().join(path)));
        files.iter().for_each(|path| machine.install(path));
        machine
    }

    /// Another program writes the copy. A file that this one had open for writing could still be
    /// open in a child that another thread is starting, and could then not be run.
    fn install(&self, path: &Path) {
        let (draft, bin) = (self.root.path().join("draft"), self.root.path().join("bin"));
        fs::write(&draft, self.localize(&fs::read_to_string(path).unwrap())).unwrap();
        stdout_of(Command::new("install").arg(draft).arg(bin.join(path.file_name().unwrap())));
    }

    /// Replaces the manual's ports, hosts and folders with this machine's.
    fn localize(&self, text: &str) -> String {
        let mut local = String::new();
        for piece in text.split_inclusive(|c: char| !c.is_ascii_digit()) {
            let digits = piece.trim_end_matches(|c: char| !c.is_ascii_digit());
            match PORTS.iter().position(|port| *port == digits) {
                Some(index) => {
                    local += &self.ports[index].number().to_string();
                    local += &piece[digits.len()..];
                }
                None => local += piece,
            }
        }
        let root = self.root.path().display();
        let move_folder = |text: String, folder| text.replace(folder, &format!("{root}{folder}"));
        let local = ["/etc/forebay", "/var/lib/forebay"].into_iter().fold(local, move_folder);
        local.replace("10.0.0.", "127.0.0.")
    }

    /// Runs a script to its end. The shell then stays, so that what it has started ends with it.
    fn run(&self, script: &str) -> (Process, bool) {
        let root = self.root.path();
        let mut shell = Command::new("bash");
        for (name, _) in env::vars_os() {
            if ["FOREBAY_", "REDISCLI_"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
                shell.env_remove(name);
            }
        }
        let (stand_ins, python) = (root.join("bin"), peer("python/bin"));
        let path =
            format!("{}:{}:{}", stand_ins.display(), python.display(), env::var("PATH").unwrap());
        shell
            .args(["-c", &format!("source stage.sh\n{}", self.localize(script))])
            .current_dir(root.join("home"))
            .env("PATH", path)
            .env("ROOT", root)
            .env("CHECKOUT", repository())
            .env("REAL_DAEMON", binary("forebay"))
            .env("REAL_TOOL", binary("forebay-tool"))
            .env("REAL_BENCH", binary("forebay-bench"))
            .env("REAL_REDIS", peer("redis/bin"));
        let shell = Process::spawn(&mut shell);
        let status = wait_for("the page's commands to end", || {
            fs::read_to_string(root.join("status")).ok().filter(|it| it.ends_with('\n'))
        });
        (shell, status == "0\n")
    }
}

/// A page as a shell script, and what each command of its `console` blocks must print.
#[derive(Default)]
struct Script {
    text: String,
    shown: Vec<(String, String)>,
}

impl Script {
    fn of(path: &Path) -> Self {
        let (mut script, mut is_excused) = (Self::default(), false);
        for piece in page::read(path) {
            match piece {
                Piece::Prose(_, line) => {
                    is_excused = comment(&line, "not run:").is_some_and(|why| !why.is_empty());
                    script.text.extend(comment(&line, "test:").map(|step| format!("{step}\n")));
                }
                Piece::Block { .. } if std::mem::take(&mut is_excused) => {}
                Piece::Block { line, language, text } => {
                    script.add(&format!("{}:{line}", page::name(path)), &language, &text);
                }
            }
        }
        script
    }

    fn add(&mut self, place: &str, language: &str, text: &str) {
        self.text += &format!("echo '--- {place}'\n");
        match language {
            "sh" => self.text += text,
            "conf" => self.text += &format!("cat >>/etc/forebay/forebay.conf <<'END'\n{text}END\n"),
            "console" => {
                assert!(text.starts_with("$ "), "{place}: a console block starts with a prompt");
                for exchange in format!("\n{text}").split("\n$ ").skip(1) {
                    let (command, output) = exchange.split_once('\n').unwrap_or((exchange, ""));
                    let file = format!("\"$ROOT/shown/{}\"", self.shown.len());
                    // A command may fail only if the page shows what it then says.
                    let excuse = if output.trim().is_empty() { "" } else { "|| true" };
                    self.text +=
                        &format!("SCREEN={file}\n{{ {command}\n}} >{file} 2>&1 {excuse}\n");
                    self.shown.push((format!("{place}: {command}"), output.to_owned()));
                }
            }
            _ => panic!(
                "{place}: a `{language}` block cannot be run; put `<!-- not run: WHY -->` above it"
            ),
        }
    }
}

/// What follows `label` in a line that is an HTML comment.
fn comment<'l>(line: &'l str, label: &str) -> Option<&'l str> {
    Some(line.strip_prefix("<!--")?.strip_suffix("-->")?.trim().strip_prefix(label)?.trim())
}

/// Whether `actual` is `expected`, in which `...` stands for any text. All spacing counts alike.
fn is_shown(actual: &str, expected: &str) -> bool {
    let [actual, expected] =
        [actual, expected].map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    let mut parts = Vec::from_iter(expected.split("...").map(str::trim)).into_iter();
    let Some(rest) = actual.strip_prefix(parts.next().unwrap()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

fn check(path: &Path) {
    let script = Script::of(path);
    if script.text.is_empty() {
        return;
    }
    let machine = Machine::new();
    let (_shell, has_succeeded) = machine.run(&script.text);
    for (index, (place, expected)) in script.shown.iter().enumerate() {
        let Ok(actual) = fs::read_to_string(machine.root.path().join(format!("shown/{index}")))
        else {
            break;
        };
        assert!(is_shown(&actual, &machine.localize(expected)), "{place} printed:\n{actual}");
    }
    assert!(has_succeeded, "a command of {} failed", page::name(path));
}

/// `MANUAL_PAGE=runbook` runs only the pages with that in their names.
#[test]
fn every_block_runs_as_written_or_says_why_not() {
    let only = env::var("MANUAL_PAGE").unwrap_or_default();
    let mut pages = page::files(&repository().join("docs"));
    pages.push(repository().join("README.md"));
    pages.retain(|path| page::is_page(path) && page::name(path).contains(&only));
    // The pages mostly wait, for elections and in `sleep`.
    thread::scope(|scope| {
        for path in &pages {
            thread::Builder::new()
                .name(page::name(path))
                .spawn_scoped(scope, || check(path))
                .unwrap();
        }
    });
}

#[test]
fn a_page_that_is_wrong_fails() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("page");
    let passes = |text: &str| {
        fs::write(&path, text).unwrap();
        std::panic::catch_unwind(|| check(&path)).is_ok()
    };
    assert!(passes(
        "```console\n$ echo a b c\na ... c\n```\n<!-- not run: apt -->\n```sh\nfalse\n```"
    ));
    assert!(!passes("```console\n$ echo a b c\na ... b\n```"));
    assert!(!passes("```console\n$ false\n```"));
    assert!(!passes("```sh\nfalse\ntrue\n```"));
    assert!(!passes("<!-- not run: apt -->\nProse.\n```text\n```"));
    assert!(!passes("<!-- test: package -->\n```sh\nredis-cli NO-SUCH-COMMAND\n```"));
}
