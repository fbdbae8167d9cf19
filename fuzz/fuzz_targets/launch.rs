//! What a rank reads on joining a job: a URL, a node list, the rendezvous's messages, and the
//! frames of its neighbours.
#![no_main]
#![allow(dead_code, unexpected_cfgs)]

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use flashover_dist::{Error, Result, Url};
use variables::Variables;

// These parsers are private to their crate.
#[path = "../../crates/flashover-dist/src/tcp/frame.rs"]
mod frame;
#[path = "../../crates/flashover-dist/src/gather.rs"]
mod gather;
#[path = "../../crates/flashover-dist/src/gloo/peer_address.rs"]
mod peer_address;
#[path = "../../crates/flashover-dist/src/launch/slurm.rs"]
mod slurm;
#[path = "../../crates/flashover-dist/src/launch/variables.rs"]
mod variables;
#[path = "../../crates/flashover-dist/src/meeting/wire.rs"]
mod wire;

/// The messages in `bytes`, as they come from this process's own socket on loopback.
fn messages(bytes: &[u8]) -> Vec<Vec<u8>> {
    // A connection for each input would use up the machine's ports.
    static ENDS: LazyLock<[TcpStream; 2]> = LazyLock::new(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        sender.set_nodelay(true).unwrap();
        [sender, listener.accept().unwrap().0]
    });
    let [mut sender, mut receiver] = ENDS.each_ref();
    sender.write_all(bytes).unwrap();
    let mut wire = wire::Wire::new(receiver.try_clone().unwrap(), Duration::from_secs(1)).unwrap();
    let messages = std::iter::from_fn(|| wire.poll(usize::MAX).ok().flatten()).collect();
    // Drops the rest. The socket does not block, so this ends in an error.
    let _ = receiver.read_to_end(&mut Vec::new());
    messages
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if input.starts_with(b"FLO") {
        let lists = messages(input)
            .into_iter()
            .filter_map(|it| gather::unpack(&it));
        // Each rank publishes its engine's name and its address.
        let published = lists.flatten().filter_map(|it| gather::unpack(&it));
        for part in published.flatten() {
            if let Ok(peer) = serde_json::from_slice::<peer_address::PeerAddress>(&part) {
                peer.address(1);
            }
        }
    }
    let mut frames = input;
    while let Ok((header, body)) = frame::read(&mut frames) {
        gather::unpack(&body);
        assert_eq!(
            frame::read(&mut &*header.encode(&body)).unwrap(),
            (header, body)
        );
    }
    let text = String::from_utf8_lossy(input).replace('\0', "");
    if let Ok(url) = text.parse::<Url>() {
        assert_eq!(url.to_string().parse::<Url>().unwrap(), url);
    }
    // SAFETY: no other thread reads the environment.
    unsafe { std::env::set_var("SLURM_STEP_NODELIST", text) };
    if let Ok(Some(host)) = slurm::first_host(&Variables::of_process()) {
        assert!(!host.is_empty() && !host.contains(['[', ']', ',']));
    }
});
