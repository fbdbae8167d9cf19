//! Data sets and torchvision's weights.

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use super::*;
use crate::source::download::client::ATTEMPTS;

/// A server and a downloader with an empty cache.
struct Scene {
    server: Server,
    downloader: Downloader,
    cache: TempDir,
}

impl Scene {
    fn new(replies: Vec<Vec<u8>>) -> Self {
        let cache = tempfile::tempdir().unwrap();
        Self {
            server: Server::start(replies),
            downloader: downloader(cache.path(), None),
            cache,
        }
    }

    fn published(&self) -> Published<'_> {
        Published {
            name: "set",
            home: &self.server.address,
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
        self.server.requests()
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
    scene.downloader.mirror = Some(format!("{}/mirror/", scene.server.address));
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
    for part in [&scene.server.address, "404", MIRROR] {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!(fs::read(scene.path("file.part")).unwrap(), b"a");
}

#[test]
fn torchvisions_file_must_match_the_sum_in_its_name() {
    let mut scene = Scene::new(vec![reply(200, 3, CONTENT); 2]);
    scene.downloader.mirror = Some(scene.server.address.clone());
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

#[test]
fn a_busy_server_is_asked_again_and_a_refusal_stands() {
    let busy = [503, 429, 408].map(|status| reply(status, 0, b""));
    let scene = Scene::new([&busy[..], &[reply(200, 3, CONTENT)]].concat());
    assert_eq!(scene.fetch().unwrap(), CONTENT);
    for (status, attempts) in [(500, ATTEMPTS as usize), (404, 1), (403, 1)] {
        let scene = Scene::new(vec![reply(status, 0, b""); 20]);
        let message = scene.fetch().unwrap_err().to_string();
        assert!(message.contains(&format!("status: {status}")), "{message}");
        assert_eq!(scene.requests().len(), attempts);
    }
}

#[test]
fn a_server_that_ignores_the_range_starts_the_file_over() {
    let scene = Scene::new(vec![reply(200, 3, b"ab"), reply(200, 3, CONTENT)]);
    assert_eq!(scene.fetch().unwrap(), CONTENT);
    assert_eq!(scene.requests(), ["/file bytes=0-", "/file bytes=2-"]);
}

#[test]
fn without_locks_each_downloads_on_its_own_and_leaves_no_part() {
    let replies = [
        vec![reply(200, 3, b"a"), reply(404, 0, b"")],
        vec![reply(200, 3, CONTENT); 4],
    ];
    let scene = Scene::new(replies.concat());
    // A folder in its place makes the lock fail.
    fs::create_dir_all(scene.path(".lock")).unwrap();
    scene.fetch().unwrap_err();
    assert_eq!(list(&scene.path("")), [".lock"]);

    let (downloader, published) = (&scene.downloader, scene.published());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| downloader.fetch(&published).unwrap());
        }
    });
    assert_eq!(scene.fetch().unwrap(), CONTENT);
    assert_eq!(list(&scene.path("")), [".lock", "file"]);
}

#[test]
fn a_socks_proxy_carries_the_download() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::new(&format!("socks5h://{}", listener.local_addr().unwrap()));
    // It speaks RFC 1928, and then answers in the server's place.
    let proxy_thread = thread::spawn(move || {
        let stream = listener.accept().unwrap().0;
        let read = |len: u8| {
            let mut bytes = vec![0; len.into()];
            (&stream).read_exact(&mut bytes).map(|()| bytes).unwrap()
        };
        let write = |bytes: &[u8]| (&stream).write_all(bytes).unwrap();
        let _methods = read(read(2)[1]);
        write(&[5, 0]);
        let (host, _port) = (read(read(5)[4]), read(2));
        write(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
        let mut lines = BufReader::new(&stream).lines();
        lines.find(|line| line.as_ref().unwrap().is_empty());
        write(&reply(200, 3, CONTENT));
        host
    });
    let mut scene = Scene::new(Vec::new());
    scene.downloader = downloader(scene.cache.path(), Some(proxy.unwrap()));
    scene.downloader.mirror = Some(scene.server.address.replace("127.0.0.1", "localhost"));
    assert_eq!(scene.fetch().unwrap(), CONTENT);
    assert_eq!(proxy_thread.join().unwrap(), b"localhost");
    assert_eq!(scene.requests(), [""; 0]);
}
