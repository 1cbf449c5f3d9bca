//! Owns control groups: the limits that they set on a worker, and the subtree that may be delegated to it.
//! Nothing is written unless one is.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tunefork_core::resources::{Amount, Bytes};

use crate::process::procfs::{field, read};

/// The worker's groups under version 1 and version 2, each followed by its ancestors.
#[derive(Clone, Debug, Default)]
pub struct Cgroups {
    cpu: Vec<PathBuf>,
    memory: Vec<PathBuf>,
    unified: Vec<PathBuf>,
}

impl Cgroups {
    pub fn of_this_process() -> Self {
        let [membership, mounts] =
            ["/proc/self/cgroup", "/proc/self/mountinfo"].map(|f| read(f).unwrap_or_default());
        Self::locate(&membership, &mounts)
    }

    fn locate(membership: &str, mounts: &str) -> Self {
        // Version 2 is the hierarchy that names no controller.
        let chain = |controller: &str| {
            let names = |list: &str| list.split(',').any(|name| name == controller);
            let group = membership.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                names(controllers).then_some(Path::new(path))
            })?;
            mounts.lines().find_map(|line| {
                let (mount, system) = line.split_once(" - ")?;
                let (mount, system): (Vec<_>, Vec<_>) =
                    (mount.split(' ').collect(), system.split(' ').collect());
                let fits = match *system.first()? {
                    "cgroup2" => controller.is_empty(),
                    "cgroup" => names(system.get(2)?),
                    _ => false,
                };
                // A container has only its own part of the hierarchy mounted.
                let (inside, point) = (group.strip_prefix(mount.get(3)?).ok()?, Path::new(mount.get(4)?));
                fits.then(|| inside.ancestors().map(|part| point.join(part)).collect())
            })
        };
        let [cpu, memory, unified] =
            ["cpu", "memory", ""].map(|controller| chain(controller).unwrap_or_default());
        Self { cpu, memory, unified }
    }

    pub fn cpus(&self) -> Option<Amount> {
        let old = self
            .cpu
            .iter()
            .filter_map(|g| Some((number(g, "cpu.cfs_quota_us")?, number(g, "cpu.cfs_period_us")?)));
        let new = self.unified.iter().filter_map(|group| {
            let text = read(group.join("cpu.max"))?;
            let (quota, period) = text.trim().split_once(' ')?;
            Some((quota.parse().ok()?, period.parse().ok()?))
        });
        old.chain(new)
            .filter_map(|(quota, period)| Amount::whole(quota).0.checked_div(period))
            .min()
            .map(Amount)
    }

    pub fn memory(&self) -> Option<Bytes> {
        self.limited().map(|(_, limit)| Bytes(limit)).min()
    }

    fn limited(&self) -> impl Iterator<Item = (&PathBuf, u64)> {
        let old = self.memory.iter().map(|group| (group, number(group, "memory.limit_in_bytes")));
        let new = self.unified.iter().map(|group| (group, number(group, "memory.max")));
        // Version 1 writes a number near 2^63 for no limit.
        old.chain(new).filter_map(|(group, limit)| Some((group, limit.filter(|limit| *limit < 1 << 60)?)))
    }

    /// Room under the tightest limit, counting what the kernel can drop as room.
    pub fn free_memory(&self) -> Option<Bytes> {
        let free = |(group, limit): (&PathBuf, u64)| {
            let stat = read(group.join("memory.stat"))?;
            let sum = |names: &[&str]| names.iter().map(|name| field(&stat, name)).sum::<Option<u64>>();
            let held = sum(&["total_rss", "total_shmem"]).or_else(|| sum(&["anon", "shmem"]))?;
            Some(Bytes(limit.saturating_sub(held)))
        };
        self.limited().filter_map(free).min()
    }

    /// How often the kernel has killed for memory: in the worker's group, or if that is not told, on the machine.
    pub fn oom_kills(&self) -> u64 {
        let old = self.memory.first().map(|group| group.join("memory.oom_control"));
        let new = self.unified.iter().map(|group| group.join("memory.events"));
        let mut files = old.into_iter().chain(new).chain(["/proc/vmstat".into()]);
        files.find_map(|file| field(&read(file)?, "oom_kill")).unwrap_or(0)
    }

    /// Takes over the worker's group if it was handed to us: marked or owned as systemd does for `Delegate=yes`,
    /// with the memory controller, and with no process in it but `ours`.
    pub fn delegated(&self, ours: &[i32]) -> Option<Subtree> {
        let group = self.unified.first()?;
        let is_marked = |name| rustix::fs::getxattr(group, name, &mut [0u8; 1][..]).is_ok();
        let user = rustix::process::geteuid();
        let is_owned = !user.is_root() && fs::metadata(group).ok()?.uid() == user.as_raw();
        if !(is_owned || is_marked("user.delegate") || is_marked("trusted.delegate")) {
            return None;
        }
        Subtree::take_over(group, ours)
    }
}

fn number(group: &Path, file: &str) -> Option<u64> {
    read(group.join(file))?.trim().parse().ok()
}

fn members(group: &Path) -> Option<Vec<i32>> {
    Some(read(group.join("cgroup.procs"))?.lines().filter_map(|pid| pid.parse().ok()).collect())
}

/// A delegated group, in which each trial process gets a group of its own.
pub struct Subtree(PathBuf);

impl Subtree {
    fn take_over(group: &Path, ours: &[i32]) -> Option<Self> {
        read(group.join("cgroup.controllers"))?.split_ascii_whitespace().find(|name| *name == "memory")?;
        if !members(group)?.iter().all(|pid| ours.contains(pid)) {
            return None;
        }
        // A group that hands a controller down may hold no process itself.
        let worker = group.join("worker");
        fs::create_dir_all(&worker).ok()?;
        ours.iter().try_for_each(|pid| fs::write(worker.join("cgroup.procs"), pid.to_string())).ok()?;
        fs::write(group.join("cgroup.subtree_control"), "+memory").ok()?;
        Some(Self(group.to_owned()))
    }

    pub fn leaf(&self, serial: u64) -> Option<Leaf> {
        let path = self.0.join(format!("trial-{serial}"));
        fs::create_dir(&path).ok().map(|()| Leaf(path))
    }
}

/// The group of one trial's process tree. It only measures, and sets no limit.
pub struct Leaf(pub PathBuf);

impl Leaf {
    pub fn admit(&self, pid: i32) -> std::io::Result<()> {
        fs::write(self.0.join("cgroup.procs"), pid.to_string())
    }

    pub fn members(&self) -> Option<Vec<i32>> {
        members(&self.0)
    }

    /// Anonymous and shared memory. Pages inherited from a template stay charged to the template's group.
    pub fn memory(&self) -> Option<u64> {
        let stat = read(self.0.join("memory.stat"))?;
        Some(field(&stat, "anon")? + field(&stat, "shmem")?)
    }

    pub fn cpu_s(&self) -> Option<f64> {
        Some(field(&read(self.0.join("cpu.stat"))?, "usage_usec")? as f64 / 1e6)
    }

    pub fn oom_kills(&self) -> Option<u64> {
        field(&read(self.0.join("memory.events"))?, "oom_kill")
    }
}

impl Drop for Leaf {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[cfg(test)]
pub mod tests {
    use tempfile::TempDir;

    use super::*;

    /// Groups in a plain folder. `mounts` has `ROOT` for it.
    pub fn fake(membership: &str, mounts: &str, files: &[(&str, &str)]) -> (TempDir, Cgroups) {
        let root = TempDir::new().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let cgroups = Cgroups::locate(membership, &mounts.replace("ROOT", root.path().to_str().unwrap()));
        (root, cgroups)
    }

    pub const V2: &str = "30 24 0:26 / ROOT rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    #[test]
    fn the_tightest_limit_of_any_ancestor_holds_under_version_2() {
        let files = [
            ("job/step/memory.max", "max\n"),
            ("job/step/cpu.max", "400000 100000\n"),
            ("job/step/memory.events", "oom 5\noom_kill 2\noom_group_kill 0\n"),
            ("job/memory.max", "1073741824\n"),
            ("job/memory.stat", "anon 536870912\nfile 500000000\nshmem 0\nanon_thp 0\n"),
            ("job/cpu.max", "150000 100000\n"),
            ("cpu.max", "max 100000\n"),
        ];
        let (_root, cgroups) = fake("0::/job/step\n", V2, &files);
        assert_eq!(cgroups.cpus(), Some(Amount(15_000)));
        assert_eq!(cgroups.memory(), Some(Bytes::mib(1024)));
        assert_eq!(cgroups.free_memory(), Some(Bytes::mib(512)), "page cache is not in the way");
        assert_eq!(cgroups.oom_kills(), 2);
    }

    #[test]
    fn a_container_under_version_1_sees_its_own_group_at_the_mount_point() {
        let membership = "5:cpuset:/other\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n";
        let mounts = "1 0 0:1 / ROOT/cpuset rw - cgroup cgroup rw,cpuset\n\
                      2 0 0:2 /docker/abc ROOT/memory rw - cgroup cgroup rw,memory\n\
                      3 0 0:3 /docker/abc ROOT/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n";
        let files = [
            ("memory/memory.limit_in_bytes", "536870912\n"),
            ("memory/memory.stat", "rss 1\ntotal_cache 400000000\ntotal_rss 134217728\ntotal_shmem 0\n"),
            ("memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 4\n"),
            ("cpu,cpuacct/cpu.cfs_quota_us", "200000\n"),
            ("cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
        ];
        let (_root, cgroups) = fake(membership, mounts, &files);
        assert_eq!((cgroups.cpus(), cgroups.memory()), (Some(Amount::whole(2)), Some(Bytes::mib(512))));
        assert_eq!((cgroups.free_memory(), cgroups.oom_kills()), (Some(Bytes::mib(384)), 4));
    }

    #[test]
    fn version_1_has_its_own_ways_of_saying_unlimited() {
        let files = [
            ("memory.limit_in_bytes", "9223372036854771712\n"),
            ("cpu.cfs_quota_us", "-1\n"),
            ("cpu.cfs_period_us", "100000\n"),
        ];
        let (_root, cgroups) =
            fake("1:cpu,memory:/\n", "1 0 0:1 / ROOT rw - cgroup cgroup rw,cpu,memory", &files);
        assert_eq!((cgroups.cpus(), cgroups.memory()), (None, None));
    }

    #[test]
    fn a_group_with_strangers_in_it_is_left_untouched() {
        let (root, cgroups) =
            fake("0::/\n", V2, &[("cgroup.controllers", "cpu memory\n"), ("cgroup.procs", "10\n99\n")]);
        assert!(cgroups.delegated(&[10, 11]).is_none());
        assert!(Subtree::take_over(root.path(), &[10, 11]).is_none());
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_delegated_group_gives_each_trial_a_group_that_measures_it() {
        let (root, _) =
            fake("0::/\n", V2, &[("cgroup.controllers", "cpu memory\n"), ("cgroup.procs", "10\n")]);
        let leaf = Subtree::take_over(root.path(), &[10]).unwrap().leaf(1).unwrap();
        assert_eq!(read(root.path().join("worker/cgroup.procs")).unwrap(), "10");
        assert_eq!(read(root.path().join("cgroup.subtree_control")).unwrap(), "+memory");

        leaf.admit(12).unwrap();
        fs::write(leaf.0.join("memory.stat"), "anon 700\nfile 90000\nshmem 50\n").unwrap();
        fs::write(leaf.0.join("cpu.stat"), "usage_usec 2500000\nuser_usec 1\n").unwrap();
        assert_eq!((leaf.members(), leaf.memory(), leaf.cpu_s()), (Some(vec![12]), Some(750), Some(2.5)));
    }
}
