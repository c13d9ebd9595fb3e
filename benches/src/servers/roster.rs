//! Turns the user's choice of servers into programs on this machine.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::{Family, Product};
use crate::system::run_program;

/// Unlike `/tmp`, it is on a disk on nearly every system.
pub const DATA_PARENT: &str = "/var/tmp";

/// Name, family and program.
const PEERS: [(&str, Family, &str); 3] = [
    ("redis", Family::Redis, "redis-server"),
    ("valkey", Family::Redis, "valkey-server"),
    ("kvrocks", Family::Kvrocks, "kvrocks"),
];

#[derive(clap::Args)]
pub struct ServerOptions {
    /// Servers to run: forebay, forebay-threads, redis, valkey, kvrocks
    /// [default: forebay, and for compare every installed peer]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    servers: Vec<String>,
    /// The forebay binary [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    forebay: Option<PathBuf>,
    /// Look for peers in DIR, DIR/bin and DIR/NAME/bin before PATH
    #[arg(long, value_name = "DIR", env = "FOREBAY_BENCH_PEERS")]
    peers: Option<PathBuf>,
    /// Give every forebay a flag, as in --set chunk-size=8kb
    #[arg(long, value_name = "FLAG=VALUE", value_parser = parse_flag)]
    set: Vec<(String, String)>,
    /// Also run a forebay with other flags or another binary, as in
    /// --variant big:chunk-size=64kb,io-threads=1 or --variant old:binary=PATH
    #[arg(long, value_name = "NAME:FLAG=VALUE,...")]
    variant: Vec<String>,
    /// Keep the servers' data in a temporary folder under this one
    #[arg(long, default_value = DATA_PARENT)]
    pub dir: PathBuf,
}

impl ServerOptions {
    /// The chosen servers. Without a choice, forebay and, if `with_peers`, the installed peers.
    pub fn products(&self, with_peers: bool) -> Result<Vec<Product>> {
        let mut products = Vec::new();
        for name in &self.servers {
            products.push(self.product(&name.to_lowercase())?);
        }
        if self.servers.is_empty() {
            products.push(self.product("forebay")?);
            for (name, ..) in PEERS.iter().filter(|_| with_peers) {
                match self.product(name) {
                    Ok(peer) => products.push(peer),
                    Err(error) => eprintln!("Leaving out {name}: {error:#}"),
                }
            }
        }
        for variant in &self.variant {
            let (name, flags) =
                variant.split_once(':').context("a variant is NAME:FLAG=VALUE,...")?;
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            ensure!(
                is_plain && !name.is_empty(),
                "a variant's name has letters, digits, '-', '_' and '.'"
            );
            ensure!(
                products.iter().all(|product| product.name != name),
                "two servers are named {name}"
            );
            products.push(
                self.forebay(name, flags.split(',').map(parse_flag).collect::<Result<_>>()?)?,
            );
        }
        Ok(products)
    }

    pub fn product(&self, name: &str) -> Result<Product> {
        match (name, PEERS.iter().find(|peer| peer.0 == name)) {
            ("forebay", _) => self.forebay(name, Vec::new()),
            ("forebay-threads", _) => self.forebay(name, vec![parse_flag("io-backend=threads")?]),
            (_, Some(&(_, family, program))) => {
                let peer = identify(name, family, self.peer_program(name, program)?, Vec::new())?;
                // Valkey installs itself under Redis's name too.
                ensure!(
                    peer.version.to_lowercase().contains(name),
                    "{} is {}",
                    peer.binary.display(),
                    peer.version
                );
                Ok(peer)
            }
            _ => bail!(
                "unknown server {name:?}: choose from forebay, forebay-threads, redis, valkey and kvrocks"
            ),
        }
    }

    /// Finds one of the programs of the peer `name`.
    pub fn peer_program(&self, name: &str, program: &str) -> Result<PathBuf> {
        let given = self
            .peers
            .iter()
            .flat_map(|dir| [dir.join(name).join("bin"), dir.join("bin"), dir.clone()]);
        let path = env::var_os("PATH").unwrap_or_default();
        let mut candidates = given.chain(env::split_paths(&path)).map(|dir| dir.join(program));
        let found = (candidates.find(|candidate| candidate.is_file()))
            .with_context(|| format!("{program} is neither on PATH nor under --peers"))?;
        // RabbitMQ's scripts change their directory.
        Ok(std::path::absolute(found)?)
    }

    fn forebay(&self, name: &str, mut flags: Vec<(String, String)>) -> Result<Product> {
        let own_binary = flags.extract_if(.., |(flag, _)| flag == "binary").last();
        let binary = match own_binary.map(|(_, path)| path.into()).or_else(|| self.forebay.clone())
        {
            Some(path) => path,
            None => env::current_exe()?.with_file_name("forebay"),
        };
        identify(name, Family::Forebay, binary, [self.set.clone(), flags].concat())
            .context("no forebay to run (build the whole workspace, or give --forebay)")
    }
}

fn identify(
    name: &str,
    family: Family,
    binary: PathBuf,
    flags: Vec<(String, String)>,
) -> Result<Product> {
    let version = run_program(Command::new(&binary).arg("--version"))?.trim().to_owned();
    Ok(Product { name: name.to_owned(), family, binary, version, flags })
}

fn parse_flag(text: &str) -> Result<(String, String)> {
    let (name, value) =
        text.split_once('=').with_context(|| format!("{text:?} is not FLAG=VALUE"))?;
    Ok((name.trim_start_matches('-').to_owned(), value.to_owned()))
}
