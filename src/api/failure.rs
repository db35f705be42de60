//! How a request to an apiserver fails.

use std::io;

use http::StatusCode;
use rustls::CertificateError;

use crate::base::text::{one_line, root_cause};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("connection refused")]
    Refused,
    #[error("its certificate is not trusted: {0}")]
    Untrusted(String),
    /// The certificate has something that drainward cannot check, and other clients may accept.
    #[error("its certificate cannot be verified: {0}")]
    Unverifiable(String),
    #[error("no answer in time")]
    TimedOut,
    #[error("{0}: {1}")]
    Status(StatusCode, String),
    #[error("{0}")]
    Broken(String),
}

impl Failure {
    pub fn broken(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Broken(root_cause(error))
    }

    pub fn has_status(&self, code: u16) -> bool {
        matches!(self, Self::Status(status, _) if *status == code)
    }

    fn of_certificate(why: &CertificateError) -> Self {
        match why {
            // rustls's own message has the time in it, so the notice would be logged every second.
            CertificateError::ExpiredContext { .. } => {
                Self::Untrusted("it has expired, or this host's clock is ahead".into())
            }
            CertificateError::NotValidYetContext { .. } => {
                Self::Untrusted("it is not valid yet, or this host's clock is behind".into())
            }
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
                Self::Unverifiable("its signature algorithm is not supported".into())
            }
            CertificateError::BadEncoding => Self::Unverifiable("its encoding is unusual".into()),
            CertificateError::Other(other) => Self::Unverifiable(one_line(&other.to_string())),
            other => Self::Untrusted(one_line(&other.to_string())),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(why)) => Self::of_certificate(why),
            _ if error.kind() == io::ErrorKind::ConnectionRefused => Self::Refused,
            _ => Self::broken(&error),
        }
    }
}

impl From<tokio::time::error::Elapsed> for Failure {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::TimedOut
    }
}
