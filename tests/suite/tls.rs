//! TLS, with certificates made for each test.

use std::fs;
use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::sync::Arc;

use forebay_tests::{Port, Reply, Server, encode, peer, stdout_of};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    generate_simple_self_signed,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::reloading::reload;

struct Identity {
    cert: CertificateDer<'static>,
    signing_key: KeyPair,
}

fn identity() -> Identity {
    let made = generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    Identity { cert: made.cert.into(), signing_key: made.signing_key }
}

impl Identity {
    fn pem(&self) -> String {
        pem::encode(&pem::Pem::new("CERTIFICATE", self.cert.to_vec()))
    }

    /// X.509 version 1 has no version field. The serial number takes its room, so that the outer
    /// lengths stay right.
    fn into_version_1(self) -> Identity {
        let mut der = self.cert.to_vec();
        let at = der.windows(6).position(|bytes| bytes == [0xa0, 3, 2, 1, 2, 2]).unwrap();
        let serial_bytes = der[at + 6] + 5;
        der[at..at + 7].copy_from_slice(&[2, serial_bytes, 1, 1, 1, 1, 1]);
        Identity { cert: der.into(), ..self }
    }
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
            ("tls-cert-file", own.pem()),
            ("tls-key-file", own.signing_key.serialize_pem()),
            ("tls-ca-cert-file", trusted.pem()),
        ] {
            fs::write(files.path().join(setting), pem).unwrap();
            flags += &format!(" --{setting} {}", files.path().join(setting).display());
        }
        Site { server: Server::stopped(&flags), port, own, trusted, files }
    }

    fn write(&self, setting: &str, pem: String) {
        fs::write(self.files.path().join(setting), pem).unwrap();
    }

    /// Sends one command on a new connection.
    fn call(&self, identity: Option<&Identity>, args: &[&str]) -> io::Result<Reply> {
        let mut roots = RootCertStore::empty();
        roots.add(self.own.cert.clone()).unwrap();
        #[allow(deprecated, reason = "ring is the only provider that is built")]
        let config = ClientConfig::builder().with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some(Identity { cert, signing_key }) => {
                let key = PrivateKeyDer::try_from(signing_key.serialize_der()).unwrap();
                let key = config.crypto_provider().key_provider.load_private_key(key).unwrap();
                let shown = rustls::sign::CertifiedKey::new(vec![cert.clone()], key);
                config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(shown)))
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
    for pem in [identity().signing_key.serialize_pem(), site.own.pem()] {
        fs::write(site.files.path().join("tls-key-file"), pem).unwrap();
        assert!(site.server.refusal().contains("tls-key-file"));
    }
}

#[test]
fn a_version_1_certificate_is_served_with_its_own_key_only() {
    let (mut site, own) = (Site::stopped("no"), identity().into_version_1());
    fs::write(site.files.path().join("tls-cert-file"), own.pem()).unwrap();
    assert!(site.server.refusal().contains("the certificate is for another key"));
    fs::write(site.files.path().join("tls-key-file"), own.signing_key.serialize_pem()).unwrap();
    site.server.launch();
    // This client cannot verify such a certificate, and so shows that it was sent one.
    let error = site.call(None, &["PING"]).unwrap_err().to_string();
    assert!(error.contains("UnsupportedCertVersion"), "{error}");
}

#[test]
fn the_cause_of_failed_handshakes_is_logged_once() {
    let (mut site, old) = (Site::stopped("yes"), identity().into_version_1());
    site.server.launch();
    drop(TcpStream::connect((Ipv4Addr::LOCALHOST, site.port.number())).unwrap());
    for _ in 0..3 {
        assert!(site.call(Some(&old), &["PING"]).is_err());
    }
    site.server.stop();
    let log = site.server.log();
    assert_eq!(log.matches("TLS handshake failed").count(), 1, "{log}");
    assert!(log.contains("UnsupportedCertVersion") && log.contains("-extfile"), "{log}");
}

#[test]
fn a_client_that_shows_no_certificate_is_logged_with_the_likely_causes() {
    let mut site = Site::stopped("yes");
    site.server.launch();
    assert!(site.call(None, &["PING"]).is_err());
    site.server.stop();
    assert!(site.server.log().contains("P-521"));
}

#[test]
fn a_reload_takes_a_new_certificate_unless_it_is_bad() {
    let (mut site, new) = (Site::stopped("no"), identity());
    site.server.launch();
    site.write("tls-cert-file", new.pem());
    reload(&mut site.server);
    assert!(site.server.log().contains("keeping the old certificates"));
    assert!(site.call(None, &["PING"]).is_ok());
    site.write("tls-key-file", new.signing_key.serialize_pem());
    reload(&mut site.server);
    assert!(site.call(None, &["PING"]).is_err());
    site.own = new;
    assert!(site.call(None, &["PING"]).is_ok());
}

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

#[test]
fn an_intermediate_is_taken_from_the_authorities() {
    let (mut site, key) = (Site::stopped("no"), || KeyPair::generate().unwrap());
    let root = CertifiedIssuer::self_signed(authority("root"), key()).unwrap();
    let middle = CertifiedIssuer::signed_by(authority("middle"), key(), &root).unwrap();
    let params = CertificateParams::new(["localhost".into()]).unwrap();
    site.write("tls-cert-file", params.signed_by(&site.own.signing_key, &middle).unwrap().pem());
    site.write("tls-ca-cert-file", root.pem() + &middle.pem());
    site.own.cert = root.der().clone();
    site.server.launch();
    assert!(site.call(None, &["PING"]).unwrap().matches("PONG"));
}

#[test]
fn a_client_may_show_the_authoritys_own_certificate_while_that_is_valid() {
    let made = |last_year| {
        let (mut params, signing_key) = (authority("all"), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        Identity { cert: params.self_signed(&signing_key).unwrap().into(), signing_key }
    };
    let (mut site, [valid, expired, stranger]) =
        (Site::stopped("yes"), [3000, 2000, 3000].map(made));
    site.write("tls-ca-cert-file", valid.pem() + &expired.pem());
    site.server.launch();
    let is_served = |identity| site.call(Some(identity), &["PING"]).is_ok();
    assert_eq!([&valid, &expired, &stranger].map(is_served), [true, false, false]);
}

#[test]
fn a_key_of_a_curve_that_is_not_served_gets_the_command_for_another() {
    let (site, mut openssl) = (Site::stopped("no"), Command::new(peer("redis/bin/openssl")));
    site.write(
        "tls-key-file",
        stdout_of(openssl.args(["ecparam", "-genkey", "-name", "secp521r1"])),
    );
    assert!(site.server.refusal().contains("not P-521; make one with `openssl"));
}
