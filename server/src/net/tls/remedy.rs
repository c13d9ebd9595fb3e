//! What to do about a client's certificate that OpenSSL takes and rustls does not.

use std::io;

use tokio_rustls::rustls::{CertificateError, Error, OtherError};

/// For the error of a handshake, if it has one of those causes.
pub fn remedy(error: &io::Error) -> Option<&'static str> {
    let fault = match error.get_ref()?.downcast_ref()? {
        // A client keeps back a certificate whose key can make none of the signatures asked for.
        Error::NoCertificatesPresented => {
            return Some(
                "give the client a certificate, or set tls-auth-clients to no; if its key is P-521, \
                 make another with `openssl ecparam -genkey -name secp384r1`",
            );
        }
        Error::InvalidCertificate(fault) => fault,
        _ => return None,
    };
    match fault {
        CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => Some(
            "an authority's key must be RSA, P-256, P-384 or Ed25519, and not P-521; make one with \
             `openssl ecparam -genkey -name secp384r1`, and have the certificates issued anew",
        ),
        CertificateError::Other(OtherError(cause))
            if matches!(cause.downcast_ref(), Some(webpki::Error::UnsupportedCertVersion)) =>
        {
            Some(
                "the certificate must be X.509 version 3; issue it anew with `openssl x509 -req \
                 -extfile <(echo extendedKeyUsage=clientAuth) ...`",
            )
        }
        _ => None,
    }
}
