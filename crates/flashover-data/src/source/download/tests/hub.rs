//! Weights from a hub.

use std::collections::HashMap;

use tempfile::TempDir;

use super::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const URL: &str = "/owner/net/resolve/main/model.safetensors";
const FOLDER: &str = "home/hub/models--owner--net";
const PLACED: &str = "own/weights/owner/net.safetensors";

/// A hub, and variables that point to it and into a temporary folder.
struct Scene {
    server: Server,
    root: TempDir,
    variables: HashMap<&'static str, OsString>,
}

/// The replies of a hub that serves the file itself.
fn served() -> Vec<Vec<u8>> {
    let head = format!("200\r\nETag: W/\"{SUM}\"\r\nX-Repo-Commit: {COMMIT}");
    vec![reply(head, 3, b""), reply(200, 3, CONTENT)]
}

fn redirect(location: &str) -> Vec<u8> {
    reply(format!("307\r\nLocation: {location}"), 0, b"")
}

impl Scene {
    fn new(replies: Vec<Vec<u8>>) -> Self {
        let (server, root) = (Server::start(replies), tempfile::tempdir().unwrap());
        let variables = HashMap::from([
            ("HF_ENDPOINT", format!("{}/", server.address).into()),
            ("HF_HOME", root.path().join("home").into()),
            ("XDG_CACHE_HOME", root.path().join("xdg").into()),
        ]);
        Self {
            server,
            root,
            variables,
        }
    }

    fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.insert(name, value.into());
        self
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn hub(&self) -> Hub {
        Hub::from_variables(|name| self.variables.get(name).cloned()).unwrap()
    }

    fn try_fetch(&self) -> Result<PathBuf> {
        downloader(&self.path("own"), None).fetch_from_hub(
            &self.hub(),
            "owner/net",
            "model.safetensors",
        )
    }

    #[track_caller]
    fn fetch(&self) -> PathBuf {
        let path = self.try_fetch().unwrap();
        assert_eq!(fs::read(&path).unwrap(), CONTENT);
        path
    }

    #[track_caller]
    fn fails(&self, part: &str) {
        let message = self.try_fetch().unwrap_err().to_string();
        assert!(
            message.contains(part) && !message.contains("secret"),
            "{message}"
        );
    }
}

#[test]
fn a_download_has_the_layout_of_the_shared_cache_and_needs_no_second_request() {
    let scene = Scene::new(served());
    let (path, folder) = (scene.fetch(), scene.path(FOLDER));
    assert_eq!(
        path,
        folder.join(format!("snapshots/{COMMIT}/model.safetensors"))
    );
    assert_eq!(
        fs::read_to_string(folder.join("refs/main")).unwrap(),
        COMMIT
    );
    #[cfg(unix)]
    assert_eq!(
        path.read_link().unwrap(),
        Path::new("../../blobs").join(SUM)
    );
    assert_eq!(scene.fetch(), path);
    assert_eq!(
        scene.server.requests(),
        [URL.into(), format!("{URL} bytes=0-")]
    );
}

#[test]
fn variables_move_the_cache_as_in_python() {
    for (names, cache) in [
        (&[][..], "xdg/huggingface/hub"),
        (&["HF_HOME"], "HF_HOME/hub"),
        (
            &["HF_HOME", "HUGGINGFACE_HUB_CACHE"],
            "HUGGINGFACE_HUB_CACHE",
        ),
        (&["HUGGINGFACE_HUB_CACHE", "HF_HUB_CACHE"], "HF_HUB_CACHE"),
    ] {
        let mut scene = Scene::new(served());
        scene.variables.remove("HF_HOME");
        for name in names {
            scene.variables.insert(name, scene.path(name).into());
        }
        assert!(
            scene
                .fetch()
                .starts_with(scene.path(cache).join("models--owner--net"))
        );
    }
}

#[test]
fn offline_either_cache_is_read_and_nothing_is_requested() {
    for (name, value) in [
        ("HF_HUB_OFFLINE", "1"),
        ("HF_HUB_OFFLINE", "true"),
        ("TRANSFORMERS_OFFLINE", "ON"),
    ] {
        let scene = Scene::new(served()).with(name, value);
        scene.fails(&format!("unset {name}"));
        scene.write(&format!("{FOLDER}/refs/main"), COMMIT);
        scene.write(
            &format!("{FOLDER}/snapshots/{COMMIT}/model.safetensors"),
            CONTENT,
        );
        assert!(scene.fetch().starts_with(scene.path(FOLDER)));
        scene.write(PLACED, CONTENT);
        assert_eq!(scene.fetch(), scene.path(PLACED));
        assert_eq!(scene.server.requests(), [""; 0]);
    }
    Scene::new(served()).with("HF_HUB_OFFLINE", "0").fetch();
}

#[test]
fn the_request_for_the_checksum_is_retried_and_follows_a_renamed_repository() {
    let before = vec![reply(503, 0, b""), Vec::new(), redirect("/new")];
    let scene = Scene::new([before, served()].concat()).with("HF_TOKEN", "secret");
    scene.fetch();
    let expected = [URL, URL, URL, "/new", "/new bytes=0-"];
    assert_eq!(
        scene.server.requests(),
        expected.map(|it| format!("{it} Bearer secret"))
    );
}

#[test]
fn the_token_goes_neither_to_a_store_nor_to_another_hub() {
    let store = Server::start(vec![reply(200, 3, CONTENT)]);
    let headers = format!("X-Linked-Etag: \"{SUM}\"\r\nX-Repo-Commit: {COMMIT}");
    let linked = redirect(&format!("{}/blob\r\n{headers}", store.address));
    let scene = Scene::new(vec![linked; 2]).with("HF_TOKEN", "secret");
    scene.fetch();
    assert_eq!(
        scene.server.requests()[1],
        format!("{URL} bytes=0- Bearer secret")
    );
    assert_eq!(store.requests(), ["/blob bytes=0-"]);

    let other = Server::start(served());
    let mirror = vec![redirect(&format!("{}/file", other.address))];
    Scene::new(mirror).with("HF_TOKEN", "secret").fetch();
    assert_eq!(other.requests(), ["/file", "/file bytes=0-"]);
}

#[test]
fn the_token_of_a_login_is_sent_unless_a_variable_says_otherwise() {
    for (name, value, sent) in [
        ("UNRELATED", "1", " Bearer stored"),
        ("HF_TOKEN", "given\n", " Bearer given"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", ""),
    ] {
        let scene = Scene::new(served()).with(name, value);
        scene.write("home/token", "stored\n");
        scene.fetch();
        assert_eq!(scene.server.requests()[0], format!("{URL}{sent}"));
    }
}

#[test]
fn a_failure_names_its_cause_and_never_the_token() {
    let refusing = || Scene::new(vec![reply(401, 0, b"")]);
    refusing().fails("set HF_TOKEN");
    refusing()
        .with("HF_TOKEN", "secret")
        .fails("check the token");
    refusing()
        .with("HF_TOKEN", "secret\nsecret")
        .fails("header");
    Scene::new(vec![redirect(URL); 20]).fails("redirects too often");
    for tag in ["abc".into(), "../".repeat(21) + "a"] {
        Scene::new(vec![reply(format!("200\r\nETag: {tag}"), 3, b"")]).fails("no SHA-256");
    }
    let scene = Scene::new(served());
    scene.write("home/hub", "not a folder");
    scene.fails("HF_HUB_CACHE picks another folder");
}

#[test]
fn a_wrong_checksum_leaves_nothing_for_another_library_to_find() {
    let scene = Scene::new(vec![served().remove(0), reply(200, 3, b"abd")]);
    scene.fails("checksum");
    assert_eq!(list(&scene.path(FOLDER)), ["blobs"]);
    assert_eq!(list(&scene.path(FOLDER).join("blobs")), [""; 0]);
}

#[test]
fn a_blob_in_the_cache_is_used_only_if_it_is_whole() {
    for (blob, requests) in [(CONTENT, 1), (b"ab", 2)] {
        let scene = Scene::new(served());
        scene.write(&format!("{FOLDER}/blobs/{SUM}"), blob);
        scene.fetch();
        assert_eq!(scene.server.requests().len(), requests);
    }
}

#[test]
fn a_file_without_a_commit_goes_to_flashovers_own_cache() {
    for commit in ["", "\r\nX-Repo-Commit: ../.."] {
        let head = reply(format!("200\r\nETag: \"{SUM}\"{commit}"), 3, b"");
        let scene = Scene::new(vec![head, reply(200, 3, CONTENT)]);
        assert_eq!(scene.fetch(), scene.path(PLACED));
    }
}

#[test]
fn ranks_that_ask_at_once_all_get_the_file_with_or_without_locks() {
    for has_locks in [true, false] {
        // The order of the requests is open, and this answers both kinds.
        let both = [&served()[0], CONTENT].concat();
        let scene = Scene::new(vec![both; 8]);
        if !has_locks {
            scene.write("home/hub/.locks", "not a folder");
        }
        let (downloader, hub) = (downloader(&scene.path("own"), None), scene.hub());
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let path = downloader
                        .fetch_from_hub(&hub, "owner/net", "model.safetensors")
                        .unwrap();
                    assert_eq!(fs::read(path).unwrap(), CONTENT);
                });
            }
        });
        let requests = scene.server.requests();
        let downloads = requests.iter().filter(|it| it.contains("bytes")).count();
        assert!(downloads == 1 || !has_locks, "{requests:?}");
    }
}
