//! Connections to a running server.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use redis::{
    Client, ClientTlsConfig, Connection, ConnectionAddr, IntoConnectionInfo, RedisResult,
    TlsCertificates, cmd,
};

/// How long a server may take to accept a connection, or to answer.
const TIMEOUT: Duration = Duration::from_secs(5);

/// For the server at `url`. A `password` takes the place of any in the URL.
pub fn client(url: &str, password: Option<&str>) -> Result<Client> {
    let mut target = (url.into_connection_info())
        .map_err(|error| anyhow!("expected a server such as redis://127.0.0.1:6379: {error}"))?;
    if let Some(password) = password {
        let settings = target.redis_settings().clone().set_password(password);
        target = target.set_redis_settings(settings);
    }
    Ok(Client::open(target)?)
}

/// The files for a `rediss://` URL.
#[derive(Args)]
pub struct Certificates {
    /// For TLS: the authorities to trust [default: the system's, or those in SSL_CERT_FILE]
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// For TLS: the certificate to show to the server
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Certificates {
    /// The same client with these files.
    pub fn apply(&self, client: Client) -> Result<Client> {
        if self.cacert.is_none() && self.cert.is_none() {
            return Ok(client);
        }
        let target = client.get_connection_info().clone();
        let is_tls = matches!(target.addr(), ConnectionAddr::TcpTls { .. });
        ensure!(is_tls, "--cacert and --cert need a URL that starts with rediss://");
        let read = |path: &Option<PathBuf>| {
            let read = |path: &PathBuf| {
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
            };
            path.as_ref().map(read).transpose()
        };
        let own = read(&self.cert)?.zip(read(&self.key)?);
        let client_tls =
            own.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let certificates = TlsCertificates { client_tls, root_cert: read(&self.cacert)? };
        Client::build_with_tls(target, certificates)
            .map_err(|error| anyhow!("cannot use the files of --cacert, --cert or --key: {error}"))
    }
}

pub fn connect(client: &Client) -> RedisResult<Connection> {
    let connection = client.get_connection_with_timeout(TIMEOUT)?;
    connection.set_read_timeout(Some(TIMEOUT)).map(|()| connection)
}

/// The fields of `INFO`.
pub fn info(connection: &mut Connection) -> RedisResult<HashMap<String, String>> {
    let text: String = cmd("INFO").query(connection)?;
    let fields = text.lines().filter_map(|line| line.split_once(':'));
    Ok(fields.map(|(name, value)| (name.into(), value.into())).collect())
}
