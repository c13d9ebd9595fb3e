//! The lines of `redis.log`.

/// A line that a script wants in the daemon's log.
pub struct LogLine {
    /// From `redis.LOG_DEBUG`, which is 0, to `redis.LOG_WARNING`, which is 3.
    pub(super) level: i64,
    pub(super) text: String,
}

impl LogLine {
    /// Puts it into the log.
    pub fn write(&self) {
        let text = &self.text;
        match self.level {
            0 => tracing::trace!(?text, "from a script"),
            1 => tracing::debug!(?text, "from a script"),
            2 => tracing::info!(?text, "from a script"),
            _ => tracing::warn!(?text, "from a script"),
        }
    }
}
