//! Generated kubeconfigs that all mean the same, as the agent, its Pod's mounts and the commands read them.

use std::fs;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;

use super::*;
use crate::api::kubectl::configure;

/// `CA`, `CERT` and `KEY` stand for those files in base64, and `DIR` for their folder.
const PARTS: &[&[&str]] = &[
    &["", "---\n", "# Managed by a playbook: é.\n\n", "\u{feff}"],
    &["", "apiVersion: v1\nkind: Config\n"],
    &[
        "",
        "preferences: {}\n",
        "preferences:\n",
        "extensions: null\n",
    ],
    &["clusters:\n"],
    &[
        "",
        "- name: other\n  cluster: {server: 'https://192.0.2.9', certificate-authority: absent}\n",
    ],
    &["- name: '010'\n  cluster:\n"],
    &[
        "    server: https://192.0.2.1:6443\n",
        "    server: \"https://192.0.2.1:6443/\"\n",
        "    server: 192.0.2.1:6443\n",
    ],
    &[
        "    certificate-authority-data: <CA>\n",
        "    certificate-authority-data: |\n      <CA>\n    certificate-authority: ''\n",
        "    certificate-authority: pki/ca.crt\n",
        "    certificate-authority: <DIR>/pki/ca.crt\n    certificate-authority-data: ''\n",
    ],
    &[
        "",
        "    insecure-skip-tls-verify: false\n    tls-server-name: ''\n    proxy-url: ''\n",
        "    extensions:\n    - name: cluster_info\n      extension: {provider: a, version: 1.2}\n",
    ],
    &["contexts:\n"],
    &[
        "",
        "- {name: other, context: {cluster: other, user: other}}\n",
    ],
    &[
        "- context:\n    cluster: '010'\n    user: system:node:cp1\n  name: system:node:cp1@kubernetes\n",
        "- {name: 'system:node:cp1@kubernetes', context: {cluster: \"010\", namespace: default, user: 'system:node:cp1'}}\n",
    ],
    &["current-context: system:node:cp1@kubernetes\n"],
    &["users:\n"],
    &[
        "",
        "- name: other\n  user: {}\n",
        "- name: other\n  user:\n    exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: absent, args: null, env: null}\n",
    ],
    &["- name: system:node:cp1\n  user:\n"],
    &[
        "    client-certificate-data: <CERT>\n    client-key-data: \"<KEY>\"\n",
        "    client-certificate: <DIR>/pki/both.pem\n    client-key: <DIR>/pki/both.pem\n",
        "    client-certificate: &pem ./pki/both.pem\n    client-key: *pem\n",
        "    client-certificate-data: <CERT>\n    client-key: pki/both.pem\n",
    ],
    &["", "    token: ''\n", "    as-user-extra: {}\n"],
    &["", "\n# The end.\n", "---\n"],
];

/// The CA's certificate, and the user's certificate and key.
static PEMS: LazyLock<[String; 3]> = LazyLock::new(|| {
    let [ca, user] = ["ca", "cp1"].map(|name| rcgen::generate_simple_self_signed([name.into()]));
    let (ca, user) = (ca.unwrap(), user.unwrap());
    let key = user.signing_key.serialize_pem();
    [ca.cert.pem(), user.cert.pem(), key]
});

fn kubeconfigs() -> impl Strategy<Value = String> {
    let parts: Vec<_> = PARTS.iter().map(|ways| select(*ways)).collect();
    (parts, 0..4, any::<bool>()).prop_map(|(parts, form, has_crlf)| {
        let mut text = parts.concat();
        for (name, pem) in ["<CA>", "<CERT>", "<KEY>"].into_iter().zip(&*PEMS) {
            text = text.replace(name, &BASE64.encode(pem));
        }
        if form == 0 {
            text = format!("{:#}\n", yaml::documents::<Value>(&text).unwrap()[0]);
        }
        text.replace('\n', if has_crlf { "\r\n" } else { "\n" })
    })
}

proptest! {
    #[test]
    fn every_way_to_write_a_kubeconfig_is_read_alike(text in kubeconfigs()) {
        let (folder, [ca, cert, key]) = (tempfile::tempdir().unwrap(), &*PEMS);
        let (path, pki) = (folder.path().join("kubelet.conf"), folder.path().join("pki"));
        let text = text.replace("<DIR>", &folder.path().to_string_lossy());
        fs::create_dir(&pki).unwrap();
        fs::write(pki.join("ca.crt"), ca).unwrap();
        fs::write(pki.join("both.pem"), format!("{cert}{key}")).unwrap();
        fs::write(&path, &text).unwrap();

        let agents = read(&path, &mut Sources::default()).unwrap();
        let (remote, identity) = (agents.remote.unwrap(), agents.identity.unwrap());
        prop_assert_eq!(remote.server.to_string(), "https://192.0.2.1:6443");
        prop_assert_eq!(remote.tls_name, "192.0.2.1");
        let roots = agents.ca.unwrap();
        prop_assert_eq!(&roots.bytes, ca.as_bytes());
        prop_assert!(identity.cert.unwrap().bytes.starts_with(cert.as_bytes()));
        prop_assert!(identity.key.unwrap().bytes.ends_with(key.as_bytes()));
        prop_assert!(identity.token.is_none());

        let mut mounted = named_files(&path, text.as_bytes()).unwrap();
        mounted.dedup();
        let named = ["ca.crt", "both.pem"].into_iter().filter(|name| text.contains(name));
        prop_assert_eq!(mounted, named.map(|name| pki.join(name)).collect::<Vec<_>>());

        let commands = crate::base::runtime::run(configure(Some(&path), None)).unwrap().unwrap();
        prop_assert_eq!(&commands.cluster_url, "https://192.0.2.1:6443/");
        prop_assert_eq!(&commands.root_cert, &Some(vec![roots.certificates().unwrap()[0].to_vec()]));
        prop_assert!(commands.auth_info.client_key_data.is_some());
        // kubectl takes an empty field for one that is not there.
        prop_assert!(commands.auth_info.token.is_none() && commands.tls_server_name.is_none());
        prop_assert!(commands.auth_info.exec.is_none() && !commands.accept_invalid_certs);
    }
}
