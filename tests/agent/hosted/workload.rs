//! What a finalizer probe reaches: a server whose answer the test sets.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::lab::Host;

/// Is in every answer, and must be in no message.
pub const PRIVATE: &str = "private-words";

#[derive(Default)]
struct State {
    /// `None` for no answer at all.
    status: Option<u16>,
    requests: Vec<String>,
}

pub struct Workload {
    pub ip: IpAddr,
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Workload {
    /// It is busy at first. It serves until the test's namespaces end.
    pub fn start(host: &Host) -> Self {
        let listener = host.enter(|| TcpListener::bind((host.v4, 0))).unwrap();
        let workload = Self {
            ip: host.v4.into(),
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        workload.answer(Some(500));
        let state = workload.state.clone();
        thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let mut state = state.lock().unwrap();
                state.requests.push(head.join("\n"));
                let Some(status) = state.status else {
                    unanswered.push(stream);
                    continue;
                };
                let head = format!("HTTP/1.1 {status} {PRIVATE}\r\nLocation: /{PRIVATE}");
                let _ = write!(stream, "{head}\r\nConnection: close\r\n\r\n{PRIVATE}");
            }
        });
        workload
    }

    pub fn answer(&self, status: Option<u16>) {
        self.state.lock().unwrap().status = status;
    }

    /// The heads of the requests since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    pub fn probe(&self) -> Value {
        json!({"httpGet": {"path": "/idle", "port": self.port}, "timeoutSeconds": 5})
    }
}
