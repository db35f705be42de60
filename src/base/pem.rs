//! Certificates and keys from PEM. No message here quotes its input, which is secret.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::base::ecdsa;
use crate::base::file::Sources;

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds anywhere and is small"
)]
pub fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    Arc::new(CryptoProvider {
        // rustls would offer P-384 first, which costs each side milliseconds in every handshake.
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        signature_verification_algorithms: ecdsa::algorithms(),
        key_provider: &ecdsa::Keys,
        ..default_provider()
    })
}

/// PEM text, and where it came from.
pub struct Pem {
    pub origin: String,
    pub bytes: Vec<u8>,
}

impl Pem {
    pub fn read(path: &Path, sources: &mut Sources) -> Result<Self, String> {
        Ok(Self {
            origin: path.display().to_string(),
            bytes: sources.read(path)?,
        })
    }

    /// As UTF-8. Invalid bytes are replaced, since a comment between the blocks may have them.
    pub fn text(&self) -> Vec<u8> {
        let (text, ..) = encoding_rs::UTF_8.decode(&self.bytes);
        text.into_owned().into_bytes()
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.text()).collect();
        let all = all.ok().filter(|all| !all.is_empty());
        all.ok_or_else(|| format!("{} holds no complete PEM certificate", self.origin))
    }

    /// Pairs this certificate with its key, which may be in the same text.
    pub fn with_key(&self, key: Option<&Self>) -> Result<Arc<CertifiedKey>, String> {
        let (chain, key) = (self.certificates()?, key.unwrap_or(self));
        let der = PrivateKeyDer::from_pem_slice(&key.text())
            .map_err(|_| format!("{} holds no unencrypted PEM private key", key.origin))?;
        let signer = provider().key_provider.load_private_key(der).map_err(|_| {
            let kinds = "RSA of 2048 to 4096 bits, ECDSA P-256, P-384 or P-521, or Ed25519";
            format!("the key in {} is not {kinds}", key.origin)
        })?;
        // rustls's own comparison fails on version 1 certificates, which openssl still makes.
        let public = chain.first().and_then(|leaf| {
            let (_, leaf) = X509Certificate::from_der(leaf).ok()?;
            Some(leaf.public_key().raw.to_vec())
        });
        if public.as_deref() != signer.public_key().as_deref() {
            let (key, cert) = (&key.origin, &self.origin);
            return Err(format!("the key in {key} is not that of {cert}"));
        }
        Ok(Arc::new(CertifiedKey::new(chain, signer)))
    }
}

/// When a certificate expires, in seconds since the epoch.
pub fn expiry(certificate: &CertificateDer<'_>) -> Option<i64> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    Some(certificate.validity().not_after.timestamp())
}

/// The SHA-256 of its public key, which stays the same when the certificate is renewed.
pub fn key_hash(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    Some(sha256(certificate.public_key().raw))
}

/// In hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    let hash = Sha256::digest(bytes);
    let digits: Vec<_> = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    digits.concat()
}

pub fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let name = certificate.subject().iter_common_name().next()?;
    name.as_str().ok().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A certificate and its key, as DER. Ed25519 is deterministic, so runs are repeatable.
    static PAIR: std::sync::LazyLock<(Vec<u8>, Vec<u8>)> = std::sync::LazyLock::new(|| {
        let pkcs8 = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
        let key = [&pkcs8[..], &[7; 32]].concat();
        let signer = rcgen::KeyPair::try_from(&key[..]).unwrap();
        let certificate = rcgen::CertificateParams::default().self_signed(&signer);
        (certificate.unwrap().der().to_vec(), key)
    });

    fn block(label: &str, der: &[u8]) -> String {
        let text = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, der);
        format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n")
    }

    #[test]
    fn a_comment_in_another_encoding_does_not_hide_the_certificate() {
        let bytes = [
            &b"# Z\xfcrich\n"[..],
            block("CERTIFICATE", &PAIR.0).as_bytes(),
        ]
        .concat();
        let origin = "here".into();
        assert_eq!(*Pem { origin, bytes }.certificates().unwrap()[0], PAIR.0);
    }

    proptest! {
        #[test]
        fn a_damaged_pair_is_refused_without_being_quoted(
            certificate in test_inputs::bytes(&[&PAIR.0]),
            key in test_inputs::bytes(&[&PAIR.1]),
        ) {
            let text = block("CERTIFICATE", &certificate) + &block("PRIVATE KEY", &key);
            let pem = Pem { origin: "here".into(), bytes: text.into() };
            match pem.with_key(None) {
                Ok(pair) => prop_assert!(expiry(&pair.cert[0]).is_some()),
                Err(problem) => {
                    prop_assert!(certificate != PAIR.0 || key != PAIR.1, "{problem}");
                    prop_assert!(problem.split(' ').all(|word| word.len() < 16), "{problem}");
                }
            }
        }

        #[test]
        fn damaged_text_never_yields_more_certificates_than_it_begins(
            bytes in test_inputs::bytes(&[block("CERTIFICATE", &PAIR.0).repeat(2)]),
        ) {
            let begun = String::from_utf8_lossy(&bytes).matches("BEGIN CERTIFICATE").count();
            let found = Pem { origin: "here".into(), bytes }.certificates().unwrap_or_default();
            prop_assert!(found.len() <= begun);
            for name in found.iter().filter_map(common_name) {
                prop_assert!(name.len() < PAIR.0.len());
            }
        }
    }
}
