//! Draws a sample.

use std::cmp::Reverse;

use anyhow::Result;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table, Widget};

use super::poll::{Queue, Sample};
use crate::show;

struct Column {
    title: &'static str,
    width: u16,
    value: fn(&Queue) -> Option<u64>,
    format: fn(u64) -> String,
}

const fn number(title: &'static str, width: u16, value: fn(&Queue) -> Option<u64>) -> Column {
    Column { title, width, value, format: |number| number.to_string() }
}

const COLUMNS: [Column; 11] = [
    number("READY", 9, |queue| queue.ready),
    number("IN/S", 7, |queue| queue.in_rate),
    number("OUT/S", 7, |queue| queue.out_rate),
    Column { format: show::duration, ..number("OLDEST", 9, |queue| queue.oldest_ms) },
    number("WAITING", 7, |queue| queue.waiters),
    number("LEASED", 7, |queue| queue.leased),
    number("DELAYED", 8, |queue| queue.delayed),
    number("PARKED", 6, |queue| queue.parked),
    number("GROUPED", 8, |queue| queue.grouped),
    Column {
        format: |_| "yes".into(),
        ..number("PAUSED", 6, |queue| queue.is_paused.then_some(1))
    },
    Column { format: show::size, ..number("BYTES", 10, |queue| queue.bytes) },
];
const NAME_WIDTH_MIN: u16 = 16;
const TEXT_WIDTH: u16 = 136;

pub struct View {
    sample: Sample,
    /// The error of the latest attempt to sample, while an older sample is shown.
    failure: Option<String>,
    sort_column: usize,
    first_row: usize,
}

impl View {
    pub fn new(sample: Sample) -> Self {
        Self { sample, failure: None, sort_column: 0, first_row: 0 }
    }

    pub fn update(&mut self, sample: Result<Sample>) {
        match sample {
            Ok(sample) => (self.sample, self.failure) = (sample, None),
            Err(error) => self.failure = Some(show::printable(&format!("{error:#}; retrying"))),
        }
        self.scroll(0);
    }

    pub fn shift_sort(&mut self, by: isize) {
        self.sort_column = self.sort_column.saturating_add_signed(by).min(COLUMNS.len() - 1);
    }

    pub fn scroll(&mut self, by: isize) {
        let last = self.sample.queues.len().saturating_sub(1);
        self.first_row = self.first_row.saturating_add_signed(by).min(last);
    }

    pub fn render(&self, area: Rect, buffer: &mut Buffer) {
        let [body, footer] = Layout::vertical([Constraint::Fill(1), 1.into()]).areas(area);
        self.render_body(body, buffer);
        match &self.failure {
            Some(failure) => failure.as_str().red().render(footer, buffer),
            None => "q quit   \u{2190} \u{2192} sort   \u{2191} \u{2193} scroll"
                .dim()
                .render(footer, buffer),
        }
    }

    /// All rows, without styles.
    pub fn to_text(&self) -> String {
        let height = self.summary().len() as u16 + 2 + self.sample.queues.len() as u16;
        let mut buffer = Buffer::empty(Rect::new(0, 0, TEXT_WIDTH, height));
        self.render_body(buffer.area, &mut buffer);
        let rows = buffer.content.chunks(TEXT_WIDTH.into());
        rows.map(|cells| cells.iter().map(|cell| cell.symbol()).collect::<String>())
            .map(|row| format!("{}\n", row.trim_end()))
            .collect()
    }

    fn render_body(&self, area: Rect, buffer: &mut Buffer) {
        let summary = self.summary();
        let height = summary.len() as u16 + 1;
        let [top, rest] = Layout::vertical([height.into(), Constraint::Fill(1)]).areas(area);
        Paragraph::new(summary).render(top, buffer);
        self.table(area.width).render(rest, buffer);
    }

    fn summary(&self) -> Vec<Line<'static>> {
        let info = &self.sample.info;
        let text = |field: &str| show::printable(info.get(field).map_or("-", String::as_str));
        let number = |field: &str| info.get(field)?.parse::<u64>().ok();
        let size = |field| number(field).map_or("-".into(), show::size);
        let budget = |field| match number(field) {
            Some(bytes @ 1..) => format!(" of {}", show::size(bytes)),
            _ => String::new(),
        };
        let server = format!(
            "{}   up {}   {} clients, {} blocked   {} commands/s",
            self.sample.address,
            show::duration(number("uptime_in_seconds").unwrap_or(0).saturating_mul(1000)),
            text("connected_clients"),
            text("blocked_clients"),
            self.sample.command_rate.map_or("-".into(), |rate| rate.to_string()),
        );
        let memory = format!(
            "memory {}{}: keys and chunks {}, cache {}",
            size("used_memory"),
            budget("maxmemory"),
            size("keyspace_memory_bytes"),
            size("cache_bytes"),
        );
        let disk = format!(
            "disk   {}{}: values {}, spilled chunks {}, reclaimable {}",
            size("disk_bytes"),
            budget("maxdisk"),
            size("offloaded_bytes"),
            size("spilled_bytes"),
            size("disk_dead_bytes"),
        );
        let mut lines = vec![server.bold().into(), memory.into(), disk.into()];
        if let Some(members) = number("raft_members") {
            lines.push(
                format!("group  term {}, led by {}", text("raft_term"), text("raft_leader")).into(),
            );
            let described = (0..members).map_while(|rank| info.get(&format!("raft_member{rank}")));
            lines.extend(described.map(|member| member_line(member)));
        }
        lines
    }

    /// A narrow terminal loses columns from the right.
    fn table(&self, width: u16) -> Table<'static> {
        let mut used = NAME_WIDTH_MIN;
        let fit = COLUMNS.iter().take_while(|column| {
            used += column.width + 1;
            used <= width
        });
        let columns = &COLUMNS[..fit.count()];

        let mut queues: Vec<_> = self.sample.queues.iter().collect();
        queues.sort_by_key(|queue| Reverse((COLUMNS[self.sort_column].value)(queue)));
        let rows = queues.into_iter().skip(self.first_row).map(|queue| {
            let cells = columns.iter().map(|column| {
                Line::from((column.value)(queue).map_or("-".into(), column.format)).right_aligned()
            });
            let style = match (queue.is_stuck(), queue.is_paused) {
                (true, _) => Style::new().yellow(),
                (_, true) => Style::new().cyan(),
                _ => Style::new(),
            };
            Row::new([show::escaped(&queue.name).into()].into_iter().chain(cells)).style(style)
        });
        let titles = columns.iter().enumerate().map(|(index, column)| {
            let title = Line::from(column.title).right_aligned();
            if index == self.sort_column { title.bold().underlined() } else { title }
        });
        let widths = columns.iter().map(|column| Constraint::Length(column.width));
        Table::new(rows, [Constraint::Fill(1)].into_iter().chain(widths))
            .header(Row::new(["QUEUE".into()].into_iter().chain(titles)).reversed())
    }
}

/// Shows one of INFO's `raft_member` fields.
fn member_line(fields: &str) -> Line<'static> {
    let field = |name| fields.split(',').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    let text = |name| show::printable(field(name).unwrap_or("-"));
    let room = field("room").and_then(|bytes| bytes.parse().ok()).map_or("-".into(), show::size);
    let (address, role, state, lag) = (text("address"), text("role"), text("state"), text("lag"));
    let line = Line::from(format!("       {address}  {role:8}  {state:4}  lag {lag}  room {room}"));
    if state == "ok" { line } else { line.red() }
}
