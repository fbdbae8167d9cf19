//! A web server on loopback, for the binary to download from.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;

/// They would lead to the user's own cache or token, or keep requests from the server.
const USERS_VARIABLES: [&str; 8] = [
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "HF_TOKEN_PATH",
    "HF_HUB_OFFLINE",
    "TRANSFORMERS_OFFLINE",
    "HF_HUB_ETAG_TIMEOUT",
];

pub struct Server {
    address: String,
    requests: Receiver<String>,
}

impl Server {
    /// `answer` gives a path's status, with any further fields, and its body.
    pub fn start(answer: impl Fn(&str) -> (String, &'static [u8]) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                let (status, body) = answer(path);
                let fields = format!("Content-Length: {}\r\nConnection: close", body.len());
                let mut reply = format!("HTTP/1.1 {status}\r\n{fields}\r\n\r\n").into_bytes();
                if head[0].starts_with("GET") {
                    reply.extend(body);
                }
                // The client may have hung up, and the test may be over.
                let _ = sender.send(path.to_owned());
                let _ = stream.write_all(&reply);
            }
        });
        Self { address, requests }
    }

    /// Makes this the only source of `command`, with `cache` and `huggingface` as its caches.
    pub fn serve<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for name in USERS_VARIABLES {
            command.env_remove(name);
        }
        command
            .envs(["HF_ENDPOINT", "FLASHOVER_MIRROR"].map(|name| (name, &self.address)))
            .envs(["NO_PROXY", "no_proxy"].map(|name| (name, "*")))
            .env("HF_HUB_DOWNLOAD_TIMEOUT", "600")
            .env("HF_HOME", "huggingface")
            .env("FLASHOVER_CACHE", "cache")
    }

    /// The paths that were asked for since the last call.
    pub fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}
