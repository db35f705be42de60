//! Kubeconfigs as people save them. The configuration file's forms are tried in `configuration`.

use std::fs;
use std::path::Path;

use super::{capped, capped_command, webhook};
use crate::lab::{self, API_PORT, Cli, Lab};
use crate::support::{assert_has, lone, serving};

/// Each command, and what it says once the apiserver has let it in.
const COMMANDS: [(&str, &str); 3] = [
    ("measure --duration 1ms --clients 1", "long-lived writes"),
    ("wait-rollout deploy/none", "\"none\" not found"),
    ("controller remove-hooks", "no Machines are served"),
];

fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{text}");
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn said(command: Cli) -> String {
    let outcome = command.wait();
    outcome.stdout + &outcome.stderr
}

pub fn every_command_reads_a_kubeconfig_alike(lab: &Lab) {
    let (member, folder) = (lab.member("cp1"), lab::scratch("saved"));
    let admin = lab.ca.client("admin", "system:masters");
    fs::write(folder.join("ca.crt"), utf16(&lab.ca.cert)).unwrap();
    fs::write(
        folder.join("me.pem"),
        format!("\u{feff}{}", admin.combined()),
    )
    .unwrap();
    let server = member.address(API_PORT);
    let clusters = format!(
        "clusters:\n- name: 1\n  cluster:\n    server: https://{server}\n    \
         certificate-authority: ca.crt\n"
    );
    let rest = "contexts:\n- name: a\n  context: {cluster: '1', user: me}\nusers:\n- name: me\n  \
                user: {client-certificate: me.pem, client-key: me.pem}\n";
    let (clean, path) = (
        format!("current-context: a\n{clusters}{rest}"),
        folder.join("config"),
    );
    let webhook = webhook(lab, 8443) + " --kubeconfig {}";
    let with_flag = |line: &str| capped(&format!("{line} --kubeconfig {{}}"), &path);

    for variant in [
        format!("\u{feff}---\n# mine\n{clean}---\n")
            .replace('\n', "\r\n")
            .into_bytes(),
        utf16(&format!("{clusters}{rest}")),
    ] {
        fs::write(&path, variant).unwrap();
        for (line, words) in COMMANDS {
            assert_has(&said(with_flag(line)), &[words]);
        }
        capped(&webhook, &path).wait_log("started");
        serving(
            lone(member)
                .args(&["--node-name", "cp1"])
                .flag("--kubeconfig", &path),
        );
    }

    for (text, words) in [
        (&b"# nothing\n"[..], "is empty"),
        (b"\xff\xfea", "save it as UTF-8"),
        (b"current-context: b\n", "no context `b`"),
        (b"users:\n\t- name: me\n", "look at line 2"),
    ] {
        fs::write(&path, text).unwrap();
        let commands = COMMANDS.map(|(line, _)| with_flag(line));
        for command in commands.into_iter().chain([capped(&webhook, &path)]) {
            assert_has(&said(command), &[path.to_str().unwrap(), words]);
        }
    }

    // KUBECONFIG may list files that are missing or empty, and each has paths of its own.
    let other = lab::scratch("other");
    fs::write(other.join("empty"), "").unwrap();
    fs::rename(folder.join("ca.crt"), other.join("ca.crt")).unwrap();
    fs::write(other.join("clusters"), &clusters).unwrap();
    fs::write(&path, rest).unwrap();
    let list = format!("missing:empty:clusters:{}", path.display());
    for (line, words) in COMMANDS {
        let mut command = capped_command(line, Path::new(""));
        command.current_dir(&other).env("KUBECONFIG", &list);
        assert_has(&said(Cli::spawn(&mut command)), &[words]);
    }

    fs::write(
        other.join("token"),
        format!("\u{feff}{}\r\n", member.kubelet_token()),
    )
    .unwrap();
    let by_token = rest.replace(
        "client-certificate: me.pem, client-key: me.pem",
        "tokenFile: token",
    );
    fs::write(other.join("config"), clusters + &by_token).unwrap();
    let agent = lone(member).args(&["--node-name", "cp1"]);
    serving(agent.flag("--kubeconfig", other.join("config")));
}
