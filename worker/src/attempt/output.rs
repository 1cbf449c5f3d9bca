//! Owns cutting a trial's output into events, and its bound. Must not read or wait.

use std::collections::VecDeque;

use tunefork_core::attempt::{AttemptEvent, Stream};
use tunefork_core::resources::Bytes;

/// An attempt's output passes as it comes up to this much. Of the rest only the end is kept.
const MAX_BYTES: usize = 12 << 20;
const END_BYTES: usize = 64 << 10;

pub const EVENT_BYTES: usize = 16 << 10;

/// How much of standard error a failure's message can quote.
const QUOTED_BYTES: usize = 2 << 10;

/// How much of what is waiting to pass on.
#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    /// Only full events.
    Full,
    /// Whole lines; or, if there is none, the start of one, such as a progress bar.
    Lines,
    All,
}

/// How many bytes at the start of `waiting` make the next event. Never splits a character, unless it ends there.
pub fn cut(waiting: &[u8], flush: Flush) -> usize {
    let most = &waiting[..waiting.len().min(EVENT_BYTES)];
    match flush {
        Flush::Full if most.len() < EVENT_BYTES => 0,
        Flush::All if most.len() == waiting.len() => most.len(),
        _ => memchr::memrchr(b'\n', most).map_or_else(
            || most.len() - most.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len()),
            |at| at + 1,
        ),
    }
}

#[derive(Default)]
pub struct Output {
    passed: usize,
    dropped: usize,
    end: VecDeque<(Stream, String)>,
    end_bytes: usize,
    last_errors: String,
}

impl Output {
    pub fn take(&mut self, stream: Stream, bytes: &[u8]) -> Option<AttemptEvent> {
        let text = String::from_utf8_lossy(bytes).into_owned();
        if stream == Stream::Stderr {
            self.last_errors.push_str(&text);
            self.last_errors = super::outcome::last_part(&self.last_errors, QUOTED_BYTES).to_owned();
        }
        if self.passed < MAX_BYTES {
            self.passed += text.len();
            let note =
                format!("\n[tunefork] past {} of output: only its end is kept\n", Bytes(MAX_BYTES as u64));
            let text = if self.passed < MAX_BYTES { text } else { text + &note };
            return Some(AttemptEvent::Output { stream, text });
        }
        self.end_bytes += text.len();
        self.end.push_back((stream, text));
        while self.end_bytes > END_BYTES
            && let Some((_, oldest)) = self.end.pop_front()
        {
            self.end_bytes -= oldest.len();
            self.dropped += oldest.len();
        }
        None
    }

    /// What was held back.
    pub fn finish(&mut self) -> Vec<AttemptEvent> {
        if let Some((stream, _)) = self.end.front().filter(|_| self.dropped > 0) {
            self.end.push_front((*stream, format!("[tunefork] {} left out\n", Bytes(self.dropped as u64))));
        }
        self.end.drain(..).map(|(stream, text)| AttemptEvent::Output { stream, text }).collect()
    }

    pub fn last_errors(&self) -> &str {
        self.last_errors.trim()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn text(event: AttemptEvent) -> String {
        let AttemptEvent::Output { text, .. } = event else { panic!("not output") };
        text
    }

    #[test]
    fn a_line_waits_for_its_end_unless_it_is_all_there_is() {
        assert_eq!(cut(b"one\ntw", Flush::Full), 0);
        assert_eq!(cut(b"one\ntw", Flush::Lines), 4);
        assert_eq!(cut(b"\r 50%", Flush::Lines), 5);
        assert_eq!(cut(b"one\ntw", Flush::All), 6);
    }

    #[test]
    fn endless_output_keeps_its_start_and_its_end() {
        let mut output = Output::default();
        let mut kept: String =
            (0..3000).filter_map(|_| output.take(Stream::Stdout, &[b'x'; EVENT_BYTES])).map(text).collect();
        assert!(output.take(Stream::Stderr, b"last words\n").is_none());
        kept.extend(output.finish().into_iter().map(text));
        assert!(kept.len() < MAX_BYTES + 2 * END_BYTES && kept.contains("35 MiB left out"));
        assert!(kept.ends_with("last words\n") && output.last_errors() == "last words");
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn text_survives_however_it_is_cut(unit in "[aé€😀\n]{1,5}", read in 1000..40_000usize) {
            let written = unit.repeat(9000);
            let (mut output, mut waiting, mut seen) = (Output::default(), Vec::new(), String::new());
            for (bytes, flush) in written.as_bytes().chunks(read).map(|b| (b, Flush::Lines)).chain([(&[][..], Flush::All)]) {
                waiting.extend(bytes);
                while let count @ 1.. = cut(&waiting, flush) {
                    prop_assert!(count <= EVENT_BYTES);
                    seen.extend(output.take(Stream::Stdout, waiting.drain(..count).as_slice()).map(text));
                }
            }
            prop_assert!(seen == written);
        }
    }
}
