//! What goes to stderr: messages, counters, and a progress bar if it is a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use walrow::{Choice, Notice, Observer, Options, Phase, Report, Shortcut};

/// Writes a message. There is nobody to tell if that fails.
pub fn say(kind: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "walrow: {kind}: {}", message.to_string().replace('\n', "\n  "));
}

struct Bar(ProgressBar);

impl Observer for Bar {
    fn progress(&self, phase: Phase, done: u64, total: u64) {
        // A run that is over at once leaves no trace.
        if done > 0 {
            self.0.set_length(total);
            self.0.set_prefix(if phase == Phase::Planning { "planning" } else { "decoding" });

            self.0.set_position(done);
        }
    }

    fn notice(&self, notice: &Notice) {
        let kind = if matches!(notice, Notice::Warning(_)) { "warning" } else { "note" };
        self.0.suspend(|| say(kind, notice));
    }
}

/// Shows a run's progress until it is dropped.
pub struct Watch(ProgressBar);

impl Watch {
    pub fn new(options: &mut Options) -> Self {
        let bar = if io::stderr().is_terminal() { ProgressBar::new(0) } else { ProgressBar::hidden() };
        if let Ok(style) =
            ProgressStyle::with_template("{prefix} {wide_bar} {binary_bytes}/{binary_total_bytes} of WAL, {eta} left")
        {
            bar.set_style(style);
        }
        options.observer = Some(Arc::new(Bar(bar.clone())));
        Self(bar)
    }

    /// For output that comes when the WAL has been read: its first byte takes the bar away.
    pub fn hidden_by(&self, out: impl Write) -> impl Write {
        AfterBar(self, out)
    }
}

struct AfterBar<'a, W>(&'a Watch, W);

impl<W: Write> Write for AfterBar<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.0.finish_and_clear();
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

pub fn print_stats(report: &Report) {
    let (stats, buffer) = (&report.stats, &report.stats.buffer);
    let oldest = stats.oldest_open.map_or_else(|| "none".into(), |(xid, lsn)| format!("{xid} at {lsn}"));
    let lines: [(&str, &dyn Display); 14] = [
        ("from", &report.from),
        ("to", &report.to),
        ("wal_bytes", &stats.wal_bytes),
        ("rows", &stats.rows),
        ("total_txns", &buffer.total_txns),
        ("total_bytes", &buffer.total_bytes),
        ("spill_txns", &buffer.spill_txns),
        ("spill_count", &buffer.spill_count),
        ("spill_bytes", &buffer.spill_bytes),
        ("stream_txns", &buffer.stream_txns),
        ("stream_count", &buffer.stream_count),
        ("stream_bytes", &buffer.stream_bytes),
        ("oldest_open_xid", &oldest),
        ("restart_lsn", &stats.restart_lsn),
    ];
    let shortcuts = Shortcut::ALL.iter().map(|&one| (one.name(), &stats.shortcuts[one] as &dyn Display));
    for (name, value) in lines.into_iter().chain(shortcuts) {
        let _ = writeln!(io::stderr(), "{name:<16}{value}");
    }
}
