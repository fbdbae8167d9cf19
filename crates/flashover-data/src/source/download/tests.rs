use std::io::BufRead;
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use super::*;

const CONTENT: &[u8] = b"abc";
const SUM: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// A server on loopback and a downloader with an empty cache.
struct Scene {
    address: String,
    /// Each request's path and range.
    requests: Receiver<String>,
    downloader: Downloader,
    cache: TempDir,
}

/// A response that promises `len` bytes and sends `body`.
fn reply(status: u16, len: usize, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n");
    [head.as_bytes(), body].concat()
}

impl Scene {
    /// The server gives the replies in turn, and 404 after them.
    fn new(replies: Vec<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            let mut replies = replies.into_iter();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(range) = head.iter().find_map(|line| line.strip_prefix("range: ")) else {
                    continue;
                };
                // The client may have hung up, and the test may be over.
                let _ = sender.send(format!("{} {range}", head[0].split(' ').nth(1).unwrap()));
                let _ = stream.write_all(&replies.next().unwrap_or_else(|| reply(404, 0, b"")));
            }
        });
        let cache = tempfile::tempdir().unwrap();
        let downloader = Downloader {
            cache: cache.path().into(),
            mirror: None,
            agent: Agent::config_builder().proxy(None).build().into(),
            pause: Duration::ZERO,
        };
        Self {
            address,
            requests,
            downloader,
            cache,
        }
    }

    fn published(&self) -> Published<'_> {
        Published {
            name: "set",
            home: &self.address,
            files: &[("file", SUM)],
            sums_unzipped: true,
        }
    }

    fn fetch(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.downloader.fetch(&self.published())?.join("file")).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.cache.path().join("datasets/set").join(name)
    }

    fn leave_part(&self, content: &[u8]) {
        fs::create_dir_all(self.path("")).unwrap();
        fs::write(self.path("file.part"), content).unwrap();
    }

    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

#[test]
fn a_file_is_downloaded_once_however_many_ask() {
    let scene = Scene::new(vec![reply(200, 3, CONTENT)]);
    let (downloader, published) = (&scene.downloader, scene.published());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| downloader.fetch(&published).unwrap());
        }
    });
    assert_eq!(scene.fetch().unwrap(), CONTENT);
    assert_eq!(scene.requests(), ["/file bytes=0-"]);
}

#[test]
fn a_mirror_has_a_folder_for_each_data_set() {
    let mut scene = Scene::new(vec![reply(200, 3, CONTENT)]);
    scene.downloader.mirror = Some(format!("{}/mirror/", scene.address));
    assert_eq!(scene.fetch().unwrap(), CONTENT);
    assert_eq!(scene.requests(), ["/mirror/set/file bytes=0-"]);
}

#[test]
fn a_dropped_connection_goes_on_where_it_stopped() {
    let scene = Scene::new(vec![
        reply(206, 3, b"a"),
        reply(206, 2, b"b"),
        reply(206, 1, b"c"),
    ]);
    assert_eq!(scene.fetch().unwrap(), CONTENT);
    assert_eq!(
        scene.requests(),
        ["/file bytes=0-", "/file bytes=1-", "/file bytes=2-"]
    );
}

#[test]
fn a_later_run_makes_the_best_of_what_an_interrupted_one_left() {
    for (part, replies) in [
        (&b"ab"[..], vec![reply(206, 1, b"c")]),
        (b"ab", vec![reply(200, 3, CONTENT)]),
        (b"abc", vec![reply(416, 0, b"")]),
        (b"XY", vec![reply(206, 1, b"c"), reply(206, 3, CONTENT)]),
    ] {
        let scene = Scene::new(replies);
        scene.leave_part(part);
        assert_eq!(scene.fetch().unwrap(), CONTENT);
        assert_eq!(scene.requests()[0], format!("/file bytes={}-", part.len()));
        assert!(!scene.path("file.part").exists());
    }
}

#[test]
fn a_wrong_checksum_fails_and_keeps_nothing() {
    let scene = Scene::new(vec![reply(200, 3, b"abd")]);
    let error = scene.fetch().unwrap_err();
    assert!(
        !error.is_bad_input() && error.to_string().contains("checksum"),
        "{error}"
    );
    assert!(!scene.path("file").exists() && !scene.path("file.part").exists());
}

#[test]
fn a_file_that_a_mirror_compressed_anew_has_the_same_checksum() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(CONTENT).unwrap();
    let zipped = encoder.finish().unwrap();
    assert_eq!(
        Scene::new(vec![reply(200, zipped.len(), &zipped)])
            .fetch()
            .unwrap(),
        zipped
    );
}

#[test]
fn a_server_that_gives_nothing_more_is_given_up_on_and_the_part_is_kept() {
    let scene = Scene::new(vec![reply(200, 3, b"a")]);
    let message = scene.fetch().unwrap_err().to_string();
    for part in [&scene.address, "404", MIRROR] {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!(fs::read(scene.path("file.part")).unwrap(), b"a");
}

#[test]
fn torchvisions_file_must_match_the_sum_in_its_name() {
    let mut scene = Scene::new(vec![reply(200, 3, CONTENT); 2]);
    scene.downloader.mirror = Some(scene.address.clone());
    for _ in 0..2 {
        let path = scene.downloader.fetch_torchvision("net-0.5-ba7816bf.pth");
        assert_eq!(fs::read(path.unwrap()).unwrap(), CONTENT);
    }
    assert_eq!(
        scene.requests(),
        ["/torchvision/net-0.5-ba7816bf.pth bytes=0-"]
    );
    let error = scene.downloader.fetch_torchvision("net-ba7816be.pth");
    assert!(error.unwrap_err().to_string().contains("checksum"));
    assert!(
        !scene
            .cache
            .path()
            .join("weights/torchvision/net-ba7816be.pth")
            .exists()
    );
}
