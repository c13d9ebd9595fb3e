//! Reads certificates and keys.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use webpki::EndEntityCert;

use super::provider;
use crate::config::{Config, read_unmarked};

/// A setting's name, and the file that it names.
pub(super) type File<'a> = (&'static str, &'a Option<PathBuf>);

/// The daemon's own certificate and key.
pub(super) fn own(config: &Config) -> [File<'_>; 2] {
    [("tls-cert-file", &config.tls_cert_file), ("tls-key-file", &config.tls_key_file)]
}

/// The certificates of `tls-ca-cert-file`.
#[derive(Debug, Clone)]
pub(super) struct Authorities(Vec<CertificateDer<'static>>);

const AUTHORITIES_SETTING: &str = "tls-ca-cert-file";

impl Authorities {
    /// `None` if the setting names no file.
    pub fn read(config: &Config) -> Result<Option<Authorities>> {
        let read = || read_pem((AUTHORITIES_SETTING, &config.tls_ca_file)).map(Authorities);
        config.tls_ca_file.is_some().then(read).transpose()
    }

    /// For a use that cannot do without them.
    pub fn required(read: Option<&Authorities>) -> Result<Authorities> {
        read.cloned().with_context(|| format!("TLS needs {AUTHORITIES_SETTING}"))
    }

    pub fn roots(&self) -> Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        let added = self.0.iter().try_for_each(|authority| roots.add(authority.clone()));
        added.context(AUTHORITIES_SETTING).map(|()| roots.into())
    }

    pub fn contains(&self, certificate: &CertificateDer) -> bool {
        self.0.iter().any(|authority| authority == certificate)
    }

    /// Adds the intermediates that the chain leaves out, as OpenSSL does. A peer may know only the root.
    fn complete(mut self, chain: &mut Vec<CertificateDer<'static>>) {
        let has_issued = |authority: &CertificateDer, issued: &CertificateDer| {
            let [Ok(authority), Ok(issued)] = [authority, issued].map(EndEntityCert::try_from)
            else {
                return false;
            };
            authority.subject() == issued.issuer() && authority.subject() != authority.issuer()
        };
        while let Some(index) = self.0.iter().position(|it| has_issued(it, &chain[chain.len() - 1]))
        {
            chain.push(self.0.swap_remove(index));
        }
    }
}

/// Pairs a chain with its key, which must be that of its first certificate.
pub(super) fn identity(
    authorities: Option<&Authorities>,
    [chain_file, key_file]: [File; 2],
) -> Result<Arc<SingleCertAndKey>> {
    let mut chain: Vec<CertificateDer> = read_pem(chain_file)?;
    let key: PrivateKeyDer = read_pem(key_file)?.swap_remove(0);
    let key = provider().key_provider.load_private_key(key).with_context(|| {
        format!(
            "{} must hold a key of RSA with 2048 to 4096 bits, P-256, P-384 or Ed25519, and not P-521; \
             make one with `openssl ecparam -genkey -name secp384r1`, and have its certificate issued anew",
            key_file.0
        )
    })?;
    // rustls can serve an X.509 version 1 certificate, but cannot parse it to compare the keys.
    ensure!(
        key.public_key().is_none_or(|public| memchr::memmem::find(&chain[0], &public).is_some()),
        "cannot use {} with {}: the certificate is for another key",
        chain_file.0,
        key_file.0
    );
    if let Some(authorities) = authorities {
        authorities.clone().complete(&mut chain);
    }
    Ok(Arc::new(CertifiedKey::new(chain, key).into()))
}

/// Reads at least one item from the file that a setting names.
fn read_pem<T: PemObject>((setting, path): File) -> Result<Vec<T>> {
    let path = path.as_ref().with_context(|| format!("TLS needs {setting}"))?;
    let items: Result<Vec<T>, _> = T::pem_slice_iter(&read_unmarked(path)?).collect();
    let items = items.with_context(|| format!("{setting} {} is not PEM", path.display()))?;
    ensure!(
        !items.is_empty(),
        "{setting} {} has no unencrypted PEM section of the right kind",
        path.display()
    );
    Ok(items)
}
