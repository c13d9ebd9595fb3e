//! Both ends of a connection prove that they know the secret, without sending it.
//!
//! Until then only fields of fixed length are read. The caller goes first, so a stranger who connects
//! gets nothing to guess the secret from.

use std::io;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Connection;
use crate::error::{Error, Result};

/// It names the protocol's version.
const GREETING: [u8; 16] = *b"forebay peer 1\r\n";
const SECRET_BYTES_MIN: usize = 16;

type Nonce = [u8; 16];
type Proof = [u8; 32];

pub(crate) struct Secret(hmac::Key);

/// A proof is good for one side only, so that it cannot be sent back.
#[derive(Clone, Copy)]
enum Side {
    Caller,
    Called,
}

impl Secret {
    pub fn new(secret: &[u8]) -> Result<Self> {
        if secret.len() < SECRET_BYTES_MIN {
            return Err(Error::refused(format!(
                "the group's secret needs at least {SECRET_BYTES_MIN} bytes"
            )));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret)))
    }

    pub(super) async fn prove_as_caller(&self, connection: &mut Connection) -> Result<()> {
        if read(connection).await? != GREETING {
            return Err(Error::refused(
                "what listens there is no forebay node of a version that this one knows",
            ));
        }
        let nonces = [read(connection).await?, nonce()?];
        let proof = hmac::sign(&self.0, &statement(Side::Caller, nonces));
        write(connection, &[&nonces[1], proof.as_ref()]).await?;
        let proof = read(connection)
            .await
            .map_err(|_| Error::refused("the node has not taken this one's secret"))?;
        self.verify(Side::Called, nonces, proof)
    }

    pub(super) async fn prove_as_called(&self, connection: &mut Connection) -> Result<()> {
        let own = nonce()?;
        write(connection, &[&GREETING, &own]).await?;
        let nonces = [own, read(connection).await?];
        self.verify(Side::Caller, nonces, read(connection).await?)?;
        let proof = hmac::sign(&self.0, &statement(Side::Called, nonces));
        Ok(write(connection, &[proof.as_ref()]).await?)
    }

    fn verify(&self, side: Side, nonces: [Nonce; 2], proof: Proof) -> Result<()> {
        let verified = hmac::verify(&self.0, &statement(side, nonces), &proof);
        verified.map_err(|_| Error::refused("the peer does not know the group's secret"))
    }
}

fn statement(side: Side, nonces: [Nonce; 2]) -> Vec<u8> {
    [&GREETING[..], &[side as u8], nonces.as_flattened()].concat()
}

fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    SystemRandom::new()
        .fill(&mut nonce)
        .map_err(|_| io::Error::other("the system has no random numbers"))?;
    Ok(nonce)
}

async fn read<const N: usize>(connection: &mut Connection) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    connection.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn write(connection: &mut Connection, fields: &[&[u8]]) -> io::Result<()> {
    connection.write_all(&fields.concat()).await?;
    connection.flush().await
}
