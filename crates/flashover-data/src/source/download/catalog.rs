//! The data sets that are known by name.

use std::path::Path;

pub(in crate::source) struct Published<'a> {
    pub(super) name: &'a str,
    /// The address of the folder that holds the files.
    pub(super) home: &'a str,
    /// Each file's name and SHA-256.
    pub(super) files: &'a [(&'a str, &'a str)],
    /// Whether the sums are of what the files unzip to, since mirrors compress them anew.
    pub(super) sums_unzipped: bool,
}

impl Published<'_> {
    /// A file or folder of that name comes first.
    pub fn named(data: &Path) -> Option<&'static Published<'static>> {
        CATALOG
            .iter()
            .find(|published| data.as_os_str() == published.name && !data.exists())
    }
}

static CATALOG: [Published; 4] = [
    Published {
        name: "cifar10",
        home: "https://www.cs.toronto.edu/~kriz",
        files: &[(
            "cifar-10-python.tar.gz",
            "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
        )],
        sums_unzipped: false,
    },
    Published {
        name: "cifar100",
        home: "https://www.cs.toronto.edu/~kriz",
        files: &[(
            "cifar-100-python.tar.gz",
            "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
        )],
        sums_unzipped: false,
    },
    Published {
        name: "mnist",
        home: "https://ossci-datasets.s3.amazonaws.com/mnist",
        files: &[
            (
                "train-images-idx3-ubyte.gz",
                "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            ),
            (
                "train-labels-idx1-ubyte.gz",
                "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            ),
            (
                "t10k-images-idx3-ubyte.gz",
                "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            ),
            (
                "t10k-labels-idx1-ubyte.gz",
                "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
            ),
        ],
        sums_unzipped: true,
    },
    Published {
        name: "fashion-mnist",
        home: "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        files: &[
            (
                "train-images-idx3-ubyte.gz",
                "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            ),
            (
                "train-labels-idx1-ubyte.gz",
                "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            ),
            (
                "t10k-images-idx3-ubyte.gz",
                "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            ),
            (
                "t10k-labels-idx1-ubyte.gz",
                "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
            ),
        ],
        sums_unzipped: true,
    },
];
