//! Members in network namespaces of their own, with links that really drop packets.
//!
//! Each pair is joined by a veth link, and nothing leads outside. Clients use the Unix sockets.

use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use forebay_tests::{
    Process, Reply, binary, encode, root_or_skip, skip, stdout_of, wait_for, wait_until,
};
use tempfile::TempDir;

/// A namespace lasts as long as a process is in it, so nothing is left behind.
struct Site {
    namespaces: Vec<Process>,
    _nodes: Vec<Process>,
    files: TempDir,
}

fn address(index: usize) -> String {
    format!("192.0.2.{}", index + 1)
}

fn within(namespace: &Process) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/proc/{}/ns/net", namespace.id()));
    command
}

fn ip(namespace: &Process, arguments: &str) {
    stdout_of(within(namespace).arg("ip").args(arguments.split(' ')));
}

impl Site {
    fn start() -> Option<Site> {
        let probe = "ip link add name near type veth peer name far";
        let works = Command::new("unshare").args(["--net", "sh", "-c", probe]).output();
        if !root_or_skip() {
            return None;
        } else if !works.is_ok_and(|output| output.status.success()) {
            skip("network namespaces with veth links, and ip");
            return None;
        }
        let own = std::fs::read_link("/proc/self/ns/net").unwrap();
        let namespaces = Vec::from_iter((0..3).map(|index| {
            let holder =
                Process::spawn(Command::new("unshare").args(["--net", "sleep", "infinity"]));
            let link = format!("/proc/{}/ns/net", holder.id());
            wait_until("the namespace", || std::fs::read_link(&link).is_ok_and(|it| it != own));
            ip(&holder, "link set lo up");
            ip(&holder, &format!("address add {} dev lo", address(index)));
            holder
        }));
        for (a, b) in [(0, 1), (0, 2), (1, 2)] {
            let pair = format!(
                "link add name to{b} type veth peer name to{a} netns {}",
                namespaces[b].id()
            );
            ip(&namespaces[a], &pair);
            for (from, to) in [(a, b), (b, a)] {
                ip(&namespaces[from], &format!("link set to{to} up"));
                ip(
                    &namespaces[from],
                    &format!("route add {} dev to{to} src {}", address(to), address(from)),
                );
            }
        }
        let files = TempDir::new().unwrap();
        std::fs::write(files.path().join("secret"), "what only the members know").unwrap();
        let members = Vec::from_iter((0..3).map(|index| address(index) + ":7379")).join(",");
        let nodes = namespaces.iter().enumerate().map(|(index, namespace)| {
            let flags = format!(
                "--dir {index} --bind {0} --protected-mode no --unixsocket {index}.sock \
                 --raft-secret-file secret --raft-listen {0}:7379 --raft-members {members}",
                address(index)
            );
            let mut command = within(namespace);
            command.env_remove("FOREBAY_BINARIES").current_dir(&files).arg(binary("forebay"));
            Process::spawn(command.args(flags.split_whitespace()))
        });
        Some(Site { _nodes: nodes.collect(), namespaces, files })
    }

    /// Has a node's packets to another vanish, by sending them to a hardware address that nobody has.
    fn drop_packets(&self, from: usize, to: usize) {
        let entry =
            format!("neighbour replace {} dev to{to} lladdr 02:00:00:00:00:01", address(to));
        ip(&self.namespaces[from], &entry);
    }

    fn heal(&self, from: usize, to: usize) {
        ip(&self.namespaces[from], &format!("neighbour del {} dev to{to}", address(to)));
    }

    fn connect(&self, index: usize) -> Option<UnixStream> {
        let socket = UnixStream::connect(self.files.path().join(format!("{index}.sock"))).ok()?;
        socket.set_read_timeout(Some(Duration::from_secs(30))).ok().map(|()| socket)
    }

    /// Sends a command to a node, on new connections, until it has an answer that is no error.
    fn insist(&self, index: usize, args: &[&str]) -> Reply {
        wait_for("an answer", || {
            call(&self.connect(index)?, args).filter(|reply| !reply.is_error())
        })
    }

    fn leader(&self, seen_by: usize) -> usize {
        let info = self.insist(seen_by, &["INFO", "replication"]);
        (0..3).find(|&it| info.text().contains(&format!("raft_leader:{}:", address(it)))).unwrap()
    }
}

fn call(mut socket: &UnixStream, args: &[&str]) -> Option<Reply> {
    socket.write_all(&encode(args)).ok()?;
    Reply::read(&mut BufReader::new(socket)).ok()
}

#[test]
fn a_leader_that_is_cut_off_in_either_direction_is_replaced_and_answers_nothing() {
    let Some(site) = Site::start() else { return };
    for (round, (sends, receives)) in
        [(false, false), (true, false), (false, true)].into_iter().enumerate()
    {
        site.insist(0, &["SET", "key", "old"]);
        wait_until("all to have it", || site.insist(0, &["WAIT", "2", "1000"]).integer() == 2);
        let old = site.leader(0);
        let others = [(old + 1) % 3, (old + 2) % 3];
        let [reader, writer] = [(); 2].map(|()| site.connect(old).unwrap());
        [&reader, &writer]
            .into_iter()
            .for_each(|socket| assert_eq!(call(socket, &["GET", "key"]).unwrap().text(), "old"));
        let ways = others
            .iter()
            .flat_map(|&it| [(!sends).then_some((old, it)), (!receives).then_some((it, old))]);
        let ways = Vec::from_iter(ways.flatten());
        ways.iter().for_each(|&(from, to)| site.drop_packets(from, to));

        site.insist(others[0], &["SET", "key", &format!("new {round}")]);
        assert_eq!(call(&reader, &["GET", "key"]), None);
        assert_eq!(call(&writer, &["SET", "key", "lost"]), None);
        assert!(call(&site.connect(old).unwrap(), &["GET", "key"]).unwrap().matches("-LOADING .."));

        ways.iter().for_each(|&(from, to)| site.heal(from, to));
        assert_eq!(site.insist(old, &["GET", "key"]).text(), format!("new {round}"));
        assert_ne!(site.leader(old), old);
    }
}

#[test]
fn the_leaders_protected_mode_judges_a_forwarded_client_by_its_own_address() {
    let Some(site) = Site::start() else { return };
    let follower = (site.leader(0) + 1) % 3;
    let script =
        format!("exec 3<>/dev/tcp/{}/6379 && echo PING >&3 && head -n 1 <&3", address(follower));
    let ping = || stdout_of(within(&site.namespaces[follower]).args(["bash", "-c", &script]));
    assert!(ping().starts_with("+PONG"));
    site.insist(follower, &["CONFIG", "SET", "protected-mode", "yes"]);
    assert!(ping().starts_with("-DENIED"));
    assert_eq!(site.insist(follower, &["PING"]).to_string(), "PONG");
}
