//! Connections to a running server.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow};

use redis::{Client, Connection, IntoConnectionInfo, RedisResult, cmd};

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
