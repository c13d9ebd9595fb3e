//! The progress bar. It is drawn on standard error, and only if that is a terminal.

use std::time::Duration;

use forebay_engine::offline::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const BAR: &str = "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec} {eta}";
const SPINNER: &str = "{spinner} {msg} {bytes} {elapsed}";

/// A progress bar, which is cleared when it is dropped.
pub struct Bar(pub ProgressBar);

impl Bar {
    pub fn new() -> Self {
        Self(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear))
    }
}

impl Progress for Bar {
    fn begin(&self, phase: &'static str, total_bytes: Option<u64>) {
        let template = if total_bytes.is_some() { BAR } else { SPINNER };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        self.0.set_style(style.progress_chars("=> "));
        self.0.set_length(total_bytes.unwrap_or(0));
        self.0.set_message(phase);
        self.0.reset();
        if !self.0.is_hidden() {
            self.0.enable_steady_tick(Duration::from_millis(100));
        }
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}
