//! The server, and the maps that it answers with.

use anyhow::{Context, Result, anyhow, bail};
use redis::{Client, Connection, FromRedisValue, RedisResult, ToRedisArgs, Value, cmd};

use super::State;
use super::output::{Field, Fields};
use crate::remote;

pub struct Server(Connection);

impl Server {
    pub fn connect(client: &Client) -> Result<Self> {
        // Releasing many jobs takes long, and giving up on the reply would not undo it.
        remote::reach(client, None).map(Self)
    }

    pub fn try_call<T: FromRedisValue>(
        &mut self,
        name: &str,
        args: impl ToRedisArgs,
    ) -> RedisResult<T> {
        cmd(name).arg(args).query(&mut self.0)
    }

    pub fn call<T: FromRedisValue>(&mut self, name: &str, args: impl ToRedisArgs) -> Result<T> {
        // The client's errors include the text of their causes, so a chain would repeat it.
        self.try_call(name, args).map_err(|error| anyhow!("{name} failed: {error}"))
    }

    /// The counts and the rules of a queue.
    pub fn info(&mut self, key: &[u8]) -> Result<Fields> {
        fields(self.call("QINFO", (key, "FULL"))?)
    }

    /// The same for many, in one round trip. `None` for one whose key now holds another type.
    pub fn infos(&mut self, keys: &[Vec<u8>]) -> Result<Vec<Option<Fields>>> {
        let mut pipeline = redis::pipe();
        for key in keys {
            pipeline.cmd("QINFO").arg((key, "FULL"));
        }
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let replies: Vec<Value> = pipeline
            .ignore_errors()
            .query(&mut self.0)
            .map_err(|error| anyhow!("QINFO failed: {error}"))?;
        let read = |reply| match reply {
            Value::ServerError(error) if error.code() == "WRONGTYPE" => Ok(None),
            Value::ServerError(error) => bail!("QINFO failed: {error}"),
            reply => fields(reply).map(Some),
        };
        replies.into_iter().map(read).collect()
    }

    /// A page of `QJOBS`, and the cursor of the next.
    pub fn jobs(
        &mut self,
        key: &[u8],
        state: State,
        cursor: &str,
        options: impl ToRedisArgs,
    ) -> Result<(String, Vec<Fields>)> {
        let (next, jobs): (String, Vec<Value>) =
            self.call("QJOBS", (key, state.name(), "CURSOR", cursor, options))?;
        Ok((next, jobs.into_iter().map(fields).collect::<Result<_>>()?))
    }
}

fn fields(reply: Value) -> Result<Fields> {
    let pairs = reply.into_map_iter().ok().context("the server's reply is no map")?;
    let field = |(name, value)| {
        let value = match value {
            Value::Int(number) => Field::Number(number.try_into()?),
            Value::Nil => Field::Nothing,
            text => Field::Bytes(Vec::from_redis_value(text)?),
        };
        Ok((String::from_redis_value(name)?, value))
    };
    pairs.map(field).collect()
}
