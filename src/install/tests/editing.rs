//! Installing into generated manifests, and uninstalling from them.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::super::manifest::{Manifest, parse_yaml};
use super::patched;

/// Each part of a manifest, in the ways that people and tools write it.
const PARTS: &[&[&str]] = &[
    &["", "---\n", "# Edited by a playbook: é.\n\n", "\u{feff}"],
    &["apiVersion: v1\nkind: Pod\nmetadata:\n"],
    &[
        "",
        "  annotations:\n    a.example/endpoint: 192.0.2.11:6443\n",
        "  annotations:\n    note: |\n      - Two\n      # lines\n\n",
        "  annotations: {a: 'b'}\n",
        "  annotations: {}\n",
        "  annotations: null\n",
    ],
    &[
        "  name: kube-apiserver\n",
        "  creationTimestamp:\n  name: kube-apiserver\n  generateName:\n",
    ],
    &["spec:\n"],
    &[
        "",
        "  terminationGracePeriodSeconds: 60\n",
        "  terminationGracePeriodSeconds: 600\n",
    ],
    &["  containers:\n"],
    &["", "  - name: helper\n    command: [sleep, '9']\n"],
    &[
        "  - name: kube-apiserver\n",
        "  -\n    \"name\": kube-apiserver\n",
        "  -   \n    name: &a-b kube-apiserver\n",
    ],
    &[
        "    command:\n    - kube-apiserver\n    - --secure-port=6443\n    - --etcd-servers=https://192.0.2.11:2379,https://192.0.2.12:2379,https://192.0.2.13:2379,https://192.0.2.14:2379\n",
        "    command:\n        -   kube-apiserver\n        -   '--secure-port=6443'\n        -   \"--oidc-username-prefix=a: #\"\n",
        "    command:\n    - kube-apiserver\n    - --secure-port\n    - \"6443\"\n    - >-\n      --audit-log-path=/a\n      b\n",
        "    command:\n    - kube-apiserver\n    - --secure-port=6443\n    - --shutdown-delay-duration=1s\n    - --shutdown-watch-termination-grace-period=25s\n",
        "    command: [kube-apiserver, --secure-port=6443]\n",
        "    command: [\n      kube-apiserver,\n      --secure-port=6443,\n    ]\n",
    ],
    &[
        "",
        "    args: []\n",
        "    args:\n    - --v=2\n",
        "    args: [--shutdown-delay-duration, 70s]\n",
        "    args:\n      - --shutdown-watch-termination-grace-period=0s\n      - --profiling\n",
    ],
    &[
        "",
        "    lifecycle: {}\n",
        "    lifecycle:\n      postStart:\n        sleep: {seconds: 1}\n",
    ],
    &[
        "",
        "    volumeMounts:\n    - mountPath: /etc/ssl/certs\n      name: ca-certs\n",
        "    volumeMounts:\n      - {mountPath: /etc/ssl/certs, name: ca-certs}\n",
    ],
    &[
        "",
        "  volumes:\n  - hostPath:\n      path: /etc/ssl/certs\n    name: ca-certs\n",
        "  volumes:\n",
    ],
    &["", "status: {}\n", "\n# The end.\n"],
];

fn manifests() -> impl Strategy<Value = String> {
    let comments = select(vec![
        "",
        "",
        "",
        " # Why, and [how].",
        "\n  # - --old=1",
        "\n",
    ]);
    let parts: Vec<_> = PARTS
        .iter()
        .map(|ways| (select(*ways), comments.clone()))
        .collect();
    let layout = (0..6, any::<bool>(), any::<bool>());
    (parts, layout).prop_map(|(parts, (form, has_crlf, has_last_line_end))| {
        let commented = |(part, comment): &(&str, &str)| match part.strip_suffix('\n') {
            Some(lines) if !part.contains(['|', '>']) => format!("{lines}{comment}\n"),
            _ => (*part).to_owned(),
        };
        let text: String = parts.iter().map(commented).collect();
        let pod = parse_yaml("", &text).unwrap();
        let text = match form {
            0 => format!("{pod}\n"),
            1 => format!("{pod:#}\n"),
            _ => text,
        };
        let text = if has_last_line_end {
            &text
        } else {
            text.trim_end()
        };
        text.replace('\n', if has_crlf { "\r\n" } else { "\n" })
    })
}

/// The lines of `old` that `new` lacks. In JSON, a line gains a comma when another follows it.
fn lost_lines<'a>(old: &'a str, new: &str) -> Vec<&'a str> {
    let (mut rest, mut lost): (Vec<_>, _) = (new.lines().collect(), Vec::new());
    for line in old.lines() {
        let is_it = |one: &&str| *one == line || one.strip_suffix(',') == Some(line);
        match rest.iter().position(is_it) {
            Some(place) => drop(rest.remove(place)),
            None => lost.push(line),
        }
    }
    lost
}

/// Whether one of our settings replaces a value, or fills a field that was empty.
fn is_overwritten(text: &str) -> bool {
    let pod = parse_yaml("", text).unwrap();
    let is_empty = |field: Option<&serde_json::Value>| {
        field.is_some_and(|one| ["null", "{}"].contains(&&*one.to_string()))
    };
    let mut containers = pod["spec"]["containers"].as_array().unwrap().iter();
    pod["spec"]["terminationGracePeriodSeconds"] == 60
        || is_empty(pod["spec"].get("volumes"))
        || is_empty(pod["metadata"].get("annotations"))
        || containers.any(|one| is_empty(one.get("lifecycle")))
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 200, ..ProptestConfig::default() })]

    #[test]
    fn only_our_lines_come_and_then_all_of_them_go(text in manifests()) {
        let new = patched(&text).unwrap();
        let (before, after) = (Manifest::parse(&text).unwrap(), Manifest::parse(&new).unwrap());
        let (had, has) = (before.additions(), after.additions());
        prop_assert!(has.hook.is_some_and(|hook| hook.grace >= 197) && has.flags.len() == 2);
        for (name, value) in has.flags {
            let own = had.flags.iter().find(|one| one.0 == name).map(|one| one.1);
            prop_assert_eq!(value, own.unwrap_or_default().max(Duration::from_secs(5)));
        }
        prop_assert_eq!(after.address().port(), 6443);
        prop_assert_eq!(&patched(&new).unwrap(), &new);

        for line in lost_lines(&text, &new) {
            // Brackets that close on the same line must take our entry in.
            let must_change = line.split(" # Why").next().unwrap().trim_end_matches([',', ' ']);
            let must_change = must_change.ends_with([']', '}']) || must_change.ends_with(" 60") || must_change.ends_with("null");
            prop_assert!(must_change, "{line:?} is not in\n{new}");
        }
        let bare_line_ends = new.replace("\r\n", "").contains('\n');
        prop_assert!(!(text.contains("\r\n") && bare_line_ends));
        let is_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).is_ok();
        prop_assert_eq!(is_json(&new), is_json(&text));

        prop_assert_eq!(&after.unpatched(Some(&text)).unwrap(), &text);
        // A later edit outlives the undo, which then cannot use the original's text.
        let edit = |text: &str| text.replace("6443", "7443").replace("Why", "When");
        let edited = Manifest::parse(&edit(&new)).unwrap();
        for original in [Some(&*text), None] {
            let undone = edited.unpatched(original).unwrap();
            prop_assert!(!undone.contains("drainward") && !undone.contains("6443"));
            if !is_overwritten(&text) {
                prop_assert_eq!(undone, edit(&text));
            }
        }
    }

    #[test]
    fn no_damage_makes_the_editor_panic_or_lie(text in test_inputs::text(&[super::KUBEADMS, super::patching::STRATEGIC])) {
        if let Ok(new) = patched(&text) {
            let after = Manifest::parse(&new).unwrap();
            prop_assert!(after.additions().hook.is_some());
            let _ = after.unpatched(Some(&text));
        }
    }
}
