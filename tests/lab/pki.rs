//! Certificate authorities and what they issue, with the names and usages that kubeadm gives them.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::process::feed;
use super::{program, run, write_atomically};

pub const YEAR: Duration = Duration::from_hours(365 * 24);

/// P-256, as a kubelet's is. rcgen's default, P-384, would cost an apiserver milliseconds in every
/// request.
pub fn key_pair() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

/// A private key's algorithm and PEM form.
#[derive(Clone, Copy, Debug)]
pub enum Key {
    /// `EC PRIVATE KEY`, as a kubelet writes it.
    Ec,
    /// `RSA PRIVATE KEY`, as kubeadm writes it.
    Rsa,
    EcPkcs8,
    RsaPkcs8,
}

impl Key {
    fn generate(self) -> (KeyPair, String) {
        let pair = match self {
            Self::Ec | Self::EcPkcs8 => Ok(key_pair()),
            // ring signs with RSA keys but cannot make them.
            Self::Rsa | Self::RsaPkcs8 => KeyPair::from_pem(&run(program("openssl").args([
                "genpkey",
                "-algorithm",
                "RSA",
            ]))),
        };
        let pair = pair.unwrap();
        let mut pem = pair.serialize_pem();
        if matches!(self, Self::Ec | Self::Rsa) {
            pem = feed(program("openssl").args(["pkey", "-traditional"]), &pem);
        }
        (pair, pem)
    }
}

/// A certificate and its key, both in PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Identity {
    /// Both in one text, as in the kubelet's `kubelet-client-current.pem`.
    pub fn combined(&self) -> String {
        format!("{}{}", self.cert, self.key)
    }

    /// Writes `NAME.crt` and `NAME.key`.
    pub fn write(&self, folder: &Path, name: &str) {
        write_atomically(&folder.join(format!("{name}.key")), &self.key);
        write_atomically(&folder.join(format!("{name}.crt")), &self.cert);
    }
}

#[derive(Clone)]
pub struct Ca {
    /// The authority's own certificate, in PEM.
    pub cert: String,
    issuer: Arc<Issuer<'static, KeyPair>>,
}

impl Ca {
    pub fn new(name: &str) -> Self {
        let mut params = params(name, &[], SystemTime::now() + 10 * YEAR);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = key_pair();
        Self {
            cert: params.self_signed(&key).unwrap().pem(),
            issuer: Arc::new(Issuer::new(params, key)),
        }
    }

    /// A client certificate that is good for a year.
    pub fn client(&self, user: &str, group: &str) -> Identity {
        self.client_with(user, group, Key::EcPkcs8, SystemTime::now() + YEAR)
    }

    /// A client certificate with a chosen key and expiry, which may be in the past.
    pub fn client_with(&self, user: &str, group: &str, key: Key, expiry: SystemTime) -> Identity {
        let mut params = params(user, &[], expiry);
        let subject = &mut params.distinguished_name;
        subject.push(DnType::OrganizationName, group);
        self.sign(params, &[ExtendedKeyUsagePurpose::ClientAuth], key)
    }

    /// A serving certificate for these host names and addresses.
    pub fn server(&self, common_name: &str, names: &[&str]) -> Identity {
        let params = params(common_name, names, SystemTime::now() + YEAR);
        self.sign(params, &[ExtendedKeyUsagePurpose::ServerAuth], Key::EcPkcs8)
    }

    /// As etcd's is, whose JSON gateway is a client of its own server.
    pub fn server_and_client(&self, common_name: &str, names: &[&str]) -> Identity {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let params = params(common_name, names, SystemTime::now() + YEAR);
        self.sign(params, &[ServerAuth, ClientAuth], Key::EcPkcs8)
    }

    /// TLS settings that trust only this authority.
    pub fn tls(&self, client: Option<&Identity>) -> Arc<ClientConfig> {
        tls(&self.cert, client)
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        usages: &[ExtendedKeyUsagePurpose],
        key: Key,
    ) -> Identity {
        params.extended_key_usages = usages.to_vec();
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        let (pair, key) = key.generate();
        let cert = params.signed_by(&pair, &self.issuer).unwrap().pem();
        Identity { cert, key }
    }
}

/// TLS settings that trust only the authority with this certificate.
#[expect(deprecated, reason = "the same provider as the agent has")]
pub(super) fn tls(ca: &str, client: Option<&Identity>) -> Arc<ClientConfig> {
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(der(ca)).unwrap();
    let mut provider = rustls::crypto::ring::default_provider();
    // Its first choice, P-384, costs each side milliseconds.
    provider.kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let mut config = match client {
        None => builder.with_no_client_auth(),
        Some(Identity { cert, key }) => {
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
            builder.with_client_auth_cert(vec![der(cert)], key).unwrap()
        }
    };
    // A resumed session would skip the very certificate that a test has just replaced.
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config)
}

fn params(common_name: &str, names: &[&str], expiry: SystemTime) -> CertificateParams {
    let date = |time: SystemTime| {
        rcgen::date_time_ymd(1970, 1, 1) + time.duration_since(UNIX_EPOCH).unwrap()
    };
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(names).unwrap();
    params.distinguished_name = DistinguishedName::new();
    let subject = &mut params.distinguished_name;
    subject.push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.not_before = date(expiry.min(SystemTime::now()) - Duration::from_hours(1));
    params.not_after = date(expiry);
    params
}
