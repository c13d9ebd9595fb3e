//! What this process may use of the machine.

use std::fs;
use std::path::Path;

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The machine's memory, or the tightest limit of the cgroups that the process is in.
pub fn memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let installed = system.totalram as u64 * u64::from(system.mem_unit);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limits(Path::new("/sys/fs/cgroup"), &membership).into_iter().fold(installed, u64::min)
}

fn cgroup_limits(root: &Path, membership: &str) -> Vec<u64> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let (mount, files, group): (_, &[&str], _) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            [_, "", group] => (root.to_owned(), &["memory.max", "memory.high"], group),
            [_, "memory", group] => (root.join("memory"), &["memory.limit_in_bytes"], group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let texts = files
                .iter()
                .filter_map(|file| fs::read_to_string(mount.join(group).join(file)).ok());
            limits.extend(texts.filter_map(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_cgroup_limits_its_children() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("pod/app")).unwrap();
        fs::write(root.path().join("pod/app/memory.max"), "max\n").unwrap();
        fs::write(root.path().join("pod/memory.max"), "1048576\n").unwrap();
        assert_eq!(cgroup_limits(root.path(), "0::/pod/app\n"), [1048576]);
    }
}
