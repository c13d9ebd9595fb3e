//! Conversations on several connections, written out line by line in a test.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use crate::{Client, Server, wait_until};

/// Plays a [conversation](Server::converse) on a fresh Redis and then on a fresh forebay, so that
/// what it expects is known to be what Redis does.
#[track_caller]
pub fn same_as_redis(script: &str) {
    Server::redis().converse(script);
    Server::start().converse(script);
}

impl Server {
    /// Plays a conversation. A connection opens when its name is first used.
    ///
    /// | Line | Meaning |
    /// |---|---|
    /// | `RPUSH q a => 1` | Send a command; its reply must [match](crate::Reply::matches). |
    /// | `worker: LPOP q => "a"` | The same on the connection named `worker`. |
    /// | `worker: BLPOP q 0 => blocks` | Send, and wait until the server has blocked it. |
    /// | `worker: LLEN q` | Send, and leave the reply for later. |
    /// | `worker: => ["q", "a"]` | Read the next reply. |
    /// | `worker: => closed` | The server hangs up. |
    /// | `! blocked 2` | Wait until that many clients are blocked. |
    /// | `! close worker` | Hang up. |
    /// | `! until EXISTS q => 0` | Repeat a command until its reply matches. |
    /// | `! sleep 20` | Let milliseconds pass, where the passing of time is what is tested. |
    /// | `! crash` | `kill -9`, start again, and drop all connections. |
    /// | `! restart` | The same with SIGTERM. |
    /// | `# text` | A comment. |
    #[track_caller]
    pub fn converse(&mut self, script: &str) {
        let mut conversation = Conversation { server: self, clients: HashMap::new() };
        eprintln!("--- with {}", conversation.server.program().display());
        for line in script.lines().map(str::trim) {
            // The test runner shows this only after a failure, whose last line is then the cause.
            eprintln!("{line}");
            if let Some(directive) = line.strip_prefix("! ") {
                conversation.direct(directive);
            } else if !line.is_empty() && !line.starts_with('#') {
                conversation.exchange(line);
            }
        }
    }
}

struct Conversation<'a> {
    server: &'a mut Server,
    clients: HashMap<String, Client>,
}

impl Conversation<'_> {
    fn client(&mut self, name: &str) -> &mut Client {
        let entry = self.clients.entry(name.to_owned());
        entry.or_insert_with(|| self.server.client())
    }

    /// A connection that no line can name, so it is never blocked or inside a transaction.
    fn observer(&mut self) -> &mut Client {
        self.client("the observer")
    }

    #[track_caller]
    fn exchange(&mut self, line: &str) {
        let (name, rest) = match line.split_once(": ") {
            Some((name, rest)) if !name.contains(' ') => (name, rest),
            _ => ("", line),
        };
        let Some((command, expected)) = rest.split_once("=> ") else {
            return self.client(name).send(rest);
        };
        if expected == "blocks" {
            let before = self.observer().info_number("blocked_clients");
            self.client(name).send(command);
            return self.observer().wait_for_blocked(before + 1);
        }
        let client = self.client(name);
        if !command.is_empty() {
            client.send(command);
        }
        if expected == "closed" {
            return client.expect_closed();
        }
        let reply = client.read();
        assert!(reply.matches(expected), "{line}\n got: {reply:?}");
    }

    #[track_caller]
    fn direct(&mut self, directive: &str) {
        let (verb, argument) = directive.split_once(' ').unwrap_or((directive, ""));
        let number = || argument.parse().expect("a number");
        match verb {
            "blocked" => self.observer().wait_for_blocked(number()),
            "close" => drop(self.clients.remove(argument).expect("an open connection")),
            "sleep" => thread::sleep(Duration::from_millis(number())),
            "until" => {
                let (command, expected) = argument.split_once("=> ").expect("an expected reply");
                wait_until(argument, || self.observer().run(command).matches(expected));
            }
            "crash" => {
                self.server.crash_and_restart();
                self.clients.clear();
            }
            "restart" => {
                self.server.stop();
                self.server.launch();
                self.clients.clear();
            }
            _ => panic!("unknown directive: {directive}"),
        }
    }
}
