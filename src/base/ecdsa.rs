//! The ECDSA that Go has and ring lacks: the curve P-521, and SHA-512 with the smaller curves.
//!
//! rustls's aws-lc-rs provider has all of it, but is larger and slower to build. On x86-64 with our
//! release profile, a program of only that provider (1.20) is 1,495 KiB and takes 43 s of CPU. With
//! ring and this module it is 954 KiB and takes 31 s. The difference is a tenth of the image.

use std::sync::{Arc, LazyLock};

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::pkcs8::{DecodePrivateKey, EncodePublicKey};
use rustls::crypto::{KeyProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, alg_id,
};
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use sha2::{Digest, Sha256, Sha384, Sha512};

const P521_SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

#[expect(deprecated, reason = "see `pem::provider`")]
fn ring() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// ring's signature algorithms, and those of this module.
pub fn algorithms() -> WebPkiSupportedAlgorithms {
    type Algorithm = &'static dyn SignatureVerificationAlgorithm;
    const P521_SHA512: Algorithm = &Ecdsa(alg_id::ECDSA_P521, alg_id::ECDSA_SHA512);
    const MORE: [Algorithm; 5] = [
        P521_SHA512,
        &Ecdsa(alg_id::ECDSA_P521, alg_id::ECDSA_SHA384),
        &Ecdsa(alg_id::ECDSA_P521, alg_id::ECDSA_SHA256),
        &Ecdsa(alg_id::ECDSA_P384, alg_id::ECDSA_SHA512),
        &Ecdsa(alg_id::ECDSA_P256, alg_id::ECDSA_SHA512),
    ];
    static BOTH: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
        let ring = ring().signature_verification_algorithms;
        WebPkiSupportedAlgorithms {
            all: [ring.all, &MORE].concat().leak(),
            mapping: [ring.mapping, &[(P521_SCHEME, &[P521_SHA512])]]
                .concat()
                .leak(),
        }
    });
    *BOTH
}

/// A curve and a hash.
#[derive(Debug)]
struct Ecdsa(AlgorithmIdentifier, AlgorithmIdentifier);

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let hash = match self.1 {
            alg_id::ECDSA_SHA256 => Sha256::digest(message).to_vec(),
            alg_id::ECDSA_SHA384 => Sha384::digest(message).to_vec(),
            alg_id::ECDSA_SHA512 => Sha512::digest(message).to_vec(),
            _ => return Err(InvalidSignature),
        };
        macro_rules! verify {
            ($curve:ident) => {
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(key).and_then(|key| {
                    key.verify_prehash(&hash, &$curve::ecdsa::Signature::from_der(signature)?)
                })
            };
        }
        let outcome = match self.0 {
            alg_id::ECDSA_P256 => verify!(p256),
            alg_id::ECDSA_P384 => verify!(p384),
            alg_id::ECDSA_P521 => verify!(p521),
            _ => return Err(InvalidSignature),
        };
        outcome.map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
    }
}

/// Loads P-521 private keys, and every kind that ring does.
#[derive(Debug)]
pub struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(
        &self,
        der: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        let p521 = match &der {
            PrivateKeyDer::Pkcs8(der) => {
                p521::SecretKey::from_pkcs8_der(der.secret_pkcs8_der()).ok()
            }
            PrivateKeyDer::Sec1(der) => p521::SecretKey::from_sec1_der(der.secret_sec1_der()).ok(),
            _ => None,
        };
        match p521 {
            Some(key) => Ok(Arc::new(P521Key(key.into()))),
            None => ring().key_provider.load_private_key(der),
        }
    }
}

#[derive(Clone, Debug)]
struct P521Key(p521::ecdsa::SigningKey);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        (offered.contains(&P521_SCHEME)).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let der = p521::PublicKey::from(self.0.verifying_key()).to_public_key_der();
        Some(der.ok()?.into_vec().into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: p521::ecdsa::DerSignature =
            p521::ecdsa::signature::Signer::try_sign(&self.0, message)
                .map_err(|error| rustls::Error::General(error.to_string()))?;
        Ok(signature.as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        P521_SCHEME
    }
}
