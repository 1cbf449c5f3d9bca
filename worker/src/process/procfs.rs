//! Owns reading processes from `/proc`. A process may vanish at any moment, so nothing here is an error.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

/// Reads a kernel file, whose size is unknown beforehand, in few calls.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The number after `name` at the start of a line, as in `RssAnon:  12 kB` or `oom_kill 3`. Sizes are bytes.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let starts_line = |at: &usize| *at == 0 || text.as_bytes()[at - 1] == b'\n';
    let mut rests =
        text.match_indices(name).map(|(at, _)| at).filter(starts_line).map(|at| &text[at + name.len()..]);
    let rest = rests.find_map(|rest| rest.strip_prefix([':', ' ']))?;
    let mut words = rest.lines().next()?.split_ascii_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    Some(if words.next() == Some("kB") { number.saturating_mul(1024) } else { number })
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = i32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn children(pid: i32) -> Vec<i32> {
    static ARE_LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*ARE_LISTED {
        return numbered_entries("/proc")
            .filter(|other| Stat::of(*other).is_some_and(|s| s.parent == pid))
            .collect();
    }
    let mut found = Vec::new();
    for thread in numbered_entries(&format!("/proc/{pid}/task")) {
        let listed = read(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
        found.extend(listed.split_ascii_whitespace().filter_map(|child| child.parse::<i32>().ok()));
    }
    found
}

/// A process, then its descendants.
pub fn tree(root: i32) -> Vec<i32> {
    let (mut found, mut done) = (vec![root], 0);
    while let Some(&pid) = found.get(done) {
        found.extend(children(pid));
        done += 1;
    }
    found
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stat {
    pub parent: i32,
    /// It has not replaced its program since it was forked, so it may share memory with its parent.
    pub is_fork: bool,
    /// With that of the children that it has waited for.
    pub cpu_s: f64,
}

impl Stat {
    pub fn of(pid: i32) -> Option<Self> {
        Self::parse(&read(format!("/proc/{pid}/stat"))?)
    }

    fn parse(text: &str) -> Option<Self> {
        const PF_FORKNOEXEC: u64 = 0x40;
        // The name, in brackets, may hold anything.
        let fields: Vec<_> = text.rsplit_once(')')?.1.split_ascii_whitespace().take(15).collect();
        let ticks: Option<f64> = fields.get(11..15)?.iter().map(|count| count.parse::<f64>().ok()).sum();
        Some(Self {
            parent: fields[1].parse().ok()?,
            is_fork: fields[6].parse::<u64>().ok()? & PF_FORKNOEXEC != 0,
            cpu_s: ticks? / rustix::param::clock_ticks_per_second() as f64,
        })
    }
}

/// The kernel's running counts of a process's pages in memory, in bytes. Cheap to read, and blind to sharing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resident {
    pub anonymous: u64,
    pub shared_memory: u64,
    pub files: u64,
    /// The most that the three have been together.
    pub high_water: u64,
}

impl Resident {
    pub fn of(pid: i32) -> Option<Self> {
        Self::parse(&read(format!("/proc/{pid}/status"))?)
    }

    pub fn parse(status: &str) -> Option<Self> {
        let status = &status[status.find("VmHWM")?..];
        Some(Self {
            anonymous: field(status, "RssAnon")?,
            shared_memory: field(status, "RssShmem")?,
            files: field(status, "RssFile")?,
            high_water: field(status, "VmHWM")?,
        })
    }
}

/// A process's pages, each divided among those who share it. The kernel walks them all to tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares {
    /// Undivided, and from the same walk: a growing process has more by the time anything else is read.
    pub whole_anonymous: u64,
    pub anonymous: u64,
    pub shared_memory: u64,
    /// Changed pages that nobody else maps, those of files included.
    pub private: u64,
}

impl Shares {
    pub fn of(pid: i32) -> Option<Self> {
        let text = read(format!("/proc/{pid}/smaps_rollup"))?;
        Some(Self {
            whole_anonymous: field(&text, "Anonymous")?,
            // Before Linux 5.3 the share is not split by kind.
            anonymous: field(&text, "Pss_Anon")
                .or_else(|| Some(field(&text, "Pss")?.min(field(&text, "Anonymous")?)))?,
            shared_memory: field(&text, "Pss_Shmem").unwrap_or(0),
            private: field(&text, "Private_Dirty")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_name() {
        let text = "Pss_Anon:  7 kB\nSwapPss: 9 kB\nPss:\t 2 kB\noom_kill_disable 0\noom_kill 3\n";
        assert_eq!(field(text, "Pss"), Some(2048));
        assert_eq!(field(text, "oom_kill"), Some(3));
        assert_eq!(field(text, "Anon"), None);
    }

    #[test]
    fn a_process_name_cannot_confuse_its_stat() {
        let stat =
            Stat::parse("12 (a) S 1 (b) R 7 12 12 0 -1 4194368 1 2 3 4 100 200 300 400 20 0 1").unwrap();
        assert_eq!((stat.parent, stat.is_fork), (7, true));
        assert_eq!(stat.cpu_s, 1000.0 / rustix::param::clock_ticks_per_second() as f64);
    }

    #[test]
    fn a_child_is_in_the_tree_of_its_parent() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let found = tree(std::process::id() as i32);
        let resident = Resident::of(found[0]);
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(found.contains(&(child.id() as i32)));
        assert!(resident.unwrap().anonymous > 0);
    }

    proptest! {
        #[test]
        fn any_text_can_be_parsed(text in "(VmHWM|RssAnon|[0-9]{1,22}|kB|[:\\n )é]){0,40}") {
            let _ = (Stat::parse(&text), Resident::parse(&text));
        }
    }
}
