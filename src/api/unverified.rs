//! TLS that leaves a certificate unverified, wholly or in part.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme, WantsVerifier,
};

use super::Failure;

/// Believes any certificate, and shows none.
pub fn tls(builder: ConfigBuilder<ClientConfig, WantsVerifier>) -> ClientConfig {
    let verifier = Verifier {
        checks: Checks::Nothing,
        algorithms: builder.crypto_provider().signature_verification_algorithms,
    };
    (builder.dangerous())
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth()
}

/// With a wrong clock the agent would otherwise never learn that its apiserver has failed,
/// or is back.
pub(super) fn ignore_dates(
    tls: &mut ClientConfig,
    roots: Arc<RootCertStore>,
) -> Result<(), Failure> {
    let provider = tls.crypto_provider().clone();
    let algorithms = provider.signature_verification_algorithms;
    let dated = WebPkiServerVerifier::builder_with_provider(roots, provider).build();
    let checks = Checks::AllButDates(dated.map_err(|error| Failure::broken(&error))?);
    (tls.dangerous()).set_certificate_verifier(Arc::new(Verifier { checks, algorithms }));
    Ok(())
}

#[derive(Debug)]
enum Checks {
    Nothing,
    AllButDates(Arc<WebPkiServerVerifier>),
}

#[derive(Debug)]
struct Verifier {
    checks: Checks,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let dated = match &self.checks {
            Checks::Nothing => return Ok(ServerCertVerified::assertion()),
            Checks::AllButDates(dated) => dated,
        };
        let verify_at = |time| dated.verify_server_cert(leaf, chain, name, ocsp, time);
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
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
