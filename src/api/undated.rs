//! TLS that verifies all of a certificate but its dates, for /readyz on loopback. With a wrong
//! clock the agent would otherwise never learn that its apiserver has failed, or is back.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::Failure;

pub fn trust(tls: &mut ClientConfig, roots: Arc<RootCertStore>) -> Result<(), Failure> {
    let dated = WebPkiServerVerifier::builder_with_provider(roots, tls.crypto_provider().clone());
    let dated = dated.build().map_err(|error| Failure::broken(&error))?;
    (tls.dangerous()).set_certificate_verifier(Arc::new(Undated(dated)));
    Ok(())
}

#[derive(Debug)]
struct Undated(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for Undated {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify_at = |time| self.0.verify_server_cert(leaf, chain, name, ocsp, time);
        match verify_at(now) {
            Err(Error::InvalidCertificate(
                CertificateError::ExpiredContext {
                    not_after: then, ..
                }
                | CertificateError::NotValidYetContext {
                    not_before: then, ..
                },
            )) => verify_at(then),
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
