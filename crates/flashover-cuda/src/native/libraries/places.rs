//! Where NVIDIA's libraries may be, in the order in which we look.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The variable that lists folders to search before all others, in the manner of `PATH`.
pub const VARIABLE: &str = "FLASHOVER_CUDA_PATH";

/// The folders with libraries below a toolkit's root, a conda prefix or a wheel's package.
const BELOW: &[&str] = if cfg!(windows) {
    &["bin", r"bin\x64", r"bin\x86_64", r"Library\bin"]
} else {
    &["lib64", "lib"]
};

static PYTHON_PATH: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names the `sys.path` of the Python that runs this code, whose wheels go before other Pythons'.
/// Nothing else leads to an environment that is not activated, such as a notebook's.
pub fn set_python_path(folders: Vec<PathBuf>) {
    PYTHON_PATH.get_or_init(|| folders);
}

/// Existing folders, each once. The empty path stands for the search of the system's loader,
/// since a name that is joined to it stays a bare name.
pub fn all() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].map(folder_in);
    let usual = (cfg!(unix) && named == [None, None]).then(|| "/usr/local/cuda".into());
    let toolkits = (named.into_iter().chain([usual, folder_in("CONDA_PREFIX")])).flatten();
    let packages = site_packages().flat_map(|site| entries(&site.join("nvidia"), ""));
    let others =
        (toolkits.chain(packages)).flat_map(|root| BELOW.iter().map(move |it| root.join(it)));

    let mut places = Vec::new();
    add(&mut places, folders_in(VARIABLE));
    places.push(PathBuf::new());
    add(&mut places, others);
    places
}

fn add(places: &mut Vec<PathBuf>, folders: impl IntoIterator<Item = PathBuf>) {
    for folder in folders.into_iter().flat_map(std::path::absolute) {
        if folder.is_dir() && !places.contains(&folder) {
            places.push(folder);
        }
    }
}

/// The folders that pip may have installed into.
fn site_packages() -> impl Iterator<Item = PathBuf> {
    let has_python = |folder: &PathBuf| {
        let file = |name| folder.join(format!("{name}{}", env::consts::EXE_SUFFIX));
        file("python").is_file() || file("python3").is_file()
    };
    let own = env::current_exe().ok();
    let programs = (own.as_deref().and_then(Path::parent).map(Path::to_owned))
        .into_iter()
        .chain(folders_in("PATH").into_iter().filter(has_python));
    let prefixes = (["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(folder_in))
    .chain(programs.flat_map(prefixes_of));
    (PYTHON_PATH.get().into_iter().flatten().cloned())
        .chain(prefixes.flat_map(|prefix| sites_below(&prefix)))
        .chain(user_sites())
}

/// The prefixes that a folder of programs may belong to. Links are not followed, since a virtual
/// environment's Python is a link that leads out of it.
fn prefixes_of(programs: PathBuf) -> Vec<PathBuf> {
    let parent = programs.parent().map(Path::to_owned);
    // Debian's pip installs into /usr/local for the Python in /usr/bin.
    let local = (parent.as_deref() == Some("/usr".as_ref())).then(|| "/usr/local".into());
    // On Windows, only a virtual environment keeps its Python below the prefix.
    let itself = cfg!(windows).then_some(programs);
    [itself, local, parent].into_iter().flatten().collect()
}

fn sites_below(prefix: &Path) -> Vec<PathBuf> {
    if cfg!(windows) {
        return vec![prefix.join(r"Lib\site-packages")];
    }
    (["lib", "lib64"].into_iter())
        .flat_map(|lib| entries(&prefix.join(lib), "python3"))
        .flat_map(|python| ["site-packages", "dist-packages"].map(|it| python.join(it)))
        .collect()
}

/// Those of `pip install --user`.
fn user_sites() -> Vec<PathBuf> {
    let base = folder_in("PYTHONUSERBASE");
    if cfg!(windows) {
        let base = base.or_else(|| Some(folder_in("APPDATA")?.join("Python")));
        let pythons = base.iter().flat_map(|base| entries(base, "Python3"));
        return pythons.map(|it| it.join("site-packages")).collect();
    }
    let base = base.or_else(|| Some(env::home_dir()?.join(".local")));
    base.iter().flat_map(|base| sites_below(base)).collect()
}

/// What is in `folder` and has a name that begins with `start`, sorted.
pub fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let mut found: Vec<_> = (folder.read_dir().into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(start))
        .map(|entry| entry.path())
        .collect();
    found.sort();
    found
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    (env::var_os(variable).filter(|it| !it.is_empty())).map(PathBuf::from)
}

fn folders_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    let folders = env::split_paths(&list).filter(|it| !it.as_os_str().is_empty());
    folders.collect()
}
