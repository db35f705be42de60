//! Files that are too large, never end, or grow when they are parsed.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::stand_in::StandIn;
use super::{CAPPED, capped, make_fifo, passing, webhook, without_apiserver};
use crate::lab::{self, Cli, drainward, feed};
use crate::support::{assert_has, lone, wait_marks, wait_notice};

const REGULAR: &str = "not a regular file";

/// Each with what is said of it where a pipe is taken, and where none is.
fn unreadable() -> [(PathBuf, &'static str, &'static str); 4] {
    let folder = lab::scratch("unreadable");
    let (large, fifo) = (folder.join("large"), folder.join("fifo"));
    let sparse = fs::File::create(&large).unwrap();
    sparse.set_len(1 << 40).unwrap();
    make_fifo(&fifo);
    [
        (large, "1 MiB", "1 MiB"),
        ("/dev/zero".into(), "1 MiB", REGULAR),
        (fifo, "within 10 s", REGULAR),
        (folder, "directory", REGULAR),
    ]
}

/// Small files of YAML that stand for a great deal.
fn bombs() -> [PathBuf; 4] {
    let mut laughs = String::from("a0: &a0 [x]\n");
    for level in 1..12 {
        let before = format!("*a{},", level - 1).repeat(9);
        writeln!(laughs, "a{level}: &a{level} [{before}]").unwrap();
    }
    let copies = "*a,".repeat(90);
    let long = format!("mark-label: [&a {},{copies}]", "x".repeat(900 << 10));
    let wide = format!("mark-label: [{}]", "{a: b},".repeat(140_000));
    let deep = format!("mark-label:\n{}x", "- ".repeat(400_000));
    [laughs, long, wide, deep].map(|text| {
        let path = lab::scratch("bomb").join("bomb");
        fs::write(&path, text).unwrap();
        path
    })
}

/// Each command must end by itself, with one short line that names the file and has its words.
#[track_caller]
fn assert_refused(commands: Vec<(Cli, &str, &Path, &str)>) {
    for (command, line, file, words) in commands {
        let outcome = command.wait();
        let what = format!("{line} on {}: {:.300}", file.display(), outcome.stderr);
        assert!(matches!(outcome.code, Some(1 | 2)), "{what}");
        assert!(outcome.stderr.len() < 1000, "{what}");
        assert_has(&what, &["error: ", words]);
        assert_has(&outcome.stderr, &[file.to_str().unwrap()]);
    }
}

#[test]
fn every_command_refuses_a_file_past_a_limit_in_little_memory() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let configs = [
            "config check {}",
            "run --config {}",
            "manifest static-pod --config {}",
        ];
        let clients = [
            "measure --kubeconfig {}",
            "wait-rollout deploy/a --kubeconfig {}",
            "controller --kubeconfig {}",
        ];
        let webhook = webhook(&lab, 8443);
        let with = |flag: &str| {
            let (before, after) = webhook.split_once(flag).unwrap();
            let own = after.split(' ').nth(1).unwrap();
            format!("{before}{flag}{}", after.replacen(own, "{}", 1))
        };
        let reloading = [
            format!("{webhook} --kubeconfig {{}}"),
            with("--tls-cert"),
            with("--token-file"),
        ];
        let (unreadable, bombs, mut commands) = (unreadable(), bombs(), Vec::new());
        for (file, piped, strict) in &unreadable {
            for line in configs.into_iter().chain(clients) {
                commands.push((capped(line, file), line, &**file, *piped));
            }
            for line in &reloading {
                commands.push((capped(line, file), line, file, strict));
            }
            for field in ["client-certificate", "tokenFile"] {
                let naming = lab::scratch("naming").join("config");
                let cluster = json!({
                    "server": "https://192.0.2.11:6443",
                    "certificate-authority": lab.member("cp1").apiserver.pki.join("ca.crt"),
                });
                let config = json!({
                    "current-context": "a",
                    "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                    "clusters": [{"name": "a", "cluster": cluster}],
                    "users": [{"name": "a", "user": {field: file}}],
                });
                fs::write(&naming, config.to_string()).unwrap();
                for line in clients {
                    commands.push((capped(line, &naming), line, file, strict));
                }
            }
        }
        // A configuration file has no place for most of them, which is said first.
        for (bomb, words) in bombs
            .iter()
            .zip(["unknown key", "limit", "mark-label", "mark-label"])
        {
            commands.push((capped(configs[0], bomb), configs[0], bomb, words));
            for line in clients.into_iter().chain([&*reloading[0]]) {
                commands.push((capped(line, bomb), line, bomb, "past the limit"));
            }
        }
        assert_refused(commands);

        let mut piped = drainward();
        piped.args(["config", "check", "/dev/stdin"]);
        assert_has(&feed(&mut piped, "check-fall: 7"), &["check-fall: 7"]);
    });
}

#[test]
fn an_agent_goes_on_answering_whatever_is_put_in_place_of_its_files() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let (member, _apiserver) = (lab.member("cp1"), StandIn::apiserver(&lab));
        let folder = member.dir.join("state");
        fs::create_dir(&folder).unwrap();
        let replace = |path: &Path, file: &Path| {
            let link = path.with_extension("link");
            symlink(file, &link).unwrap();
            fs::rename(link, path).unwrap();
        };
        let start = || passing(lone(member).through(&CAPPED));

        for (file, _, words) in unreadable() {
            for name in ["state.json", "state.json.staged"] {
                replace(&folder.join(name), &file);
            }
            let agent = start();
            wait_notice(&agent, "lost-state", words);
            replace(&member.kubelet_pem(), &file);
            wait_notice(&agent, "credential", words);
            replace(&folder.join("drain"), &file);
            wait_marks(&agent, &["file"]);
            fs::remove_file(folder.join("drain")).unwrap();
            wait_marks(&agent, &[]);
        }

        let _ = fs::remove_file(folder.join("state.json.staged"));
        let quoted = json!({"version": "x".repeat(900 << 10)}).to_string();
        fs::write(folder.join("state.json"), quoted).unwrap();
        let agent = start();
        assert!(wait_notice(&agent, "lost-state", "It is kept as").len() < 1000);
        for bomb in bombs() {
            replace(&member.kubeconfig, &bomb);
            wait_notice(&agent, "credential", "past the limit");
            replace(&member.kubeconfig, Path::new("/dev/zero"));
            wait_notice(&agent, "credential", REGULAR);
        }
        wait_marks(&agent, &[]);
    });
}
