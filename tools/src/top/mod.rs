//! `top`: a live view of a running server's queues.

mod poll;
mod view;

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use self::poll::{Poller, Sample};
use self::view::View;
use crate::remote;

/// How soon a key press is noticed.
const KEY_WAIT: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Top {
    /// The server: `redis://[:PASSWORD@]HOST:PORT[/DB]`, `rediss://...` or `unix:///PATH[?db=DB]`
    #[arg(env = "FOREBAY_URL", hide_env_values = true, default_value = "redis://127.0.0.1:6379")]
    url: String,
    /// The password, which is safer in the variable than on the command line
    #[arg(long, env = "FOREBAY_REQUIREPASS", hide_env_values = true)]
    password: Option<String>,
    #[command(flatten)]
    certificates: remote::Certificates,
    /// Only keys that match this glob
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pattern: String,
    /// A queue to show even while it is empty; may be repeated
    #[arg(long = "queue", value_name = "KEY")]
    queues: Vec<String>,
    /// The time between samples
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Print one table after one interval and exit, as happens when the output is no terminal
    #[arg(long)]
    once: bool,
}

impl Top {
    pub fn run(self) -> Result<()> {
        ensure!(!self.interval.is_zero(), "--interval must be more than zero");
        let client = self.certificates.client(&self.url, self.password.as_deref())?;
        let mut poller = Poller::new(client, self.pattern, &self.queues);
        let first = poller.sample()?;
        if self.once || !io::stdout().is_terminal() {
            thread::sleep(self.interval);
            let text = View::new(poller.sample()?).to_text();
            return Ok(io::stdout().write_all(text.as_bytes())?);
        }
        // Sampling has its own thread, so that a slow server does not hold up the keys.
        let (sender, samples) = mpsc::sync_channel(1);
        thread::spawn(move || {
            loop {
                thread::sleep(self.interval);
                if sender.send(poller.sample()).is_err() {
                    return;
                }
            }
        });
        let mut terminal = ratatui::try_init().context("cannot take over the terminal")?;
        let outcome = interact(&mut terminal, View::new(first), &samples);
        ratatui::restore();
        outcome
    }
}

fn interact(
    terminal: &mut DefaultTerminal,
    mut view: View,
    samples: &Receiver<Result<Sample>>,
) -> Result<()> {
    loop {
        terminal.draw(|frame| view.render(frame.area(), frame.buffer_mut()))?;
        while !event::poll(Duration::ZERO)? {
            match samples.recv_timeout(KEY_WAIT) {
                Err(RecvTimeoutError::Timeout) => continue,
                sample => view.update(sample?),
            }
            terminal.draw(|frame| view.render(frame.area(), frame.buffer_mut()))?;
        }
        let Event::Key(key) = event::read()? else {
            continue;
        };
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
            KeyCode::Left | KeyCode::Char('h') => view.shift_sort(-1),
            KeyCode::Right | KeyCode::Char('l') => view.shift_sort(1),
            KeyCode::Up | KeyCode::Char('k') => view.scroll(-1),
            KeyCode::Down | KeyCode::Char('j') => view.scroll(1),
            KeyCode::PageUp => view.scroll(-20),
            KeyCode::PageDown => view.scroll(20),
            _ => {}
        }
    }
}
