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
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// The daemon and OpenSSL accept such a certificate, but this client's checks cannot be changed.
const AUTHORITY_AS_SERVER: &str = "; the server shows an authority's own certificate, so make that \
    anew with `openssl req -x509 -addext basicConstraints=CA:FALSE ...`";

/// The files for a `rediss://` URL.
#[derive(Args, Default)]
pub struct Certificates {
    /// For TLS: the authorities to trust [default: the system's, or those in SSL_CERT_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// For TLS: the certificate to show to the server
    #[arg(long, global = true, value_name = "FILE", requires = "key_file")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long = "key", global = true, value_name = "FILE", requires = "cert")]
    key_file: Option<PathBuf>,
}

impl Certificates {
    /// For the server at `url`. A `password` takes the place of any in the URL, unless it is empty, as
    /// a template may leave its variable.
    pub fn client(&self, url: &str, password: Option<&str>) -> Result<Client> {
        let mut target = (url.into_connection_info()).map_err(|error| {
            anyhow!("expected a server such as redis://127.0.0.1:6379: {error}")
        })?;
        if let Some(password) = password.filter(|password| !password.is_empty()) {
            let settings = target.redis_settings().clone().set_password(password);
            target = target.set_redis_settings(settings);
        }
        if self.cacert.is_none() && self.cert.is_none() {
            return Ok(Client::open(target)?);
        }
        let is_tls = matches!(target.addr(), ConnectionAddr::TcpTls { .. });
        ensure!(is_tls, "--cacert and --cert need a URL that starts with rediss://");
        let read = |path: &Option<PathBuf>| {
            let read = |path: &PathBuf| {
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
            };
            path.as_ref().map(read).transpose()
        };
        let own = read(&self.cert)?.zip(read(&self.key_file)?);
        let client_tls =
            own.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let certificates = TlsCertificates { client_tls, root_cert: read(&self.cacert)? };
        Client::build_with_tls(target, certificates)
            .map_err(|error| anyhow!("cannot use the files of --cacert, --cert or --key: {error}"))
    }
}

/// Connects, and then waits at most `patience` for each reply.
pub fn reach(client: &Client, patience: Option<Duration>) -> Result<Connection> {
    let connect = || {
        let connection = client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(patience).map(|()| connection)
    };
    // The client's errors include the text of their causes, so a chain would repeat it.
    connect().map_err(|error| {
        let (address, cause) = (client.get_connection_info().addr(), error.to_string());
        let remedy = if cause.contains("CaUsedAsEndEntity") { AUTHORITY_AS_SERVER } else { "" };
        anyhow!("cannot reach {address}: {cause}{remedy}")
    })
}

/// The fields of `INFO`.
pub fn info(connection: &mut Connection) -> RedisResult<HashMap<String, String>> {
    let text: String = cmd("INFO").query(connection)?;
    let fields = text.lines().filter_map(|line| line.split_once(':'));
    Ok(fields.map(|(name, value)| (name.into(), value.into())).collect())
}
