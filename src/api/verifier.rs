//! How much of a server's certificate is checked.

use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, SignatureScheme,
};

use super::Failure;
use super::chain::{Roots, relax};
use crate::base::{ecdsa, pem};

#[derive(Debug)]
pub enum Verifier {
    Full(Arc<Roots>),
    /// With a wrong clock the agent would otherwise never learn that its apiserver has failed,
    /// or is back.
    IgnoringDates(Arc<Roots>),
    /// Accepts any certificate.
    Nothing,
}

impl Verifier {
    /// Begins the TLS settings of a client that uses this verifier.
    pub fn builder(self) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Failure> {
        let builder = ClientConfig::builder_with_provider(pem::provider());
        let builder = builder.with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| Failure::broken(&error))?;
        Ok((builder.dangerous()).with_custom_certificate_verifier(Arc::new(self)))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify = |roots: &Roots, time| roots.verify(leaf, intermediates, name, time);
        match self {
            Self::Full(roots) => verify(roots, now)?,
            Self::IgnoringDates(roots) => match verify(roots, now) {
                Err(Error::InvalidCertificate(
                    CertificateError::ExpiredContext {
                        not_after: then, ..
                    }
                    | CertificateError::NotValidYetContext {
                        not_before: then, ..
                    },
                )) => verify(roots, then)?,
                outcome => outcome?,
            },
            Self::Nothing => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let relaxed = relax(certificate, true);
        verify_tls12_signature(message, &relaxed, signature, &ecdsa::algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let relaxed = relax(certificate, true);
        verify_tls13_signature(message, &relaxed, signature, &ecdsa::algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ecdsa::algorithms().supported_schemes()
    }
}
