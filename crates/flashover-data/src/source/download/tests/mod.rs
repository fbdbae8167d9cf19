//! Downloads from servers on loopback, into temporary caches.

mod files;
mod hub;

use std::io::{BufRead, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, thread};

use ureq::{Agent, Proxy};

use super::*;

const CONTENT: &[u8] = b"abc";
const SUM: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// A response that promises `len` bytes and sends `body`. Headers may follow the status.
fn reply(status: impl std::fmt::Display, len: usize, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n");
    [head.as_bytes(), body].concat()
}

fn downloader(cache: &Path, proxy: Option<Proxy>) -> Downloader {
    let client = Client {
        agent: Agent::config_builder().proxy(proxy).build().into(),
        pause: Duration::ZERO,
    };
    Downloader {
        cache: cache.into(),
        mirror: None,
        client,
    }
}

/// The names in a folder, in order.
fn list(folder: &Path) -> Vec<OsString> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    names
}

struct Server {
    address: String,
    requests: Receiver<String>,
}

impl Server {
    /// It gives the replies in turn, and 404 after them.
    fn start(replies: Vec<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            let mut replies = replies.into_iter();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
                let words = [Some(path), header("range: "), header("authorization: ")];
                // The client may have hung up, and the test may be over.
                let _ = sender.send(words.into_iter().flatten().collect::<Vec<_>>().join(" "));
                let _ = stream.write_all(&replies.next().unwrap_or_else(|| reply(404, 0, b"")));
            }
        });
        Self { address, requests }
    }

    /// The path, range and authorization of each request since the last call.
    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}
