//! Instants, as the edges read them from their clocks, and lengths of time, as people write them.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub u64);

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self::default() + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_millis()).unwrap_or(u64::MAX)))
    }
}

/// Zero when the clock went backwards.
impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// A number of seconds from outside, clamped to what a `Duration` holds.
pub fn seconds(count: f64) -> Duration {
    Duration::try_from_secs_f64(count.max(0.0)).unwrap_or(Duration::MAX)
}

/// Reads `90s`, `1h 30m`, `2 days`, or as in Slurm `12:00:00` and `1-12:00:00`. A bare number is refused, since
/// it means seconds to some tools and minutes to others.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let spelled_out = match text.split_once('-') {
        Some((days, clock)) if clock.contains(':') => format!("{days}d {clock}"),
        _ => text.clone(),
    };
    let span =
        spelled_out.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.and_then(Duration::try_from).ok().filter(|length| !length.is_zero()).ok_or_else(|| {
        format!("`{text}` is no length of time above zero: write it with its unit, as in \"90s\", \"1h 30m\" or \"12:00:00\"")
    })
}

/// As in `4.2 s`, `3 min 10 s` or `2 h`.
pub fn format_duration(length: Duration) -> String {
    let pair = |large: u64, unit: &str, small: u64, subunit: &str| match small {
        0 => format!("{large} {unit}"),
        _ => format!("{large} {unit} {small} {subunit}"),
    };
    match length.as_secs_f64().round() as u64 {
        0..60 => format!("{} s", (length.as_secs_f64() * 10.0).round() / 10.0),
        whole @ 60..3600 => pair(whole / 60, "min", whole % 60, "s"),
        whole => pair(whole / 3600, "h", whole % 3600 / 60, "min"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for text in ["36h", "2160m", " 1 Day 12 HOURS\r\n", "35h60m", "36.0 h", "36:00:00", "1-12:00:00"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(36 * 3600)), "{text}");
        }
        for text in ["", "soon", "90", "0s", "-5s", "1:30", "nan", "1e30 s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_are_shown_in_at_most_two_units() {
        let shown = [4.24, 30.0, 59.7, 190.0, 3600.0, 7530.0].map(|count| format_duration(seconds(count)));

        assert_eq!(shown, ["4.2 s", "30 s", "1 min", "3 min 10 s", "1 h", "2 h 5 min"]);
    }
}
