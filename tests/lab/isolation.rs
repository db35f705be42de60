//! Runs a test again in new namespaces, as their first process. When it ends, the kernel ends
//! every process, link and mount that it made.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use super::process::{print_log_tails, search_path};
use super::{host, program, run, turn};

const INSIDE: &str = "LAB_INSIDE";
/// The inner run's proof that it reached the end of the body: a filter that matches no test also
/// exits with 0.
const FINISHED: &str = "lab: the body ran to its end";
const ROOT: &str = "/run/lab";
const AS_USER: &[&str] = &["--user", "--map-root-user"];
const NAMESPACES: [&str; 8] = [
    "--net",
    "--mount",
    "--uts",
    "--ipc",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
];

/// How many threads are in [`off_the_clock`].
static OFF_THE_CLOCK: AtomicU32 = AtomicU32::new(0);

/// Runs a test's body in isolation, for at most four minutes. Make it the test's only statement:
/// whatever surrounds it runs twice.
#[track_caller]
pub fn isolated(body: impl FnOnce()) {
    isolated_for(Duration::from_mins(4), body);
}

/// [`isolated`] with another time limit.
#[track_caller]
pub fn isolated_for(limit: Duration, body: impl FnOnce()) {
    let _turn = (!inside()).then(ordinary_turn);
    isolate_test(AS_USER, limit, body);
}

/// [`isolated`] for a test with a kubelet, for at most ten minutes. Containers need more user ids
/// than the one that a user namespace has, so this needs root. Put such a test in a module named
/// `on_a_kubelet`, by which others can skip it.
#[track_caller]
pub fn isolated_as_root(body: impl FnOnce()) {
    assert!(
        rustix::process::geteuid().is_root(),
        "a kubelet needs root; to leave these tests out: scripts/test -- --skip on_a_kubelet"
    );
    let _turn = (!inside()).then(ordinary_turn);
    isolate_test(&[], Duration::from_mins(10), body);
}

/// [`isolated`] for a test that must not be short of CPU. Only one such test runs at a time, and
/// the kernel schedules its programs ahead of the other tests'.
#[track_caller]
pub fn isolated_ahead(body: impl FnOnce()) {
    let _turn = (!inside()).then(turn::to_test_ahead);
    isolate_test(AS_USER, Duration::from_mins(4), body);
}

/// Also lowers the priority of the test's thread, which its programs inherit. Raising that of
/// [`isolated_ahead`] instead would need root.
fn ordinary_turn() -> File {
    rustix::process::nice(5).unwrap();
    turn::to_test()
}

#[track_caller]
fn isolate_test(user: &[&str], limit: Duration, body: impl FnOnce()) {
    let thread = thread::current();
    let test = thread.name().expect("the harness names a test's thread");
    let args = ["--exact", test, "--include-ignored", "--nocapture", "-q"];
    isolate(user, args.map(OsString::from).into(), limit, body);
}

/// [`isolated`] for a program with its own `main`, which gets the same arguments again.
#[track_caller]
pub fn isolated_main(limit: Duration, body: impl FnOnce()) {
    isolate(AS_USER, env::args_os().skip(1).collect(), limit, body);
}

/// [`isolated_main`] for a program with kubelets, which need root.
#[track_caller]
pub fn isolated_main_as_root(limit: Duration, body: impl FnOnce()) {
    assert!(rustix::process::geteuid().is_root(), "a kubelet needs root");
    isolate(&[], env::args_os().skip(1).collect(), limit, body);
}

/// A new, empty folder in memory, which disappears with the namespaces.
pub fn scratch(name: &str) -> PathBuf {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    assert_inside();
    loop {
        let folder = Path::new(ROOT).join(format!("{:04}-{name}", NEXT.fetch_add(1, Relaxed)));
        match fs::create_dir(&folder) {
            // A program that runs `beside` this one counts for itself.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            result => return result.map(|()| folder).unwrap(),
        }
    }
}

/// A command for a second program that uses the lab which is running. It shares the lab's
/// network and files, and what it starts ends with it.
pub fn beside(path: &Path) -> process::Command {
    assert_inside();
    let mut command = program("unshare");
    command.args(["--pid", "--fork", "--kill-child"]).arg(path);
    command
}

/// Every folder that [`scratch`] has made, oldest first.
pub(super) fn scratch_folders() -> Vec<PathBuf> {
    let entries = fs::read_dir(ROOT).into_iter().flatten().flatten();
    let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
    folders.sort();
    folders
}

/// Keeps the lab's links, mounts and firewall rules away from the real machine.
pub(super) fn assert_inside() {
    assert!(inside(), "the lab only works inside lab::isolated");
}

/// Runs `wait` without counting it against the time limit.
pub(super) fn off_the_clock<T>(wait: impl FnOnce() -> T) -> T {
    OFF_THE_CLOCK.fetch_add(1, Relaxed);
    let result = wait();
    OFF_THE_CLOCK.fetch_sub(1, Relaxed);
    result
}

fn inside() -> bool {
    process::id() == 1 && env::var_os(INSIDE).is_some()
}

#[track_caller]
fn isolate(user: &[&str], args: Vec<OsString>, limit: Duration, body: impl FnOnce()) {
    thread_local!(static USED: Cell<bool> = const { Cell::new(false) });
    assert!(!USED.replace(true), "a test can be isolated only once");
    if inside() {
        run_inside(limit, body);
    } else {
        run_again(user, args);
    }
}

#[track_caller]
fn run_again(user: &[&str], args: Vec<OsString>) {
    let (output, writer) = io::pipe().unwrap();
    // A signal that the caller ignores, as `nohup` does, would be ignored by every program in the lab.
    let mut command = program("env");
    command
        .arg("--default-signal")
        .arg(program("unshare").get_program())
        .args(user)
        .args(NAMESPACES)
        .arg(env::current_exe().unwrap());
    command.args(args).env(INSIDE, "1");
    command.env("PATH", search_path());
    for (name, _) in env::vars_os() {
        if leads_outside(&name.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::piped());
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    let mut child = command.spawn().unwrap();
    // The command holds the pipe's writing end, so the output would never end.
    drop(command);
    let _lifeline = child.stdin.take();

    let (mut finished, mut refused) = (false, false);
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        refused |= line.starts_with("unshare:");
        if line.ends_with(FINISHED) {
            finished = true;
        } else {
            println!("{line}");
        }
    }
    let status = child.wait().unwrap();
    assert!(
        status.success() || !refused,
        "the lab cannot make its namespaces; scripts/test says how to allow them"
    );
    assert!(status.success(), "the isolated run failed ({status})");
    assert!(finished, "the isolated run did not finish the test's body");
}

/// Whether a variable could point the lab's programs at the user's own proxy, cluster or bus.
fn leads_outside(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let prefixes = ["KUBE", "ETCD", "DBUS_", "NOTIFY_SOCKET"];
    name.ends_with("_PROXY") || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn run_inside(limit: Duration, body: impl FnOnce()) {
    // A namespace's first process ignores Ctrl-C, so it follows the outer run by this pipe.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
    thread::spawn(move || enforce(limit));

    // Covering /run also hides the machine's own system bus.
    let private = ["/run", "/etc/kubernetes", "/var/lib/drainward"];
    for folder in private.into_iter().filter(|path| Path::new(path).is_dir()) {
        run(program("mount").args(["-n", "-t", "tmpfs", "-o", "mode=755", "lab", folder]));
    }
    fs::create_dir(ROOT).unwrap();
    host::make_bridge();

    if let Err(failure) = panic::catch_unwind(AssertUnwindSafe(body)) {
        print_log_tails();
        panic::resume_unwind(failure);
    }
    println!("{FINISHED}");
}

fn enforce(limit: Duration) {
    const TICK: Duration = Duration::from_millis(250);
    let mut used = Duration::ZERO;
    while used < limit {
        thread::sleep(TICK);
        if OFF_THE_CLOCK.load(Relaxed) == 0 {
            used += TICK;
        }
    }
    print_log_tails();
    eprintln!("lab: stopped at the time limit of {limit:?}");
    process::exit(1);
}
