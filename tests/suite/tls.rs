//! TLS, with certificates made for each test.

use std::fs;
use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use forebay_tests::{Port, Reply, Server, encode};
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

type Identity = CertifiedKey<KeyPair>;

fn identity() -> Identity {
    generate_simple_self_signed(["localhost".to_owned()]).unwrap()
}

/// A server that trusts one client.
struct Site {
    server: Server,
    port: Port,
    own: Identity,
    trusted: Identity,
    files: TempDir,
}

impl Site {
    fn stopped(client_auth: &str) -> Site {
        let (own, trusted, files, port) =
            (identity(), identity(), TempDir::new().unwrap(), Port::reserve());
        let mut flags = format!("--tls-port {} --tls-auth-clients {client_auth}", port.number());
        for (setting, pem) in [
            ("tls-cert-file", own.cert.pem()),
            ("tls-key-file", own.signing_key.serialize_pem()),
            ("tls-ca-cert-file", trusted.cert.pem()),
        ] {
            fs::write(files.path().join(setting), pem).unwrap();
            flags += &format!(" --{setting} {}", files.path().join(setting).display());
        }
        Site { server: Server::stopped(&flags), port, own, trusted, files }
    }

    /// Sends one command on a new connection.
    fn call(&self, identity: Option<&Identity>, args: &[&str]) -> io::Result<Reply> {
        let mut roots = RootCertStore::empty();
        roots.add(self.own.cert.der().clone()).unwrap();
        #[allow(deprecated, reason = "ring is the only provider that is built")]
        let config = ClientConfig::builder().with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some(Identity { cert, signing_key }) => {
                let key = PrivateKeyDer::try_from(signing_key.serialize_der()).unwrap();
                config.with_client_auth_cert(vec![cert.der().clone()], key).unwrap()
            }
        };
        let session =
            ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(
            session,
            TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number()))?,
        );
        stream.write_all(&encode(args))?;
        Reply::read(&mut BufReader::new(stream))
    }
}

#[test]
fn a_large_job_goes_in_and_out_through_tls() {
    let mut site = Site::stopped("no");
    site.server.launch();
    let job: String = (0..1_000_000).map(|number| number.to_string()).collect();
    assert_eq!(site.call(None, &["RPUSH", "q", &job]).unwrap(), Reply::Integer(1));
    assert!(site.call(None, &["LPOP", "q"]).unwrap().text() == job);
}

#[test]
fn a_certificate_is_required_or_optional_but_never_a_strangers() {
    for (client_auth, admits_anonymous) in [("yes", false), ("optional", true)] {
        let mut site = Site::stopped(client_auth);
        site.server.launch();
        assert!(site.call(Some(&site.trusted), &["PING"]).unwrap().matches("PONG"));
        assert!(site.call(Some(&identity()), &["PING"]).is_err());
        assert_eq!(site.call(None, &["PING"]).is_ok(), admits_anonymous);
    }
}

#[test]
fn a_wrong_key_stops_the_start_and_is_named() {
    let site = Site::stopped("no");
    for pem in [identity().signing_key.serialize_pem(), site.own.cert.pem()] {
        fs::write(site.files.path().join("tls-key-file"), pem).unwrap();
        assert!(site.server.refusal().contains("tls-key-file"));
    }
}
